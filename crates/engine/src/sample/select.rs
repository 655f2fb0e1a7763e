//! Finding the few best of many scores.

use std::cmp::Ordering;

/// A token and its score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Candidate {
    pub(crate) id: u32,
    pub(crate) logit: f32,
}

impl Candidate {
    /// Best first. Ties go to the lower id.
    pub(crate) fn order(a: &Self, b: &Self) -> Ordering {
        // Adding zero makes -0 and +0 tie.
        (b.logit + 0.0).total_cmp(&(a.logit + 0.0)).then(a.id.cmp(&b.id))
    }
}

/// Keeps the best `count` candidates, best first.
pub(crate) fn keep_best(candidates: &mut Vec<Candidate>, count: usize) {
    if candidates.len() > count {
        candidates.select_nth_unstable_by(count, Candidate::order);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(Candidate::order);
}

/// Replaces `best` with the `count` best scores whose ids are `eligible`, best first.
pub(crate) fn best_of(
    scores: &[f32],
    count: usize,
    eligible: impl Fn(u32) -> bool,
    best: &mut Vec<Candidate>,
) {
    best.clear();
    scan(scores, f32::NEG_INFINITY, |candidate, floor| {
        if eligible(candidate.id) {
            best.push(candidate);
        }
        if best.len() > count.saturating_mul(2) {
            keep_best(best, count);
            *floor = best.last().map_or(f32::INFINITY, |last| last.logit);
        }
    });
    keep_best(best, count);
}

/// Visits each score that is not below the floor, which the visitor may raise. NaN is visited.
pub(crate) fn scan(scores: &[f32], mut floor: f32, mut visit: impl FnMut(Candidate, &mut f32)) {
    /// Nearly every block is wholly below the floor, and testing that compiles to vector code.
    const BLOCK: usize = 32;
    for (first, block) in (0..).step_by(BLOCK).zip(scores.chunks(BLOCK)) {
        if block.iter().fold(true, |below, &score| below & (score < floor)) {
            continue;
        }
        for (id, &logit) in (first..).zip(block) {
            if logit >= floor || logit.is_nan() {
                visit(Candidate { id, logit }, &mut floor);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_go_to_the_lower_id() {
        let mut scores = vec![1.0; 500];
        scores[0] = 0.0;
        scores[499] = 2.0;
        let mut best = Vec::new();
        best_of(&scores, 3, |id| id != 2, &mut best);
        assert_eq!(best.iter().map(|candidate| candidate.id).collect::<Vec<_>>(), [499, 1, 3]);
    }
}
