//! The sampling settings that come with a model.

use trefoil_model::{Keys, ModelSpec, SpecError};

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
        keys: &mut Keys,
        temperature_key: &str,
        penalty_key: &str,
    ) -> Result<Self, SpecError> {
        // Some files turn top-k off with -1.
        let top_k = keys.take_as("top_k", "a whole number", |value| {
            usize::try_from(value.as_i64()?.max(0)).ok()
        })?;
        let mut number = |key, wanted, allowed: fn(f32) -> bool| {
            keys.take_as(key, wanted, |value| {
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
    pub(crate) fn or_known(self, spec: &ModelSpec, vocabulary: usize) -> Self {
        let shape = (spec.layers.len(), spec.width, spec.first_parts().1.width, vocabulary);
        if self == Self::default()
            && spec.architecture.starts_with("bitnet")
            && shape == (30, 2560, 6912, 128_256)
        {
            return Self { temperature: Some(0.6), top_p: Some(0.9), ..self };
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use trefoil_model::family_of_config;

    use super::*;

    fn bitnet(layers: usize) -> ModelSpec {
        let config = json!({
            "model_type": "bitnet", "num_hidden_layers": layers, "hidden_size": 2560,
            "intermediate_size": 6912, "num_attention_heads": 20, "max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5,
        });
        let keys = Keys::new(config.as_object().unwrap().clone());
        family_of_config(&keys).unwrap().read_config(keys).unwrap().spec
    }

    #[test]
    fn only_a_silent_2b_4t_gets_the_known_values() {
        let silent = SamplingDefaults::default();
        let known = silent.or_known(&bitnet(30), 128_256);
        assert_eq!((known.temperature, known.top_p), (Some(0.6), Some(0.9)));
        let own = SamplingDefaults { top_k: Some(5), ..silent };
        assert_eq!(own.or_known(&bitnet(30), 128_256), own);
        assert_eq!(silent.or_known(&bitnet(24), 128_256), silent);
    }
}
