//! The shape of a Gated DeltaNet layer. `trefoil_kernels::delta_net` has its mathematics.

use trefoil_kernels::LANES;

use crate::error::SpecError;
use crate::formats::sizes::Size;
use crate::tensors::Dim;

/// The most values in a head. Its memory is the square of that.
const MAX_HEAD_SIZE: usize = 1024;

/// One layer's Gated DeltaNet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeltaNet {
    /// Query and key heads.
    pub key_heads: usize,
    /// Value heads: a multiple of `key_heads`. Each has a memory of its own.
    pub value_heads: usize,
    /// The values in a head of any kind: a multiple of 16.
    pub head_size: usize,
    /// The tokens that the convolution sees, the current one included.
    pub taps: usize,
    /// The order of the value heads in every tensor but `DeltaOutput`.
    pub value_order: HeadOrder,
    /// Their order in the columns of `DeltaOutput`.
    pub output_order: HeadOrder,
}

/// Where the value heads that share a key head lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HeadOrder {
    /// Side by side, as in transformers: with two key heads, they read 0, 0, 1, 1.
    Grouped,
    /// Taking turns, as in GGUF: 0, 1, 0, 1.
    Tiled,
}

impl DeltaNet {
    /// The most tokens that a convolution sees. Every published model has four.
    pub const MAX_TAPS: usize = 8;

    /// The values in all key heads, or in all query heads.
    pub fn key_width(&self) -> usize {
        self.key_heads * self.head_size
    }

    /// The values in all value heads.
    pub fn value_width(&self) -> usize {
        self.value_heads * self.head_size
    }

    /// What is convolved: the queries, then the keys, then the values.
    pub fn channels(&self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// What the memory needs of a token: its channels, then its betas, then its alphas.
    pub fn input_width(&self) -> usize {
        self.channels() + 2 * self.value_heads
    }

    /// All that is projected from a token: those inputs, then the gate on its output.
    pub fn projected_width(&self) -> usize {
        self.input_width() + self.value_width()
    }

    /// A token's multiply-adds: each matrix is updated once, and read with a query and a key.
    pub fn recurrence_macs(&self) -> usize {
        3 * self.value_width() * self.head_size
    }

    /// The key head that a value head reads, given its place in `order`.
    pub fn key_head(&self, place: usize, order: HeadOrder) -> usize {
        match order {
            HeadOrder::Grouped => place / self.group(),
            HeadOrder::Tiled => place % self.key_heads,
        }
    }

    /// The place in `value_order` of the value head that has this place in `order`.
    pub fn value_head(&self, place: usize, order: HeadOrder) -> usize {
        let key_head = self.key_head(place, order);
        match (order, self.value_order) {
            (HeadOrder::Grouped, HeadOrder::Tiled) => {
                place % self.group() * self.key_heads + key_head
            }
            (HeadOrder::Tiled, HeadOrder::Grouped) => {
                key_head * self.group() + place / self.key_heads
            }
            _ => place,
        }
    }

    /// The value heads that share a key head.
    fn group(&self) -> usize {
        self.value_heads / self.key_heads
    }
}

/// A DeltaNet's sizes, with the keys that gave them.
pub(crate) struct DeltaNetSizes {
    pub(crate) key_heads: Size,
    pub(crate) value_heads: Size,
    pub(crate) head_size: Size,
    pub(crate) taps: Size,
}

impl DeltaNetSizes {
    /// The layer that these sizes give, if they are within the limits and agree with each other.
    pub(crate) fn spec(&self, order: HeadOrder) -> Result<DeltaNet, SpecError> {
        let Self { key_heads, value_heads, head_size, taps } = self;
        value_heads.divided_by(key_heads)?;
        let Size { value, origin } = head_size;
        if !value.is_multiple_of(LANES) || *value > MAX_HEAD_SIZE {
            return Err(SpecError::Inconsistent(format!(
                "{origin} is {value}, but must be a multiple of {LANES}, up to {MAX_HEAD_SIZE}"
            )));
        }
        taps.at_most(DeltaNet::MAX_TAPS)?;
        Ok(DeltaNet {
            key_heads: key_heads.value,
            value_heads: value_heads.value,
            head_size: head_size.value,
            taps: taps.value,
            value_order: order,
            output_order: order,
        })
    }

    /// The key or formula that one side of a DeltaNet's tensor comes from.
    pub(crate) fn origin(&self, dim: Dim) -> String {
        let [keys, values, size, taps] =
            [&self.key_heads, &self.value_heads, &self.head_size, &self.taps].map(|it| &it.origin);
        match dim {
            Dim::Channels => format!("(2 x {keys} + {values}) x {size}"),
            Dim::Values => format!("{values} x {size}"),
            Dim::ValueHeads => values.clone(),
            Dim::Taps => taps.clone(),
            _ => size.clone(),
        }
    }
}
