//! A model's sizes, each with the key that gave it, so that a mismatch can name its source.

use serde_json::Value;

use super::pattern::each_layer;
use crate::delta_net::DeltaNetSizes;
use crate::error::SpecError;
use crate::keys::{Keys, MAX_DIMENSION};
use crate::tensors::Dim;

/// The most layers: more than a file has room to list tensors for.
pub const MAX_LAYERS: usize = 8192;
/// The most values in an attention head.
pub const MAX_HEAD_SIZE: usize = 4096;

/// What a format calls each size.
pub(crate) struct SizeKeys {
    pub(crate) layers: &'static str,
    pub(crate) width: &'static str,
    pub(crate) ffn_width: &'static str,
    /// Stands in for `ffn_width`, which a model with experts may lack.
    pub(crate) expert_width: &'static str,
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

    /// Takes a key that may instead list a size for each layer. The largest then stands for all.
    fn read_by_layer(
        keys: &mut Keys,
        key: &str,
        layers: usize,
    ) -> Result<(Option<Self>, Vec<usize>), SpecError> {
        if !keys.peek(key).is_some_and(Value::is_array) {
            return Ok((Self::read(keys, key)?, Vec::new()));
        }
        let size = |it: &Value| usize::try_from(it.as_u64()?).ok().filter(|&n| n <= MAX_DIMENSION);
        let wanted = format!("a whole number, or a list of {layers}");
        let list = keys.take_as(key, &wanted, |list| {
            each_layer(list, layers, size).filter(|list| list.iter().any(|&size| size > 0))
        })?;
        let list = list.unwrap_or_default();
        Ok((list.iter().max().map(|&value| Self { value, origin: keys.full_name(key) }), list))
    }

    pub(crate) fn at_most(&self, limit: usize) -> Result<(), SpecError> {
        let Self { value, origin } = self;
        match *value <= limit {
            true => Ok(()),
            false => Err(SpecError::Inconsistent(format!(
                "{origin} is {value}, over the limit of {limit}"
            ))),
        }
    }

    /// Checks that it can be the size of an attention head.
    pub(crate) fn check_head_size(&self) -> Result<(), SpecError> {
        if !self.value.is_multiple_of(2) || self.value > MAX_HEAD_SIZE {
            return Err(SpecError::Inconsistent(format!(
                "the head size, {}, is {}, but must be even and at most {MAX_HEAD_SIZE}",
                self.origin, self.value
            )));
        }
        Ok(())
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
    /// Each layer's `ffn_width`, if they are listed.
    pub(crate) ffn_widths: Vec<usize>,
    /// The same for `kv_heads`. A layer with none has another mixer.
    pub(crate) kv_head_counts: Vec<usize>,
    pub(crate) head_size: Size,
    /// How many of a head's values RoPE turns.
    pub(crate) rope_size: Size,
    /// The number of experts and the width of each, if there are any.
    pub(crate) experts: Option<[Size; 2]>,
    /// The tokens that a short convolution sees.
    pub(crate) taps: Option<Size>,
    /// The width of each layer's own embedding.
    pub own_embedding: Option<Size>,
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
        layers.at_most(MAX_LAYERS)?;
        let width = keys.require(names.width, Size::read)?;
        let heads = keys.require(names.heads, Size::read)?;
        let (kv_heads, kv_head_counts) = Size::read_by_layer(keys, names.kv_heads, layers.value)?;
        let kv_heads = kv_heads.unwrap_or_else(|| heads.clone());
        for &value in kv_head_counts.iter().chain([&kv_heads.value]).filter(|&&value| value > 0) {
            heads.divided_by(&Size { value, ..kv_heads.clone() })?;
        }
        let head_size = match Size::read(keys, names.head_size)? {
            Some(declared) => declared,
            None => width.divided_by(&heads)?,
        };
        head_size.check_head_size()?;
        let has_no_ffn = keys.peek(names.ffn_width).is_none_or(|width| *width == 0);
        let (ffn_width, ffn_widths) = match keys.peek(names.expert_width).cloned() {
            Some(width) if has_no_ffn => {
                keys.take(names.ffn_width);
                let size = Size::read(keys, names.expert_width)?;
                // Put back, for the family to take with the experts' other keys.
                keys.default_to(names.expert_width, width);
                (size, Vec::new())
            }
            _ => Size::read_by_layer(keys, names.ffn_width, layers.value)?,
        };
        if ffn_widths.contains(&0) {
            let message = format!("{} has a layer of width 0", keys.full_name(names.ffn_width));
            return Err(SpecError::Inconsistent(message));
        }
        Ok(Self {
            layers,
            width,
            ffn_width: ffn_width.ok_or_else(|| keys.missing(names.ffn_width))?,
            heads,
            kv_heads,
            ffn_widths,
            kv_head_counts,
            rope_size: head_size.clone(),
            head_size,
            experts: None,
            taps: None,
            own_embedding: None,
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
        self.rope_size = Size { value, origin };
        Ok(())
    }

    /// The key or formula that one side of a tensor comes from.
    pub fn origin(&self, dim: Dim) -> String {
        let times_head_size =
            |heads: &Size| format!("{} x {}", heads.origin, self.head_size.origin);
        let of = |size: Option<&Size>| size.map(|size| size.origin.clone()).unwrap_or_default();
        match dim {
            Dim::One => "the count for a layer".to_owned(),
            Dim::Width => self.width.origin.clone(),
            Dim::ThreeWidths => format!("3 x {}", self.width.origin),
            Dim::QueryHeads => self.heads.origin.clone(),
            Dim::ExpertCount => of(self.experts.as_ref().map(|[count, _]| count)),
            Dim::ExpertFfn => of(self.experts.as_ref().map(|[_, width]| width)),
            Dim::OwnWidth => of(self.own_embedding.as_ref()),
            Dim::Taps if self.taps.is_some() => of(self.taps.as_ref()),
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
