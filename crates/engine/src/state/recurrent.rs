//! What recurrent layers remember: matrices that take tokens in, and cannot give one back.
//!
//! Two things let a sequence go back all the same. The latest tokens wait in a *queue*, as the
//! layer's inputs, and a later pass folds them into the matrices; so a rejected draft is simply
//! dropped. And before a rewind point leaves the queue, the whole [`Memory`] is copied.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use trefoil_kernels::{Column, LANES, SMALL_BATCH_TOKENS};
use trefoil_model::{Mixer, ModelSpec};

use super::snapshot::{Reader, Writer};
use crate::exec::memory;
use crate::types::Result;

/// The most tokens that wait. A step with all its drafts must fit.
pub(crate) const QUEUE_LEN: usize = SMALL_BATCH_TOKENS;

/// Where each of a model's layers has its part of a [`Memory`].
pub(super) struct RecurrentLayout {
    layers: Vec<Part>,
    pub(super) memory_bytes: usize,
}

/// One layer's part, in floats. It is empty if the layer attends.
struct Part {
    matrices: Range<usize>,
    /// It follows the matrices.
    queue_len: usize,
    /// One token's inputs.
    width: usize,
}

impl RecurrentLayout {
    pub(super) fn new(spec: &ModelSpec) -> Self {
        let mut end = 0;
        let layers = spec.layers.iter().map(|layer| {
            let (matrices, taps, width) = match layer.mixer {
                Mixer::Attention(_) => (0, 1, 0),
                Mixer::DeltaNet(it) => (it.value_width() * it.head_size, it.taps, it.input_width()),
                Mixer::ShortConv { taps } => (0, taps, spec.width),
            };
            // The convolution also looks at some tokens before the first that waits.
            let queue_len = (taps - 1 + QUEUE_LEN) * width;
            let start = end;
            end += (matrices + queue_len).next_multiple_of(LANES);
            Part { matrices: start..start + matrices, queue_len, width }
        });
        Self { layers: layers.collect(), memory_bytes: end * size_of::<f32>() }
    }
}

/// All recurrent layers at one moment. A clone shares the block.
#[derive(Clone)]
struct Memory {
    block: Arc<MmapMut>,
    /// For each layer, the tokens in its matrices. An abandoned pass leaves these unequal.
    folded: Vec<usize>,
    /// Those, and the committed tokens in the queues.
    len: usize,
}

impl Memory {
    /// Whether a sequence of this length can go on from here.
    fn reaches(&self, len: usize) -> bool {
        len <= self.len && self.folded.iter().all(|&folded| folded <= len)
    }
}

/// One sequence's memories: those kept for rewinds, then the one that passes work on.
#[derive(Clone)]
pub(crate) struct Recurrent {
    layout: Arc<RecurrentLayout>,
    memories: Vec<Memory>,
    /// The tokens that the matrices are to hold after the coming pass.
    fold_to: usize,
}

/// One layer's part of a memory, lent to a pass.
pub(crate) struct LayerMemory<'a> {
    /// One for each value head.
    pub(crate) matrices: &'a mut [Column],
    pub(crate) queue: Queue<'a>,
    /// The tokens in the matrices, which the pass must bring to `fold_to`.
    pub(crate) folded: &'a mut usize,
    pub(crate) fold_to: usize,
}

/// The latest tokens' inputs, in a ring. Before a sequence's start they are zeros.
pub(crate) struct Queue<'a> {
    rows: &'a mut [f32],
    width: usize,
}

impl Queue<'_> {
    /// The most tokens that it holds.
    pub(crate) fn capacity(&self) -> usize {
        self.rows.len() / self.width
    }

    /// The inputs of the token that lies `back` places before `position`.
    pub(crate) fn get(&self, position: usize, back: usize) -> &[f32] {
        let slot = (position + self.capacity() - back) % self.capacity();
        &self.rows[slot * self.width..][..self.width]
    }

    pub(crate) fn set(&mut self, position: usize, inputs: &[f32]) {
        let slot = position % self.capacity();
        self.rows[slot * self.width..][..self.width].copy_from_slice(inputs);
    }
}

impl Recurrent {
    pub(super) fn new(layout: &Arc<RecurrentLayout>) -> Self {
        Self { layout: Arc::clone(layout), memories: Vec::new(), fold_to: 0 }
    }

    /// Whether the model has any recurrent layer.
    pub(super) fn is_used(&self) -> bool {
        self.layout.memory_bytes > 0
    }

    pub(super) fn bytes(&self) -> usize {
        self.memories.len() * self.layout.memory_bytes
    }

