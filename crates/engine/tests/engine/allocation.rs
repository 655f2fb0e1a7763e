//! A decode step allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the system allocator's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn steps_within_a_page_allocate_nothing() {
    for name in [TINY, BONSAI, "families/gemma4-e.gguf", "families/lfm2moe.gguf"] {
        let mut sequence = load(name, |options| options.threads = Some(non_zero(1))).sequence();
        sequence.prefill(&[200; 130]).unwrap();
        // A recurrent memory is copied once, when the prompt's end leaves its queue.
        for id in 0..13 {
            sequence.step(id).unwrap();
        }
        let before = ALLOCATIONS.get();
        assert!(before > 0);
        for id in 0..100 {
            sequence.step(id).unwrap();
        }
        assert_eq!(ALLOCATIONS.get(), before, "{name}");
    }
}
