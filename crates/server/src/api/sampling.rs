//! The fields that decide how tokens are chosen.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::Number;
use trefoil::Sampling;

use super::Fields;
use crate::error::{ApiError, ApiResult};

/// The engine's range, checked here so that an error names the field as it was spelled.
const REPEAT_PENALTIES: RangeInclusive<f32> = 0.01..=100.0;

/// What a request says of sampling. The model's recommendation fills in the rest.
pub(super) struct Overrides {
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    presence_penalty: f32,
    frequency_penalty: f32,
    logit_bias: BTreeMap<u32, f32>,
    seed: Option<u64>,
}

impl Overrides {
    pub(super) fn parse(fields: &mut Fields) -> ApiResult<Self> {
        Ok(Self {
            temperature: fields.within("temperature", 0.0..=2.0)?,
            // vLLM's clients turn it off with -1.
            top_k: fields.within("top_k", -1..=i32::MAX)?.map(|count| count.max(0) as usize),
            top_p: fields.optional("top_p")?,
            min_p: fields.optional("min_p")?,
            repeat_penalty: fields
                .within("repeat_penalty", REPEAT_PENALTIES)?
                .or(fields.within("repetition_penalty", REPEAT_PENALTIES)?),
            presence_penalty: fields.within("presence_penalty", -2.0..=2.0)?.unwrap_or(0.0),
            frequency_penalty: fields.within("frequency_penalty", -2.0..=2.0)?.unwrap_or(0.0),
            logit_bias: logit_bias(fields)?,
            seed: fields.optional("seed")?.map(|number| seed(&number)).transpose()?,
        })
    }

    pub(super) fn apply(self, mut sampling: Sampling, vocabulary: usize) -> ApiResult<Sampling> {
        if let Some(id) = self.logit_bias.keys().find(|&&id| id as usize >= vocabulary) {
            let problem = format!("names token {id}, but the vocabulary has {vocabulary}");
            return Err(ApiError::invalid("logit_bias", problem));
        }
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        sampling.top_k = self.top_k.unwrap_or(sampling.top_k);
        sampling.top_p = self.top_p.unwrap_or(sampling.top_p);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        sampling.repeat_penalty = self.repeat_penalty.unwrap_or(sampling.repeat_penalty);
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.logit_bias = self.logit_bias;
        sampling.seed = self.seed;
        sampling.check().map_err(|error| ApiError::from_engine(&error, "temperature"))?;
        Ok(sampling)
    }
}

/// OpenAI's seeds are signed and ours are not, so both ranges are taken.
fn seed(number: &Number) -> ApiResult<u64> {
    let seed = number.as_u64().or(number.as_i64().map(i64::cast_unsigned));
    seed.ok_or_else(|| ApiError::invalid("seed", format!("must be a 64-bit integer, not {number}")))
}

fn logit_bias(fields: &mut Fields) -> ApiResult<BTreeMap<u32, f32>> {
    let biases: BTreeMap<String, f32> = fields.optional("logit_bias")?.unwrap_or_default();
    let check = |(key, bias): (String, f32)| match key.parse() {
        Ok(id) if bias.abs() <= 100.0 => Ok((id, bias)),
        _ => Err(ApiError::invalid(
            "logit_bias",
            format!("must map token ids to numbers from -100 to 100, not {key:?} to {bias}"),
        )),
    };
    biases.into_iter().map(check).collect()
}