    /// Readies a memory of this sequence's own for a pass over these positions.
    pub(super) fn make_writable(&mut self, pass: Range<usize>, points: &[usize]) -> Result<()> {
        if !self.is_used() {
            return Ok(());
        }
        self.release(pass.start, points);
        // The queue has no room for the tokens before this.
        let must_fold = pass.end.saturating_sub(QUEUE_LEN);
        if pass.start == 0 {
            self.fold_to = must_fold;
            return self.push(vec![0; self.layout.layers.len()], 0).map(drop);
        }
        // The memory to go on from comes last.
        let found = self.memories.iter().rposition(|memory| memory.reaches(pass.start));
        self.memories[found.expect("a state can go on from its end")..].rotate_left(1);
        let (latest, others) = self.memories.split_last_mut().expect("one was found");

        // It must stay able to return to its own rewind points, and to the start of a pass that may
        // yet be discarded. If the queue cannot hold all that, the pass works on a copy.
        let is_only_here =
            |&len: &usize| latest.reaches(len) && !others.iter().any(|other| other.reaches(len));
        let earliest = points.iter().copied().find(is_only_here).unwrap_or(pass.start);
        if earliest >= must_fold && Arc::get_mut(&mut latest.block).is_some() {
            self.fold_to = earliest;
        } else {
            self.fold_to = must_fold.max(pass.start);
            let Memory { block, folded, len } = latest.clone();
            self.push(folded, len)?.copy_from_slice(&block);
        }
        Ok(())
    }

    /// Adds a memory whose block is all zeros, and returns that.
    fn push(&mut self, folded: Vec<usize>, len: usize) -> Result<&mut MmapMut> {
        let block = Arc::new(memory::fresh(self.layout.memory_bytes)?);
        self.memories.push(Memory { block, folded, len });
        let latest = self.memories.last_mut().and_then(|memory| Arc::get_mut(&mut memory.block));
        Ok(latest.expect("a new block is not shared"))
    }

    /// Keeps the latest pass's tokens, up to a length of `len`.
    pub(super) fn commit(&mut self, len: usize) {
        if let Some(latest) = self.memories.last_mut() {
            assert!(self.fold_to <= len, "only tokens in the queue can be discarded");
            latest.len = len;
        }
    }

    /// Forgets the tokens beyond `len`, and frees what neither that nor a rewind point needs.
    pub(super) fn release(&mut self, len: usize, points: &[usize]) {
        self.memories.iter_mut().for_each(|memory| memory.len = memory.len.min(len));
        let mut index = 0;
        while let Some(memory) = self.memories.get(index) {
            let reaching = |len| self.memories.iter().filter(|other| other.reaches(len)).count();
            let mut wanted = points.iter().copied().chain([len]).filter(|&len| len > 0);
            match wanted.any(|len| memory.reaches(len) && reaching(len) == 1) {
                true => index += 1,
                false => drop(self.memories.remove(index)),
            }
        }
    }

    /// The greatest length, up to `len`, from which every layer can go on.
    pub(super) fn resume_point(&self, len: usize) -> usize {
        let nearest = |memory: &Memory| Some(memory.len.min(len)).filter(|&it| memory.reaches(it));
        match self.is_used() {
            true => self.memories.iter().filter_map(nearest).max().unwrap_or(0),
            false => len,
        }
    }

    pub(super) fn write(&self, writer: &mut Writer) -> io::Result<()> {
        writer.number(self.memories.len())?;
        for Memory { block, folded, len } in &self.memories {
            [len].into_iter().chain(folded).try_for_each(|&number| writer.number(number))?;
            writer.bytes(block)?;
        }
        Ok(())
    }

    /// For a sequence of `most` tokens.
    pub(super) fn read(&mut self, most: usize, reader: &mut Reader) -> Option<()> {
        for _ in 0..reader.number()? {
            let len = reader.number().filter(|&len| len <= most)?;
            let layers = self.layout.layers.iter().map(|part| {
                let fits_queue = |&folded: &usize| len.saturating_sub(folded) <= QUEUE_LEN;
                reader.number().filter(|folded| part.width == 0 || fits_queue(folded))
            });
            let folded = layers.collect::<Option<_>>()?;
            self.memories.push(Memory {
                block: reader.block(self.layout.memory_bytes)?,
                folded,
                len,
            });
        }
        Some(())
    }

    /// One layer's part of the memory that has been made writable.
    pub(crate) fn layer_mut(&mut self, layer: usize) -> LayerMemory<'_> {
        let latest = self.memories.last_mut().expect("a pass has a memory");
        let block = Arc::get_mut(&mut latest.block).expect("a writable memory is not shared");
        let Part { matrices, queue_len, width } = &self.layout.layers[layer];
        let floats: &mut [f32] = bytemuck::cast_slice_mut(block);
        let (matrices, queue) = floats[matrices.start..].split_at_mut(matrices.len());
        LayerMemory {
            matrices: matrices.as_chunks_mut().0,
            queue: Queue { rows: &mut queue[..*queue_len], width: *width },
            folded: &mut latest.folded[layer],
            fold_to: self.fold_to,
        }
    }
}
