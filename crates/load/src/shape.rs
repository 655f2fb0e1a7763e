//! A model's sizes, each with the key that gave it, so that a mismatch can name its source.

use trefoil_kernels::Activation;

use crate::limits::MAX_HEAD_SIZE;
use crate::settings::Settings;
use crate::{Config, Problem, Rope};

/// What a format calls each size.
pub(crate) struct ShapeKeys {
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
pub(crate) struct Size {
    pub(crate) value: usize,
    pub(crate) origin: String,
}

impl Size {
    fn read(settings: &mut Settings, key: &str) -> Result<Option<Self>, Problem> {
        Ok(settings.count(key)?.map(|value| Self { value, origin: settings.full_name(key) }))
    }

    /// A product too large to hold matches no tensor.
    pub(crate) fn times(&self, other: &Self) -> Self {
        let origin = format!("{} x {}", self.origin, other.origin);
        Self { value: self.value.saturating_mul(other.value), origin }
    }

    fn divided_by(&self, other: &Self) -> Result<Self, Problem> {
        if !self.value.is_multiple_of(other.value) {
            return Err(Problem::Inconsistent(format!(
                "{} is {}, which is no multiple of {}, {}",
                self.origin, self.value, other.origin, other.value
            )));
        }
        let origin = format!("{} / {}", self.origin, other.origin);
        Ok(Self { value: self.value / other.value, origin })
    }
}

/// Sizes that are within the limits and agree with each other.
pub(crate) struct Shape {
    pub(crate) layers: Size,
    pub(crate) width: Size,
    pub(crate) ffn_width: Size,
    pub(crate) heads: Size,
    pub(crate) kv_heads: Size,
    pub(crate) head_size: Size,
    /// `None` leaves it to the embedding.
    pub(crate) vocabulary: Option<Size>,
    pub(crate) context: usize,
    norm_epsilon: f32,
}

impl Shape {
    pub(crate) fn read(settings: &mut Settings, keys: &ShapeKeys) -> Result<Self, Problem> {
        let layers = settings.require(keys.layers, Size::read)?;
        let width = settings.require(keys.width, Size::read)?;
        let heads = settings.require(keys.heads, Size::read)?;
        let kv_heads = Size::read(settings, keys.kv_heads)?.unwrap_or_else(|| heads.clone());
        heads.divided_by(&kv_heads)?;
        let head_size = match Size::read(settings, keys.head_size)? {
            Some(declared) => declared,
            None => width.divided_by(&heads)?,
        };
        if !head_size.value.is_multiple_of(2) || head_size.value > MAX_HEAD_SIZE {
            return Err(Problem::Inconsistent(format!(
                "the head size, {}, is {}, but must be even and at most {MAX_HEAD_SIZE}",
                head_size.origin, head_size.value
            )));
        }
        Ok(Self {
            layers,
            width,
            ffn_width: settings.require(keys.ffn_width, Size::read)?,
            heads,
            kv_heads,
            head_size,
            vocabulary: Size::read(settings, "vocab_size")?,
            context: settings.require(keys.context, Settings::count)?,
            norm_epsilon: settings.require(keys.norm_epsilon, Settings::positive)? as f32,
        })
    }

    pub(crate) fn config(
        &self,
        architecture: &str,
        vocabulary: usize,
        activation: Activation,
        rope: Rope,
    ) -> Config {
        Config {
            architecture: architecture.to_owned(),
            layers: self.layers.value,
            width: self.width.value,
            ffn_width: self.ffn_width.value,
            heads: self.heads.value,
            kv_heads: self.kv_heads.value,
            head_size: self.head_size.value,
            vocabulary,
            context: self.context,
            norm_epsilon: self.norm_epsilon,
            activation,
            rope,
        }
    }
}
