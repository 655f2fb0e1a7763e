//! A receipt's fields. Released receipts must keep opening: add fields with defaults, change none.

mod costs;
mod pooled;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use self::costs::{AttentionCost, LayerCost, LayerRun, MixerCost, Products};
pub(crate) use self::pooled::PooledDocument;
use super::fingerprint::Fingerprint;
use crate::types::{Constraint, FinishReason, Sampling, Shape, TernaryKernel};

/// The version of the arithmetic. It changes only with a release that changes some bit of some
/// logit, or some draw of the sampler.
pub const ARITHMETIC_VERSION: u32 = 1;

/// A record of one reply, or of one request to embed or rerank: the model, the tokens, all that
/// decided them, and the work done.
///
/// It holds the prompt and the reply, so it is as private as they are. It serializes to the JSON that
/// `docs/receipt.schema.json` describes.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(transparent)]
pub struct Receipt(AnyDocument);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(crate) enum AnyDocument {
    Reply(Box<Document>),
    Pooled(Box<PooledDocument>),
}

impl Receipt {
    /// The receipt as a file would hold it.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a receipt is plain data") + "\n"
    }
}

/// A receipt that lacks only the model's hash, which the scheduler must not wait for.
#[derive(Clone)]
pub(crate) struct Pending {
    pub(crate) document: AnyDocument,
    pub(crate) sha256: Fingerprint,
}

impl Pending {
    pub(crate) fn complete(&self) -> Receipt {
        let mut document = self.document.clone();
        let model = match &mut document {
            AnyDocument::Reply(it) => &mut it.model,
            AnyDocument::Pooled(it) => &mut it.model,
        };
        self.sha256.get().clone_into(&mut model.sha256);
        Receipt(document)
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.document.fmt(f)
    }
}

/// The version of the fields that Trefoil adds to schema 1.0.0.
pub(crate) const FORMAT_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Document {
    // BitNet-rs's schema 1.0.0.
    pub(crate) schema_version: String,
    pub(crate) timestamp: String,
    pub(crate) compute_path: String,
    pub(crate) backend: String,
    pub(crate) kernels: Vec<String>,
    pub(crate) deterministic: bool,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) model: ModelRecord,
    pub(crate) tokens_requested: usize,
    pub(crate) tokens_generated: usize,
    pub(crate) tokens_per_second: f64,

    // Trefoil's own.
    pub(crate) format_version: u32,
    pub(crate) arithmetic_version: u32,
    pub(crate) build: Build,
    pub(crate) cpu: Cpu,
    /// From format 2 on.
    pub(crate) options: Option<Options>,
    pub(crate) sampling: Sampling,
    pub(crate) constraint: Option<Constraint>,
    pub(crate) stop_strings: Vec<String>,
    pub(crate) stop_tokens: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) suppressed_tokens: Vec<u32>,
    pub(crate) finish_reason: FinishReason,
    pub(crate) work: Vec<KernelWork>,
    pub(crate) passes: Passes,
    pub(crate) rows: Rows,
    pub(crate) head_rows: HeadRows,
    pub(crate) state_digest: String,
    pub(crate) stop_token: Option<u32>,
    pub(crate) token_ids: Vec<u32>,
    pub(crate) prompt_ids: Vec<u32>,
    /// Both from format 2 on.
    pub(crate) generated_text: Option<String>,
    pub(crate) prompt_text: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ModelRecord {
    pub(crate) path: String,
    pub(crate) sha256: String,
    pub(crate) architecture: String,
    pub(crate) shape: Shape,
    /// From format 2 on.
    #[serde(default)]
    pub(crate) layers: Vec<LayerRun>,
    pub(crate) repairs: Vec<String>,
}

/// Every one of [`super::ModelOptions`] that can change a bit of the logits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Options {
    pub(crate) kernel: TernaryKernel,
    /// For a model with LongRoPE, whether the context called for its long divisors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) long_rope: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Build {
    pub(crate) version: String,
    pub(crate) os: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cpu {
    pub(crate) architecture: String,
    pub(crate) supported_isas: Vec<String>,
    pub(crate) isa: String,
    pub(crate) threads: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KernelWork {
    pub(crate) kernel: String,
    pub(crate) calls: u64,
    pub(crate) macs: u64,
    /// From format 2 on.
    #[serde(default)]
    pub(crate) skipped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Passes {
    pub(crate) transformer: u64,
    pub(crate) head: u64,
    pub(crate) rescoring: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rows {
    pub(crate) computed: u64,
    pub(crate) cached: u64,
    /// Whether the prompt's rows wanted logits too. From format 2 on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) scored_prompt: bool,
    pub(crate) drafted_in_vain: RejectedDrafts,
}

/// Guesses that were computed and then thrown away.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RejectedDrafts {
    pub(crate) rows: u64,
    /// What a layer with full attention saw, summed over those rows.
    pub(crate) attended_positions: u64,
    /// Their positions, which say what a layer with a window saw. From format 2 on.
    #[serde(default)]
    pub(crate) spans: Vec<Range<u64>>,
}

impl RejectedDrafts {
    pub(crate) fn add(&mut self, positions: Range<usize>) {
        if !positions.is_empty() {
            let span = positions.start as u64..positions.end as u64;
            self.rows += span.end - span.start;
            self.attended_positions += span.clone().map(|position| position + 1).sum::<u64>();
            self.spans.push(span);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeadRows {
    pub(crate) screened: u64,
    /// Format 1 had no second stage.
    #[serde(default)]
    pub(crate) refined: u64,
    pub(crate) rescored: u64,
    pub(crate) full: u64,
}

impl Document {
    /// The tokens that were drawn, the stop token included.
    pub(crate) fn sampled(&self) -> Vec<u32> {
        self.token_ids.iter().copied().chain(self.stop_token).collect()
    }
}
