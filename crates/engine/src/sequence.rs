//! One text and its cache, driven step by step.

use std::slice;
use std::sync::{Arc, Mutex};

use crate::engine::lock;
use crate::transformer::Track;
use crate::{Event, Finish, Generation, Model, Request, Result};

/// The most rows of logits that are held at once. Each is half a megabyte for a large vocabulary.
pub(crate) const MAX_SCORED_ROWS: usize = 96;

/// Tokens that have been through the model, with their cache.
///
/// ```
/// # let model = trefoil::Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny/relu2-i2_s.gguf"))?;
/// let ids = model.tokenize("It is a truth")?;
/// let mut sequence = model.sequence();
/// let together = sequence.prefill(&ids)?.to_vec();
///
/// sequence.truncate(ids.len() - 1);
/// assert_eq!(sequence.step(ids[ids.len() - 1])?, together);
/// # Ok::<(), trefoil::Error>(())
/// ```
pub struct Sequence {
    model: Model,
    track: Track,
    /// Those of the last token, or empty.
    logits: Vec<f32>,
}

impl Sequence {
    pub(crate) fn new(model: Model) -> Self {
        Self { track: Track::new(model.engine.new_cache()), model, logits: Vec::new() }
    }

    /// The tokens in the cache.
    pub fn ids(&self) -> &[u32] {
        self.track.cache.ids()
    }

    /// The logits of the next token. `None` unless a prefill or a step was the last change.
    pub fn logits(&self) -> Option<&[f32]> {
        Some(&self.logits[..]).filter(|logits| !logits.is_empty())
    }

    /// Appends tokens, and returns the logits that follow the last. No BOS is added.
    pub fn prefill(&mut self, ids: &[u32]) -> Result<&[f32]> {
        self.append(ids, ids.len().saturating_sub(1), |_, _| {})?;
        self.logits().ok_or(crate::Error::EmptyPrompt)
    }

    /// Appends one token, and returns the logits that follow it.
    pub fn step(&mut self, id: u32) -> Result<&[f32]> {
        self.prefill(&[id])
    }

    /// Appends tokens, and shows `visit` the index and the logits of each from `ids[first]` on.
    /// The model waits while `visit` runs, so `visit` must not use it.
    pub fn append(
        &mut self,
        ids: &[u32],
        first: usize,
        mut visit: impl FnMut(usize, &[f32]),
    ) -> Result<()> {
        let engine = &*self.model.engine;
        engine.check_ids(ids.iter().copied())?;
        engine.check_fits(self.ids().len() + ids.len())?;
        for (span, wanted) in batches(ids.len(), first, engine.options.batch.get()) {
            self.logits.clear();
            self.track.plan(&ids[span.clone()], wanted);
            let mut machine = engine.machine();
            machine.run(&engine.model, slice::from_mut(&mut self.track), false, &|| false)?;
            for row in 0..wanted {
                visit(span.end - wanted + row, machine.head.logits(row));
            }
            if wanted > 0 {
                self.logits.extend_from_slice(machine.head.logits(wanted - 1));
            }
        }
        Ok(())
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        if len < self.ids().len() {
            self.track.cache.truncate(len);
            self.logits.clear();
        }
    }

    /// Generates a reply, showing `on_event` each event but the last, which it returns.
    ///
    /// The request holds the whole prompt. Whatever start it has in common with this sequence is
    /// not computed again. Afterwards the sequence holds as much of the prompt and the reply as has
    /// been through the model; if the request ended before its turn, it is as it was.
    pub fn generate(
        &mut self,
        request: Request,
        mut on_event: impl FnMut(Event),
    ) -> Result<Finish> {
        let shared = Arc::new(Mutex::new(self.track.cache.clone()));
        for event in Generation::start(&self.model, request, Some(Arc::clone(&shared)))? {
            match event? {
                Event::Finish(finish) => {
                    std::mem::swap(&mut self.track.cache, &mut lock(&shared));
                    self.logits.clear();
                    return Ok(*finish);
                }
                event => on_event(event),
            }
        }
        Err(crate::Error::Internal)
    }
}

/// Cuts `len` tokens into passes, each with how many of its last rows are at or after `first`.
pub(crate) fn batches(
    len: usize,
    first: usize,
    batch: usize,
) -> impl Iterator<Item = (std::ops::Range<usize>, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let end =
            len.min(start + batch.min(len)).min(first.max(start).saturating_add(MAX_SCORED_ROWS));
        let span = std::mem::replace(&mut start, end)..end;
        let wanted = end.saturating_sub(first.max(span.start));
        (!span.is_empty()).then_some((span, wanted))
    })
}
