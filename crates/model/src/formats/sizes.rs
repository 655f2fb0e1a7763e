//! A model's sizes, each with the key that gave it, so that a mismatch can name its source.

use crate::delta_net::DeltaNetSizes;
use crate::error::SpecError;
use crate::keys::Keys;
use crate::tensors::Dim;

/// The most layers: more than a file has room to list tensors for.
pub const MAX_LAYERS: usize = 8192;
/// The most values in an attention head.
const MAX_HEAD_SIZE: usize = 4096;

/// What a format calls each size.
pub(crate) struct SizeKeys {
    pub(crate) layers: &'static str,
    pub(crate) width: &'static str,
    pub(crate) ffn_width: &'static str,
    pub(crate) heads: &'static str,
    pub(crate) kv_heads: &'static str,
    pub(crate) head_size: &'static str,
    pub(crate) context: &'static str,
    pub(crate) norm_epsilon: &'static str,
}

/// A size, and the key or formula that it comes from.
#[derive(Clone)]
pub struct Size {
    /// The size.
    pub value: usize,
    /// Such as `hidden_size / num_attention_heads`.
    pub origin: String,
}

impl Size {
    pub(crate) fn read(keys: &mut Keys, key: &str) -> Result<Option<Self>, SpecError> {
        Ok(keys.count(key)?.map(|value| Self { value, origin: keys.full_name(key) }))
    }

    pub(crate) fn divided_by(&self, other: &Self) -> Result<Self, SpecError> {
        if !self.value.is_multiple_of(other.value) {
            return Err(SpecError::Inconsistent(format!(
                "{} is {}, which is no multiple of {}, {}",
                self.origin, self.value, other.origin, other.value
            )));
        }
        let origin = format!("{} / {}", self.origin, other.origin);
        Ok(Self { value: self.value / other.value, origin })
    }
}

/// Sizes that are within the limits and agree with each other.
pub struct Sizes {
    /// The number of layers.
    pub layers: Size,
    /// The width of the residual stream.
    pub width: Size,
    pub(crate) ffn_width: Size,
    pub(crate) heads: Size,
    pub(crate) kv_heads: Size,
    /// The values in a head.
    pub head_size: Size,
    /// How many of those RoPE turns.
    pub(crate) rope_size: usize,
    /// Those of the recurrent layers, if there are any.
    pub(crate) delta_net: Option<DeltaNetSizes>,
    /// The blocks after the layers, for multi-token prediction (MTP). They are not run.
    pub(crate) mtp_blocks: usize,
    /// `None` leaves it to the embedding.
    pub vocabulary: Option<Size>,
    pub(crate) context: usize,
    pub(crate) norm_epsilon: f32,
}

impl Sizes {
    pub(crate) fn read(keys: &mut Keys, names: &SizeKeys) -> Result<Self, SpecError> {
        let layers = keys.require(names.layers, Size::read)?;
        if layers.value > MAX_LAYERS {
            return Err(SpecError::Inconsistent(format!(
                "{} is {}, over the limit of {MAX_LAYERS}",
                layers.origin, layers.value
            )));
        }
        let width = keys.require(names.width, Size::read)?;
        let heads = keys.require(names.heads, Size::read)?;
        let kv_heads = Size::read(keys, names.kv_heads)?.unwrap_or_else(|| heads.clone());
        heads.divided_by(&kv_heads)?;
        let head_size = match Size::read(keys, names.head_size)? {
            Some(declared) => declared,
            None => width.divided_by(&heads)?,
        };
        if !head_size.value.is_multiple_of(2) || head_size.value > MAX_HEAD_SIZE {
            return Err(SpecError::Inconsistent(format!(
                "the head size, {}, is {}, but must be even and at most {MAX_HEAD_SIZE}",
                head_size.origin, head_size.value
            )));
        }
        Ok(Self {
            layers,
            width,
            ffn_width: keys.require(names.ffn_width, Size::read)?,
            heads,
            kv_heads,
            rope_size: head_size.value,
            head_size,
            delta_net: None,
            mtp_blocks: 0,
            vocabulary: Size::read(keys, "vocab_size")?,
            context: keys.require(names.context, Keys::count)?,
            norm_epsilon: keys.require(names.norm_epsilon, Keys::positive)? as f32,
        })
    }

    /// Has RoPE turn only the first `size` values of each head.
    pub(crate) fn limit_rope(&mut self, Size { value, origin }: Size) -> Result<(), SpecError> {
        let head_size = self.head_size.value;
        if value == 0 || !value.is_multiple_of(2) || value > head_size {
            return Err(SpecError::Inconsistent(format!(
                "{origin} is {value}, but must be even, and from 2 to the head size, {head_size}"
            )));
        }
        self.rope_size = value;
        Ok(())
    }

    /// The key or formula that one side of a tensor comes from.
    pub fn origin(&self, dim: Dim) -> String {
        let times_head_size =
            |heads: &Size| format!("{} x {}", heads.origin, self.head_size.origin);
        match dim {
            Dim::Width => self.width.origin.clone(),
            // Only the families with recurrent layers gate their attention.
            Dim::Queries if self.delta_net.is_some() => {
                format!("2 x {}", times_head_size(&self.heads))
            }
            Dim::Queries | Dim::Heads => times_head_size(&self.heads),
            Dim::Keys => times_head_size(&self.kv_heads),
            Dim::HeadSize => self.head_size.origin.clone(),
            Dim::Ffn => self.ffn_width.origin.clone(),
            Dim::Channels | Dim::Values | Dim::ValueHeads | Dim::StateSize | Dim::Taps => {
                self.delta_net.as_ref().map(|sizes| sizes.origin(dim)).unwrap_or_default()
            }
        }
    }
}
