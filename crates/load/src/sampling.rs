//! The sampling settings that come with a model.

use crate::settings::Settings;
use crate::{Config, Problem};

/// How a model's makers would sample from it, as far as they say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SamplingDefaults {
    /// At least 0.
    pub temperature: Option<f32>,
    /// 0 turns it off.
    pub top_k: Option<usize>,
    /// Above 0, and at most 1.
    pub top_p: Option<f32>,
    /// From 0 to 1.
    pub min_p: Option<f32>,
    /// Above 0.
    pub repeat_penalty: Option<f32>,
}

impl SamplingDefaults {
    /// The formats differ in two of the keys.
    pub(crate) fn read(
        settings: &mut Settings,
        temperature_key: &str,
        penalty_key: &str,
    ) -> Result<Self, Problem> {
        // Some files turn top-k off with -1.
        let top_k = settings.take_as("top_k", "a whole number", |value| {
            usize::try_from(value.as_i64()?.max(0)).ok()
        })?;
        let mut number = |key, wanted, allowed: fn(f32) -> bool| {
            settings.take_as(key, wanted, |value| {
                Some(value.as_f64()? as f32).filter(|&x| x.is_finite() && allowed(x))
            })
        };
        Ok(Self {
            temperature: number(temperature_key, "at least 0", |x| x >= 0.0)?,
            top_k,
            top_p: number("top_p", "above 0 and at most 1", |x| x > 0.0 && x <= 1.0)?,
            min_p: number("min_p", "from 0 to 1", |x| (0.0..=1.0).contains(&x))?,
            repeat_penalty: number(penalty_key, "above 0", |x| x > 0.0)?,
        })
    }

    /// BitNet b1.58 2B-4T has defaults, which its GGUF file leaves out.
    pub(crate) fn or_known(self, config: &Config) -> Self {
        let shape = (config.layers, config.width, config.ffn_width, config.vocabulary);
        if self == Self::default()
            && config.architecture.starts_with("bitnet")
            && shape == (30, 2560, 6912, 128_256)
        {
            return Self { temperature: Some(0.6), top_p: Some(0.9), ..self };
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use trefoil_kernels::{Activation, RopePairing};

    use super::*;
    use crate::{Rope, RopeScaling};

    #[test]
    fn only_a_silent_2b_4t_gets_the_known_values() {
        let config = Config {
            architecture: "bitnet-25".into(),
            layers: 30,
            width: 2560,
            ffn_width: 6912,
            heads: 20,
            kv_heads: 5,
            head_size: 128,
            vocabulary: 128_256,
            context: 4096,
            norm_epsilon: 1e-5,
            activation: Activation::SquaredRelu,
            rope: Rope::new(RopePairing::HalfSplit, 5e5, RopeScaling::None, 128).unwrap(),
        };
        let silent = SamplingDefaults::default();
        let known = silent.or_known(&config);
        assert_eq!((known.temperature, known.top_p), (Some(0.6), Some(0.9)));
        let own = SamplingDefaults { top_k: Some(5), ..silent };
        assert_eq!(own.or_known(&config), own);
        assert_eq!(silent.or_known(&Config { layers: 24, ..config }), silent);
    }
}
