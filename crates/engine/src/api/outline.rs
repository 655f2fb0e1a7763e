//! What a model would need, found without reading its weights.

use std::collections::BTreeMap;
use std::path::Path;

use trefoil_load::{LoadOptions, Source};

use crate::state::StateLayout;
use crate::types::{Error, ModelOptions, Result, Task};

/// A model that can run, as its headers describe it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outline {
    /// The type that most of its matrices are stored in, such as `Q4_K` or `BF16`.
    pub type_name: String,
    /// The memory for its files and one sequence. Copies that make decoding faster come on top.
    pub memory_bytes: usize,
    /// What it can be asked for.
    pub tasks: Vec<Task>,
}

impl Outline {
    /// Of a GGUF file or a folder, for a sequence of `tokens`, or of its context if that is less.
    /// It fails where loading would, except on bad values in a matrix or a lack of memory.
    pub fn of(path: impl AsRef<Path>, tokens: usize) -> Result<Self> {
        let source = Source::Path(path.as_ref().to_owned());
        let (model, _) = trefoil_load::load_lazy(&source, &LoadOptions::default())
            .map_err(|error| Error::Load(error.into()))?;
        let mut counts = BTreeMap::<&str, usize>::new();
        for matrix in model.tensors.iter().filter(|it| it.shape.len() > 1 && !it.skipped) {
            *counts.entry(&matrix.type_name).or_default() += 1;
        }
        let commonest = counts.into_iter().max_by_key(|&(_, count)| count);
        let files: usize = model.files.iter().map(|(_, bytes)| bytes.len()).sum();
        let layout = match model.spec.generates {
            true => StateLayout::new(&model.spec, ModelOptions::default().batch.get()),
            false => StateLayout::for_one_pass(&model.spec),
        };
        Ok(Self {
            type_name: commonest.map(|(name, _)| name.to_owned()).unwrap_or_default(),
            memory_bytes: files.saturating_add(layout.bytes_for(tokens.min(model.spec.context))),
            tasks: Task::all_of(&model.spec),
        })
    }
}
