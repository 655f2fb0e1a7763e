//! Which model, and how it runs. The two are apart, so that several models can run alike.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use trefoil::{Isa, Model, ModelOptions, TernaryKernel};
use trefoil_convert::Target;
use trefoil_load::LoadOptions;

use super::{path, positive, target, up_to};
use crate::source::{ModelSource, Purpose};
use crate::{environment, quantized};

/// The choice of one model.
#[derive(Args)]
pub(crate) struct ModelFlag {
    /// A GGUF file, a Hugging Face model folder, or a hub name such as owner/repo:Q4_K_M [default:
    /// $TREFOIL_MODEL, $BITNET_GGUF, or a tiny built-in model]
    #[arg(short, long, value_parser = path())]
    pub(crate) model: Option<PathBuf>,
}

impl ModelFlag {
    /// Finds the model in order to run it, downloading it if need be.
    pub(crate) fn locate(&self) -> Result<ModelSource> {
        self.locate_for(Purpose::Run)
    }

    pub(crate) fn locate_for(&self, purpose: Purpose) -> Result<ModelSource> {
        ModelSource::or_default(self.model.as_deref(), purpose)
    }
}

/// The files that complete a model.
#[derive(Args)]
pub(crate) struct LoadFlags {
    /// A tokenizer.json to use instead of the model's own
    #[arg(long, value_name = "FILE", value_parser = path())]
    tokenizer: Option<PathBuf>,
    /// bitnet.cpp's kernel_config.ini, with the tiling of a TL1 or TL2 file
    #[arg(long, value_name = "FILE", value_parser = path())]
    kernel_config: Option<PathBuf>,
}

impl LoadFlags {
    pub(crate) fn options(&self) -> LoadOptions {
        LoadOptions { tokenizer: self.tokenizer.clone(), kernel_config: self.kernel_config.clone() }
    }

    /// The files that these flags name.
    pub(crate) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let in_folder = self.tokenizer.iter().map(|folder| folder.join("tokenizer.json"));
        self.tokenizer.iter().chain(&self.kernel_config).cloned().chain(in_folder)
    }
}

/// The flags of every command that runs a model.
#[derive(Args)]
#[command(next_help_heading = "Running the model")]
pub(crate) struct RunFlags {
    /// Convert the model to this type, such as q4_k_m, once, and run the cached result
    #[arg(long, value_name = "TYPE", ignore_case = true, value_parser = target())]
    pub(crate) quantize: Option<Target>,
    /// Threads that compute [default: one for each performance core]
    #[arg(short, long, value_name = "N", value_parser = up_to::<{ ModelOptions::MAX_THREADS }>)]
    threads: Option<NonZeroUsize>,
    /// The most tokens in a sequence [default: the model's, lowered to fit memory]
    #[arg(long, value_name = "N", value_parser = positive)]
    ctx: Option<NonZeroUsize>,
    /// The most prompt tokens in one pass; it never changes results
    #[arg(long, value_name = "N", value_parser = positive)]
    #[arg(default_value_t = ModelOptions::default().batch)]
    batch: NonZeroUsize,
    /// The instruction set; all give the same bits
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = isa_names())]
    isa: String,
    /// Compute every logit, instead of screening the output head
    #[arg(long)]
    exact_head: bool,
    /// The kernels for ternary weights. i2s, tl1 and tl2 give the same bits, which differ a little
    /// from those of a TQ1_0, TQ2_0 or Q2_0 file under auto
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    kernel: Kernel,
    /// Fail unless a quantized kernel serves every projection
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    pub(crate) load: LoadFlags,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Kernel {
    #[default]
    Auto,
    #[value(alias = "i2_s")]
    I2s,
    Tl1,
    Tl2,
}

fn isa_names() -> PossibleValuesParser {
    PossibleValuesParser::new(["auto"].into_iter().chain(Isa::all().map(Isa::name)))
}

impl RunFlags {
    /// What runs in place of `source`.
    pub(crate) fn converted(&self, source: &ModelSource) -> Result<ModelSource> {
        match self.quantize {
            Some(target) => quantized::find_or_make(source, &self.load, target, self.threads()?),
            None => Ok(source.clone()),
        }
    }

    fn threads(&self) -> Result<Option<NonZeroUsize>> {
        Ok(self.threads.or(environment::threads()?))
    }

    pub(crate) fn open(&self, source: &ModelSource, options: &ModelOptions) -> Result<Model> {
        Ok(self.converted(source)?.load(options)?)
    }

    /// The flags, with the environment's values where they are absent.
    pub(crate) fn options(&self) -> Result<ModelOptions> {
        let mut options = ModelOptions::default();
        options.threads = self.threads()?;
        options.context = self.ctx.map(NonZeroUsize::get);
        options.batch = self.batch;
        options.tokenizer.clone_from(&self.load.tokenizer);
        options.isa = Isa::all().find(|isa| self.isa.eq_ignore_ascii_case(isa.name()));
        options.exact_head = self.exact_head;
        options.kernel = match self.kernel {
            Kernel::Auto => TernaryKernel::Auto,
            Kernel::I2s => TernaryKernel::I2s,
            Kernel::Tl1 => TernaryKernel::Tl1,
            Kernel::Tl2 => TernaryKernel::Tl2,
        };
        options.kernel_config.clone_from(&self.load.kernel_config);
        options.strict = environment::strict()? || self.strict;
        match options.isa.filter(|isa| !isa.is_supported()) {
            Some(isa) => Err(trefoil::Error::UnsupportedIsa(isa)).context("--isa"),
            None => Ok(options),
        }
    }
}
