//! Finds, among either format's tensors, each one that the table lists for a model's layers, and
//! checks its shape against the keys.

mod encoder;
pub(crate) mod encoding;
mod experts;
mod interleaved;
pub(crate) mod lazy;
mod matrices;
mod names;
pub(crate) mod stored;
mod ternary;

use trefoil_kernels::exp;
use trefoil_model::{
    Description, Dim, EMBEDDING, FUSED, HEAD, Kind, LayerSpec, LayerWeights, Names, OWN_EMBEDDINGS,
    OWN_NORM, OWN_PROJECTION, OwnEmbeddings, Presence, Role, Size, Weights,
};

use self::lazy::LazyWeight;
use self::names::Unused;
use self::stored::Stored;
use crate::error::Problem;
use crate::limits::MAX_TOKENS;
use crate::tl_tiling::Tilings;

/// How a model's files store its matrices.
#[derive(Clone, Copy)]
pub(crate) enum Storage<'a> {
    /// As their GGUF types say.
    Gguf(&'a Tilings),
    /// In safetensors, as floats.
    Floats,
    /// In safetensors, with the projections as four trits to a byte and a `weight_scale`.
    Packed { scale_divides: bool },
    /// In safetensors, with the projections as floats that are still to be rounded to trits.
    Masters,
}

impl Storage<'_> {
    fn is_gguf(self) -> bool {
        matches!(self, Self::Gguf(_))
    }
}

/// Finds the spec's tensors, and refuses any that is left over.
pub(crate) fn assemble(
    model: &Description,
    storage: Storage,
    tensors: Vec<Stored>,
) -> Result<Weights<LazyWeight>, Problem> {
    let unused = match storage {
        Storage::Gguf(_) => Unused::of_gguf(tensors)?,
        _ => Unused::of_safetensors(tensors, model.family)?,
    };
    let mut assembler = Assembler { model, storage, unused };
    let weights = assembler.weights()?;
    assembler.unused.finish(&model.sizes.layers)?;
    Ok(weights)
}

struct Assembler<'a> {
    model: &'a Description,
    storage: Storage<'a>,
    unused: Unused,
}

