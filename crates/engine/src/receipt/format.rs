//! A receipt's fields. Released receipts must keep opening: add fields with defaults, change none.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Constraint, FinishReason, Sampling, Shape};

/// The version of the fields that Trefoil adds to schema 1.0.0.
pub(super) const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Document {
    // BitNet-rs's schema 1.0.0.
    pub(super) schema_version: String,
    pub(super) timestamp: String,
    pub(super) compute_path: String,
    pub(super) backend: String,
    pub(super) kernels: Vec<String>,
    pub(super) deterministic: bool,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) model: ModelRecord,
    pub(super) tokens_requested: usize,
    pub(super) tokens_generated: usize,
    pub(super) tokens_per_second: f64,

    // Trefoil's own.
    pub(super) format_version: u32,
    pub(super) arithmetic_version: u32,
    pub(super) build: Build,
    pub(super) cpu: Cpu,
    pub(super) sampling: Sampling,
    pub(super) constraint: Option<Constraint>,
    pub(super) stop_strings: Vec<String>,
    pub(super) stop_tokens: Vec<u32>,
    pub(super) finish_reason: FinishReason,
    pub(super) work: Vec<KernelWork>,
    pub(super) passes: Passes,
    pub(super) rows: Rows,
    pub(super) head_rows: HeadRows,
    pub(super) state_digest: String,
    pub(super) stop_token: Option<u32>,
    pub(super) token_ids: Vec<u32>,
    pub(super) prompt_ids: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ModelRecord {
    pub(super) path: String,
    pub(super) sha256: String,
    pub(super) architecture: String,
    pub(super) shape: Shape,
    pub(super) repairs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Build {
    pub(super) version: String,
    pub(super) os: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Cpu {
    pub(super) architecture: String,
    pub(super) supported_isas: Vec<String>,
    pub(super) isa: String,
    pub(super) threads: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KernelWork {
    pub(super) kernel: String,
    pub(super) calls: u64,
    pub(super) macs: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Passes {
    pub(super) transformer: u64,
    pub(super) head: u64,
    pub(super) rescoring: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rows {
    pub(super) computed: u64,
    pub(super) cached: u64,
    pub(super) drafted_in_vain: Waste,
}

/// Guesses that were computed and then thrown away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Waste {
    pub(crate) rows: u64,
    /// Summed over those rows.
    pub(crate) attended_positions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct HeadRows {
    pub(super) screened: u64,
    pub(super) rescored: u64,
    pub(super) full: u64,
}

impl Document {
    /// The tokens that were drawn, the stop token included.
    pub(super) fn sampled(&self) -> Vec<u32> {
        self.token_ids.iter().copied().chain(self.stop_token).collect()
    }
}
