//! What a pass writes to: one set of threads and buffers, which runs one pass at a time.

use trefoil_load::Checkpoint;

use crate::Result;
use crate::exec::Executor;
use crate::exec::counts::OpCounts;
use crate::forward::batch::BatchEntry;
use crate::forward::head::Head;
use crate::forward::{Buffers, Outcome, forward};
use crate::sample::Adjustments;
use crate::sample::select::Candidate;

pub(crate) struct Machine {
    pub(crate) executor: Executor,
    pub(crate) buffers: Buffers,
    pub(crate) head: Head,
}

impl Machine {
    pub(crate) fn new(executor: Executor) -> Self {
        Self { executor, buffers: Buffers::default(), head: Head::default() }
    }

    /// Runs the entries through the transformer, and their wanted rows through the head.
    pub(crate) fn run(
        &mut self,
        model: &Checkpoint,
        entries: &mut [BatchEntry],
        may_screen: bool,
        abandoned: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let outcome = forward(model, &mut self.executor, &mut self.buffers, entries, abandoned)?;
        if outcome == Outcome::Done {
            self.score(model, entries, may_screen)?;
            entries.iter_mut().for_each(BatchEntry::commit);
        }
        Ok(outcome)
    }

    /// Runs the latest pass's wanted rows through the head.
    pub(crate) fn score(
        &mut self,
        model: &Checkpoint,
        entries: &mut [BatchEntry],
        may_screen: bool,
    ) -> Result<()> {
        self.head.score(
            &model.weights,
            &mut self.executor,
            self.buffers.states(),
            entries,
            may_screen,
        )
    }

    /// Replaces `best` with a scored row's best tokens after the adjustments, best first.
    pub(crate) fn best(
        &mut self,
        model: &Checkpoint,
        row: usize,
        adjustments: &Adjustments,
        work: &mut OpCounts,
        best: &mut Vec<Candidate>,
    ) -> Result<()> {
        self.head.best(row, &model.weights.head, &mut self.executor, adjustments, work, best)
    }

    /// Builds the head's screen, unless it exists or would not pay.
    pub(crate) fn build_screen(&mut self, model: &Checkpoint) -> Result<()> {
        self.head.build_screen(&model.weights, &mut self.executor)
    }
}
