//! What a pass writes to: one set of threads and buffers, which runs one pass at a time.

use trefoil_load::Checkpoint;

use crate::Result;
use crate::crew::Crew;
use crate::head::{Candidate, Head};
use crate::sampler::Adjustments;
use crate::track::Track;
use crate::transformer::{Buffers, Outcome, forward};
use crate::work::Work;

pub(crate) struct Machine {
    pub(crate) crew: Crew,
    pub(crate) buffers: Buffers,
    pub(crate) head: Head,
}

impl Machine {
    pub(crate) fn new(crew: Crew) -> Self {
        Self { crew, buffers: Buffers::default(), head: Head::default() }
    }

    /// Runs the tracks through the transformer, and their wanted rows through the head.
    pub(crate) fn run(
        &mut self,
        model: &Checkpoint,
        tracks: &mut [Track],
        may_screen: bool,
        abandoned: &dyn Fn() -> bool,
    ) -> Result<Outcome> {
        let outcome = forward(model, &mut self.crew, &mut self.buffers, tracks, abandoned)?;
        if outcome == Outcome::Done {
            self.score(model, tracks, may_screen)?;
            tracks.iter_mut().for_each(Track::commit);
        }
        Ok(outcome)
    }

    /// Runs the latest pass's wanted rows through the head.
    pub(crate) fn score(
        &mut self,
        model: &Checkpoint,
        tracks: &mut [Track],
        may_screen: bool,
    ) -> Result<()> {
        self.head.score(&model.weights, &mut self.crew, self.buffers.states(), tracks, may_screen)
    }

    /// Replaces `best` with a scored row's best tokens after the adjustments, best first.
    pub(crate) fn best(
        &mut self,
        model: &Checkpoint,
        row: usize,
        adjustments: &Adjustments,
        work: &mut Work,
        best: &mut Vec<Candidate>,
    ) -> Result<()> {
        self.head.best(row, &model.weights.head, &mut self.crew, adjustments, work, best)
    }

    /// Builds the head's screen, unless it exists or would not pay.
    pub(crate) fn build_screen(&mut self, model: &Checkpoint) -> Result<()> {
        self.head.build_screen(&model.weights, &mut self.crew)
    }
}
