//! The output's tensors: their names, types and sources.

use std::collections::BTreeSet;
use std::path::Path;

use trefoil_gguf::{TensorInfo, TensorType, Value};
use trefoil_kernels::{Layout, Tiling, i2s, ternary};
use trefoil_load::{Checkpoint, LazyWeight};
use trefoil_model::{
    BLOCK, EMBEDDING, EMBEDDING_NORM, HEAD, Kind, LONG_ROPE_DIVISORS, Linear, Mixer,
    OWN_EMBEDDINGS, OWN_NORM, OWN_PROJECTION, POSITIONS, ROPE_DIVISORS, Role, Rope, RopeScaling,
    TOKEN_TYPES,
};

use crate::error::Failure;
use crate::mix::Mix;
use crate::order::Order;
use crate::target::{is_float, is_ternary};
use crate::{ConvertError, Refusal, Target};

/// A tensor of the output.
pub(crate) struct Entry {
    pub(crate) info: TensorInfo,
    pub(crate) bytes: usize,
    pub(crate) content: Content,
}

pub(crate) enum Content {
    Vector(Vec<f32>),
    /// One, or several that follow each other: experts, or the parts of a fused tensor.
    Matrices(Vec<PlannedMatrix>),
}

/// A matrix, and what it is to become.
pub(crate) struct PlannedMatrix {
    pub(crate) weight: LazyWeight,
    pub(crate) layout: Layout,
    pub(crate) order: Order,
}

impl Entry {
    /// The key that records its tiling, if it has one.
    pub(crate) fn tiling_entry(&self) -> Option<(String, Value)> {
        let Content::Matrices(matrices) = &self.content else { return None };
        let matrix = &matrices[0];
        let (Layout::Tl1(tiling) | Layout::Tl2(tiling)) = matrix.layout else { return None };
        Some(trefoil_load::tiling_entry(
            self.info.ty,
            matrix.weight.rows(),
            matrix.weight.cols(),
            tiling,
        ))
    }
}

pub(crate) fn entries(
    checkpoint: &Checkpoint<LazyWeight>,
    target: Target,
    model: &Path,
) -> Result<Vec<Entry>, ConvertError> {
    let Checkpoint { family, spec, weights, .. } = checkpoint;
    let shapes = weights.projections().map(|(_, weight)| (weight.rows(), weight.cols())).collect();
    let mix = target.is_mix().then(|| Mix::new(target.tensor_type(), spec));
    let mut plan = Planner { model, target, mix, shapes, entries: Vec::new() };
    let is_tied = weights.own_head.is_none();

    plan.table(EMBEDDING.gguf, &weights.embedding, is_tied)?;
    if let Some(divisors) = spec.ropes.first().and_then(rope_divisors) {
        plan.vector(ROPE_DIVISORS.into(), &divisors, Order::Same);
    }
    if let Some(long) = spec.long_rope() {
        for (name, divisors) in LONG_ROPE_DIVISORS.into_iter().zip(&long.divisors) {
            plan.vector(name.into(), divisors, Order::Same);
        }
    }
    if let Some(own) = &weights.own_embeddings {
        plan.table(OWN_EMBEDDINGS.gguf, &own.table, is_tied)?;
        let Linear { weight, .. } = &own.projection;
        // A mix has no rule for it, so it stays as it is.
        let ty = target.table_type(weight.tensor_type());
        plan.matrix(format!("{}.weight", OWN_PROJECTION.gguf), weight, ty, Order::Same)?;
        plan.vector(format!("{}.weight", OWN_NORM.gguf), &own.norm, Order::Same);
    }
    if let Some(own) = &weights.encoder_embeddings {
        let positions = own.positions.as_ref().map(|values| (POSITIONS, values));
        for (names, values) in positions.into_iter().chain([(TOKEN_TYPES, &own.token_types)]) {
            let shape = [spec.width, values.len() / spec.width];
            let info = TensorInfo::new(format!("{}.weight", names.gguf), TensorType::F32, shape);
            plan.floats(info, values.clone());
        }
        plan.layer_norm(EMBEDDING_NORM.gguf, &own.gains, &own.bias);
    }
    for index in 0..spec.layers.len() {
        plan.layer(checkpoint, index)?;
    }
    if let Some(gains) = &weights.final_norm {
        plan.vector(format!("{}.weight", family.final_norm.gguf), gains, Order::Same);
    }
    for (part, linear) in &weights.pooled {
        // They run once for a text, so quantizing them would only cost accuracy.
        plan.linear(part.names().gguf, linear, linear.weight.tensor_type(), Order::Same)?;
    }
    if let Some(head) = &weights.own_head {
        plan.table(HEAD.gguf, head, true)?;
    }
    Ok(plan.entries)
}

/// GGUF has no keys for Llama 3's scaling: a tensor says by how much each pair is slowed.
fn rope_divisors(rope: &Rope) -> Option<Vec<f32>> {
    let pairs = rope.frequencies.len() as f64;
    let divisor = |(pair, frequency): (usize, &f64)| {
        (libm::pow(rope.base, -(pair as f64) / pairs) / frequency) as f32
    };
    match &rope.scaling {
        RopeScaling::Divisors(divisors) => Some(divisors.clone()),
        RopeScaling::Llama3 { .. } => {
            Some(rope.frequencies.iter().enumerate().map(divisor).collect())
        }
        _ => None,
    }
}

