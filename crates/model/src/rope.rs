//! Rotary position embeddings. The arithmetic is `libm`'s, so every platform gets the same bits.

use std::f64::consts::TAU;

use trefoil_kernels::RopePairing;

use crate::error::SpecError;
use crate::spec::ModelSpec;

/// The base of a model that names none.
pub(crate) const DEFAULT_BASE: f64 = 10_000.0;

/// A rotary position embedding, with any scaling already applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    /// Which values rotate together.
    pub pairing: RopePairing,
    /// For each pair, the radians that it turns from one position to the next. The pairs are the
    /// start of a head, and usually all of it.
    pub frequencies: Vec<f64>,
    /// A factor on every cosine and sine: 1, but for YaRN and LongRoPE.
    pub magnitude: f64,
    /// Before scaling, pair i of n turns by base^(-i/n).
    pub base: f64,
    /// The scaling that is in `frequencies` and `magnitude`.
    pub scaling: RopeScaling,
}

/// A way to stretch a model's context, by slowing some or all of the pairs.
#[derive(Clone, Debug, PartialEq)]
pub enum RopeScaling {
    /// Every pair keeps its speed.
    None,
    /// Every pair is slowed alike.
    Linear {
        /// By how much.
        factor: f64,
    },
    /// Slow pairs are slowed, fast ones are kept, and those between are blended.
    Llama3 {
        /// By how much the slow pairs are slowed.
        factor: f64,
        /// A pair with fewer turns than this in the original context is slow.
        low_turns: f64,
        /// A pair with more turns than this is fast.
        high_turns: f64,
        /// The context before it was stretched.
        original_context: usize,
    },
    /// Each pair has its own divisor: GGUF's `rope_freqs.weight`, its form of Llama 3 scaling.
    Divisors(Vec<f32>),
    /// Like Llama 3's, but blended by the pair's index, and with a magnitude.
    Yarn(Yarn),
    /// Divisors again, but one set for short contexts and one for long.
    Long(LongRope),
}

/// The parameters of LongRoPE (arXiv 2402.13753).
#[derive(Clone, Debug, PartialEq)]
pub struct LongRope {
    /// Each pair's divisor in a short context, and in a long one.
    pub divisors: [Vec<f32>; 2],
    /// The longest context that is short.
    pub original_context: usize,
    /// As [`Rope::magnitude`], for both.
    pub magnitude: f64,
    /// Whether the long divisors are in use.
    pub is_long: bool,
}

/// The parameters of YaRN (arXiv 2309.00071).
#[derive(Clone, Debug, PartialEq)]
pub struct Yarn {
    /// By how much the slow pairs are slowed.
    pub factor: f64,
    /// The context before it was stretched.
    pub original_context: usize,
    /// A pair with more turns than this in the original context is fast.
    pub beta_fast: f64,
    /// A pair with fewer turns than this is slow.
    pub beta_slow: f64,
    /// Replaces the usual magnitude, 1 + ln(factor) / 10.
    pub attention_factor: Option<f64>,
    /// Whether the blend starts and ends at whole pairs.
    pub truncates: bool,
    /// What release 0.1.0 mistook for `attention_factor`. Its receipts replay with that.
    pub mistaken_factor: Option<f64>,
}

impl Yarn {
    /// The usual `beta_fast`.
    pub(crate) const BETA_FAST: f64 = 32.0;
    /// The usual `beta_slow`.
    pub(crate) const BETA_SLOW: f64 = 1.0;

    /// The magnitude, unless `attention_factor` replaces it.
    pub(crate) fn usual_magnitude(&self) -> f64 {
        Self::magnitude_for(self.factor, 1.0)
    }

    /// The paper's formula, with the weight on its logarithm that DeepSeek calls `mscale`.
    pub(crate) fn magnitude_for(factor: f64, mscale: f64) -> f64 {
        1.0 + 0.1 * mscale * libm::log(factor.max(1.0))
    }

    /// From 0 for a fast pair to 1 for a slow one.
    fn slowness(&self, pair: usize, base: f64, head_size: f64) -> f64 {
        let pair_that_makes = |turns: f64| {
            head_size / 2.0 * libm::log(self.original_context as f64 / (turns * TAU))
                / libm::log(base)
        };
        let [mut first, mut last] = [self.beta_fast, self.beta_slow].map(pair_that_makes);
        if self.truncates {
            first = libm::floor(first);
            last = libm::ceil(last);
        }
        let first = first.max(0.0);
        let last = last.min(head_size - 1.0);
        ((pair as f64 - first) / (last - first).max(0.001)).clamp(0.0, 1.0)
    }

