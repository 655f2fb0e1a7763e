//! What a job has done so far, from which its summary and its receipt are written.

use std::time::{Duration, Instant};

use super::receipt;
use super::text_stream::TextStream;
use crate::exec::counts::OpCounts;
use crate::loaded::LoadedModel;
use crate::types::fingerprint::StateDigest;
use crate::types::receipt::{
    ARITHMETIC_VERSION, AnyDocument, Document, FORMAT_VERSION, HeadRows, Passes, Pending,
    RejectedDrafts, Rows,
};
use crate::types::{Finish, FinishReason, Request, Sampling, Timing, Usage};

pub(super) struct Record {
    seed: u64,
    tokens_requested: usize,
    pub(super) usage: Usage,
    pub(super) stop_token: Option<u32>,
    pub(super) counts: OpCounts,
    pub(super) rejected: RejectedDrafts,
    pub(super) state_digest: StateDigest,
    requested: Instant,
    pub(super) admitted: Instant,
    pub(super) first_token: Option<Instant>,
}

impl Record {
    pub(super) fn new(
        requested: Instant,
        seed: u64,
        prompt_tokens: usize,
        tokens_requested: usize,
    ) -> Self {
        Self {
            seed,
            tokens_requested,
            usage: Usage { prompt_tokens, ..Usage::default() },
            stop_token: None,
            counts: OpCounts::default(),
            rejected: RejectedDrafts::default(),
            state_digest: StateDigest::default(),
            requested,
            admitted: requested,
            first_token: None,
        }
    }

    /// `ids` are the prompt and the reply.
    pub(super) fn finish(
        self,
        loaded: &LoadedModel,
        request: &Request,
        reason: FinishReason,
        ids: &[u32],
        text: TextStream,
    ) -> Finish {
        let stop_string = text.stop_string().map(str::to_owned);
        let (text, message) = text.into_reply();
        let (prompt_ids, token_ids) = ids.split_at(self.usage.prompt_tokens);
        let mut finish = Finish {
            reason,
            text,
            prompt_ids: prompt_ids.to_vec(),
            token_ids: token_ids.to_vec(),
            seed: self.seed,
            kernels: self.counts.kernels.iter().map(|tally| tally.id.to_string()).collect(),
            usage: self.usage,
            timing: self.timing(),
            stop_string,
            message,
            receipt: None,
        };
        if request.receipt && self.drawn_tokens() > 0 {
            finish.receipt = Some(self.receipt(loaded, request, &finish));
        }
        finish
    }

    fn drawn_tokens(&self) -> usize {
        self.usage.generated_tokens + usize::from(self.stop_token.is_some())
    }

    fn timing(&self) -> Timing {
        let now = Instant::now();
        let rate = |tokens: usize, time: Duration| {
            if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() }
        };
        let prefilled = match self.first_token {
            Some(_) => self.usage.prompt_tokens - self.usage.cached_tokens,
            None => self.counts.rows as usize,
        };
        let first_token = self.first_token.unwrap_or(now);
        Timing {
            total: now - self.requested,
            first_token: first_token - self.requested,
            prefill_tokens_per_second: rate(prefilled, first_token - self.admitted),
            tokens_per_second: rate(self.drawn_tokens().saturating_sub(1), now - first_token),
        }
    }

    fn receipt(self, loaded: &LoadedModel, request: &Request, finish: &Finish) -> Pending {
        let model = &loaded.checkpoint;
        let counts = self.counts;
        let document = Document {
            schema_version: "1.0.0".to_owned(),
            timestamp: receipt::timestamp(),
            compute_path: "real".to_owned(),
            backend: "cpu".to_owned(),
            kernels: finish.kernels.clone(),
            deterministic: request.sampling.temperature == 0.0 || request.sampling.seed.is_some(),
            environment: receipt::environment(),
            model: receipt::model(loaded),
            tokens_requested: self.tokens_requested,
            tokens_generated: finish.token_ids.len(),
            tokens_per_second: finish.timing.tokens_per_second,
            format_version: FORMAT_VERSION,
            arithmetic_version: ARITHMETIC_VERSION,
            build: receipt::build(),
            cpu: receipt::cpu(loaded),
            options: Some(receipt::options(loaded)),
            sampling: Sampling { seed: Some(finish.seed), ..request.sampling.clone() },
            constraint: request.constraint.clone(),
            stop_strings: request.stop.clone(),
            stop_tokens: model.text.stop_tokens.clone(),
            suppressed_tokens: model.text.suppressed_tokens.clone(),
            finish_reason: finish.reason,
            work: receipt::work(&counts),
            passes: Passes {
                transformer: counts.passes,
                head: counts.scored_passes,
                rescoring: counts.rescorings,
            },
            rows: Rows {
                computed: counts.rows,
                cached: finish.usage.cached_tokens as u64,
                scored_prompt: request.prompt_logprobs.is_some(),
                drafted_in_vain: self.rejected,
            },
            head_rows: HeadRows {
                screened: counts.head_screened,
                refined: counts.head_refined,
                rescored: counts.head_rescored,
                full: counts.head_full,
            },
            state_digest: self.state_digest.hex(),
            stop_token: self.stop_token,
            token_ids: finish.token_ids.clone(),
            prompt_ids: finish.prompt_ids.clone(),
            generated_text: Some(finish.text.clone()),
            prompt_text: Some(model.text.tokenizer.decode_special(&finish.prompt_ids)),
        };
        Pending { document: AnyDocument::Reply(Box::new(document)), sha256: loaded.sha256.clone() }
    }
}
