//! Builds [`Weights`] from either format's tensors, and checks each against the metadata.

pub(crate) mod encoding;
pub(crate) mod lazy;
pub(crate) mod plan;
pub(crate) mod stored;
mod ternary;

use std::collections::BTreeMap;
use std::marker::PhantomData;

use safetensors::Dtype;
use trefoil_gguf::{SCALE_TRAILER_BYTES, TensorType};
use trefoil_kernels::ternary::tl_scale_offset;
use trefoil_kernels::{Layout, MatrixError, i2s};

use crate::assemble::encoding::{Encoding, untiled_layout};
use crate::assemble::lazy::{Form, LazyWeight, Repack};
use crate::assemble::plan::{Format, Plan, Presence, Projections};
use crate::assemble::stored::Stored;
use crate::assemble::ternary::TRITS_PER_BYTE;
use crate::limits::MAX_TOKENS;
use crate::names::*;
use crate::shape::{Shape, Size};
use crate::{Layer, Linear, Problem, Weights};

/// A gain below this cannot survive rounding to int8, and its products may be subnormal, which is
/// slow on some CPUs.
const MIN_GAIN: f32 = 1e-20;

/// Returns the weights, and how many of their bytes were repacked. Every tensor must find a place.
pub(crate) fn assemble<W: Form>(
    plan: &Plan,
    tensors: Vec<Stored>,
) -> Result<(Weights<W>, usize), Problem> {
    let mut unused = BTreeMap::new();
    for tensor in tensors {
        if let Some(twin) = unused.insert(tensor.name.clone(), tensor) {
            return Err(twin.fault("is in two of the model's files".to_owned()));
        }
    }
    let mut assembler =
        Assembler { plan, unused, layer: None, repacked_bytes: 0, form: PhantomData };
    let weights = assembler.weights()?;
    match assembler.unused.pop_first() {
        Some((name, _)) => Err(assembler.surplus(name)),
        None => Ok((weights, assembler.repacked_bytes)),
    }
}

struct Assembler<'a, W> {
    plan: &'a Plan,
    unused: BTreeMap<String, Stored>,
    /// The block in which names are looked up.
    layer: Option<usize>,
    repacked_bytes: usize,
    form: PhantomData<W>,
}

