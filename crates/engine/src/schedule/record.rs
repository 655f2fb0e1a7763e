//! Writing a receipt from a run's tallies.

use std::env::consts;

use crate::exec::counts::OpCounts;
use crate::loaded::LoadedModel;
use crate::types::receipt::{
    ARITHMETIC_VERSION, Build, Cpu, Document, FORMAT_VERSION, HeadRows, KernelWork, ModelRecord,
    Passes, Pending, RejectedDrafts, Rows,
};
use crate::{Finish, Isa, Request, Sampling, Shape};

/// The only variables that a receipt repeats, so that it can never hold a secret.
const ENVIRONMENT: [&str; 4] =
    ["BITNET_DETERMINISTIC", "BITNET_SEED", "BITNET_STRICT_MODE", "RAYON_NUM_THREADS"];

/// What a finished job knows.
pub(crate) struct Run<'a> {
    pub(crate) request: &'a Request,
    pub(crate) finish: &'a Finish,
    pub(crate) tokens_requested: usize,
    pub(crate) stop_token: Option<u32>,
    pub(crate) work: &'a OpCounts,
    pub(crate) waste: RejectedDrafts,
    pub(crate) state_digest: String,
}

impl Pending {
    pub(crate) fn new(loaded: &LoadedModel, run: Run) -> Self {
        let Run { request, finish, work, .. } = run;
        let tallies = work.kernels.iter();
        let document = Document {
            schema_version: "1.0.0".to_owned(),
            timestamp: format!("{:.0}", jiff::Timestamp::now()),
            compute_path: "real".to_owned(),
            backend: "cpu".to_owned(),
            kernels: finish.kernels.clone(),
            deterministic: request.sampling.temperature == 0.0 || request.sampling.seed.is_some(),
            environment: ENVIRONMENT
                .iter()
                .filter_map(|&name| Some((name.to_owned(), std::env::var(name).ok()?)))
                .collect(),
            model: ModelRecord {
                path: loaded.name.clone(),
                sha256: String::new(),
                architecture: loaded.checkpoint.config.architecture.clone(),
                shape: Shape::of(&loaded.checkpoint.config),
                repairs: loaded.repairs(),
            },
            tokens_requested: run.tokens_requested,
            tokens_generated: finish.token_ids.len(),
            tokens_per_second: finish.timing.tokens_per_second,
            format_version: FORMAT_VERSION,
            arithmetic_version: ARITHMETIC_VERSION,
            build: Build {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                os: consts::OS.to_owned(),
            },
            cpu: Cpu {
                architecture: consts::ARCH.to_owned(),
                supported_isas: Isa::supported().map(|isa| isa.to_string()).collect(),
                isa: loaded.kernels.isa.to_string(),
                threads: loaded.threads,
            },
            sampling: Sampling { seed: Some(finish.seed), ..request.sampling.clone() },
            constraint: request.constraint.clone(),
            stop_strings: request.stop.clone(),
            stop_tokens: loaded.checkpoint.text.stop_tokens.clone(),
            finish_reason: finish.reason,
            work: tallies
                .map(|tally| KernelWork {
                    kernel: tally.id.to_string(),
                    calls: tally.calls,
                    macs: tally.macs,
                })
                .collect(),
            passes: Passes {
                transformer: work.passes,
                head: work.scored_passes,
                rescoring: work.rescorings,
            },
            rows: Rows {
                computed: work.rows,
                cached: finish.usage.cached_tokens as u64,
                drafted_in_vain: run.waste,
            },
            head_rows: HeadRows {
                screened: work.head_screened,
                rescored: work.head_rescored,
                full: work.head_full,
            },
            state_digest: run.state_digest,
            stop_token: run.stop_token,
            token_ids: finish.token_ids.clone(),
            prompt_ids: finish.prompt_ids.clone(),
        };
        Self { document, sha256: loaded.sha256.clone() }
    }
}
