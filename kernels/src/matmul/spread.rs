//! Prefetching from four pages at once, on CPUs that then keep more reads in flight.

use crate::simd::{Bytes, Simd, prefers_several_streams};

const PAGE: usize = 4096;
const STREAMS: usize = 4;
/// The pages that are asked for side by side.
const WINDOW: usize = STREAMS * PAGE;
/// What one line from each of them adds up to.
const STEP: usize = STREAMS * size_of::<Bytes>();

/// Runs a window ahead of a kernel's own prefetches, which go in address order.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    is_on: bool,
}

impl Spread {
    pub(super) fn for_this_cpu() -> Self {
        Self { is_on: prefers_several_streams() }
    }

    /// Asks for as much of the next window as the `len` bytes from `start` are of theirs.
    #[inline(always)]
    pub(super) fn prefetch<S: Simd>(self, s: S, start: *const u8, len: usize) {
        // With narrower vectors, unpacking is the limit, and more instructions only add to it.
        if const { S::WIDE } && self.is_on {
            lines(start.addr(), len, |line| s.prefetch_far(start.with_addr(line)));
        }
    }
}

#[inline(always)]
fn lines(start: usize, len: usize, mut visit: impl FnMut(usize)) {
    let mut step = start.next_multiple_of(STEP);
    while step < start + len {
        let first = step - step % WINDOW + WINDOW + step % WINDOW / STREAMS;
        (0..STREAMS).for_each(|stream| visit(first + stream * PAGE));
        step += STEP;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_take_turns_and_every_line_is_asked_for_once() {
        let mut asked = Vec::new();
        for start in (0..9 * WINDOW).step_by(288) {
            lines(start, 288, |line| asked.push(line));
        }
        assert_eq!(asked[..5], [0x4000, 0x5000, 0x6000, 0x7000, 0x4040]);
        asked.sort_unstable();
        assert!(asked.into_iter().eq((WINDOW..10 * WINDOW).step_by(64)));
    }
}
