//! One text and its cache, driven step by step.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::{fmt, slice};

use trefoil_kernels::Aligned;

use super::generation::Generation;
use crate::forward::batch::{BatchEntry, batches};
use crate::loaded::LoadedModel;
use crate::schedule::SchedulerThread;
use crate::state::SNAPSHOT_MAGIC;
use crate::types::receipt::ARITHMETIC_VERSION;
use crate::types::sync::lock;
use crate::types::{Error, Event, Finish, Request, Result, Task};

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
    loaded: Arc<LoadedModel>,
    scheduler: Arc<SchedulerThread>,
    /// The entry's state holds all of these, unless a rewind fell short.
    ids: Vec<u32>,
    entry: BatchEntry,
    /// The rows of logits from the latest pass, or none if the last token's are not among them.
    logits: Aligned<f32>,
}

impl Sequence {
    /// What every release's [`Self::save`] writes first.
    pub const SNAPSHOT_START: &[u8] = SNAPSHOT_MAGIC.split_at("trefoil-cache ".len()).0;

    pub(crate) fn new(loaded: Arc<LoadedModel>, scheduler: Arc<SchedulerThread>) -> Self {
        let entry = BatchEntry::new(loaded.new_state());
        Self { loaded, scheduler, ids: Vec::new(), entry, logits: Aligned::default() }
    }

    /// The tokens in the sequence.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// The logits of the next token. `None` unless a prefill or a step was the last change.
    pub fn logits(&self) -> Option<&[f32]> {
        self.logits.rchunks(self.loaded.checkpoint.vocabulary).next()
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
        let loaded = &*self.loaded;
        loaded.check_task(Task::Generate)?;
        loaded.check_ids(ids.iter().copied())?;
        loaded.check_fits(self.ids.len() + ids.len())?;
        let entry = &mut self.entry;
        let batch = loaded.options.batch.get();
        // What a rewind could not keep is computed again.
        for forgotten in self.ids[entry.state.len()..].chunks(batch) {
            entry.plan(forgotten, 0);
            loaded.run(&mut loaded.executor(), slice::from_mut(entry), &|| false)?;
            entry.commit_all();
        }
        if ids.len() > 1 {
            // The end of a prompt is where a caller is likeliest to truncate.
            entry.state.add_prompt_end(self.ids.len() + ids.len());
        }
        for (span, logit_rows) in batches(ids.len(), first, batch) {
            self.logits.resize(0);
            entry.plan(&ids[span.clone()], logit_rows);
            let mut executor = loaded.executor();
            if ids.len() == 1 && !self.ids.is_empty() {
                loaded.prepare_to_decode(&mut executor, false)?;
            }
            loaded.run(&mut executor, slice::from_mut(entry), &|| false)?;
            entry.commit_all();
            self.ids.extend_from_slice(&entry.tokens);
            if logit_rows > 0 {
                executor.scores.swap_logits(&mut self.logits);
            }
            // `visit` may be slow, or use the model itself.
            drop(executor);
            let rows = self.logits.chunks(loaded.checkpoint.vocabulary);
            (span.end - logit_rows..).zip(rows).for_each(|(index, logits)| visit(index, logits));
        }
        Ok(())
    }

    /// Forgets all but the first `len` tokens.
    ///
    /// A model with a sliding window or recurrent layers does not keep all its past. It returns at
    /// once to the end of a recent prefill, or to where it was truncated before. From elsewhere,
    /// the next step may take as long as a prefill. Its result is the same.
    pub fn truncate(&mut self, len: usize) {
        if len < self.ids.len() {
            self.ids.truncate(len);
            // `append` catches up from wherever it lands.
            let _ = self.entry.state.rewind(len);
            // A caller who tries several continuations will come back here.
            self.entry.state.add_rewind_point(len);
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
        let lent = Arc::new(Mutex::new(self.entry.state.clone()));
        let reply = Generation::start(&self.loaded, &self.scheduler, request, Some(lent.clone()))?;
        let mut had_its_turn = false;
        for event in reply {
            match event? {
                Event::Finish(finish) => {
                    if had_its_turn {
                        std::mem::swap(&mut self.entry.state, &mut lock(&lent));
                        self.ids = self.entry.state.ids().to_vec();
                    }
                    self.logits.resize(0);
                    return Ok(*finish);
                }
                event => on_event(event),
            }
            had_its_turn = true;
        }
        Err(Error::Internal)
    }

    /// Writes a snapshot of the tokens and their cache. The first call hashes the model.
    pub fn save(&self, mut out: impl Write) -> io::Result<()> {
        self.entry.state.write_snapshot(&self.ids, &self.snapshot_key(), &mut out)
    }

    /// Becomes the sequence that was saved, and says whether it has. A snapshot that is damaged, too
    /// long, or of another model, release or instruction set changes nothing.
    ///
    /// Nothing shows that its maker computed it honestly: restore only your own.
    pub fn restore(&mut self, snapshot: &[u8]) -> bool {
        let loaded = &self.loaded;
        let read = loaded.new_state().read_snapshot(&self.snapshot_key(), snapshot);
        let Some((state, ids)) = read else { return false };
        if loaded.check_fits(ids.len()).and(loaded.check_ids(ids.iter().copied())).is_err() {
            return false;
        }
        self.ids = ids;
        self.entry.state = state;
        self.logits.resize(0);
        true
    }

    fn snapshot_key(&self) -> String {
        let loaded = &self.loaded;
        let release = (env!("CARGO_PKG_VERSION"), ARITHMETIC_VERSION, loaded.kernels.isa);
        let long_rope = loaded.checkpoint.spec.long_rope().map(|long| long.is_long);
        let model = (loaded.sha256.get(), loaded.repairs(), loaded.options.kernel, long_rope);
        format!("{release:?} {model:?}")
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sequence = f.debug_struct("Sequence");
        sequence.field("model", &self.loaded.name).field("ids", &self.ids).finish_non_exhaustive()
    }
}