impl Assembler<'_> {
    fn weights(&mut self) -> Result<Weights<LazyWeight>, Problem> {
        let Description { family, spec, sizes, optional } = self.model;
        let tensor = match self.unused.require(EMBEDDING, "weight") {
            // Of two tied matrices, a file may keep either.
            Err(missing) if optional.head == Presence::Optional => {
                self.unused.require(HEAD, "weight").or(Err(missing))?
            }
            found => found?,
        };
        let vocabulary = match &sizes.vocabulary {
            Some(declared) => declared.clone(),
            None => {
                let [value, _] = tensor.dimensions()?;
                Size { value, origin: format!("the number of rows in {}", tensor.name) }
            }
        };
        let embedding = self.typed(EMBEDDING, tensor, &vocabulary, &sizes.width)?;
        // A converted file must have a token for each row.
        Problem::limit("rows in its embedding", vocabulary.value, MAX_TOKENS)?;
        let encoder_embeddings = self.encoder_embeddings()?;
        let final_norm = match encoder_embeddings {
            // Each of an encoder's layers ends in a norm.
            Some(_) => None,
            None => Some(self.norm(family.final_norm, &sizes.width)?),
        };
        let pooled = self.pooled()?;
        let own_head = match self.unused.take(HEAD, "weight", optional.head)? {
            Some(tensor) => Some(self.typed(HEAD, tensor, &vocabulary, &sizes.width)?),
            None => None,
        };
        let own_embeddings = match &sizes.own_embedding {
            Some(width) => Some(self.own_embeddings(&vocabulary, width)?),
            None => None,
        };
        let layers = spec.layers.iter().enumerate().map(|(index, layer)| self.layer(index, layer));
        let layers = layers.collect::<Result<_, _>>()?;
        Ok(Weights {
            embedding,
            layers,
            final_norm,
            own_head,
            own_embeddings,
            encoder_embeddings,
            pooled,
        })
    }

    /// `width` is that of one layer's embedding.
    fn own_embeddings(
        &mut self,
        vocabulary: &Size,
        width: &Size,
    ) -> Result<OwnEmbeddings<LazyWeight>, Problem> {
        let Description { spec, sizes, .. } = self.model;
        let origin = format!("{} x {}", sizes.layers.origin, width.origin);
        let all = Size { value: spec.own_embeddings_width(), origin };
        let table = self.unused.require(OWN_EMBEDDINGS, "weight")?;
        let table = self.typed(OWN_EMBEDDINGS, table, vocabulary, &all)?;
        Ok(OwnEmbeddings {
            table: LazyWeight { is_read_on_demand: true, ..table },
            projection: self.linear(OWN_PROJECTION, &all, &sizes.width, Presence::Absent)?,
            norm: self.norm(OWN_NORM, width)?,
        })
    }

    fn layer(
        &mut self,
        index: usize,
        layer: &LayerSpec,
    ) -> Result<LayerWeights<LazyWeight>, Problem> {
        let Description { family, spec, sizes, optional } = self.model;
        let size = |dim| Size { value: spec.size(layer, dim), origin: sizes.origin(dim) };
        self.unused.enter_layer(index, &sizes.layers)?;
        self.unfuse(layer, size)?;
        self.share_keys(layer);
        let mut weights = LayerWeights {
            norms: [].into(),
            vectors: [].into(),
            projections: [].into(),
            experts: [].into(),
        };
        for tensor in layer.tensors() {
            let names = family.names(tensor);
            let role = tensor.role;
            match tensor.kind {
                Kind::Norm(len) => {
                    let gains = match role {
                        Role::DeltaNorm => self.unused.require(names, "weight")?.vector(&size(len)),
                        _ => self.norm(names, &size(len)),
                    };
                    weights.norms.insert(role, gains?);
                }
                Kind::LayerNorm(len) => {
                    let [gains, bias] = self.layer_norm(names, &size(len))?;
                    weights.norms.insert(role, gains);
                    weights.vectors.insert(role, bias);
                }
                Kind::Vector(len) => {
                    weights.vectors.insert(role, self.vector(role, names, &size(len))?);
                }
                Kind::Filter(channels) => {
                    let filter = self.unused.require(names, "weight")?;
                    weights.vectors.insert(role, filter.taps(&size(channels), &size(Dim::Taps))?);
                }
                Kind::Projection { rows, cols } => {
                    let bias = optional.bias(role);
                    let mut linear = self.linear(names, &size(rows), &size(cols), bias)?;
                    linear.is_rotated =
                        spec.hadamard.as_ref().is_some_and(|it| it.rotates(index, names.gguf));
                    if optional.has_input_norms {
                        // Unlike Gemma's other gains, these are stored whole.
                        let gains = self.unused.require_input_norm(names)?;
                        linear.input_norm = Some(gains.vector(&size(cols))?);
                    }
                    weights.projections.insert(role, linear);
                }
                Kind::Stack { rows, cols } => {
                    let shape = [Dim::ExpertCount, rows, cols].map(size);
                    weights.experts.insert(role, self.experts(role, names, &shape)?);
                }
            }
        }
        Ok(weights)
    }

    /// Cuts any of the layer's fused tensors into the projections that it holds.
    fn unfuse(&mut self, layer: &LayerSpec, size: impl Fn(Dim) -> Size) -> Result<(), Problem> {
        let family = self.model.family;
        for &(fused, roles) in FUSED.iter().chain(family.fused) {
            let Some(parts) = layer.tensors_for(roles) else { continue };
            let parts = parts.into_iter().filter_map(|tensor| match tensor.kind {
                Kind::Projection { rows, .. } => Some((family.names(tensor), size(rows))),
                _ => None,
            });
            self.unused.split(fused, &parts.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    /// Readies the tensors of Gemma 4's layers whose keys or values are not their own.
    fn share_keys(&mut self, layer: &LayerSpec) {
        let names = |role| self.model.family.names_of(role);
        if layer.shares_kv() {
            // Files may hold them all the same.
            for role in [Role::Key, Role::Value, Role::KeyNorm] {
                self.unused.discard(names(role), "weight");
            }
        } else if layer.attention().is_some_and(|attention| attention.window.is_none())
            && self.model.optional.full_value != Presence::Required
        {
            for part in ["weight", "bias"] {
                self.unused.default_to(names(Role::Value), names(Role::Key), part);
            }
        }
    }

    fn vector(&mut self, role: Role, names: Names, len: &Size) -> Result<Vec<f32>, Problem> {
        let tensor = self.unused.require_whole(names)?;
        let mut values = tensor.vector(len)?;
        // Safetensors hold the logarithm of the rate's size. A GGUF file's converter undid that.
        if role == Role::DecayRate && !self.storage.is_gguf() {
            values.iter_mut().for_each(|value| *value = -exp(*value));
        }
        if role == Role::DecayRate && values.iter().any(|&rate| rate > 0.0) {
            return Err(tensor.fault("has a rate above 0, but must be -exp(A_log)".to_owned()));
        }
        Ok(values)
    }

    fn norm(&mut self, names: Names, len: &Size) -> Result<Vec<f32>, Problem> {
        let mut gains = self.unused.require(names, "weight")?.vector(len)?;
        // A GGUF file's converter has done this already.
        if self.model.family.stores_gains_minus_one && !self.storage.is_gguf() {
            gains.iter_mut().for_each(|gain| *gain += 1.0);
        }
        Ok(gains)
    }
}
