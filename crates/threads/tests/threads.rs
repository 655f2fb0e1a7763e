//! The pool as its callers use it.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use trefoil_threads::ThreadPool;

fn pool(threads: usize) -> ThreadPool<()> {
    ThreadPool::new(NonZeroUsize::new(threads).unwrap()).unwrap()
}

#[test]
fn every_cell_is_written_exactly_once() {
    for threads in [1, 2, 3, 9, 48] {
        let mut pool = pool(threads);
        for phase in 0..300 {
            let height = phase % 7;
            let width = 1 + phase % 31;
            let mut grid = vec![0; height * width];
            pool.tiles(&mut grid, width, [1 + phase % 3, 1 + phase % 5], |mut tile, ()| {
                for row in tile.rows() {
                    for (col, cell) in tile.cols().zip(tile.row_mut(row)) {
                        *cell += 1 + row * width + col;
                    }
                }
            });
            assert_eq!(grid, (1..=height * width).collect::<Vec<_>>());
        }
    }
}

#[test]
fn bands_of_any_height_are_written_once_and_the_rows_beyond_them_never() {
    let mut grid = [0; 5 * 3];
    // The second band is empty, and each band's last tile is narrower than the others.
    pool(3).bands(&mut grid, [3, 2], &[0, 1, 1, 4], |band, mut tile, ()| {
        for row in tile.rows() {
            tile.row_mut(row).iter_mut().for_each(|cell| *cell += 1 + band);
        }
    });
    assert_eq!(grid, [1, 1, 1, 3, 3, 3, 3, 3, 3, 3, 3, 3, 0, 0, 0]);
}

#[test]
#[should_panic(expected = "is_sorted")]
fn bands_that_would_overlap_are_refused() {
    pool(1).bands(&mut [0; 3], [1, 1], &[0, 2, 1, 3], |_, _, ()| {});
}

#[test]
fn each_strip_gets_its_own_part_of_the_items() {
    let mut grid = [0; 2 * 5];
    let mut items = [1, 2, 3, 4, 5, 6];
    pool(3).strips(&mut grid, [5, 2], &mut items, |mut tile, part, ()| {
        for row in tile.rows() {
            tile.row_mut(row).fill(part[row]);
        }
        part.reverse();
    });
    assert_eq!(grid, [1, 1, 3, 3, 5, 2, 2, 4, 4, 6]);
    assert_eq!(items, [2, 1, 4, 3, 6, 5]);
}

#[test]
fn workers_wake_from_sleep_and_work_at_the_same_time() {
    let mut pool = pool(4);
    let all_four = Barrier::new(4);
    for _ in 0..3 {
        thread::sleep(Duration::from_millis(30));
        let mut ids = [None; 4];
        pool.chunks(&mut ids, 1, |_, slot, ()| {
            all_four.wait();
            slot[0] = Some(thread::current().id());
        });
        assert_eq!(HashSet::from(ids).len(), 4);
    }
}

#[test]
fn a_panic_reaches_the_leader_and_leaves_the_pool_usable() {
    let mut pool = pool(3);
    let mut items = [0; 9];
    let failing =
        AssertUnwindSafe(|| pool.chunks(&mut items, 1, |index, _, ()| assert_ne!(index, 7)));
    assert!(catch_unwind(failing).is_err());
    pool.chunks(&mut items, 2, |index, chunk, ()| chunk.fill(index));
    assert_eq!(items, [0, 0, 1, 1, 2, 2, 3, 3, 4]);
}
