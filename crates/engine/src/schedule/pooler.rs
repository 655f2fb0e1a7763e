//! Jobs that embed or rerank. Their texts share passes, side by side and with no padding.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use super::queue::SharedStats;
use super::receipt;
use crate::exec::Executor;
use crate::exec::counts::OpCounts;
use crate::exec::scratch::Buffers;
use crate::forward::batch::BatchEntry;
use crate::forward::pooling::{forward_and_pool, output};
use crate::loaded::{LoadedModel, MAX_TEXTS_IN_PASS};
use crate::types::receipt::Pending;
use crate::types::sync::lock;
use crate::types::{Canceller, Error, Result};

/// The memory of a pass with more rows than this is given back after it.
const MAX_KEPT_ROWS: usize = 4096;

/// What a job's caller waits for.
pub(crate) struct Outputs {
    /// For each input, its vector or its logit.
    pub(crate) values: Vec<Vec<f32>>,
    pub(crate) receipt: Option<Pending>,
}

/// A request, from when its inputs are tokenized until all have their outputs.
pub(crate) struct PoolingJob {
    pub(super) inputs: Vec<Vec<u32>>,
    pub(super) dimensions: usize,
    pub(super) outputs: Vec<Vec<f32>>,
    pub(super) counts: OpCounts,
    /// How many of the inputs are done, or have a place in the pass.
    planned: usize,
    wants_receipt: bool,
    canceller: Canceller,
    error: Option<Error>,
    caller: flume::Sender<Result<Outputs>>,
}

impl PoolingJob {
    pub(crate) fn new(
        inputs: Vec<Vec<u32>>,
        dimensions: usize,
        wants_receipt: bool,
        canceller: Canceller,
    ) -> (Self, flume::Receiver<Result<Outputs>>) {
        let (caller, outputs) = flume::bounded(1);
        let job = Self {
            outputs: Vec::with_capacity(inputs.len()),
            inputs,
            dimensions,
            counts: OpCounts::default(),
            planned: 0,
            wants_receipt,
            canceller,
            error: None,
            caller,
        };
        (job, outputs)
    }

    fn is_done(&self) -> bool {
        self.outputs.len() == self.inputs.len()
    }

    /// Notes any interruption, and says whether the job has ended.
    fn check_ended(&mut self) -> bool {
        let interrupted = self.canceller.interruption(None).map(Error::Interrupted);
        self.error = self.error.take().or(interrupted);
        self.is_done() || self.error.is_some()
    }

    pub(super) fn close(self, loaded: &LoadedModel) {
        let result = if self.is_done() {
            let wanted = self.wants_receipt && !self.inputs.is_empty();
            let receipt = wanted.then(|| receipt::of_pooling(loaded, &self));
            Ok(Outputs { values: self.outputs, receipt })
        } else {
            Err(self.error.unwrap_or(Error::Internal))
        };
        let _ = self.caller.send(result);
    }
}

/// The open jobs.
#[derive(Default)]
pub(super) struct Pooler {
    jobs: VecDeque<PoolingJob>,
    /// Kept between passes for their pages. The first few are those of the pass.
    entries: Vec<BatchEntry>,
    /// For each text in the pass, the index of its job.
    owners: Vec<usize>,
}

impl Pooler {
    pub(super) fn len(&self) -> usize {
        self.jobs.len()
    }

    pub(super) fn push(&mut self, job: PoolingJob) {
        self.jobs.push_back(job);
    }

    pub(super) fn take_ended(&mut self) -> Option<PoolingJob> {
        let index = self.jobs.iter_mut().position(PoolingJob::check_ended)?;
        let ended = self.jobs.remove(index);
        if self.jobs.is_empty() {
            self.entries.clear();
        }
        ended
    }

    /// Runs one pass of at most `limit` tokens, or of one text that is longer.
    pub(super) fn step(&mut self, loaded: &LoadedModel, limit: usize, shared: &Mutex<SharedStats>) {
        let step = AssertUnwindSafe(|| {
            let rows = self.plan(loaded, limit);
            let executor = &mut *loaded.executor();
            if self.pass(loaded, executor, 0..self.owners.len(), shared).is_err() {
                // Alone, each text gets what it would have got without the others.
                for text in 0..self.owners.len() {
                    if let Err(error) = self.pass(loaded, executor, text..text + 1, shared) {
                        let job = &mut self.jobs[self.owners[text]];
                        job.error.get_or_insert(error.in_input(job.outputs.len()));
                    }
                }
            }
            if rows > MAX_KEPT_ROWS.max(limit) {
                executor.buffers = Buffers::default();
                self.entries.clear();
            }
        });
        if catch_unwind(step).is_err() {
            self.jobs.iter_mut().for_each(|job| job.error = Some(Error::Internal));
        }
        // Each job gets to go first, so that a long text finds an empty pass.
        self.jobs.rotate_left(1);
    }

    /// Takes texts from the jobs in turn, so that a query does not wait for a whole corpus.
    /// Returns their tokens.
    fn plan(&mut self, loaded: &LoadedModel, limit: usize) -> usize {
        self.owners.clear();
        // A pass that was abandoned gave no outputs.
        self.jobs.iter_mut().for_each(|job| job.planned = job.outputs.len());
        let mut rows = 0;
        loop {
            let texts = self.owners.len();
            for (owner, job) in self.jobs.iter_mut().enumerate() {
                let place = self.owners.len();
                let fits = |ids: &&Vec<u32>| place == 0 || rows + ids.len() <= limit;
                if let Some(ids) = job.inputs.get(job.planned).filter(fits)
                    && place < MAX_TEXTS_IN_PASS
                {
                    if place == self.entries.len() {
                        self.entries.push(loaded.new_pooled_entry());
                    }
                    loaded.plan_pooled(&mut self.entries[place], ids);
                    self.owners.push(owner);
                    job.planned += 1;
                    rows += ids.len();
                }
            }
            if self.owners.len() == texts {
                return rows;
            }
        }
    }

    fn pass(
        &mut self,
        loaded: &LoadedModel,
        executor: &mut Executor,
        texts: Range<usize>,
        shared: &Mutex<SharedStats>,
    ) -> Result<()> {
        let model = &loaded.checkpoint;
        let owners = &self.owners[texts.clone()];
        let entries = &mut self.entries[texts];
        let is_unwanted =
            |job: &PoolingJob| job.error.is_some() || job.canceller.interruption(None).is_some();
        let abandoned = || owners.iter().all(|&owner| is_unwanted(&self.jobs[owner]));
        let vectors = loaded.reading_weights(|| {
            forward_and_pool(&model.spec, &model.weights, executor, entries, &abandoned)
        })?;
        let shared = &mut lock(shared);
        for ((&owner, entry), vector) in owners.iter().zip(entries).zip(vectors) {
            let job = &mut self.jobs[owner];
            job.outputs.push(output(&model.spec, vector, job.dimensions));
            job.counts.add(&entry.counts);
            shared.counts.add(&entry.counts);
            shared.stats.prompt_tokens += entry.tokens.len() as u64;
        }
        Ok(())
    }
}
