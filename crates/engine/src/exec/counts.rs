//! Tallies of the work done, made where kernels are called. Receipts are built from these alone.

use trefoil_kernels::KernelId;

/// What one kernel has done.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KernelTally {
    pub(crate) id: KernelId,
    pub(crate) calls: u64,
    pub(crate) macs: u64,
    /// The multiply-adds that it left out, because they had a zero for a factor.
    pub(crate) skipped: u64,
}

/// The work done for one sequence, or for a whole model.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpCounts {
    pub(crate) kernels: Vec<KernelTally>,
    /// Passes through the transformer.
    pub(crate) passes: u64,
    /// The passes that went on through the head.
    pub(crate) scored_passes: u64,
    /// Calls that refined or rescored candidates from the screen.
    pub(crate) rescorings: u64,
    /// Positions that went through the transformer.
    pub(crate) rows: u64,
    /// Rows of the head that were bounded by the screen.
    pub(crate) head_screened: u64,
    /// Those of them that went on to its second stage.
    pub(crate) head_refined: u64,
    /// Rows of the head that were computed because the screen could not rule them out.
    pub(crate) head_rescored: u64,
    /// Rows of the head that were computed with no screen.
    pub(crate) head_full: u64,
}

impl OpCounts {
    /// Counts one call.
    pub(crate) fn count(&mut self, id: KernelId, macs: usize) {
        self.count_sparse(id, macs, 0);
    }

    /// Counts one call that left out some of its multiply-adds.
    pub(crate) fn count_sparse(&mut self, id: KernelId, macs: usize, skipped: usize) {
        self.add_kernel(KernelTally { id, calls: 1, macs: macs as u64, skipped: skipped as u64 });
    }

    /// Counts one call that computed, or only bounded, this many rows of the head.
    pub(crate) fn count_head(&mut self, id: KernelId, rows: usize, width: usize, screened: bool) {
        self.count(id, rows * width);
        self.scored_passes += 1;
        let tally = if screened { &mut self.head_screened } else { &mut self.head_full };
        *tally += rows as u64;
    }

    /// Counts the rows of the head, if there are any, whose bounds one call tightened.
    pub(crate) fn count_refining(&mut self, id: KernelId, rows: usize, width: usize) {
        if rows > 0 {
            self.count(id, rows * width);
            self.rescorings += 1;
            self.head_refined += rows as u64;
        }
    }

    /// Counts one call that computed rows of the head which the screen could not rule out.
    pub(crate) fn count_rescoring(&mut self, id: KernelId, rows: usize, width: usize) {
        self.count(id, rows * width);
        self.rescorings += 1;
        self.head_rescored += rows as u64;
    }

    fn add_kernel(&mut self, added: KernelTally) {
        match self.kernels.iter_mut().find(|tally| tally.id == added.id) {
            Some(tally) => {
                tally.calls += added.calls;
                tally.macs += added.macs;
                tally.skipped += added.skipped;
            }
            None => self.kernels.push(added),
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other.kernels.iter().for_each(|&tally| self.add_kernel(tally));
        self.passes += other.passes;
        self.scored_passes += other.scored_passes;
        self.rescorings += other.rescorings;
        self.rows += other.rows;
        self.head_screened += other.head_screened;
        self.head_refined += other.head_refined;
        self.head_rescored += other.head_rescored;
        self.head_full += other.head_full;
    }

    /// Starts again from nothing, keeping the allocation.
    pub(crate) fn clear(&mut self) {
        self.kernels.clear();
        *self = Self { kernels: std::mem::take(&mut self.kernels), ..Self::default() };
    }
}
