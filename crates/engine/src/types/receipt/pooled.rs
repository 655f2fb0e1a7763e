//! The fields of a receipt for embeddings or a ranking.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Build, Cpu, KernelWork, ModelRecord, Options, Products};
use crate::types::Task;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PooledDocument {
    // BitNet-rs's schema 1.0.0.
    pub(crate) schema_version: String,
    pub(crate) timestamp: String,
    pub(crate) compute_path: String,
    pub(crate) backend: String,
    pub(crate) kernels: Vec<String>,
    pub(crate) deterministic: bool,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) model: ModelRecord,

    // Trefoil's own.
    pub(crate) format_version: u32,
    pub(crate) arithmetic_version: u32,
    pub(crate) build: Build,
    pub(crate) cpu: Cpu,
    pub(crate) options: Options,
    /// A reply's receipt has no such field.
    pub(crate) task: Task,
    pub(crate) pooling: String,
    /// The projections after pooling, for each input.
    pub(crate) pooled_cost: Products,
    /// The values in each output.
    pub(crate) dimensions: usize,
    pub(crate) work: Vec<KernelWork>,
    /// For each input, the digest of its vector or its logit.
    pub(crate) output_digests: Vec<String>,
    pub(crate) input_ids: Vec<Vec<u32>>,
}
