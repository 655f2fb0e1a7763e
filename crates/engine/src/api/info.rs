//! A description of a loaded model.

use std::collections::BTreeSet;

use serde::Serialize;
use trefoil_load::TensorSummary;
use trefoil_model::Mixer;

use crate::forward::pooling::rows_pooled;
use crate::loaded::{LoadedModel, other_matrices};
use crate::types::{Shape, Task};

/// What a model is, and how it would run here.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The file or folder.
    pub path: String,
    /// The architecture, by its GGUF name.
    pub architecture: String,
    /// What it can be asked for.
    pub tasks: Vec<Task>,
    /// Which hidden states stand for a text, in an embedder or a reranker: `mean`, `cls` or `last`.
    pub pooling: Option<String>,
    /// The values in an embedder's vectors.
    pub dimensions: Option<usize>,
    /// The transformer's sizes.
    pub shape: Shape,
    /// The context that the model was made for.
    pub trained_context: usize,
    /// The context in force.
    pub context: usize,
    /// What was wrong or missing in the file, and what is used instead.
    pub repairs: Vec<String>,
    /// The instruction set.
    pub isa: String,
    /// The threads that compute.
    pub threads: usize,
    /// The kernels that a run may call. A receipt has those that it did call.
    pub kernels: Vec<String>,
    /// The memory for the weights, mapped or repacked, and the copies that make decoding faster.
    pub weight_bytes: usize,
    /// The part of those that [`crate::ModelOptions::skip_zeros`] adds.
    #[serde(skip)]
    pub skip_zeros_bytes: usize,
    /// The memory for one sequence's cache, once it fills the context.
    pub cache_bytes: usize,
    /// The memory that all requests' caches together may take.
    pub cache_budget_bytes: usize,
    /// The file's keys and values, with long arrays summarised.
    pub metadata: serde_json::Map<String, serde_json::Value>,
    /// The file's tensors.
    pub tensors: Vec<TensorInfo>,
}

/// A tensor as its file lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name in the file.
    pub name: String,
    /// Such as `I2_S` or `BF16`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// In the file's order: GGUF starts with the row length, and safetensors ends with it.
    pub shape: Vec<usize>,
    /// Its size in the file.
    pub bytes: usize,
    /// Whether it is of a part that is not run: for images, sound or multi-token prediction.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
}

impl LoadedModel {
    pub(crate) fn info(&self) -> Info {
        let model = &self.checkpoint;
        let kernels = &self.kernels;
        let projections = model.weights.projections().map(|(_, weight)| weight);
        let mut ids = BTreeSet::from([kernels.attend.id]);
        if model.spec.layers.iter().any(|layer| layer.delta_net().is_some()) {
            ids.insert(kernels.delta_rule.id);
        }
        if model.spec.layers.iter().any(|layer| matches!(layer.mixer, Mixer::ShortConv { .. })) {
            ids.insert(kernels.short_conv.id);
        }
        for weight in projections.chain(other_matrices(&model.spec, &model.weights)) {
            ids.extend(kernels.for_matrix(weight).products().map(|product| product.id));
        }
        if self.may_screen(1) {
            ids.extend([kernels.screen.id, kernels.refine.id]);
        }
        if self.budget.down_columns.is_some() {
            ids.extend([kernels.some_rows.id, kernels.live_columns.id]);
        }
        let tensors = model.tensors.iter().cloned().map(
            |TensorSummary { name, type_name, shape, bytes, skipped }| TensorInfo {
                name,
                type_name,
                shape,
                bytes,
                skipped,
            },
        );
        Info {
            path: self.name.clone(),
            architecture: model.spec.architecture.to_owned(),
            tasks: self.tasks.clone(),
            pooling: model.spec.pooling.map(|_| rows_pooled(&model.spec).name().to_owned()),
            dimensions: self.tasks.contains(&Task::Embed).then(|| self.pooled_width()),
            shape: self.shape(),
            trained_context: model.spec.context,
            context: self.budget.context,
            repairs: self.repairs(),
            isa: kernels.isa.to_string(),
            threads: self.threads,
            kernels: ids.iter().map(ToString::to_string).collect(),
            weight_bytes: self.budget.weights,
            skip_zeros_bytes: self.budget.down_columns.unwrap_or(0),
            cache_bytes: self.budget.one_context,
            cache_budget_bytes: self.budget.caches,
            metadata: model.metadata.iter().cloned().collect(),
            tensors: tensors.collect(),
        }
    }
}
