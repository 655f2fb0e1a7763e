//! Finds, among either format's tensors, each one that the table lists for a model's layers, and
//! checks its shape against the keys.

mod encoder;
pub(crate) mod encoding;
mod experts;
mod interleaved;
pub(crate) mod lazy;
mod names;
pub(crate) mod stored;
mod ternary;

use safetensors::Dtype;
use trefoil_gguf::{SCALE_TRAILER_BYTES, TensorType};
use trefoil_kernels::ternary::tl_scale_offset;
use trefoil_kernels::{Layout, MatrixError, exp, i2s};
use trefoil_model::{
    Description, Dim, EMBEDDING, FUSED, HEAD, Kind, LayerSpec, LayerWeights, Linear, Names,
    OWN_EMBEDDINGS, OWN_NORM, OWN_PROJECTION, OwnEmbeddings, Presence, Role, Size, Weights,
};

use self::encoding::{Encoding, untiled_layout};
use self::lazy::{LazyWeight, Repack};
use self::names::Unused;
use self::stored::Stored;
use self::ternary::TRITS_PER_BYTE;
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
        let final_norm =
            encoder_embeddings.is_none().then(|| self.norm(family.final_norm, &sizes.width));
        let final_norm = final_norm.transpose()?;
        let pooled = self.pooled()?;
        let own_head = match self.unused.take(HEAD, "weight", optional.head)? {
            Some(tensor) => Some(self.typed(HEAD, tensor, &vocabulary, &sizes.width)?),
            None => None,
        };
        let own_embeddings = sizes.own_embedding.as_ref();
        let own_embeddings = own_embeddings.map(|width| self.own_embeddings(&vocabulary, width));
        let own_embeddings = own_embeddings.transpose()?;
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
                _ = self.unused.require(names(role), "weight");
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
        if role == Role::DecayRate && !matches!(self.storage, Storage::Gguf(_)) {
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
        if self.model.family.stores_gains_minus_one && !matches!(self.storage, Storage::Gguf(_)) {
            gains.iter_mut().for_each(|gain| *gain += 1.0);
        }
        Ok(gains)
    }

    fn linear(
        &mut self,
        names: Names,
        rows: &Size,
        cols: &Size,
        bias: Presence,
    ) -> Result<Linear<LazyWeight>, Problem> {
        let tensor = self.unused.require(names, "weight")?;
        let ternary = |tensor, scale, repack| LazyWeight {
            scale,
            repack: Some(repack),
            ..LazyWeight::in_place(tensor, Layout::I2s, rows.value, cols.value)
        };
        let weight = match self.storage {
            Storage::Gguf(_) | Storage::Floats => self.typed(names, tensor, rows, cols)?,
            Storage::Packed { scale_divides } => {
                if tensor.encoding != Encoding::Other(Dtype::U8) {
                    return Err(tensor.wrong_type("U8, as quantization_config says it is packed"));
                }
                check_shape(&tensor, TRITS_PER_BYTE, rows, cols)?;
                let scale = self.unused.require(names, "weight_scale")?.scalar()?;
                ternary(tensor, if scale_divides { 1.0 / scale } else { scale }, Repack::Packed)
            }
            Storage::Masters => {
                check_shape(&tensor, 1, rows, cols)?;
                ternary(tensor, 1.0, Repack::Masters)
            }
        };
        let bias = self.unused.take(names, "bias", bias)?;
        let bias = bias.map(|bias| bias.vector(rows)).transpose()?;
        Ok(Linear { bias, ..Linear::plain(weight) })
    }

    /// A module's matrix, times any `scale` that the module has.
    fn typed(
        &mut self,
        names: Names,
        tensor: Stored,
        rows: &Size,
        cols: &Size,
    ) -> Result<LazyWeight, Problem> {
        let mut weight = self.matrix(tensor, rows, cols)?;
        if let Storage::Gguf(_) = self.storage
            && let Some(extra) = self.unused.take(names, "scale", Presence::Optional)?
        {
            weight.scale *= extra.scalar()?;
        }
        Ok(weight)
    }

    /// A matrix in the layout that its type names.
    fn matrix(&self, mut tensor: Stored, rows: &Size, cols: &Size) -> Result<LazyWeight, Problem> {
        if rows.value == 1 && tensor.shape.len() == 1 {
            tensor.shape.insert(0, 1);
        }
        let Encoding::Typed(ty) = tensor.encoding else {
            return Err(tensor.wrong_type("F32, F16 or BF16"));
        };
        check_shape(&tensor, 1, rows, cols)?;
        let rows = rows.value;
        let cols = cols.value;
        let layout = match (untiled_layout(ty), self.storage) {
            (Some(layout), _) => layout,
            (None, Storage::Gguf(tilings)) if ty == TensorType::TL1 => {
                Layout::Tl1(tilings.get(ty, rows, cols)?)
            }
            (None, Storage::Gguf(tilings)) => Layout::Tl2(tilings.get(ty, rows, cols)?),
            (None, _) => return Err(tensor.wrong_type("F32, F16 or BF16")),
        };
        // A matrix in memory may be padded to whole tiles, but a file's tensor may not.
        if let Layout::Tl1(tiling) | Layout::Tl2(tiling) = layout
            && tl_scale_offset(layout, rows, cols).is_none()
        {
            let cause = MatrixError::Tiling { layout, tiling, rows, cols };
            return Err(Problem::Matrix { name: tensor.name, cause });
        }
        let scale = match tensor.data.last_chunk::<SCALE_TRAILER_BYTES>() {
            Some(&[a, b, c, d, ..]) if ty.block().is_none() => f32::from_le_bytes([a, b, c, d]),
            _ => 1.0,
        };
        let straddles = layout == Layout::I2s && !cols.is_multiple_of(i2s::RUN);
        let repack = straddles.then_some(Repack::Straddling);
        Ok(LazyWeight { scale, repack, ..LazyWeight::in_place(tensor, layout, rows, cols) })
    }
}

/// Checks a matrix that keeps `packing` rows in each stored one.
fn check_shape(tensor: &Stored, packing: usize, rows: &Size, cols: &Size) -> Result<(), Problem> {
    let [found_rows, found_cols] = tensor.dimensions()?;
    tensor.expect(found_cols, "columns", cols)?;
    tensor.expect(found_rows.saturating_mul(packing), "rows", rows)
}
