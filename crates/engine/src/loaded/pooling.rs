//! Texts for an embedder or a reranker: their ids, and their place in a pass. Each goes through whole.

use trefoil_kernels::attention::PAGE;
use trefoil_load::Checkpoint;
use trefoil_model::Pooling;

use super::LoadedModel;
use crate::forward::batch::BatchEntry;
use crate::forward::pooling::rows_pooled;
use crate::state::{SequenceState, StateLayout};
use crate::types::{Error, Prompt, Result};

/// Each takes a page of keys and values, however short it is.
pub(crate) const MAX_TEXTS_IN_PASS: usize = 64;

/// A text's ids, with the model's own tokens around them.
pub(crate) struct Framed {
    pub(crate) ids: Vec<u32>,
    /// How many of the last ids are the model's own.
    tail: usize,
}

impl Framed {
    /// Makes it fit `limit` if it may be truncated, and says whether that cut it.
    pub(crate) fn fit(&mut self, limit: usize, truncate: bool) -> Result<bool> {
        let tokens = self.ids.len();
        if tokens > limit {
            if !truncate || limit <= self.tail {
                return Err(Error::InputTooLong { tokens, limit });
            }
            self.ids.drain(limit - self.tail..tokens - self.tail);
            self.ids.shrink_to_fit();
        }
        Ok(tokens > limit)
    }
}

impl LoadedModel {
    /// The values in an embedding, or in a reranker's pooled vector once it is projected.
    pub(crate) fn pooled_width(&self) -> usize {
        let Checkpoint { spec, weights, .. } = &self.checkpoint;
        weights.pooled.values().last().map_or(spec.width, |linear| linear.weight.rows())
    }

    pub(crate) fn frame_input(&self, input: &Prompt) -> Result<Framed> {
        let framed = match input {
            Prompt::Text(text) => self.frame(&[text])?,
            Prompt::Ids(ids) => Framed { ids: ids.clone(), tail: 0 },
            _ => return Err(Error::invalid("an input", "must be a text or ids")),
        };
        self.check_pooled_ids(&framed.ids)?;
        Ok(framed)
    }

    pub(crate) fn frame_pair(&self, query: &str, document: &str) -> Result<Framed> {
        let Checkpoint { spec, text, .. } = &self.checkpoint;
        let framed = match text.rerank_prompt.as_ref().filter(|_| spec.is_causal()) {
            None => self.frame(&[query, document])?,
            Some(parts) => {
                let parts = parts.each_ref().map(String::as_str);
                let encode =
                    |parts, texts| text.tokenizer.encode_between(parts, texts).map_err(Error::text);
                Framed {
                    ids: encode(&parts, &[query, document][..])?,
                    tail: encode(&parts[2..], &[])?.len(),
                }
            }
        };
        self.check_pooled_ids(&framed.ids)?;
        Ok(framed)
    }

    /// Any BOS, and then each text with any closing token.
    fn frame(&self, texts: &[&str]) -> Result<Framed> {
        let own = &self.checkpoint.text;
        let mut ids = Vec::from_iter(own.bos.filter(|_| own.add_bos));
        for text in texts {
            ids.extend(own.tokenizer.encode(text).map_err(Error::text)?);
            ids.extend(own.closing);
        }
        Ok(Framed { ids, tail: own.closing.iter().len() })
    }

    fn check_pooled_ids(&self, ids: &[u32]) -> Result<()> {
        if ids.is_empty() { Err(Error::EmptyPrompt) } else { self.check_ids(ids.iter().copied()) }
    }

    /// An entry that serves one text after another.
    pub(crate) fn new_pooled_entry(&self) -> BatchEntry {
        BatchEntry::new(SequenceState::new(&StateLayout::for_one_pass(&self.checkpoint.spec)))
    }

    pub(crate) fn plan_pooled(&self, entry: &mut BatchEntry, ids: &[u32]) {
        let Checkpoint { spec, text, .. } = &self.checkpoint;
        let pooling = rows_pooled(spec);
        entry.plan(ids, if pooling == Pooling::Mean { ids.len() } else { 1 });
        entry.wants_first = pooling == Pooling::First;
        let query_end = ids.iter().position(|&id| Some(id) == text.closing);
        let is_pair = spec.pooling == Some(Pooling::Rank);
        entry.second_segment = query_end.filter(|_| is_pair).map(|end| end + 1);
    }
}

/// About the most memory that passes take, given the longest text and the `batch`.
pub(super) fn bytes_for(
    Checkpoint { spec, weights, .. }: &Checkpoint,
    len: usize,
    batch: usize,
) -> usize {
    let (attention, ffn) = spec.first_parts();
    let widest = ffn.width.max(spec.width);
    let has_input_norms = weights.layers[0].linears().any(|(_, it)| it.input_norm.is_some());
    // Each input is kept in two orders.
    let inputs = 2 * (widest + if has_input_norms { 2 * spec.width } else { 0 });
    let floats = 2 * spec.width + attention.qkv_width() + widest + inputs;
    let rows = len.max(batch.min(MAX_TEXTS_IN_PASS * len));
    let keys = StateLayout::for_one_pass(spec).bytes_for(rows + MAX_TEXTS_IN_PASS * PAGE);
    keys.saturating_add(rows.saturating_mul(floats * size_of::<f32>()))
}
