//! How a phase's tiles are published, claimed and waited for.

use std::cell::UnsafeCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Checks made before a waiting thread starts to offer its core to others.
const SPINS: u32 = 100;
/// How long a worker waits for the next phase before it sleeps.
const PATIENCE: Duration = Duration::from_millis(2);

type Work<'a, S> = dyn Fn(usize, &mut S) + Sync + 'a;

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// One thread's unclaimed tiles.
#[derive(Default)]
struct Share {
    /// The first index in the low half, and one past the last in the high half.
    range: AtomicU64,
    asleep: AtomicBool,
}

impl Share {
    fn split(range: u64) -> (u32, u32) {
        (range as u32, (range >> 32) as u32)
    }

    fn is_empty(&self) -> bool {
        let (start, end) = Self::split(self.range.load(Relaxed));
        start == end
    }

    /// The owner takes from the front and thieves from the back.
    fn claim(&self, owner: bool) -> Option<usize> {
        let taken = self.range.fetch_update(Acquire, Relaxed, |range| {
            let (start, end) = Self::split(range);
            (start < end).then(|| if owner { range + 1 } else { range - (1 << 32) })
        });
        let (start, end) = Self::split(taken.ok()?);
        Some(if owner { start } else { end - 1 } as usize)
    }
}

/// What a pool's threads share.
pub(crate) struct Board<S> {
    /// Valid for as long as any tile is unfinished.
    work: UnsafeCell<Option<*const Work<'static, S>>>,
    shares: Box<[Padded<Share>]>,
    unfinished: Padded<AtomicUsize>,
    panicked: AtomicBool,
    closed: AtomicBool,
}

// SAFETY: `work` points to a `Sync` closure. It is written only while no tile is unfinished, and
// read only by a thread that holds one. No `S` ever crosses threads.
unsafe impl<S> Sync for Board<S> {}
// SAFETY: as above.
unsafe impl<S> Send for Board<S> {}

impl<S> Board<S> {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            work: UnsafeCell::new(None),
            shares: (0..threads).map(|_| Padded::default()).collect(),
            unfinished: Padded::default(),
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        }
    }

    /// Runs a phase as thread 0.
    ///
    /// # Safety
    ///
    /// No other call may be running on this board.
    pub(crate) unsafe fn lead(
        &self,
        count: usize,
        work: &Work<'_, S>,
        own: &mut S,
        workers: &[JoinHandle<()>],
    ) {
        assert!(u32::try_from(count).is_ok());
        // SAFETY: the last phase has ended, so nobody reads the cell. The borrow outlives its use:
        // this function returns, or unwinds, only after every tile has finished.
        unsafe {
            *self.work.get() =
                Some(std::mem::transmute::<*const Work<'_, S>, *const Work<'static, S>>(work));
        }
        self.unfinished.0.store(count, Relaxed);
        let boundary = |number: usize| (number * count).div_ceil(self.shares.len()) as u64;
        for (number, Padded(share)) in self.shares.iter().enumerate() {
            share.range.store(boundary(number) | boundary(number + 1) << 32, Release);
        }
        // Pairs with the fence in `wait_for_share`: either it sees the tiles, or we see it asleep.
        fence(SeqCst);
        for (Padded(share), worker) in self.shares[1..].iter().zip(workers) {
            if share.asleep.load(Relaxed) && !share.is_empty() {
                worker.thread().unpark();
            }
        }

        self.take_part(0, own);
        let mut spins = 0;
        while self.unfinished.0.load(Acquire) != 0 {
            relax(&mut spins);
        }
        assert!(!self.panicked.swap(false, Relaxed), "a tile panicked");
    }

    /// A worker's loop: takes part in each phase, until the board is closed.
    pub(crate) fn serve(&self, number: usize, own: &mut S) {
        while self.wait_for_share(&self.shares[number].0) {
            self.take_part(number, own);
        }
    }

    /// Ends [`Board::serve`] in every worker that is then woken.
    pub(crate) fn close(&self) {
        self.closed.store(true, Release);
    }

    fn take_part(&self, number: usize, own: &mut S) {
        let mut done = 0;
        for other in (number..self.shares.len()).chain(0..number) {
            while let Some(index) = self.shares[other].0.claim(other == number) {
                // SAFETY: the claim synchronized with the leader's publishing, and the phase
                // cannot end before this tile is counted below.
                let work = unsafe { (*self.work.get()).map(|work| &*work) };
                let ran = work.and_then(|work| {
                    panic::catch_unwind(AssertUnwindSafe(|| work(index, own))).ok()
                });
                if ran.is_none() {
                    self.panicked.store(true, Relaxed);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, Release);
        }
    }

    /// Returns false once the board is closed.
    fn wait_for_share(&self, share: &Share) -> bool {
        let mut spins = 0;
        let mut idle_since = None;
        while share.is_empty() {
            if self.closed.load(Acquire) {
                return false;
            }
            relax(&mut spins);
            if spins > SPINS && idle_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                share.asleep.store(true, Relaxed);
                fence(SeqCst);
                if share.is_empty() {
                    thread::park();
                }
                share.asleep.store(false, Relaxed);
                spins = 0;
                idle_since = None;
            }
        }
        true
    }
}

/// Spins at first, then yields: with more threads than cores, the one we wait for needs ours.
fn relax(spins: &mut u32) {
    *spins = spins.saturating_add(1);
    if *spins <= SPINS { std::hint::spin_loop() } else { thread::yield_now() }
}
