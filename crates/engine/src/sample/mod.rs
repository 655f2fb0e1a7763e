//! Choosing a token. Every step is a portable function of the logits, the settings and the
//! position, so a reply can be replayed on any machine.

pub(crate) mod constraint;
pub(crate) mod logprobs;
pub(crate) mod select;

use llguidance::toktrie::SimpleVob;

use crate::sample::constraint::Constrainer;
use crate::sample::select::Candidate;
use crate::types::{Result, Sampling};

/// The most recent tokens, of prompt or reply, that the repeat penalty applies to.
const REPEAT_WINDOW: usize = 64;

/// Why one token's logit changes.
#[derive(Clone, Copy, Default)]
struct Change {
    id: u32,
    bias: f32,
    recent: bool,
    times_in_reply: u32,
}

/// What happens to the logits before the best of them are taken.
pub(crate) struct Adjustments {
    /// How many of the best tokens the draw needs.
    pub(crate) count: usize,
    settings: Sampling,
    mask: Option<SimpleVob>,
    /// The tokens that the model never says, sorted.
    suppressed: Vec<u32>,
    /// Sorted by id.
    changes: Vec<Change>,
}

impl Adjustments {
    /// Asks for the best `count` tokens as they are.
    pub(crate) fn top(count: usize) -> Self {
        Self {
            count,
            settings: Sampling::default(),
            mask: None,
            suppressed: Vec::new(),
            changes: Vec::new(),
        }
    }

    pub(crate) fn allows(&self, id: u32) -> bool {
        self.mask.as_ref().is_none_or(|mask| mask.is_allowed(id))
            && self.suppressed.binary_search(&id).is_err()
    }

    pub(crate) fn changes(&self, id: u32) -> bool {
        self.find(id).is_ok()
    }

    /// The allowed tokens whose logits change.
    pub(crate) fn changed(&self) -> impl Iterator<Item = u32> {
        self.changes.iter().map(|change| change.id).filter(|&id| self.allows(id))
    }

    pub(crate) fn apply(&self, candidates: &mut [Candidate]) {
        let Sampling { repeat_penalty, presence_penalty, frequency_penalty, .. } = self.settings;
        for Candidate { id, logit } in candidates {
            let Ok(change) = self.find(*id).map(|index| self.changes[index]) else { continue };
            *logit += change.bias;
            if change.recent {
                *logit =
                    if *logit > 0.0 { *logit / repeat_penalty } else { *logit * repeat_penalty };
            }
            if change.times_in_reply > 0 {
                *logit -= presence_penalty + frequency_penalty * change.times_in_reply as f32;
            }
        }
    }

    fn find(&self, id: u32) -> Result<usize, usize> {
        self.changes.binary_search_by_key(&id, |change| change.id)
    }

    fn change(&mut self, id: u32) -> &mut Change {
        let index = self.find(id).unwrap_or_else(|index| {
            self.changes.insert(index, Change { id, ..Change::default() });
            index
        });
        &mut self.changes[index]
    }
}

/// The state of one reply's choices.
pub(crate) struct Sampler {
    adjustments: Adjustments,
    constrainer: Option<Constrainer>,
    seed: u64,
    weights: Vec<f64>,
}

impl Sampler {
    pub(crate) fn new(settings: &Sampling, seed: u64, constrainer: Option<Constrainer>) -> Self {
        let count = match (settings.temperature, settings.top_k) {
            (0.0, _) => 1,
            (_, 0) => usize::MAX,
            (_, top_k) => top_k,
        };
        let mut adjustments = Adjustments { settings: settings.clone(), ..Adjustments::top(count) };
        for (&id, &bias) in &settings.logit_bias {
            adjustments.change(id).bias = bias;
        }
        Self { adjustments, constrainer, seed, weights: Vec::new() }
    }

    /// Never draws these tokens, which are sorted, whatever their bias.
    pub(crate) fn suppressing(mut self, ids: &[u32]) -> Self {
        self.adjustments.suppressed = ids.to_vec();
        self
    }

    /// How many of the best tokens a draw needs.
    pub(crate) fn count(&self) -> usize {
        self.adjustments.count
    }

    pub(crate) fn constrainer(&mut self) -> Option<&mut Constrainer> {
        self.constrainer.as_mut()
    }

    /// What to do to the logits of the token that follows `history`.
    pub(crate) fn adjustments(&mut self, history: &[u32]) -> Result<&Adjustments> {
        let adjustments = &mut self.adjustments;
        let mask = self.constrainer.as_mut().map(|it| it.mask(&adjustments.suppressed));
        adjustments.mask = mask.transpose()?;
        if adjustments.settings.repeat_penalty != 1.0 {
            adjustments.changes.retain_mut(|change| {
                change.recent = false;
                change.bias != 0.0 || change.times_in_reply > 0
            });
            for &id in history.iter().rev().take(REPEAT_WINDOW) {
                adjustments.change(id).recent = true;
            }
        }
        Ok(adjustments)
    }

