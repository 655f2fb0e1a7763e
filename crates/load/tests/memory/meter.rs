//! An allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Room for a message, and for what the test harness allocates meanwhile.
pub(crate) const SLACK: usize = 32 << 10;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
static TOTAL: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        TOTAL.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the system allocator's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The bytes that some work allocated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// The most at one time.
    pub(crate) peak: usize,
    /// All of them, freed or not.
    pub(crate) total: usize,
}

/// A test's turn at the counters. It must be the first thing that the test makes.
pub(crate) struct Meter(#[expect(dead_code, reason = "held, not read")] MutexGuard<'static, ()>);

impl Meter {
    pub(crate) fn wait() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self(TURN.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, Usage) {
        let held = HELD.load(Relaxed);
        let total = TOTAL.load(Relaxed);
        PEAK.store(held, Relaxed);
        let outcome = work();
        let peak = PEAK.load(Relaxed).saturating_sub(held);
        (outcome, Usage { peak, total: TOTAL.load(Relaxed) - total })
    }
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}
