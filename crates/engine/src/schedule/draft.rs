//! Prompt-lookup speculation: when the text repeats itself, guess that it goes on as it did before.
//!
//! A pass that checks several guesses reads the weights only once. A guess is kept only if it is
//! the token that sampling picks anyway, so the reply never changes.

use trefoil_kernels::SMALL_BATCH_TOKENS;

/// The shortest repeat that is worth a guess.
const MIN_MATCH: usize = 4;
/// With the token before them, this many guesses cost little more than that token alone.
const MAX_DRAFT: usize = SMALL_BATCH_TOKENS - 1;
/// The wrong guesses allowed at the start, in hundredths.
const FIRST_CREDIT: usize = 200;
/// The wrong guesses, in hundredths, that each token earns. It bounds what speculation can cost.
const CREDIT_PER_TOKEN: usize = 3;
const MAX_CREDIT: usize = 400 * MAX_DRAFT;

/// Proposes drafts for one reply, and backs off when they fail.
pub(super) struct Drafter {
    /// Wrong guesses that may still be risked, in hundredths. Each right guess earns one more.
    credit: usize,
}

impl Drafter {
    pub(super) fn new() -> Self {
        Self { credit: FIRST_CREDIT }
    }

    /// At most `room` tokens that may follow `ids`. The longer the repeat, the longer the draft.
    pub(super) fn propose<'a>(&self, ids: &'a [u32], room: usize) -> &'a [u32] {
        let limit = room.min(MAX_DRAFT).min(self.credit / 100);
        // The longest earlier repeat of the latest tokens, and where it ends.
        let mut longest = 0;
        let mut after = 0;
        // A plain scan: even 100,000 ids take far less time than a pass over that much cache.
        for end in (1..ids.len()).rev().take_while(|_| limit > 0) {
            let pairs = ids[..end].iter().rev().zip(ids.iter().rev());
            let len = pairs.take(limit + MIN_MATCH).take_while(|(a, b)| a == b).count();
            if len > longest {
                longest = len;
                after = end;
            }
            if longest == limit + MIN_MATCH {
                break;
            }
        }
        let len = if longest < MIN_MATCH { 0 } else { limit.min(2 * (longest - MIN_MATCH) + 1) };
        &ids[after..ids.len().min(after + len)]
    }

    /// Records how a step's draft fared.
    pub(super) fn settle(&mut self, right: usize, wrong: usize) {
        self.credit = (self.credit + 100 * right + CREDIT_PER_TOKEN)
            .saturating_sub(100 * wrong)
            .min(MAX_CREDIT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_continued_and_a_coincidence_is_not() {
        let drafter = Drafter::new();
        assert_eq!(drafter.propose(&[1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5], 9), [6, 7]);
        assert_eq!(drafter.propose(&[1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5], 1), [6]);
        assert!(drafter.propose(&[1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3], 9).is_empty());
    }

    #[test]
    fn guesses_that_always_fail_stay_a_few_percent_of_the_work() {
        let mut drafter = Drafter::new();
        let ids = [1, 2].repeat(40);
        let mut wasted = 0;
        for _ in 0..1000 {
            let wrong = drafter.propose(&ids, 100).len();
            drafter.settle(0, wrong);
            wasted += wrong;
        }
        assert!((1..=32).contains(&wasted), "{wasted}");
    }
}
