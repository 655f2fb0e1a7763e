//! The settings that decide how a token is chosen.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::types::{Error, Result};

/// How the next token is chosen. The default is greedy.
///
/// The steps run in this order: constraint, bias, penalties, top-k, top-p, min-p, temperature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sampling {
    /// 0 always takes the best token; more is more random.
    pub temperature: f32,
    /// Only this many of the best tokens are considered. 0 considers all, which is slower.
    pub top_k: usize,
    /// Keeps the best tokens whose probabilities add up to this, within (0, 1].
    pub top_p: f32,
    /// Drops tokens that are less likely than this share of the best one's probability.
    pub min_p: f32,
    /// Divides a positive logit, or multiplies a negative one, of each of the last 64 tokens.
    pub repeat_penalty: f32,
    /// Subtracted from the logit of each token that is already in the reply.
    pub presence_penalty: f32,
    /// Subtracted from a token's logit for each time that it is in the reply.
    pub frequency_penalty: f32,
    /// Added to these tokens' logits.
    pub logit_bias: BTreeMap<u32, f32>,
    /// The same seed gives the same reply on any CPU, under any load. `None` picks one at random.
    pub seed: Option<u64>,
    /// Numbers several independent replies under one seed.
    pub choice: u32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 40,
            top_p: 1.0,
            min_p: 0.0,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            logit_bias: BTreeMap::new(),
            seed: None,
            choice: 0,
        }
    }
}

impl Sampling {
    /// Checks that every setting is within its range.
    pub fn check(&self) -> Result<()> {
        let within = |name, value: f32, low: f32, high: f32, range: &str| {
            if (low..=high).contains(&value) {
                return Ok(());
            }
            Err(Error::invalid(name, format!("must be {range}, not {value}")))
        };
        within("temperature", self.temperature, 0.0, f32::MAX, "0 or more")?;
        within("top_p", self.top_p, f32::MIN_POSITIVE, 1.0, "above 0 and at most 1")?;
        within("min_p", self.min_p, 0.0, 1.0, "from 0 to 1")?;
        within("repeat_penalty", self.repeat_penalty, 0.01, 100.0, "from 0.01 to 100")?;
        within("presence_penalty", self.presence_penalty, -100.0, 100.0, "from -100 to 100")?;
        within("frequency_penalty", self.frequency_penalty, -100.0, 100.0, "from -100 to 100")?;
        self.logit_bias
            .values()
            .try_for_each(|&bias| within("logit_bias", bias, -1e4, 1e4, "from -10000 to 10000"))
    }
}
