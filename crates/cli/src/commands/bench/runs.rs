//! Repeated runs of prefill or of decode, and their statistics.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use trefoil::measure::Speed;

use crate::terminal::{counted, progress_bar};

/// At least one run.
pub(super) struct Runs {
    name: &'static str,
    /// In each run, summed over the sequences.
    tokens: usize,
    speeds: Vec<Speed>,
}

/// One stage's part in all the runs.
#[derive(Serialize)]
pub(super) struct Stage {
    stage: &'static str,
    ms_per_token: f64,
    share: f64,
}

/// A token's part of the critical path, over all the runs.
#[derive(Serialize)]
pub(super) struct Path {
    pub(super) serial_ms: f64,
    pub(super) phases_ms: f64,
}

impl Runs {
    /// Runs once to warm up, then `repeat` times. `None` if there are no tokens.
    pub(super) fn measure(
        name: &'static str,
        tokens: usize,
        repeat: usize,
        mut run: impl FnMut() -> trefoil::Result<Speed>,
    ) -> Result<Option<Self>> {
        if tokens == 0 {
            return Ok(None);
        }
        let bar = progress_bar(name, repeat as u64, "{pos}/{len} runs");
        bar.tick();
        run()?;
        let speeds = (0..repeat).map(|_| run().inspect(|_| bar.inc(1)));
        Ok(Some(Self { name, tokens, speeds: speeds.collect::<Result<_, _>>()? }))
    }

    /// Each run's tokens a second, in order.
    pub(super) fn rates(&self) -> Vec<f64> {
        self.speeds.iter().map(|speed| speed.tokens_per_second).collect()
    }

    fn sorted_rates(&self) -> Vec<f64> {
        let mut rates = self.rates();
        rates.sort_by(f64::total_cmp);
        rates
    }

    pub(super) fn median(&self) -> f64 {
        let rates = self.sorted_rates();
        rates[(rates.len() - 1) / 2].midpoint(rates[rates.len() / 2])
    }

    pub(super) fn kernels(&self) -> impl Iterator<Item = &str> {
        self.speeds.iter().flat_map(|speed| &speed.kernels).map(String::as_str)
    }

    /// `None` unless the threads were simulated.
    pub(super) fn critical_path(&self) -> Option<Path> {
        let mut sum = Path { serial_ms: 0.0, phases_ms: 0.0 };
        let factor = 1e3 / (self.tokens * self.speeds.len()) as f64;
        for speed in &self.speeds {
            sum.serial_ms += speed.critical_path?.serial.as_secs_f64() * factor;
            sum.phases_ms += speed.critical_path?.phases.as_secs_f64() * factor;
        }
        Some(sum)
    }

    pub(super) fn profile(&self) -> Vec<Stage> {
        let all = || self.speeds.iter().flat_map(|speed| &speed.stages);
        let total: f64 = all().map(|(_, time)| time.as_secs_f64()).sum();
        let tokens = (self.tokens * self.speeds.len()) as f64;
        let stages = self.speeds[0].stages.iter().map(|&(stage, _)| {
            let own = all().filter(|(name, _)| *name == stage);
            let seconds: f64 = own.map(|(_, time)| time.as_secs_f64()).sum();
            Stage { stage, ms_per_token: seconds * 1e3 / tokens, share: seconds / total }
        });
        stages.collect()
    }
}

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates = self.sorted_rates();
        write!(
            f,
            "{:8} {:.2} tokens/s ({:.2} to {:.2} in {} of {})",
            self.name,
            self.median(),
            rates[0],
            rates[rates.len() - 1],
            counted(rates.len(), "run"),
            counted(self.tokens, "token"),
        )
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stage, ms_per_token, share } = self;
        write!(f, "{stage:24} {ms_per_token:9.4} ms a token {:5.1}%", share * 100.0)
    }
}
