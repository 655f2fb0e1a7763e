//! Memory that passes reuse, so that a decode step allocates nothing.

use trefoil_kernels::screen::Probe;
use trefoil_kernels::{Aligned, Column, Input, Scratch};

/// One thread's working memory.
#[derive(Default)]
pub(crate) struct ThreadScratch {
    /// For the kernels' own use.
    pub(crate) kernel: Scratch,
    pub(crate) floats: Aligned<f32>,
    pub(crate) columns: Aligned<Column>,
    pub(crate) bytes: Aligned<u8>,
}

/// A token in a batch. An entry's rows are adjacent and in order.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    /// Which of the batch's entries it belongs to.
    pub(crate) entry: usize,
    /// Its place in its sequence.
    pub(crate) position: usize,
    /// Its index in the batch as it began.
    pub(crate) index: usize,
    pub(crate) wants_logits: bool,
}

/// Grids with one row for each row of the batch.
#[derive(Default)]
pub(crate) struct Activations {
    pub(crate) residual: Aligned<f32>,
    /// Query heads, then key heads, then value heads; and any gates.
    pub(crate) qkv: Aligned<f32>,
    /// The inside of the mixer, or of the feed-forward network.
    pub(crate) hidden: Aligned<f32>,
}

/// What the transformer works in.
#[derive(Default)]
pub(crate) struct Buffers {
    pub(crate) activations: Activations,
    pub(crate) rows: Vec<Row>,
    /// Each row, quantized for the projections that come next.
    pub(crate) inputs: Vec<Input>,
    /// The same after the model's Hadamard rotation.
    pub(crate) rotated_inputs: Vec<Input>,
    /// For each of the model's RoPEs, each row's cosines and then sines.
    pub(crate) angles: Vec<Aligned<f32>>,
    /// Attention's results for single pages, before they are merged.
    pub(crate) partials: Aligned<Column>,
    /// A projection's results, while they wait for a norm.
    pub(crate) branch: Aligned<f32>,
}

impl Buffers {
    /// The final hidden states of the latest pass's logit rows, in order.
    pub(crate) fn hidden_states(&self) -> &[f32] {
        &self.activations.residual
    }

    /// One of those.
    pub(crate) fn hidden_state(&self, row: usize, width: usize) -> &[f32] {
        &self.hidden_states()[row * width..][..width]
    }
}

/// What the head works in, and its results for the latest pass's logit rows.
#[derive(Default)]
pub(crate) struct Scores {
    /// For each row, the logits or, if `screened`, upper bounds on them.
    pub(crate) values: Aligned<f32>,
    /// The length of a row of `values`.
    pub(crate) stride: usize,
    pub(crate) screened: bool,
    /// Each row's hidden state, as the head's kernel takes it.
    pub(crate) inputs: Vec<Input>,
    pub(crate) probes: Probes,
}

/// Each row's hidden state as the screen takes it, and the memory to make that in.
#[derive(Default)]
pub(crate) struct Probes {
    pub(crate) each: Vec<Probe>,
    pub(crate) rotated: Aligned<f32>,
    pub(crate) kernel: Scratch,
}

impl Scores {
    /// A row's logits, after a pass without the screen.
    pub(crate) fn logits(&self, row: usize) -> &[f32] {
        assert!(!self.screened);
        &self.values[row * self.stride..][..self.stride]
    }

    /// Hands over every row's logits, and keeps the given buffer for the next pass.
    pub(crate) fn swap_logits(&mut self, logits: &mut Aligned<f32>) {
        assert!(!self.screened);
        std::mem::swap(&mut self.values, logits);
    }
}

/// The first `len` items, which are made if they are not there yet.
pub(crate) fn first_of<T: Default>(items: &mut Vec<T>, len: usize) -> &mut [T] {
    if items.len() < len {
        items.resize_with(len, T::default);
    }
    &mut items[..len]
}
