//! What more threads would make of a phase, from its tiles' times on one.

use std::time::{Duration, Instant};

/// What it costs to start a phase and to see it end: a few cache misses.
const PHASE: Duration = Duration::from_nanos(500);
/// What each thread adds to that, since the leader writes its share and it counts itself done.
const PER_THREAD: Duration = Duration::from_nanos(50);

/// The phases that a pool has simulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Simulated {
    /// The time that they took here.
    pub spent: Duration,
    /// The time that they would have taken.
    pub needed: Duration,
}

impl Simulated {
    /// Runs and times a phase's tiles.
    pub(crate) fn run(&mut self, threads: usize, count: usize, mut work: impl FnMut(usize)) {
        let start = Instant::now();
        let times = (0..count).map(|index| {
            let start = Instant::now();
            work(index);
            start.elapsed()
        });
        self.needed += phase_time(threads, times);
        self.spent += start.elapsed();
    }
}

/// Each tile goes to the thread that is free first, which is about what stealing comes to.
fn phase_time(threads: usize, tiles: impl Iterator<Item = Duration>) -> Duration {
    let mut busy = vec![Duration::ZERO; threads];
    for tile in tiles {
        *busy.iter_mut().min().expect("a pool has a thread") += tile;
    }
    busy.into_iter().max().unwrap_or_default() + PHASE + PER_THREAD * threads as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_lasts_as_long_as_its_busiest_thread() {
        let tiles = [3, 1, 1, 4, 2].map(Duration::from_millis);
        let times = [1, 2, 3, 64].map(|threads| phase_time(threads, tiles.into_iter()).as_nanos());
        assert_eq!(times, [11_000_550, 6_000_600, 5_000_650, 4_003_700]);
    }
}
