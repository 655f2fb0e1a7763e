//! Prism's rotation, which Bonsai 2 is stored in.
//!
//! A matrix W is stored as W′ = W·D·H, where D flips signs and H is a Hadamard transform. Both undo
//! themselves, so W·x = W′·H·D·x. The rotation evens out the values on both sides of that product,
//! which then survive coarser rounding.

use std::collections::{BTreeMap, BTreeSet};

use crate::tensors::{BLOCK, HEAD};

/// The rotation of a model's activations.
#[derive(Clone, Debug, PartialEq)]
pub struct Hadamard {
    /// H acts on each run of this many values: a power of two that divides every rotated width.
    pub block: usize,
    /// D for each rotated width, as ±1. Empty if no sign is flipped.
    pub(crate) signs: BTreeMap<usize, Vec<f32>>,
    /// The GGUF tensors whose input is rotated.
    pub(crate) weight_names: BTreeSet<String>,
    /// Whether the embedding's rows are stored rotated, so that a lookup must undo it.
    pub rotates_embedding: bool,
    /// Whether that embedding is the head too.
    pub(crate) is_tied: bool,
    /// Whether a rotated `DeltaOutput` has its columns in [`crate::HeadOrder::Grouped`].
    pub(crate) groups_values: bool,
}

impl Hadamard {
    /// What the keys of a GGUF file that describe it start with.
    pub const PREFIX: &str = "prism.hadamard.";

    /// The signs for vectors of this width, unless all are +1.
    pub fn signs(&self, width: usize) -> Option<&[f32]> {
        self.signs.get(&width).map(Vec::as_slice)
    }

    /// Whether the input of a layer's module is rotated, given its GGUF name.
    pub fn rotates(&self, layer: usize, module: &str) -> bool {
        self.weight_names.contains(&weight_name(layer, module))
    }

    pub(crate) fn rotates_head(&self) -> bool {
        let is_head = |name: &String| name.strip_suffix(".weight") == Some(HEAD.gguf);
        self.is_tied || self.weight_names.iter().any(is_head)
    }
}

pub(crate) fn weight_name(layer: usize, module: &str) -> String {
    format!("{}.{layer}.{module}.weight", BLOCK.gguf)
}
