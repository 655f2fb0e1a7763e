//! The flags that decide how a token is chosen.

use anyhow::Result;
use clap::Args;
use trefoil::Sampling;

use super::values::count;
use crate::environment;

#[derive(Args, Clone)]
#[command(next_help_heading = "Sampling (in run and chat, the defaults are the model's own)")]
pub(crate) struct SamplingFlags {
    /// 0 always takes the best token; more is more random [default: 0]
    #[arg(long, value_name = "X", alias = "temp")]
    temperature: Option<f32>,
    /// Consider only the N best tokens; 0 considers all [default: 40]
    #[arg(long, value_name = "N", value_parser = count)]
    top_k: Option<usize>,
    /// Keep the best tokens whose probabilities add up to X [default: 1]
    #[arg(long, value_name = "X")]
    top_p: Option<f32>,
    /// Drop tokens that are less than X times as likely as the best [default: 0]
    #[arg(long, value_name = "X")]
    min_p: Option<f32>,
    /// Above 1, discourages each of the last 64 tokens [default: 1]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,
    /// The same seed gives the same reply on any CPU [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl SamplingFlags {
    /// Lays the flags over `defaults`, and checks the result.
    pub(crate) fn over(&self, defaults: Sampling) -> Result<Sampling> {
        let mut sampling = defaults;
        sampling.temperature = self.temperature.unwrap_or(sampling.temperature);
        sampling.top_k = self.top_k.unwrap_or(sampling.top_k);
        sampling.top_p = self.top_p.unwrap_or(sampling.top_p);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        sampling.repeat_penalty = self.repeat_penalty.unwrap_or(sampling.repeat_penalty);
        sampling.seed = self.seed.or(sampling.seed).or(environment::seed()?);
        sampling.check()?;
        Ok(sampling)
    }
}