struct Planner<'a> {
    model: &'a Path,
    target: Target,
    mix: Option<Mix>,
    /// The rows and columns of the projections.
    shapes: BTreeSet<(usize, usize)>,
    entries: Vec<Entry>,
}

impl Planner<'_> {
    fn layer(
        &mut self,
        checkpoint: &Checkpoint<LazyWeight>,
        index: usize,
    ) -> Result<(), ConvertError> {
        let Checkpoint { family, spec, .. } = checkpoint;
        let layer = &spec.layers[index];
        let weights = &checkpoint.weights.layers[index];
        let changes_pairing =
            spec.ropes.first().is_some_and(|it| it.pairing != family.gguf_pairing);
        for tensor in layer.tensors() {
            let module = format!("{}.{index}.{}", BLOCK.gguf, family.names(tensor).gguf);
            let role = tensor.role;
            let order = match layer.mixer {
                Mixer::Attention(attention) if changes_pairing && role.meets_rope() => {
                    Order::Interleaved { head_size: attention.head_size }
                }
                Mixer::DeltaNet(net) => Order::of_value_heads(net, role),
                _ => Order::Same,
            };
            match tensor.kind {
                Kind::Norm(_) => {
                    self.vector(format!("{module}.weight"), &weights.norms[&role], order);
                }
                Kind::LayerNorm(_) => {
                    self.layer_norm(&module, &weights.norms[&role], &weights.vectors[&role])
                }
                Kind::Vector(_) => self.vector(module, &weights.vectors[&role], order),
                Kind::Filter(channels) => {
                    let channels = spec.size(layer, channels);
                    self.filter(&module, &weights.vectors[&role], channels, order);
                }
                Kind::Projection { .. } => {
                    let ty = self.projection_type(index, role, &weights[role].weight)?;
                    self.linear(&module, &weights[role], ty, order)?
                }
                Kind::Stack { .. } => {
                    let experts = &weights.experts[&role];
                    let ty = self.projection_type(index, role, &experts[0].weight)?;
                    self.experts(&module, experts, ty)?
                }
            }
            for (fused, parts) in family.fused.iter().filter(|(_, it)| it.last() == Some(&role)) {
                self.fuse(format!("{}.{index}.{}.weight", BLOCK.gguf, fused.gguf), parts.len());
            }
        }
        Ok(())
    }

    fn vector(&mut self, name: String, values: &[f32], order: Order) {
        let values: Vec<_> = (0..values.len()).map(|row| values[order.source(row)]).collect();
        self.floats(TensorInfo::new(name, TensorType::F32, [values.len()]), values);
    }

    fn layer_norm(&mut self, module: &str, gains: &[f32], bias: &[f32]) {
        self.vector(format!("{module}.weight"), gains, Order::Same);
        self.vector(format!("{module}.bias"), bias, Order::Same);
    }

    /// In memory it has a row for each tap, and in a file one for each channel.
    fn filter(&mut self, module: &str, values: &[f32], channels: usize, order: Order) {
        let taps = values.len() / channels;
        let taps_of = |channel| values[order.source(channel)..].iter().step_by(channels).copied();
        let info = TensorInfo::new(format!("{module}.weight"), TensorType::F32, [taps, channels]);
        self.floats(info, (0..channels).flat_map(taps_of).collect());
    }

    fn floats(&mut self, info: TensorInfo, values: Vec<f32>) {
        let bytes = size_of_val(&values[..]);
        self.entries.push(Entry { info, bytes, content: Content::Vector(values) });
    }

    /// An embedding or a head.
    fn table(
        &mut self,
        module: &str,
        weight: &LazyWeight,
        like_head: bool,
    ) -> Result<(), ConvertError> {
        let stored = weight.tensor_type();
        let ty = match &self.mix {
            Some(mix) if is_float(stored) => mix.table(like_head, weight.cols()),
            _ => self.target.table_type(stored),
        };
        self.matrix(format!("{module}.weight"), weight, ty, Order::Same)
    }

    fn projection_type(
        &self,
        layer: usize,
        role: Role,
        weight: &LazyWeight,
    ) -> Result<TensorType, ConvertError> {
        let stored = weight.tensor_type();
        let Some(mix) = &self.mix else {
            return Ok(if role.is_small() { stored } else { self.target.tensor_type() });
        };
        match mix.projection(layer, role, (weight.rows(), weight.cols())) {
            Some(_) if is_ternary(stored) => {
                let ty = self.target.tensor_type();
                Err(Failure::Refused(Refusal::Ternary).about(self.model, weight, ty))
            }
            ty => Ok(ty.unwrap_or(stored)),
        }
    }

    fn linear(
        &mut self,
        module: &str,
        Linear { weight, bias, input_norm, .. }: &Linear<LazyWeight>,
        ty: TensorType,
        order: Order,
    ) -> Result<(), ConvertError> {
        if matches!(order, Order::TiledColumns(_)) && !is_float(weight.tensor_type()) {
            let part = "ternary columns in another order of value heads";
            return Err(ConvertError::Inexpressible { model: self.model.to_owned(), part });
        }
        self.matrix(format!("{module}.weight"), weight, ty, order)?;
        if let Some(bias) = bias {
            self.vector(format!("{module}.bias"), bias, order);
        }
        if let Some(gains) = input_norm {
            self.vector(format!("{module}_norm_in.weight"), gains, Order::Same);
        }
        Ok(())
    }

    fn experts(
        &mut self,
        module: &str,
        all: &[Linear<LazyWeight>],
        ty: TensorType,
    ) -> Result<(), ConvertError> {
        let name = format!("{module}.weight");
        for Linear { weight, .. } in all {
            self.matrix(name.clone(), weight, ty, Order::Same)?;
        }
        let rows = all[0].weight.rows();
        let cols = all[0].weight.cols();
        if ty.block().is_none() {
            let part = "experts in a type with one scale for a whole tensor";
            return Err(ConvertError::Inexpressible { model: self.model.to_owned(), part });
        }
        self.join(TensorInfo::new(name, ty, [cols, rows, all.len()]), all.len());
        let biases: Vec<_> = all.iter().flat_map(|it| it.bias.iter().flatten().copied()).collect();
        if !biases.is_empty() {
            let shape = [rows, all.len()];
            self.floats(TensorInfo::new(format!("{module}.bias"), TensorType::F32, shape), biases);
        }
        Ok(())
    }

    /// Joins the latest `count` entries, if they are matrices whose type allows it.
    fn fuse(&mut self, name: String, count: usize) {
        let parts = &self.entries[self.entries.len() - count..];
        let TensorInfo { ty, shape, .. } = &parts[0].info;
        if ty.block().is_some() && parts.iter().all(|part| part.info.shape.len() == 2) {
            let rows = parts.iter().map(|part| part.info.shape[1]).sum();
            self.join(TensorInfo::new(name, *ty, [shape[0], rows]), count);
        }
    }

    /// Makes one tensor of the latest `count` matrices.
    fn join(&mut self, info: TensorInfo, count: usize) {
        let parts = self.entries.split_off(self.entries.len() - count);
        let bytes = parts.iter().map(|part| part.bytes).sum();
        let matrices = parts.into_iter().flat_map(|part| match part.content {
            Content::Matrices(matrices) => matrices,
            Content::Vector(_) => unreachable!("only matrices are joined"),
        });
        self.entries.push(Entry { info, bytes, content: Content::Matrices(matrices.collect()) });
    }

    fn matrix(
        &mut self,
        name: String,
        weight: &LazyWeight,
        ty: TensorType,
        order: Order,
    ) -> Result<(), ConvertError> {
        let refused = |why| Failure::Refused(why).about(self.model, weight, ty);
        let stored = weight.tensor_type();
        let rows = weight.rows();
        let cols = weight.cols();
        if stored != ty && !is_float(stored) && !is_ternary(stored) {
            return Err(refused(Refusal::Quantized(stored)));
        }
        let layout = self.layout(weight, ty);
        let has_whole_tiles = match layout {
            Layout::Tl1(_) | Layout::Tl2(_) => {
                ternary::tl_scale_offset(layout, rows, cols).is_some()
            }
            _ => true,
        };
        let Some(bytes) = ty.byte_size(&[cols, rows]).ok().filter(|_| has_whole_tiles) else {
            return Err(refused(Refusal::Shape { rows, cols, needs: shape_needs(ty) }));
        };
        let content =
            Content::Matrices(vec![PlannedMatrix { weight: weight.clone(), layout, order }]);
        self.entries.push(Entry { info: TensorInfo::new(name, ty, [cols, rows]), bytes, content });
        Ok(())
    }

    fn layout(&self, weight: &LazyWeight, ty: TensorType) -> Layout {
        let shape = (weight.rows(), weight.cols());
        // bitnet.cpp does not read our keys, so a model that it knows gets the tiling it assumes.
        let tiling = |own: fn(usize, usize) -> Tiling| {
            trefoil_load::preset_tiling(&self.shapes, ty, shape)
                .unwrap_or_else(|| own(shape.0, shape.1))
        };
        match trefoil_load::untiled_layout(ty) {
            Some(layout) => layout,
            None if ty == weight.tensor_type() => weight.layout(),
            None if ty == TensorType::TL1 => Layout::Tl1(tiling(ternary::tl1_tiling)),
            None => Layout::Tl2(tiling(ternary::tl2_tiling)),
        }
    }
}

fn shape_needs(ty: TensorType) -> String {
    match ty.block() {
        Some((block, _)) => format!("a row must be whole blocks of {block}"),
        None if ty == TensorType::I2_S => {
            format!("their number must be a multiple of {}", i2s::RUN)
        }
        None => "both must be multiples of 32".to_owned(),
    }
}
