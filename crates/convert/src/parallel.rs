//! Computes pieces on several threads, and hands them over in order.

use std::sync::mpsc::sync_channel;
use std::thread;

/// How many pieces a thread may be ahead, which bounds the memory.
const AHEAD: usize = 8;

/// Gives `take` the result of `make` for each of `0..count`, until it fails.
pub(crate) fn in_order<T: Send, E>(
    threads: usize,
    count: usize,
    make: impl Fn(usize) -> T + Sync,
    mut take: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    let threads = threads.min(count);
    if threads <= 1 {
        return (0..count).map(make).try_for_each(take);
    }
    let make = &make;
    thread::scope(|scope| {
        let start = |first| {
            let (sender, receiver) = sync_channel(AHEAD);
            let work = move || {
                _ = (first..count).step_by(threads).try_for_each(|at| sender.send(make(at)));
            };
            // If the system has no thread to give, the channel closes, and this thread stands in.
            _ = thread::Builder::new().spawn_scoped(scope, work);
            receiver
        };
        let receivers: Vec<_> = (0..threads).map(start).collect();
        (0..count)
            .try_for_each(|at| take(receivers[at % threads].recv().unwrap_or_else(|_| make(at))))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn pieces_come_in_order_on_any_number_of_threads() {
        for (threads, count) in [(1, 5), (2, 0), (2, 101), (3, 100), (16, 7)] {
            let mut taken = Vec::new();
            let take = |piece| {
                taken.push(piece);
                Ok::<_, ()>(())
            };
            in_order(threads, count, |at| at, take).unwrap();
            assert_eq!(taken, Vec::from_iter(0..count));
        }
    }

    #[test]
    fn the_first_failure_stops_the_work() {
        let made = AtomicUsize::new(0);
        let make = |at| {
            made.fetch_add(1, Ordering::Relaxed);
            if at < 4 { Ok(()) } else { Err(at) }
        };
        assert_eq!(in_order(3, 10_000, make, |outcome| outcome), Err(4));
        assert!(made.into_inner() <= 5 + 3 * (AHEAD + 1));
    }
}
