//! What a pass runs on: kernels, threads and reusable memory.

pub(crate) mod counts;
pub(crate) mod memory;
pub(crate) mod profile;
pub(crate) mod scratch;
pub(crate) mod turns;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use trefoil_kernels::{Kernels, NotFinite};
use trefoil_threads::ThreadPool;

use self::profile::Profile;
use self::scratch::{Buffers, Scores, ThreadScratch};

/// The threads that compute, each with its working memory.
pub(crate) type Pool = ThreadPool<ThreadScratch>;

/// Runs one pass at a time, and holds that pass's results until the next.
pub(crate) struct Executor {
    pub(crate) kernels: Kernels,
    pub(crate) pool: Pool,
    pub(crate) profile: Profile,
    pub(crate) buffers: Buffers,
    pub(crate) scores: Scores,
}

impl Executor {
    pub(crate) fn new(kernels: Kernels, pool: Pool) -> Self {
        let profile = Profile::new();
        Self { kernels, pool, profile, buffers: Buffers::default(), scores: Scores::default() }
    }

    /// What the latest pass left, and the threads to work on it with.
    pub(crate) fn results(&mut self) -> (Results<'_>, &mut Pool) {
        let Self { kernels, buffers, scores, pool, .. } = self;
        (Results { kernels, buffers, scores }, pool)
    }
}

/// The part of an [`Executor`] that sampling reads.
#[derive(Clone, Copy)]
pub(crate) struct Results<'a> {
    pub(crate) kernels: &'a Kernels,
    pub(crate) buffers: &'a Buffers,
    pub(crate) scores: &'a Scores,
}

/// Does each sequence's `work`. One or two take turns with all the threads; more get a thread each.
pub(crate) fn for_each_sequence<T: Send>(
    pool: &mut Pool,
    sequences: &mut [T],
    work: impl Fn(&mut T, &mut Pool) + Sync,
) {
    if sequences.len() <= 2 {
        return sequences.iter_mut().for_each(|sequence| work(sequence, pool));
    }
    pool.chunks(sequences, 1, |_, sequence, scratch| {
        work(&mut sequence[0], scratch.alone.get_or_insert_with(|| Box::new(Pool::single())));
    });
}

/// How many rows of cheap, per-row work to hand out at once.
pub(crate) fn rows_per_tile(rows: usize, pool: &Pool) -> usize {
    (rows / (4 * pool.threads())).max(1)
}

/// Collects [`NotFinite`] from any thread.
#[derive(Default)]
pub(crate) struct FiniteCheck(AtomicBool);

impl FiniteCheck {
    pub(crate) fn note(&self, result: Result<(), NotFinite>) {
        if result.is_err() {
            self.0.store(true, Relaxed);
        }
    }

    pub(crate) fn into_result(self) -> Result<(), NotFinite> {
        if self.0.into_inner() { Err(NotFinite) } else { Ok(()) }
    }
}
