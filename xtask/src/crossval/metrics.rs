//! How far apart two engines' logits are. All sums are in f64.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::floats::{self, cosine};

/// Finite logits, one row a position.
pub(super) struct Logits {
    values: Vec<f32>,
    vocabulary: usize,
}

impl Logits {
    pub(super) fn new(values: Vec<f32>, positions: usize) -> Result<Self> {
        ensure!(
            !values.is_empty() && values.len().is_multiple_of(positions),
            "{} logits do not make {positions} equal rows",
            values.len()
        );
        let vocabulary = values.len() / positions;
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            bail!("a logit at position {} is {}", at / vocabulary, values[at]);
        }
        Ok(Self { values, vocabulary })
    }

    pub(super) fn read(path: &Path, positions: usize) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| path.display().to_string())?;
        Self::new(floats::from_bytes(&bytes), positions)
    }
}

/// The comparison at one position.
pub(super) struct Position {
    pub(super) cosine: f64,
    /// KL(reference ‖ ours), in nats.
    pub(super) divergence: f64,
    pub(super) same_argmax: bool,
    /// -ln p of the next id: ours, then the reference's. The last position has none.
    pub(super) surprise: Option<[f64; 2]>,
}

pub(super) struct Comparison(pub(super) Vec<Position>);

impl Comparison {
    pub(super) fn new(ours: &Logits, reference: &Logits, ids: &[usize]) -> Result<Self> {
        let vocabulary = ours.vocabulary;
        ensure!(
            vocabulary == reference.vocabulary,
            "the vocabularies differ: {vocabulary} tokens against {}",
            reference.vocabulary
        );
        if let Some(id) = ids.iter().find(|&&id| id >= vocabulary) {
            bail!("id {id} is outside the vocabulary of {vocabulary}");
        }
        let rows = ours.values.chunks(vocabulary).zip(reference.values.chunks(vocabulary));
        let positions = rows.enumerate().map(|(at, (ours, reference))| {
            let log_q = log_softmax(ours);
            let log_p = log_softmax(reference);
            Position {
                cosine: cosine(ours, reference),
                divergence: log_p.iter().zip(&log_q).map(|(p, q)| p.exp() * (p - q)).sum(),
                same_argmax: argmax(ours) == argmax(reference),
                surprise: ids.get(at + 1).map(|&next| [-log_q[next], -log_p[next]]),
            }
        });
        Ok(Self(positions.collect()))
    }

    pub(super) fn min_cosine(&self) -> f64 {
        self.0.iter().map(|position| position.cosine).fold(f64::INFINITY, f64::min)
    }

    pub(super) fn mean_cosine(&self) -> f64 {
        mean(self.0.iter().map(|position| position.cosine))
    }

    pub(super) fn mean_divergence(&self) -> f64 {
        mean(self.0.iter().map(|position| position.divergence))
    }

    pub(super) fn same_argmaxes(&self) -> usize {
        self.0.iter().filter(|position| position.same_argmax).count()
    }

    /// Ours, then the reference's, over every id but the first.
    pub(super) fn perplexities(&self) -> [f64; 2] {
        let surprises = || self.0.iter().filter_map(|position| position.surprise);
        [0, 1].map(|engine| mean(surprises().map(|both| both[engine])).exp())
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

fn argmax(row: &[f32]) -> usize {
    (0..row.len()).fold(0, |best, id| if row[id] > row[best] { id } else { best })
}

fn log_softmax(row: &[f32]) -> Vec<f64> {
    let max = f64::from(row[argmax(row)]);
    let shifted = || row.iter().map(|&logit| f64::from(logit) - max);
    let log_total = shifted().map(f64::exp).sum::<f64>().ln();
    shifted().map(|logit| logit - log_total).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(ours: &[f32], reference: &[f32], ids: &[usize]) -> Result<Comparison> {
        let logits = |values: &[f32]| Logits::new(values.to_vec(), ids.len());
        Comparison::new(&logits(ours)?, &logits(reference)?, ids)
    }

    #[track_caller]
    fn assert_near(found: f64, expected: f64) {
        assert!((found - expected).abs() < 1e-6, "{found} is not {expected}");
    }

    #[test]
    fn cosines_and_argmaxes() {
        // 24/25, then parallel rows, then a row of zeros.
        let found = compare(&[3., 4., 1., 2., 0., 0.], &[4., 3., 2., 4., 1., 2.], &[0; 3]).unwrap();
        assert_near(found.0[0].cosine, 0.96);
        assert_near(found.min_cosine(), 0.0);
        assert_near(found.mean_cosine(), 1.96 / 3.0);
        assert_eq!(found.same_argmaxes(), 1);
    }

    #[test]
    fn divergence_and_perplexities() {
        // We say (1/2, 1/2) everywhere, with an offset that overflows a plain softmax.
        // The reference says (1/4, 3/4), (1/4, 3/4), (1/2, 1/2).
        let ln_3 = 3f32.ln();
        let found = compare(&[1000.; 6], &[0., ln_3, 0., ln_3, 5., 5.], &[1, 1, 0]).unwrap();
        // 1/4 ln(1/2) + 3/4 ln(3/2) = 0.130812; the other direction would give 0.143841.
        assert_near(found.mean_divergence(), 2.0 * 0.130_812 / 3.0);
        // The ids that follow are 1 and 0: 1 / √(3/4 × 1/4) = 2.309401.
        assert_near(found.perplexities()[0], 2.0);
        assert_near(found.perplexities()[1], 2.309_401);
    }

    #[test]
    fn logits_that_cannot_be_compared_are_refused() {
        let error = |ours, ids| compare(ours, &[1.; 4], ids).err().unwrap().to_string();
        assert_eq!(error(&[1., 1., 1., f32::NAN], &[0, 0]), "a logit at position 1 is NaN");
        assert_eq!(error(&[1.; 3], &[0, 0]), "3 logits do not make 2 equal rows");
        assert_eq!(error(&[1.; 6], &[0, 0]), "the vocabularies differ: 3 tokens against 2");
        assert_eq!(error(&[1.; 4], &[0, 2]), "id 2 is outside the vocabulary of 2");
    }
}
