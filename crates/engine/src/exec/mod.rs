//! The threads, kernels and clock with which a model computes.

pub(crate) mod counts;
pub(crate) mod memory;
pub(crate) mod profile;
pub(crate) mod tiles;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use trefoil_kernels::{Aligned, Column, Input, Kernels, NotFinite, Scratch};
use trefoil_load::Weight;
use trefoil_threads::ThreadPool;

use crate::exec::profile::Profile;

/// One thread's working memory.
#[derive(Default)]
pub(crate) struct ThreadScratch {
    pub(crate) kernel: Scratch,
    pub(crate) floats: Aligned<f32>,
    pub(crate) partials: Aligned<Column>,
    pub(crate) bytes: Aligned<u8>,
}

pub(crate) struct Executor {
    pub(crate) kernels: Kernels,
    pub(crate) pool: ThreadPool<ThreadScratch>,
    pub(crate) profile: Profile,
}

impl Executor {
    /// Prepares one input from each row of `values`, in the formats that `consumers` take, after
    /// an RMS norm if gains and an epsilon are given.
    pub(crate) fn prepare(
        &mut self,
        values: &[f32],
        norm: Option<(&[f32], f32)>,
        consumers: &[&Weight],
        inputs: &mut [Input],
    ) -> Result<(), NotFinite> {
        let (kernels, width, failure) = (&self.kernels, consumers[0].cols(), Failure::default());
        let rows_per_tile = rows_per_tile(inputs.len(), self.pool.threads());
        self.pool.chunks(inputs, rows_per_tile, |tile, inputs, scratch| {
            for (input, mut row) in
                inputs.iter_mut().zip(values[tile * rows_per_tile * width..].chunks(width))
            {
                if let Some((gains, epsilon)) = norm {
                    let normed = scratch.floats.resize(width);
                    normed.copy_from_slice(row);
                    failure.note((kernels.rms_norm)(normed, gains, epsilon));
                    row = normed;
                }
                let formats = consumers.iter().map(|weight| weight.layout().input_format());
                for (index, format) in formats.clone().enumerate() {
                    if !formats.clone().take(index).any(|earlier| earlier == format) {
                        failure.note((kernels.prepare)(row, format, input));
                    }
                }
            }
        });
        failure.into_result()
    }
}

/// How many rows of cheap, per-row work to hand out at once.
pub(crate) fn rows_per_tile(rows: usize, threads: usize) -> usize {
    (rows / (4 * threads)).max(1)
}

/// Collects [`NotFinite`] from any thread.
#[derive(Default)]
pub(crate) struct Failure(AtomicBool);

impl Failure {
    pub(crate) fn note(&self, result: Result<(), NotFinite>) {
        if result.is_err() {
            self.0.store(true, Relaxed);
        }
    }

    pub(crate) fn into_result(self) -> Result<(), NotFinite> {
        if self.0.into_inner() { Err(NotFinite) } else { Ok(()) }
    }
}
