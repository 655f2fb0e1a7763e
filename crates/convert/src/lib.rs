//! Writes a Hugging Face folder or a GGUF model as GGUF, one tensor at a time.
//!
//! [`Conversion::new`] decides the whole header (`plan`, `mix`, `keys`, `vocabulary`), and refuses
//! what shapes and types rule out. [`Conversion::write`] then reads each matrix by rows (`rows`) and
//! encodes it (`encode`, then `trits` or `floats` and `blocks`), and refuses what its values rule
//! out.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.
//!
//! ```no_run
//! use trefoil_convert::{Conversion, Target};
//! use trefoil_load::{LoadOptions, Source};
//!
//! let source = Source::Path("model-i2_s.gguf".into());
//! let conversion = Conversion::new(&source, &LoadOptions::default(), Target::Tq2_0)?;
//! let mut file = Vec::new();
//! for note in conversion.write(&mut file, |bytes| eprintln!("{bytes} bytes so far"))? {
//!     eprintln!("{note}");
//! }
//! # Ok::<(), trefoil_convert::ConvertError>(())
//! ```

#![forbid(unsafe_code)]

mod blocks;
mod encode;
mod error;
mod floats;
mod keys;
mod mix;
mod order;
mod parallel;
mod plan;
mod rows;
mod target;
mod trits;
mod vocabulary;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use trefoil_gguf::{Metadata, Writer};
use trefoil_load::{LoadOptions, Origin, Source};

pub use error::{ConvertError, Refusal};
use plan::{Content, Entry};
pub use target::Target;
use trits::Rounding;

/// A model, and the plan of the file that it is to become.
pub struct Conversion {
    /// What messages call the model.
    model: PathBuf,
    metadata: Metadata,
    entries: Vec<Entry>,
    notes: Vec<String>,
    threads: Option<NonZeroUsize>,
}

impl Conversion {
    /// Opens a model, and checks that its shapes and types suit `target`.
    pub fn new(
        source: &Source,
        options: &LoadOptions,
        target: Target,
    ) -> Result<Self, ConvertError> {
        let (checkpoint, origin) = trefoil_load::load_lazy(source, options)?;
        let model = match source {
            Source::Path(path) => path.clone(),
            Source::Bytes { name, .. } => name.into(),
        };
        let entries = plan::entries(&checkpoint, target, &model)?;
        let mut notes: Vec<_> =
            checkpoint.repairs.iter().map(|repair| format!("Repaired {repair}")).collect();
        let own_keys = checkpoint.family.write_gguf(&checkpoint.spec, checkpoint.vocabulary);
        if let Some(part) = own_keys.lacks {
            return Err(ConvertError::Inexpressible { model, part });
        }
        let mut metadata = keys::describe(&own_keys, &checkpoint.sampling, target);
        keys::describe_pooling(&checkpoint, own_keys.architecture, &mut metadata);
        notes.extend(own_keys.notes);
        if let Some(hadamard) = &checkpoint.spec.hadamard {
            hadamard.write_gguf(&mut metadata);
        }
        if let count @ 1.. = checkpoint.tensors.iter().filter(|tensor| tensor.skipped).count() {
            let purpose = "for images, sound or multi-token prediction";
            notes.push(format!("The {count} tensors {purpose} were left out."));
        }
        if let Origin::Gguf(gguf) = &origin {
            keys::carry_over(gguf.metadata(), &mut metadata);
        }
        vocabulary::describe(&checkpoint, &origin, options, &mut metadata)?;
        for (key, value) in entries.iter().filter_map(Entry::tiling_entry) {
            metadata.set(key, value);
        }
        Ok(Self { model, metadata, entries, notes, threads: None })
    }

    /// Writes on this many threads, or by default on one for each CPU. The bytes are the same.
    pub fn on_threads(self, threads: Option<NonZeroUsize>) -> Self {
        Self { threads, ..self }
    }

    /// The bytes of all tensors: the last number that [`write`](Self::write) reports.
    pub fn tensor_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes as u64).sum()
    }

    /// Writes the file, and tells `progress` how many bytes of tensors are done so far. Returns
    /// what the user should know: repairs, rounded scales, and what other engines would get wrong.
    ///
    /// A failure leaves `out` with part of a file, so a real file should be written atomically.
    pub fn write(
        &self,
        out: impl Write,
        mut progress: impl FnMut(u64),
    ) -> Result<Vec<String>, ConvertError> {
        let directory: Vec<_> = self.entries.iter().map(|entry| entry.info.clone()).collect();
        let mut writer = Writer::new(out, &self.metadata, &directory)?;
        let cpus = std::thread::available_parallelism().ok();
        let threads = self.threads.or(cpus).map_or(1, usize::from);
        let mut done = 0;
        let mut rounding = Rounding::default();
        for Entry { info, content, .. } in &self.entries {
            let mut emit = |piece: &[u8]| {
                writer.write_tensor(&info.name, piece)?;
                done += piece.len() as u64;
                progress(done);
                Ok(())
            };
            match content {
                Content::Vector(values) => {
                    emit(&values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())?
                }
                Content::Matrices(matrices) => {
                    for matrix in matrices {
                        encode::matrix(matrix, threads, &mut rounding, &mut emit)
                            .map_err(|it| it.about(&self.model, &matrix.weight, info.ty))?;
                    }
                }
            }
        }
        writer.finish()?;
        Ok(self.notes.iter().cloned().chain(rounding.note()).collect())
    }
}
