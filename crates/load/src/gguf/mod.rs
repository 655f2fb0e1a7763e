//! Models in GGUF files.

mod keys;
mod outline;

use std::path::PathBuf;

use trefoil_gguf::{Gguf, Tensor};
use trefoil_model::{BLOCK, Description, ModelSpec, Weights};

pub use self::outline::check_outline;
use crate::assemble::encoding::Encoding;
use crate::assemble::lazy::LazyWeight;
use crate::assemble::stored::Stored;
use crate::assemble::{Storage, assemble};
use crate::checkpoint::{Checkpoint, Opened, TensorSummary};
use crate::error::{At, LoadError, Problem};
use crate::options::LoadOptions;
use crate::pooling;
use crate::repairs::Claims;
use crate::text::{self, Text};
use crate::tl_tiling::Tilings;

/// An opened file.
pub(crate) struct GgufFile {
    pub(crate) gguf: Gguf,
    /// What messages call it.
    pub(crate) name: PathBuf,
}

impl GgufFile {
    pub(crate) fn load<W>(
        &self,
        options: &LoadOptions,
        read_weights: impl FnOnce(Weights<LazyWeight>, &ModelSpec) -> Result<Weights<W>, Problem>,
    ) -> Result<Checkpoint<W>, LoadError> {
        let Self { gguf, name } = self;
        let mut claims = self.claims(options)?;
        let mut repairs = claims.repair();
        let mut tensors: Vec<_> = gguf.tensors().iter().map(stored).collect();
        let (mut model, sampling) = keys::read(gguf.metadata(), &claims, &mut tensors).at(name)?;
        repairs.extend(pooling::settle(&mut model, &tensors).at(name)?);
        if let Ok(Some(title)) = gguf.metadata().get("general.name") {
            repairs.extend(pooling::settle_by_name(&mut model.spec, title));
        }
        if model.optional.has_input_norms {
            pooling::check_ternary(&tensors).at(name)?;
        }
        // Without their own projection, the blocks are layers that the keys miscount.
        let mtp_mark = format!("{}.{}.nextn.", BLOCK.gguf, model.spec.layers.len());
        if tensors.iter().any(|tensor| tensor.name.starts_with(&mtp_mark)) {
            tensors.retain(|tensor| !model.is_in_mtp_block(&tensor.name));
        }
        let tilings = Tilings::find(gguf, name, options)?;
        let weights = assemble(&model, Storage::Gguf(&tilings), tensors).at(name)?;

        let parts = gguf.parts().iter().cloned();
        let parts = parts.map(|part| (part.path.unwrap_or_else(|| name.clone()), part.bytes));
        let opened = Opened {
            tensors: gguf.tensors().iter().map(|tensor| summary(tensor, &model)).collect(),
            family: model.family,
            spec: model.spec,
            weights,
            sampling,
            repairs,
            files: parts.chain(tilings.file).collect(),
            metadata: keys::summary(gguf.metadata()),
        };
        let read_text = || text::gguf::text(gguf.metadata(), name, &claims, options);
        opened.finish(name, read_text, read_weights)
    }

    pub(crate) fn load_text(&self, options: &LoadOptions) -> Result<Text, LoadError> {
        let mut claims = self.claims(options)?;
        claims.repair();
        text::gguf::text(self.gguf.metadata(), &self.name, &claims, options)
    }

    fn claims(&self, options: &LoadOptions) -> Result<Claims<'_>, LoadError> {
        let mut claims = Claims::read(self.gguf.metadata(), options).at(&self.name)?;
        claims.is_bitnet_embedding =
            self.gguf.tensors().iter().any(|tensor| tensor.name.ends_with(pooling::INPUT_NORM));
        Ok(claims)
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

fn summary(tensor: &Tensor, model: &Description) -> TensorSummary {
    TensorSummary {
        name: tensor.name.clone(),
        type_name: tensor.ty.name().to_owned(),
        shape: tensor.shape.clone(),
        bytes: tensor.data.len(),
        skipped: model.is_in_mtp_block(&tensor.name),
    }
}
