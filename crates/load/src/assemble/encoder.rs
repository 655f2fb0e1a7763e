//! The tensors that only embedders and rerankers have: before the layers, and after pooling.

use std::collections::BTreeMap;

use trefoil_model::{
    Description, EMBEDDING_NORM, EncoderEmbeddings, Linear, MAX_DIMENSION, Names, POSITIONS,
    Pooled, Pooling, Presence, Role, Size, TOKEN_TYPES,
};

use super::Assembler;
use super::lazy::LazyWeight;
use crate::error::Problem;

impl Assembler<'_> {
    /// The gains, and the bias.
    pub(super) fn layer_norm(
        &mut self,
        names: Names,
        len: &Size,
    ) -> Result<[Vec<f32>; 2], Problem> {
        Ok([self.norm(names, len)?, self.unused.require(names, "bias")?.vector(len)?])
    }

    pub(super) fn encoder_embeddings(&mut self) -> Result<Option<EncoderEmbeddings>, Problem> {
        let Description { spec, sizes, optional, .. } = self.model;
        if !spec.layers[0].extras.contains(&Role::LayerOutputNorm) {
            return Ok(None);
        }
        let mut table = |names, presence, rows: usize, need: &str| {
            let Some(tensor) = self.unused.take(names, "weight", presence)? else {
                return Ok(None);
            };
            let values = tensor.table(&sizes.width)?;
            match values.len() / spec.width {
                found if found < rows => {
                    Err(tensor.fault(format!("has {found} rows, but {need} {rows}")))
                }
                _ => Ok(Some(values)),
            }
        };
        let positions = table(POSITIONS, optional.positions, spec.context, "the context is")?;
        let types = if spec.pooling == Some(Pooling::Rank) { 2 } else { 1 };
        let token_types = table(TOKEN_TYPES, Presence::Required, types, "this model needs")?;
        let token_types = token_types.unwrap_or_default();
        let [gains, bias] = self.layer_norm(EMBEDDING_NORM, &sizes.width)?;
        Ok(Some(EncoderEmbeddings { positions, token_types, gains, bias }))
    }

    pub(super) fn pooled(&mut self) -> Result<BTreeMap<Pooled, Linear<LazyWeight>>, Problem> {
        let Description { spec, sizes, .. } = self.model;
        let parts = match spec.pooling {
            None => return Ok(BTreeMap::new()),
            Some(Pooling::Rank) => {
                [(Pooled::Pooler, Presence::Optional), (Pooled::Classifier, Presence::Required)]
            }
            Some(_) => {
                // BERT's folders keep the pooler from its pretraining, which no embedder runs.
                for part in ["weight", "bias"] {
                    self.unused.discard(Pooled::Pooler.names(), part);
                }
                [(Pooled::Dense2, Presence::Optional), (Pooled::Dense3, Presence::Optional)]
            }
        };
        let mut linears = BTreeMap::new();
        let mut cols = sizes.width.clone();
        for (part, presence) in parts {
            let names = part.names();
            let Some(tensor) = self.unused.take(names, "weight", presence)? else { continue };
            let (value, origin) = match part {
                Pooled::Classifier if spec.is_causal() => {
                    (2, "the count of a reranker's answers".into())
                }
                Pooled::Classifier => (1, "the count of a reranker's scores".into()),
                _ => {
                    let [rows, _] = tensor.dimensions()?;
                    (rows.clamp(1, MAX_DIMENSION), format!("the number of rows in {}", tensor.name))
                }
            };
            let rows = Size { value, origin };
            let weight = self.typed(names, tensor, &rows, &cols)?;
            let bias = self.unused.take(names, "bias", Presence::Optional)?;
            let bias = bias.map(|bias| bias.vector(&rows)).transpose()?;
            linears.insert(part, Linear { bias, ..Linear::plain(weight) });
            cols = rows;
        }
        Ok(linears)
    }
}
