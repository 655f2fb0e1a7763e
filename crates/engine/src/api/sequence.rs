//! One text and its cache, driven step by step.

use std::sync::{Arc, Mutex};
use std::{fmt, slice};

use trefoil_kernels::Aligned;

use crate::forward::batch::{BatchEntry, batches};
use crate::types::sync::lock;
use crate::{Error, Event, Finish, Generation, Model, Request, Result};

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
    entry: BatchEntry,
    /// The rows of logits from the latest pass, or none if the last token's are not among them.
    logits: Aligned<f32>,
}

impl Sequence {
    pub(crate) fn new(model: Model) -> Self {
        Self { entry: BatchEntry::new(model.loaded.new_state()), model, logits: Aligned::default() }
    }

    /// The tokens in the cache.
    pub fn ids(&self) -> &[u32] {
        self.entry.state.ids()
    }

    /// The logits of the next token. `None` unless a prefill or a step was the last change.
    pub fn logits(&self) -> Option<&[f32]> {
        self.logits.rchunks(self.model.loaded.checkpoint.config.vocabulary).next()
    }

    /// Appends tokens, and returns the logits that follow the last. No BOS is added.
    pub fn prefill(&mut self, ids: &[u32]) -> Result<&[f32]> {
        self.append(ids, ids.len().saturating_sub(1), |_, _| {})?;
        self.logits().ok_or_else(|| Error::invalid("ids", "must not be empty"))
    }

    /// Appends one token, and returns the logits that follow it.
    pub fn step(&mut self, id: u32) -> Result<&[f32]> {
        self.prefill(&[id])
    }

    /// Appends tokens, and shows `visit` the index and the logits of each from `ids[first]` on.
    /// After an error, [`Self::ids`] says how many of them were appended.
    pub fn append(
        &mut self,
        ids: &[u32],
        first: usize,
        mut visit: impl FnMut(usize, &[f32]),
    ) -> Result<()> {
        let loaded = &*self.model.loaded;
        loaded.check_ids(ids.iter().copied())?;
        loaded.check_fits(self.ids().len() + ids.len())?;
        for (span, wanted) in batches(ids.len(), first, loaded.options.batch.get()) {
            self.logits.resize(0);
            self.entry.plan(&ids[span.clone()], wanted);
            let mut machine = loaded.machine();
            machine.run(&loaded.checkpoint, slice::from_mut(&mut self.entry), false, &|| false)?;
            if wanted > 0 {
                machine.head.swap_logits(&mut self.logits);
            }
            // `visit` may be slow, or use the model itself.
            drop(machine);
            let rows = self.logits.chunks(loaded.checkpoint.config.vocabulary);
            (span.end - wanted..).zip(rows).for_each(|(index, logits)| visit(index, logits));
        }
        Ok(())
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        if len < self.ids().len() {
            self.entry.state.truncate(len);
            self.logits.resize(0);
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
        let shared = Arc::new(Mutex::new(self.entry.state.clone()));
        for event in Generation::start(&self.model, request, Some(Arc::clone(&shared)))? {
            match event? {
                Event::Finish(finish) => {
                    std::mem::swap(&mut self.entry.state, &mut lock(&shared));
                    self.logits.resize(0);
                    return Ok(*finish);
                }
                event => on_event(event),
            }
        }
        Err(Error::Internal)
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sequence = f.debug_struct("Sequence");
        sequence.field("model", &self.model).field("ids", &self.ids()).finish_non_exhaustive()
    }
}