impl<W: Form> Assembler<'_, W> {
    fn weights(&mut self) -> Result<Weights<W>, Problem> {
        let Plan { shape, head, .. } = self.plan;
        let tensor = self.require(EMBEDDING, "weight")?;
        let vocabulary = match &shape.vocabulary {
            Some(declared) => declared.clone(),
            None => {
                let [value, _] = tensor.dimensions()?;
                Size { value, origin: format!("the number of rows in {}", tensor.name) }
            }
        };
        let embedding = self.typed(EMBEDDING, tensor, &vocabulary, &shape.width)?;
        // A converted file must have a token for each row.
        Problem::limit("rows in its embedding", vocabulary.value, MAX_TOKENS)?;
        let final_norm = self.norm(FINAL_NORM, &shape.width)?;
        let head = match self.take(HEAD, "weight", *head)? {
            Some(tensor) => self.typed(HEAD, tensor, &vocabulary, &shape.width)?,
            None => embedding.clone(),
        };
        let layers = (0..shape.layers.value).map(|index| self.layer(index));
        Ok(Weights { embedding, layers: layers.collect::<Result<_, _>>()?, final_norm, head })
    }

    fn layer(&mut self, index: usize) -> Result<Layer<W>, Problem> {
        let Plan { architecture, shape, .. } = self.plan;
        let Plan { query_key_value_biases: biases, output_bias, ffn_biases, .. } = *self.plan;
        let Shape { layers, width, ffn_width, head_size, .. } = shape;
        let (queries, keys) = (&shape.heads.times(head_size), &shape.kv_heads.times(head_size));
        if !self.has_block(index) {
            return Err(Problem::Inconsistent(format!(
                "{} is {}, but the tensors end after {index} layers",
                layers.origin, layers.value
            )));
        }
        self.layer = Some(index);
        Ok(Layer {
            attention_norm: self.norm(ATTENTION_NORM, width)?,
            query: self.linear(QUERY, queries, width, biases)?,
            key: self.linear(KEY, keys, width, biases)?,
            value: self.linear(VALUE, keys, width, biases)?,
            query_norm: self.norm_if(architecture.query_key_norms, QUERY_NORM, head_size)?,
            key_norm: self.norm_if(architecture.query_key_norms, KEY_NORM, head_size)?,
            attention_sub_norm: self.norm_if(
                architecture.sub_norms,
                ATTENTION_SUB_NORM,
                queries,
            )?,
            output: self.linear(OUTPUT, width, queries, output_bias)?,
            ffn_norm: self.norm(FFN_NORM, width)?,
            gate: self.linear(GATE, ffn_width, width, ffn_biases)?,
            up: self.linear(UP, ffn_width, width, ffn_biases)?,
            ffn_sub_norm: self.norm_if(architecture.sub_norms, FFN_SUB_NORM, ffn_width)?,
            down: self.linear(DOWN, width, ffn_width, ffn_biases)?,
        })
    }

    fn norm(&mut self, name: Name, len: &Size) -> Result<Vec<f32>, Problem> {
        let mut gains = self.require(name, "weight")?.vector(len)?;
        if W::RUNS {
            gains.iter_mut().filter(|gain| gain.abs() < MIN_GAIN).for_each(|gain| *gain = 0.0);
        }
        Ok(gains)
    }

    fn norm_if(&mut self, has: bool, name: Name, len: &Size) -> Result<Option<Vec<f32>>, Problem> {
        has.then(|| self.norm(name, len)).transpose()
    }

    fn linear(
        &mut self,
        name: Name,
        rows: &Size,
        cols: &Size,
        bias: Presence,
    ) -> Result<Linear<W>, Problem> {
        let tensor = self.require(name, "weight")?;
        let weight = match self.plan.projections {
            Projections::Typed => self.typed(name, tensor, rows, cols)?,
            Projections::Packed { scale_divides } => {
                if tensor.encoding != Encoding::Other(Dtype::U8) {
                    return Err(tensor.wrong_type("U8, as quantization_config says it is packed"));
                }
                let (rows, cols) = checked_shape(&tensor, TRITS_PER_BYTE, rows, cols)?;
                let scale = self.require(name, "weight_scale")?.scalar()?;
                let scale = if scale_divides { 1.0 / scale } else { scale };
                let (layout, repack) = (Layout::I2s, Some(Repack::Packed));
                self.finish(LazyWeight { tensor, layout, rows, cols, scale, repack })?
            }
            Projections::Masters => {
                let (rows, cols) = checked_shape(&tensor, 1, rows, cols)?;
                let (layout, repack) = (Layout::I2s, Some(Repack::Masters));
                self.finish(LazyWeight { tensor, layout, rows, cols, scale: 1.0, repack })?
            }
        };
        let bias = self.take(name, "bias", bias)?.map(|bias| bias.vector(rows)).transpose()?;
        Ok(Linear { weight, bias })
    }

    /// A matrix in the layout that its type names.
    fn typed(
        &mut self,
        name: Name,
        tensor: Stored,
        rows: &Size,
        cols: &Size,
    ) -> Result<W, Problem> {
        let Encoding::Typed(ty) = tensor.encoding else {
            return Err(tensor.wrong_type("F32, F16 or BF16"));
        };
        let (rows, cols) = checked_shape(&tensor, 1, rows, cols)?;
        let layout = self.layout(ty, rows, cols)?;
        // A matrix in memory may be padded to whole tiles, but a file's tensor may not.
        if let Layout::Tl1(tiling) | Layout::Tl2(tiling) = layout
            && tl_scale_offset(layout, rows, cols).is_none()
        {
            let cause = MatrixError::Tiling { layout, tiling, rows, cols };
            return Err(Problem::Matrix { name: tensor.name, cause });
        }
        let mut scale = match tensor.data.last_chunk::<SCALE_TRAILER_BYTES>() {
            Some(&[a, b, c, d, ..]) if ty.block().is_none() => f32::from_le_bytes([a, b, c, d]),
            _ => 1.0,
        };
        if self.plan.format == Format::Gguf
            && let Some(extra) = self.take(name, "scale", Presence::Optional)?
        {
            scale *= extra.scalar()?;
        }
        let straddles = layout == Layout::I2s && !cols.is_multiple_of(i2s::RUN);
        let repack = straddles.then_some(Repack::Straddling);
        self.finish(LazyWeight { tensor, layout, rows, cols, scale, repack })
    }

    fn layout(&self, ty: TensorType, rows: usize, cols: usize) -> Result<Layout, Problem> {
        Ok(match untiled_layout(ty) {
            Some(layout) => layout,
            None if ty == TensorType::TL1 => Layout::Tl1(self.plan.tilings.get(ty, rows, cols)?),
            None => Layout::Tl2(self.plan.tilings.get(ty, rows, cols)?),
        })
    }

    fn finish(&mut self, weight: LazyWeight) -> Result<W, Problem> {
        self.repacked_bytes += weight.repacked_bytes();
        W::from_lazy(weight)
    }

    fn block_prefix(&self, layer: usize) -> String {
        let block = if self.plan.format == Format::Gguf { BLOCK.0 } else { BLOCK.1[0] };
        format!("{block}.{layer}.")
    }

    fn has_block(&self, layer: usize) -> bool {
        let prefix = self.block_prefix(layer);
        self.unused
            .range(prefix.clone()..)
            .next()
            .is_some_and(|(name, _)| name.starts_with(&prefix))
    }

    fn require(&mut self, name: Name, part: &str) -> Result<Stored, Problem> {
        let modules = if self.plan.format == Format::Gguf { &[name.0] } else { name.1 };
        let prefix = self.layer.map(|layer| self.block_prefix(layer)).unwrap_or_default();
        let full_name = |module: &str| format!("{prefix}{module}.{part}");
        let found = modules.iter().find_map(|module| self.unused.remove(&full_name(module)));
        found.ok_or_else(|| Problem::MissingTensor(full_name(modules[0])))
    }

    fn take(&mut self, name: Name, part: &str, has: Presence) -> Result<Option<Stored>, Problem> {
        match has {
            Presence::Required => self.require(name, part).map(Some),
            Presence::Optional => Ok(self.require(name, part).ok()),
            Presence::Absent => Ok(None),
        }
    }

    /// The error for a tensor that is left over.
    fn surplus(&self, name: String) -> Problem {
        let Size { value, origin } = &self.plan.shape.layers;
        if self.has_block(*value) {
            let extra = self.block_prefix(*value);
            return Problem::Inconsistent(format!(
                "{origin} is {value}, but there are tensors for more layers ({extra}*)"
            ));
        }
        Problem::UnusedTensor { name, others: self.unused.len() }
    }
}

/// The rows and columns of a matrix that keeps `packing` rows in each stored one.
fn checked_shape(
    tensor: &Stored,
    packing: usize,
    rows: &Size,
    cols: &Size,
) -> Result<(usize, usize), Problem> {
    let [found_rows, found_cols] = tensor.dimensions()?;
    tensor.expect(found_cols, "columns", cols)?;
    tensor.expect(found_rows.saturating_mul(packing), "rows", rows)?;
    Ok((rows.value, cols.value))
}