    /// Draws the token for `position` from the best candidates, which come best first.
    pub(crate) fn draw(&mut self, best: &[Candidate], position: usize) -> u32 {
        let Sampling { temperature, top_p, min_p, choice, .. } = self.adjustments.settings;
        if temperature == 0.0 {
            return best[0].id;
        }
        let below_best =
            |candidate: &Candidate| f64::from(candidate.logit) - f64::from(best[0].logit);
        let mut kept = best.len();
        if top_p < 1.0 {
            let total = self.accumulate(best.iter().map(below_best));
            kept =
                kept.min(1 + self.weights.partition_point(|&sum| sum < f64::from(top_p) * total));
        }
        if min_p > 0.0 {
            let floor = libm::log(min_p.into());
            kept = kept.min(best.partition_point(|candidate| below_best(candidate) >= floor));
        }
        let total = self.accumulate(
            best[..kept].iter().map(|candidate| below_best(candidate) / f64::from(temperature)),
        );
        let target = uniform(self.seed, choice, position) * total;
        best[self.weights.partition_point(|&sum| sum <= target).min(kept - 1)].id
    }

    /// Fills `weights` with the running sum of the exponentials, and returns the total.
    fn accumulate(&mut self, exponents: impl Iterator<Item = f64>) -> f64 {
        let mut total = 0.0;
        self.weights.clear();
        self.weights.extend(exponents.map(|exponent| {
            total += libm::exp(exponent);
            total
        }));
        total
    }

    /// Records that `id` has joined the reply.
    pub(crate) fn accept(&mut self, id: u32) -> Result<()> {
        let settings = &self.adjustments.settings;
        if settings.presence_penalty != 0.0 || settings.frequency_penalty != 0.0 {
            self.adjustments.change(id).times_in_reply += 1;
        }
        self.constrainer.as_mut().map_or(Ok(()), |constrainer| constrainer.accept(id))
    }
}

/// SplitMix64's step: a bijection that spreads every bit of its input.
pub(crate) fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// A number in [0, 1). It keeps no state, so a draft that is thrown away cannot disturb it.
fn uniform(seed: u64, choice: u32, position: usize) -> f64 {
    let bits = mix(mix(mix(seed) ^ u64::from(choice)) ^ position as u64);
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(logits: &[f32]) -> Vec<Candidate> {
        (0..).zip(logits).map(|(id, &logit)| Candidate { id, logit }).collect()
    }

    /// How often each of four tokens, with probabilities 0.5, 0.3, 0.15 and 0.05, is drawn.
    fn shares(settings: Sampling) -> [f64; 4] {
        let best = candidates(&[0.5f32, 0.3, 0.15, 0.05].map(f32::ln));
        let mut sampler = Sampler::new(&settings, 7, None);
        let mut shares = [0.0; 4];
        for position in 0..40_000 {
            shares[sampler.draw(&best, position) as usize] += 1.0 / 40_000.0;
        }
        shares
    }

    #[test]
    fn draws_follow_the_filtered_distribution() {
        let warm = Sampling { temperature: 1.0, ..Sampling::default() };
        for (settings, weights) in [
            (Sampling::default(), [1.0, 0.0, 0.0, 0.0]),
            (warm.clone(), [0.5, 0.3, 0.15, 0.05]),
            (Sampling { temperature: 0.5, ..warm.clone() }, [0.25, 0.09, 0.0225, 0.0025]),
            (Sampling { top_p: 0.79, ..warm.clone() }, [0.5, 0.3, 0.0, 0.0]),
            (Sampling { min_p: 0.2, ..warm.clone() }, [0.5, 0.3, 0.15, 0.0]),
            // Top-p looks at the probabilities before the temperature.
            (Sampling { top_p: 0.81, temperature: 0.5, ..warm }, [0.25, 0.09, 0.0225, 0.0]),
        ] {
            let total: f64 = weights.iter().sum();
            for (share, weight) in shares(settings.clone()).into_iter().zip(weights) {
                assert!((share - weight / total).abs() < 0.01, "{settings:?}");
                assert_eq!(share == 0.0, weight == 0.0, "{settings:?}");
            }
        }
    }

    #[test]
    fn bias_comes_before_the_penalties() {
        let settings = Sampling {
            repeat_penalty: 2.0,
            presence_penalty: 0.5,
            frequency_penalty: 0.25,
            logit_bias: [(0, 2.0), (4, -1.0)].into(),
            ..Sampling::default()
        };
        let mut sampler = Sampler::new(&settings, 0, None);
        let mut history = vec![3];
        history.extend([1; REPEAT_WINDOW - 3]);
        for id in [0, 2, 2] {
            sampler.adjustments(&history).unwrap();
            sampler.accept(id).unwrap();
            history.push(id);
        }
        let mut all = candidates(&[4.0, -4.0, 4.0, 4.0, 4.0]);
        sampler.adjustments(&history).unwrap().apply(&mut all);
        assert_eq!(all, candidates(&[2.25, -8.0, 1.0, 4.0, 3.0]));
    }

    #[test]
    fn the_mixer_is_splitmix64() {
        // The generator's first output from seed 0.
        assert_eq!(mix(0), 0xe220_a839_7b1d_cdaf);
    }
}
