//! Gated DeltaNet, between its projections. `trefoil_kernels::delta_net` has the recurrence.
//!
//! A thread takes one value head through the tokens one by one, so the bits do not depend on how
//! they are cut into passes. It starts with those that still wait in the sequence's queue.

use std::ops::Range;

use trefoil_kernels::delta_net::{Gates, Tap};
use trefoil_kernels::{Activation, Aligned, Column, Kernels, LANES, NotFinite};
use trefoil_model::{DeltaNet, LayerWeights, Role};
use trefoil_threads::Tile;

use super::pass::Pass;
use crate::exec::FiniteCheck;
use crate::exec::profile::Stage;
use crate::exec::scratch::ThreadScratch;
use crate::state::{LayerMemory, QUEUE_LEN, Queue};

/// The tokens that go through a head together. Their inputs then stay in the second-level cache.
const CHUNK: usize = 64;
const _: () = assert!(CHUNK >= QUEUE_LEN, "the tokens that are not kept must share a call");

/// A decay under e⁻⁴⁰ is taken for 0. What it leaves could be subnormal, and slow on some CPUs.
const MIN_LOG_DECAY: f32 = -40.0;

impl Pass<'_> {
    /// Writes each row's normed and gated output. A row of `projected` is its inputs, then its gate.
    pub(super) fn recur(
        &mut self,
        layer: usize,
        net: &DeltaNet,
        weights: &LayerWeights,
        projected: &[f32],
        out: &mut Aligned<f32>,
    ) -> Result<(), NotFinite> {
        let Self { spec, kernels, .. } = *self;
        let width = net.value_width();
        let out = out.resize(self.rows.len() * width);
        let finite = FiniteCheck::default();
        for rows in self.rows.chunk_by(|a, b| a.entry == b.entry) {
            let memory = self.entries[rows[0].entry].state.recurrent.layer_mut(layer);
            let LayerMemory { matrices, queue, folded, fold_to } = memory;
            let mut run = Run {
                kernels,
                net,
                filter: &weights.vectors[&Role::Convolution],
                step_biases: &weights.vectors[&Role::StepBias],
                decay_rates: &weights.vectors[&Role::DecayRate],
                gains: &weights.norms[&Role::DeltaNorm],
                norm_epsilon: spec.norm_epsilon,
                queue,
                projected: &projected[rows[0].index * net.projected_width()..],
                new: rows[0].position..rows[0].position + rows.len(),
                // Should this pass panic, nothing can go on from these matrices.
                to_fold: std::mem::replace(folded, usize::MAX)..fold_to,
            };
            let out = &mut out[rows[0].index * width..][..rows.len() * width];
            self.pool.strips(out, [width, net.head_size], matrices, |tile, matrix, scratch| {
                finite.note(run.head(matrix, tile, scratch));
            });
            run.enqueue();
            *folded = fold_to;
        }
        self.count(kernels.delta_rule.id, |_| net.recurrence_macs());
        self.profile.charge(Stage::Recur);
        finite.into_result()
    }
}

/// One sequence's tokens in one layer.
struct Run<'a> {
    kernels: &'a Kernels,
    net: &'a DeltaNet,
    filter: &'a [f32],
    step_biases: &'a [f32],
    decay_rates: &'a [f32],
    gains: &'a [f32],
    norm_epsilon: f32,
    queue: Queue<'a>,
    /// A row for each of the `new` positions.
    projected: &'a [f32],
    new: Range<usize>,
    /// The positions that the matrices take in. Any later ones wait.
    to_fold: Range<usize>,
}

impl<'a> Run<'a> {
    /// Takes one head through all the tokens, and writes the new ones' outputs.
    fn head(
        &self,
        matrix: &mut [Column],
        mut out: Tile<f32>,
        scratch: &mut ThreadScratch,
    ) -> Result<(), NotFinite> {
        let Self { kernels, net, .. } = *self;
        let size = net.head_size;
        let place = out.cols().start / size;
        let head = net.value_head(place, net.output_order);
        let query = net.key_head(place, net.output_order) * size;
        let channels = [query, net.key_width() + query, 2 * net.key_width() + head * size];
        let width = 3 * size / LANES;
        let mut gates = [Gates { decay: 0.0, beta: 0.0 }; CHUNK];

        let mut start = self.to_fold.start;
        while start < self.new.end {
            // The first chunk is the short one.
            let len = (self.new.end - start - 1) % CHUNK + 1;
            let tokens = scratch.columns.resize(len * width);
            for (index, token) in tokens.chunks_exact_mut(width).enumerate() {
                self.convolve(start + index, channels, token.as_flattened_mut());
                gates[index] = self.gates(start + index, head);
            }
            let kept = self.to_fold.end.saturating_sub(start).min(len);
            (kernels.delta_rule.run)(matrix, tokens, &gates[..len], kept, &mut scratch.kernel);

            let tokens = (start..).zip(tokens.chunks_exact_mut(width));
            for (position, token) in tokens.filter(|(position, _)| self.new.contains(position)) {
                let output = &mut token.as_flattened_mut()[2 * size..];
                (kernels.rms_norm)(output, self.gains, self.norm_epsilon)?;
                let gate = &self.row(position)[net.input_width() + head * size..][..size];
                let out = out.row_mut(position - self.new.start);
                (kernels.gate)(Activation::Silu, gate, output, out);
            }
            start += len;
        }
        Ok(())
    }

    /// What was projected for a new position.
    fn row(&self, position: usize) -> &'a [f32] {
        let width = self.net.projected_width();
        &self.projected[(position - self.new.start) * width..][..width]
    }

    /// The inputs of the token that lies `back` places before `position`.
    fn inputs(&self, position: usize, back: usize) -> &[f32] {
        match position >= self.new.start + back {
            true => self.row(position - back),
            false => self.queue.get(position, back),
        }
    }

    /// Writes a token's query, key and value, given the first channel of each.
    fn convolve(&self, position: usize, channels: [usize; 3], token: &mut [f32]) {
        let mut taps = [Tap::default(); DeltaNet::MAX_TAPS];
        // The filter's last row meets the token itself.
        for (back, weights) in self.filter.rchunks_exact(self.net.channels()).enumerate() {
            taps[self.net.taps - 1 - back] = Tap { inputs: self.inputs(position, back), weights };
        }
        for (first, out) in channels.into_iter().zip(token.chunks_exact_mut(self.net.head_size)) {
            (self.kernels.convolve)(&taps[..self.net.taps], first, out);
        }
    }

    /// These use `libm`: platforms' own functions differ in the last bit.
    fn gates(&self, position: usize, head: usize) -> Gates {
        let (betas, alphas) =
            self.inputs(position, 0)[self.net.channels()..].split_at(self.net.value_heads);
        let alpha = alphas[head] + self.step_biases[head];
        let softplus = alpha.max(0.0) + libm::log1pf(libm::expf(-alpha.abs()));
        let log_decay = self.decay_rates[head] * softplus;
        Gates {
            decay: if log_decay < MIN_LOG_DECAY { 0.0 } else { libm::expf(log_decay) },
            beta: 1.0 / (1.0 + libm::expf(-betas[head])),
        }
    }

    /// Leaves the latest tokens' inputs for the next pass.
    fn enqueue(&mut self) {
        for position in self.new.clone().rev().take(self.queue.capacity()) {
            self.queue.set(position, &self.row(position)[..self.net.input_width()]);
        }
    }
}
