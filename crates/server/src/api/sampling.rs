//! The fields that decide how tokens are chosen.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde_json::{Number, Value};
use trefoil::Sampling;

use super::json::{self, Object, check_range};
use crate::error::{ApiError, ApiResult};

/// The engine's range, checked here so that an error names the field as it was spelled.
const REPEAT_PENALTIES: RangeInclusive<f32> = 0.01..=100.0;

/// What a request says of sampling. The model's recommendation fills in the rest.
#[derive(Deserialize)]
pub(super) struct Overrides {
    temperature: Option<f32>,
    /// vLLM's clients turn it off with -1.
    top_k: Option<i32>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    /// vLLM's name for `repeat_penalty`.
    repetition_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    #[serde(default)]
    logit_bias: BTreeMap<String, Value>,
    seed: Option<Number>,
}

impl Overrides {
    pub(super) fn read(body: &Object) -> ApiResult<Self> {
        let given: Self = json::read(body)?;
        check_range("temperature", given.temperature, 0.0..=2.0)?;
        check_range("top_k", given.top_k, -1..=i32::MAX)?;
        check_range("repeat_penalty", given.repeat_penalty, REPEAT_PENALTIES)?;
        check_range("repetition_penalty", given.repetition_penalty, REPEAT_PENALTIES)?;
        check_range("presence_penalty", given.presence_penalty, -2.0..=2.0)?;
        check_range("frequency_penalty", given.frequency_penalty, -2.0..=2.0)?;
        Ok(given)
    }

    pub(super) fn apply(self, mut sampling: Sampling, vocabulary: usize) -> ApiResult<Sampling> {
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        sampling.top_k = self.top_k.map_or(sampling.top_k, |count| count.max(0) as usize);
        // Clients send 0 for the best token alone.
        let least = |top_p| if top_p == 0.0 { f32::MIN_POSITIVE } else { top_p };
        sampling.top_p = self.top_p.map_or(sampling.top_p, least);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        sampling.repeat_penalty =
            self.repeat_penalty.or(self.repetition_penalty).unwrap_or(sampling.repeat_penalty);
        sampling.presence_penalty = self.presence_penalty.unwrap_or(0.0);
        sampling.frequency_penalty = self.frequency_penalty.unwrap_or(0.0);
        let biases = self.logit_bias.iter().map(|(key, value)| bias(key, value, vocabulary));
        sampling.logit_bias = biases.collect::<ApiResult<_>>()?;
        sampling.seed = self.seed.map(seed).transpose()?;
        sampling.check().map_err(|error| ApiError::from_engine(&error, "temperature"))?;
        Ok(sampling)
    }
}

/// OpenAI's seeds are signed and ours are not, so both ranges are taken.
fn seed(number: Number) -> ApiResult<u64> {
    let seed = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
    seed.ok_or_else(|| ApiError::invalid("seed", format!("must be a 64-bit integer, not {number}")))
}

fn bias(key: &str, value: &Value, vocabulary: usize) -> ApiResult<(u32, f32)> {
    let problem = || {
        format!(
            "must map ids below {vocabulary} to numbers from -100 to 100, not {key:?} to {value}"
        )
    };
    let bias =
        f32::deserialize(value).map_err(|_| ApiError::wrong_type("logit_bias", problem()))?;
    match key.parse() {
        Ok(id) if (id as usize) < vocabulary && bias.abs() <= 100.0 => Ok((id, bias)),
        _ => Err(ApiError::invalid("logit_bias", problem())),
    }
}
