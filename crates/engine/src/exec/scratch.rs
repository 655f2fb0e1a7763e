//! Memory that passes reuse, so that a decode step allocates nothing.

use trefoil_kernels::screen::Probe;
use trefoil_kernels::{Aligned, Column, Input, LANES, Scratch};

use super::Pool;

/// One thread's working memory.
#[derive(Default)]
pub(crate) struct ThreadScratch {
    /// For the kernels' own use.
    pub(crate) kernel: Scratch,
    pub(crate) floats: Aligned<f32>,
    pub(crate) columns: Aligned<Column>,
    pub(crate) bytes: Aligned<u8>,
    pub(crate) indices: Aligned<u32>,
    /// Copies of the inputs that one expert takes.
    pub(crate) inputs: Vec<Input>,
    /// This thread alone, for work that takes a pool and is itself a tile.
    pub(crate) alone: Option<Box<Pool>>,
}

/// A token in a batch. An entry's rows are adjacent and in order.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    /// Which of the batch's entries it belongs to.
    pub(crate) entry: usize,
    /// Its place in its sequence.
    pub(crate) position: usize,
    /// The length of that sequence, with its tokens in this batch.
    pub(crate) len: usize,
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
    /// The weighted sum of the experts' results.
    pub(crate) mixed: Aligned<f32>,
    /// Each layer's own embedding, for every row of the batch as it began.
    pub(crate) own_embeddings: Aligned<f32>,
}

/// One of the experts that a row goes through.
#[derive(Clone, Copy, Default)]
pub(crate) struct Choice {
    pub(crate) expert: usize,
    pub(crate) weight: f32,
    /// Its place among all the batch's choices, once they are sorted by expert.
    pub(crate) slot: usize,
}

/// A layer's choices of experts, and grids with one row for each slot.
#[derive(Default)]
pub(crate) struct Routes {
    /// Each row's, best first.
    pub(crate) choices: Vec<Choice>,
    /// The row that each slot is for.
    pub(crate) rows: Vec<usize>,
    /// The experts that were chosen at all, ascending.
    pub(crate) experts: Vec<usize>,
    /// Where the slots of each of those start, and then where the last one's end.
    pub(crate) edges: Vec<usize>,
    /// For each of the layer's experts, its next free slot.
    pub(crate) next_slots: Vec<usize>,
    /// The insides of the experts, and later their results.
    pub(crate) values: Aligned<f32>,
    /// Those insides, quantized.
    pub(crate) inputs: Vec<Input>,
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
    /// The same for each of up to three projections that norm their own input.
    pub(crate) own_inputs: [Vec<Input>; 3],
    /// For each of the model's RoPEs, each row's cosines and then sines.
    pub(crate) angles: Vec<Aligned<f32>>,
    /// Results for single pages of attention, or for some of a matrix's columns, before they merge.
    pub(crate) partials: Aligned<Column>,
    /// A projection's results, while they wait for a norm.
    pub(crate) branch: Aligned<f32>,
    pub(crate) routes: Routes,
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
    /// The hidden states as the head's kernel takes them: the screened rows', then the others'.
    pub(crate) inputs: Vec<Input>,
    /// Each logit row's index among those.
    pub(crate) places: Vec<usize>,
    /// How many rows were screened.
    pub(crate) screened: usize,
    /// Upper bounds on their logits, each row padded to whole vectors.
    pub(crate) bounds: Aligned<f32>,
    /// The other rows' logits.
    pub(crate) logits: Aligned<f32>,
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
    pub(crate) fn is_screened(&self, row: usize) -> bool {
        self.places[row] < self.screened
    }

    /// A row's logits or, if it was screened, upper bounds on them.
    pub(crate) fn of(&self, row: usize, vocabulary: usize) -> &[f32] {
        let place = self.places[row];
        let from = match place.checked_sub(self.screened) {
            Some(index) => &self.logits[index * vocabulary..],
            None => &self.bounds[place * vocabulary.next_multiple_of(LANES)..],
        };
        &from[..vocabulary]
    }

    /// The logits of a row that was not screened.
    pub(crate) fn logits(&self, row: usize, vocabulary: usize) -> &[f32] {
        assert!(!self.is_screened(row));
        self.of(row, vocabulary)
    }

    /// Hands over every row's logits, and keeps the given buffer for the next pass.
    pub(crate) fn swap_logits(&mut self, logits: &mut Aligned<f32>) {
        assert!(self.screened == 0);
        std::mem::swap(&mut self.logits, logits);
    }
}

/// The first `len` items, which are made if they are not there yet.
pub(crate) fn first_of<T: Default>(items: &mut Vec<T>, len: usize) -> &mut [T] {
    if items.len() < len {
        items.resize_with(len, T::default);
    }
    &mut items[..len]
}
