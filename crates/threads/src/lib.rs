//! A pool of threads that shares out tiles of work.
//!
//! A token is some 250 short phases, so starting one must cost about a cache miss, not a system
//! call. Each thread gets a contiguous share of a phase's tiles, which keeps its reads sequential,
//! and then steals from the ends of the others' shares. A phase ends when its tiles are done, not
//! when its threads have reported, so a thread that is not running delays nobody.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.

mod cores;
mod phase;
mod simulation;
mod tiles;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use cores::default_threads;
use phase::Board;
pub use simulation::Simulated;
pub use tiles::Tile;

/// The calling thread and its workers. Each thread has an `S` of its own as working memory.
pub struct ThreadPool<S> {
    board: Arc<Board<S>>,
    workers: Vec<JoinHandle<()>>,
    own: S,
    /// The threads that it pretends to have, and their work so far.
    simulation: Option<(NonZeroUsize, Simulated)>,
}

impl<S: Default + 'static> ThreadPool<S> {
    /// The calling thread alone.
    pub fn single() -> Self {
        Self {
            board: Arc::new(Board::new(1)),
            workers: Vec::new(),
            own: S::default(),
            simulation: None,
        }
    }

    /// The calling thread alone, which claims to be `threads`, and works out how long they would take.
    pub fn simulated(threads: NonZeroUsize) -> Self {
        let mut pool = Self::single();
        pool.simulation = Some((threads, Simulated::default()));
        pool
    }

    /// Starts `threads - 1` threads. They sleep whenever there has been no work for a moment.
    pub fn new(threads: NonZeroUsize) -> io::Result<Self> {
        let board = Arc::new(Board::new(threads.get()));
        let mut pool = Self { board, workers: Vec::new(), own: S::default(), simulation: None };
        for number in 1..threads.get() {
            let board = Arc::clone(&pool.board);
            let builder = thread::Builder::new().name(format!("trefoil-{number}"));
            pool.workers.push(builder.spawn(move || board.serve(number, &mut S::default()))?);
        }
        Ok(pool)
    }
}

impl<S> ThreadPool<S> {
    /// The number of threads that work, the caller included.
    pub fn threads(&self) -> usize {
        self.simulation.map_or(self.workers.len() + 1, |(threads, _)| threads.get())
    }

    /// The phases since the last call, if this pool simulates them.
    pub fn take_simulated(&mut self) -> Option<Simulated> {
        self.simulation.as_mut().map(|(_, simulated)| std::mem::take(simulated))
    }

    /// Calls `work` exactly once with each index below `count`, and waits for all of them.
    fn for_each(&mut self, count: usize, work: impl Fn(usize, &mut S) + Sync) {
        if let Some((threads, simulated)) = self.simulation.as_mut().filter(|_| count > 1) {
            simulated.run(threads.get(), count, |index| work(index, &mut self.own));
        } else if count <= 1 || self.workers.is_empty() {
            (0..count).for_each(|index| work(index, &mut self.own));
        } else {
            // SAFETY: `&mut self` makes this the only phase on the board.
            unsafe { self.board.lead(count, &work, &mut self.own, &self.workers) }
        }
    }
}

impl<S> Drop for ThreadPool<S> {
    fn drop(&mut self) {
        self.board.close();
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A panic in a tile has already been passed on to the leader.
            let _ = worker.join();
        }
    }
}