    /// With its magnitude multiplied, as llama.cpp does by `rope.scaling.attn_factor`.
    pub(crate) fn amplified(self, gain: f64) -> Self {
        let amplified = (gain != 1.0).then(|| gain * self.magnitude());
        Self { attention_factor: amplified.or(self.attention_factor), ..self }
    }

    /// Sets aside a factor that only cancels the usual magnitude. That is DeepSeek's `attn_factor`,
    /// which transformers ignores, and which GGUF files cannot tell from an `attention_factor`.
    pub(crate) fn without_cancelling_factor(self) -> Self {
        let cancels = |factor: &f64| (factor * self.usual_magnitude() - 1.0).abs() < 1e-4;
        match self.attention_factor.filter(|factor| *factor != 1.0 && cancels(factor)) {
            Some(factor) => Self { attention_factor: None, mistaken_factor: Some(factor), ..self },
            None => self,
        }
    }

    fn magnitude(&self) -> f64 {
        self.attention_factor.unwrap_or_else(|| self.usual_magnitude())
    }
}

impl RopeScaling {
    pub(crate) fn linear(factor: f64) -> Self {
        if factor == 1.0 { Self::None } else { Self::Linear { factor } }
    }

    /// The context that YaRN allows, whatever the model's keys state.
    pub(crate) fn stretched_context(&self) -> Option<usize> {
        let Self::Yarn(yarn) = self else { return None };
        Some((yarn.factor * yarn.original_context as f64) as usize)
    }
}

impl Rope {
    /// Any divisors must have a value for each pair.
    pub(crate) fn new(
        pairing: RopePairing,
        base: f64,
        scaling: RopeScaling,
        head_size: usize,
    ) -> Result<Self, SpecError> {
        let frequency = |pair: usize| {
            let plain = libm::pow(base, -2.0 * pair as f64 / head_size as f64);
            let blend = |factor: f64, slowness: f64| plain * (1.0 - slowness + slowness / factor);
            match &scaling {
                RopeScaling::None => plain,
                RopeScaling::Linear { factor } => plain / factor,
                RopeScaling::Divisors(divisors) => plain / f64::from(divisors[pair]),
                RopeScaling::Long(it) => plain / f64::from(it.divisors[it.is_long as usize][pair]),
                RopeScaling::Llama3 { factor, low_turns, high_turns, original_context } => {
                    let turns = plain * *original_context as f64 / TAU;
                    let slowness = (high_turns - turns) / (high_turns - low_turns);
                    blend(*factor, slowness.clamp(0.0, 1.0))
                }
                RopeScaling::Yarn(yarn) => {
                    blend(yarn.factor, yarn.slowness(pair, base, head_size as f64))
                }
            }
        };
        let frequencies: Vec<_> = (0..head_size / 2).map(frequency).collect();
        if let RopeScaling::Long(LongRope { divisors, .. }) = &scaling
            && let Some(bad) = divisors.iter().flatten().find(|&&divisor| divisor <= 0.0)
        {
            return Err(SpecError::Inconsistent(format!("its LongRoPE has a factor of {bad}")));
        }
        if let Some(pair) = frequencies.iter().position(|&x| !(x.is_finite() && x > 0.0)) {
            return Err(SpecError::Inconsistent(format!(
                "its RoPE scaling gives pair {pair} the frequency {}",
                frequencies[pair]
            )));
        }
        let magnitude = match &scaling {
            RopeScaling::Long(long) => long.magnitude,
            RopeScaling::Yarn(yarn) => yarn.magnitude(),
            _ => 1.0,
        };
        Ok(Self { pairing, frequencies, magnitude, base, scaling })
    }
}

impl ModelSpec {
    /// The parameters of its LongRoPE, if it has that.
    pub fn long_rope(&self) -> Option<&LongRope> {
        if let RopeScaling::Long(long) = &self.ropes.first()?.scaling { Some(long) } else { None }
    }

    /// Chooses between LongRoPE's divisors, if there are any.
    pub fn choose_long_rope(&mut self, is_long: bool) {
        let Some(long) = self.long_rope() else { return };
        let scaling = RopeScaling::Long(LongRope { is_long, ..long.clone() });
        let Rope { pairing, base, ref frequencies, .. } = self.ropes[0];
        self.ropes[0] = Rope::new(pairing, base, scaling, 2 * frequencies.len())
            .expect("both sets of divisors were checked");
    }

    /// See [`Yarn::mistaken_factor`].
    pub fn mistaken_yarn_factor(&self) -> Option<f64> {
        let RopeScaling::Yarn(yarn) = &self.ropes.first()?.scaling else { return None };
        yarn.mistaken_factor
    }
}
