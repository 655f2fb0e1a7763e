//! Each kernel on each instruction set that this CPU runs, on one thread, at the shapes of
//! BitNet b1.58 2B-4T. An element of throughput is a multiply-add, or for vectors a value.
//!
//! ```text
//! cargo bench -p trefoil-benches -- i2s_gemm
//! ```
//!
//! A matrix is used over and over, so it stays in cache: these show the arithmetic's speed.
//! `cargo xtask benchmark` shows a whole model's, memory included.

#![forbid(unsafe_code)]

mod attention;
mod data;
mod matrices;
mod screen;
mod vectors;

use std::time::Duration;

use criterion::Criterion;

fn main() {
    // There are hundreds of benchmarks, so each is kept short.
    let criterion = &mut Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    matrices::benchmark(criterion);
    attention::benchmark(criterion);
    vectors::benchmark(criterion);
    screen::benchmark(criterion);
    criterion.final_summary();
}
