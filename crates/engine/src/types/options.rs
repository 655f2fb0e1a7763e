//! The choices that are made when a model loads.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use trefoil_kernels::Isa;

/// Where the chat template comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Template {
    /// The model's own, if it has one.
    #[default]
    Auto,
    /// None: the model only continues text.
    Raw,
    /// Llama 3's.
    Llama3,
    /// This Jinja source.
    Jinja(String),
}

/// The kernels for ternary weights that have one scale.
///
/// I2_S, TL1 and TL2 give the same logits as each other. A TQ1_0, TQ2_0 or Q2_0 file that is
/// repacked for them gets those logits too, which differ a little from its own: its activations
/// are then rounded with one scale a token, not one for 32 values. A receipt records the choice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TernaryKernel {
    /// Those of the file's own layout, which runs in place.
    #[default]
    Auto,
    /// Dot products on two-bit codes. Other layouts are repacked at load.
    I2s,
    /// Table lookups on pairs of weights. Other layouts are repacked at load.
    Tl1,
    /// Table lookups on triples of weights. Other layouts are repacked at load.
    Tl2,
}

impl TernaryKernel {
    /// The layout that it forces, as kernels' ids name it.
    pub(crate) fn layout(self) -> Option<&'static str> {
        match self {
            Self::Auto => None,
            Self::I2s => Some("i2s"),
            Self::Tl1 => Some("tl1"),
            Self::Tl2 => Some("tl2"),
        }
    }
}

/// How to load and run a model. The defaults suit most uses.
///
/// ```
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny/relu2-i2_s.gguf");
/// let mut options = trefoil::ModelOptions::default();
/// options.context = Some(256);
/// assert_eq!(options.load(path)?.context(), 256);
/// # Ok::<(), trefoil::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelOptions {
    /// By default, one for each core that the process may use, but on Linux no efficiency core.
    pub threads: Option<NonZeroUsize>,
    /// Takes turns on one set of threads with the other models that have this, and as many threads.
    /// Busy models then do not fight over the cores.
    pub share_threads: bool,
    /// Keeps the weights and caches of all models that have this same number within that many
    /// bytes. Remembered prefixes give way first, and then a reply that grows beside another
    /// model's ends with [`crate::Error::System`].
    pub share_memory: Option<usize>,
    /// The most tokens in a sequence. By default the model's own limit, lowered to fit memory.
    pub context: Option<usize>,
    /// By default, the fastest that the CPU runs.
    pub isa: Option<Isa>,
    /// The kernels for ternary weights.
    pub kernel: TernaryKernel,
    /// The most prompt tokens in one pass. It changes speed and memory, never results.
    pub batch: NonZeroUsize,
    /// The most requests that run together.
    pub parallel: NonZeroUsize,
    /// With this many requests open beyond `parallel`, the next gets [`crate::Error::Busy`].
    pub max_waiting: usize,
    /// The bytes for the caches of running requests and of remembered prefixes. By default enough
    /// for `parallel` full contexts, but beyond the first at most half of the memory that is left.
    pub cache_bytes: Option<usize>,
    /// Computes every logit, instead of screening the head. Slower, and saves the screen's memory.
    pub exact_head: bool,
    /// Lets a model with squared ReLU keep a second copy of some weights, where memory allows. With
    /// it, decoding skips zeros, and is faster. On by default.
    pub skip_zeros: bool,
    /// Refuses a model unless every projection is served by a quantized kernel.
    pub strict: bool,
    /// The chat template.
    pub template: Template,
    /// The day that the template's `strftime_now` gives, as `YYYY-MM-DD`. By default today, on which
    /// even a seeded chat then depends.
    pub date: Option<String>,
    /// A `tokenizer.json` to use instead of the model's own.
    pub tokenizer: Option<PathBuf>,
    /// bitnet.cpp's `kernel_config.ini`, which gives the tiling of a TL1 or TL2 file.
    pub kernel_config: Option<PathBuf>,
}

impl Default for ModelOptions {
    fn default() -> Self {
        Self {
            threads: None,
            share_threads: false,
            share_memory: None,
            context: None,
            isa: None,
            kernel: TernaryKernel::Auto,
            batch: const { NonZeroUsize::new(256).unwrap() },
            parallel: const { NonZeroUsize::new(8).unwrap() },
            max_waiting: usize::MAX,
            cache_bytes: None,
            exact_head: false,
            skip_zeros: true,
            strict: false,
            template: Template::Auto,
            date: None,
            tokenizer: None,
            kernel_config: None,
        }
    }
}

impl ModelOptions {
    /// The most `threads`. More is a mistake on any machine.
    pub const MAX_THREADS: usize = 1024;
}
