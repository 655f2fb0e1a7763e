//! Models in GGUF files.

mod keys;

use std::path::PathBuf;

use trefoil_gguf::{Gguf, Tensor};

use crate::assemble::assemble;
use crate::assemble::encoding::Encoding;
use crate::assemble::lazy::Form;
use crate::assemble::stored::Stored;
use crate::error::At;
use crate::repairs::Claims;
use crate::settings::Settings;
use crate::tl_tiling::Tilings;
use crate::{Checkpoint, LoadError, LoadOptions, TensorSummary, Text, text};
use keys::Model;

/// An opened file.
pub(crate) struct GgufFile {
    pub(crate) gguf: Gguf,
    /// What messages call it.
    pub(crate) name: PathBuf,
}

impl GgufFile {
    pub(crate) fn load<W: Form>(&self, options: &LoadOptions) -> Result<Checkpoint<W>, LoadError> {
        let Self { gguf, name } = self;
        let metadata = keys::to_json(gguf.metadata());
        let mut tensors: Vec<_> = gguf.tensors().iter().map(stored).collect();
        let mut model = Model::read(Settings::new(metadata.clone()), &mut tensors).at(name)?;
        model.plan.tilings = Tilings::find(gguf, name, options)?;
        let mut claims = Claims::read(gguf.metadata(), options).at(name)?;
        claims.activation = model.activation;
        let repairs = claims.repair();

        let (text, weights, repacked_bytes) = text::beside_weights(
            name,
            || text::gguf::text(gguf.metadata(), name, &claims, options),
            || assemble::<W>(&model.plan, tensors),
        )?;
        let activation = claims.activation.ok_or_else(|| model.no_activation()).at(name)?;
        let Model { plan, rope, sampling, .. } = model;
        let rows = weights.embedding.row_count();
        let config = plan.shape.config(plan.architecture.name, rows, activation, rope);
        let parts = gguf.parts().iter().cloned();
        let parts = parts.map(|part| (part.path.unwrap_or_else(|| name.clone()), part.bytes));
        Ok(Checkpoint {
            sampling: sampling.or_known(&config),
            config,
            weights,
            text,
            repairs,
            files: parts.chain(plan.tilings.file).collect(),
            metadata,
            tensors: gguf.tensors().iter().map(summary).collect(),
            repacked_bytes,
        })
    }

    pub(crate) fn load_text(&self, options: &LoadOptions) -> Result<Text, LoadError> {
        let mut claims = Claims::read(self.gguf.metadata(), options).at(&self.name)?;
        claims.repair();
        text::gguf::text(self.gguf.metadata(), &self.name, &claims, options)
    }
}

fn stored(tensor: &Tensor) -> Stored {
    Stored {
        name: tensor.name.clone(),
        encoding: Encoding::Typed(tensor.ty),
        shape: tensor.shape.iter().rev().copied().collect(),
        data: tensor.data.clone(),
    }
}

fn summary(tensor: &Tensor) -> TensorSummary {
    TensorSummary {
        name: tensor.name.clone(),
        type_name: tensor.ty.name().to_owned(),
        shape: tensor.shape.clone(),
        bytes: tensor.data.len(),
    }
}
