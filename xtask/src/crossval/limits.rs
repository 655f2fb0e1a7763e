//! What counts as agreement.

use super::metrics::{Comparison, Position};

/// On the tiny model other engines agree at 0.9993 and 0.99993; a wrong RoPE base averages 0.995.
pub(super) const TINY: Limits = Limits::Cosines { min: 0.998, mean: 0.9998 };
/// Its reference ran in floats. Rounding activations to int8 alone can give 0.9963 and 0.9992.
pub(super) const TINY_BONSAI2: Limits = Limits::Cosines { min: 0.995, mean: 0.999 };

/// A deep model amplifies rounding: between two correct engines one position can fall to 0.96.
const GENERAL_MEAN_COSINE: f64 = 0.99;
const GENERAL_PERPLEXITY_SHARE: f64 = 0.01;

#[derive(Clone, Copy)]
pub(super) enum Limits {
    /// For a model whose rounding errors are known.
    Cosines { min: f64, mean: f64 },
    General {
        /// What the reference shows between its own quantized and float runs, if that is known.
        divergence: Option<f64>,
    },
}

/// A broken limit, and the first position that is beyond it.
#[derive(Debug, PartialEq)]
pub(super) struct Breach {
    pub(super) rule: String,
    pub(super) position: Option<usize>,
}

impl Limits {
    pub(super) fn describe(self) -> String {
        let share = GENERAL_PERPLEXITY_SHARE * 100.0;
        let general = format!("mean cosine ≥ {GENERAL_MEAN_COSINE}, perplexity within {share}%");
        match self {
            Self::Cosines { min, mean } => {
                format!("cosine ≥ {min} at every position and ≥ {mean} on average")
            }
            Self::General { divergence: Some(bound) } => format!(
                "{general}, mean KL ≤ {bound:.2e}, which is the reference's own between its \
                 quantized and float runs"
            ),
            Self::General { divergence: None } => {
                format!("{general}. The KL bound was skipped: it needs --float-model")
            }
        }
    }

    /// Every limit that `found` breaks, the most telling first.
    pub(super) fn breaches(self, found: &Comparison) -> Vec<Breach> {
        let mut breaches = Vec::new();
        let mut check = |holds: bool, rule: String, beyond: &dyn Fn(&Position) -> bool| {
            if !holds {
                breaches.push(Breach { rule, position: found.0.iter().position(beyond) });
            }
        };
        let cosines = match self {
            Self::Cosines { min, mean } => {
                &[("minimum", found.min_cosine(), min), ("mean", found.mean_cosine(), mean)][..]
            }
            Self::General { .. } => &[("mean", found.mean_cosine(), GENERAL_MEAN_COSINE)],
        };
        for &(kind, cosine, limit) in cosines {
            let rule = format!("the {kind} cosine is {cosine:.6}, below {limit}");
            check(cosine >= limit, rule, &|at| at.cosine < limit);
        }
        if let Self::General { divergence } = self {
            let close = |ratio: f64| (ratio - 1.0).abs() <= GENERAL_PERPLEXITY_SHARE;
            let [ours, theirs] = found.perplexities();
            let off = (ours / theirs - 1.0) * 100.0;
            let rule = format!("the perplexity is {ours:.3}, {off:+.2}% from {theirs:.3}");
            check(close(ours / theirs), rule, &|at| {
                at.surprise.is_some_and(|[ours, theirs]| !close((ours - theirs).exp()))
            });
            if let Some(bound) = divergence {
                let mean = found.mean_divergence();
                let rule = format!("the mean KL divergence is {mean:.2e}, above {bound:.2e}");
                check(mean <= bound, rule, &|at| at.divergence > bound);
            }
        }
        breaches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_BOUND: Limits = Limits::General { divergence: None };

    /// The first failing position of each breach, once `spoil` has had 100 perfect positions.
    fn failures(limits: Limits, spoil: impl Fn(&mut [Position])) -> Vec<usize> {
        let perfect = |_| Position {
            cosine: 1.0,
            divergence: 0.0,
            same_argmax: true,
            surprise: Some([3.0; 2]),
        };
        let mut found = Comparison((0..100).map(perfect).collect());
        spoil(&mut found.0);
        limits.breaches(&found).iter().map(|breach| breach.position.unwrap()).collect()
    }

    #[test]
    fn one_poor_position_fails_only_the_tiny_model() {
        assert!(failures(TINY, |all| all[7].cosine = 0.9981).is_empty());
        assert_eq!(failures(TINY, |all| all[7].cosine = 0.9979), [7]);
        assert!(failures(NO_BOUND, |all| all[7].cosine = 0.9).is_empty());
    }

    #[test]
    fn a_low_mean_fails() {
        let half = |cosine| {
            move |all: &mut [Position]| all[50..].iter_mut().for_each(|at| at.cosine = cosine)
        };
        assert!(failures(TINY, half(0.9997)).is_empty());
        assert_eq!(failures(TINY, half(0.9995)), [50]);
        assert!(failures(NO_BOUND, half(0.981)).is_empty());
        assert_eq!(failures(NO_BOUND, half(0.979)), [50]);
    }

    #[test]
    fn perplexity_may_be_one_percent_off_either_way() {
        // One nat more at one position in 100 multiplies it by e^0.01 = 1.01005.
        assert!(failures(NO_BOUND, |all| all[4].surprise = Some([3.9, 3.0])).is_empty());
        assert_eq!(failures(NO_BOUND, |all| all[4].surprise = Some([4.0, 3.0])), [4]);
        assert_eq!(failures(NO_BOUND, |all| all[4].surprise = Some([1.9, 3.0])), [4]);
    }

    #[test]
    fn divergence_is_held_to_the_references_own() {
        let bound = Limits::General { divergence: Some(0.01) };
        assert!(failures(bound, |all| all[9].divergence = 0.9).is_empty());
        assert_eq!(failures(bound, |all| all[9].divergence = 1.1), [9]);
    }
}
