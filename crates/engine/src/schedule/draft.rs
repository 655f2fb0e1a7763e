//! Speculation: guess the tokens that a grammar forces or, when the text repeats itself, that it
//! goes on as it did before.
//!
//! A pass that checks several guesses reads the weights only once. A guess is kept only if it is
//! the token that sampling picks anyway, so the reply never changes.

use trefoil_kernels::SMALL_BATCH_TOKENS;

/// The shortest repeat that is worth a guess.
const MIN_MATCH: usize = 4;
/// With the token before them, this many guesses cost little more than that token alone.
const MAX_DRAFT: usize = SMALL_BATCH_TOKENS - 1;
/// The wrong guesses at a repeat that are allowed at the start, in hundredths.
const FIRST_CREDIT: usize = 200;
/// The wrong guesses, in hundredths, that each token earns. It bounds what speculation can cost.
const CREDIT_PER_TOKEN: usize = 3;
const MAX_CREDIT: usize = 400 * MAX_DRAFT;

/// Proposes drafts for one reply, and backs off when they fail.
pub(super) struct Drafter {
    /// The wrong guesses that may still be risked on a repeat, in hundredths. Each right guess earns
    /// one more.
    repeat_credit: usize,
    /// The same for what a grammar forces.
    grammar_credit: usize,
    from_grammar: bool,
}

impl Drafter {
    pub(super) fn new() -> Self {
        Self { repeat_credit: FIRST_CREDIT, grammar_credit: 100 * MAX_DRAFT, from_grammar: false }
    }

    /// Whether it would risk a token that a grammar forces.
    pub(super) fn trusts_grammar(&self) -> bool {
        self.grammar_credit >= 100
    }

    /// The credit that the latest draft draws on.
    fn credit(&mut self) -> &mut usize {
        if self.from_grammar { &mut self.grammar_credit } else { &mut self.repeat_credit }
    }

    /// At most `room` tokens that may follow `ids`: the `forced` ones, if there are any.
    pub(super) fn propose<'a>(
        &mut self,
        ids: &'a [u32],
        forced: &'a [u32],
        room: usize,
    ) -> &'a [u32] {
        self.from_grammar = !forced.is_empty();
        let limit = room.min(MAX_DRAFT).min(*self.credit() / 100);
        if self.from_grammar {
            &forced[..limit.min(forced.len())]
        } else {
            continue_repeat(ids, limit)
        }
    }

    /// Records how a step's draft fared.
    pub(super) fn settle(&mut self, right: usize, wrong: usize) {
        let credit = self.credit();
        *credit =
            (*credit + 100 * right + CREDIT_PER_TOKEN).saturating_sub(100 * wrong).min(MAX_CREDIT);
    }
}

/// What followed the latest tokens when they came before. The longer the repeat, the more of it.
fn continue_repeat(ids: &[u32], limit: usize) -> &[u32] {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_continued_and_a_coincidence_is_not() {
        let mut drafter = Drafter::new();
        assert_eq!(drafter.propose(&[1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5], &[], 9), [6, 7]);
        assert_eq!(drafter.propose(&[1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 5], &[], 1), [6]);
        assert!(drafter.propose(&[1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3], &[], 9).is_empty());
    }

    #[test]
    fn guesses_that_always_fail_stay_a_few_percent_of_the_work() {
        for (forced, most) in [(&[][..], 32), (&[7; 5], 41)] {
            let mut drafter = Drafter::new();
            let ids = [1, 2].repeat(40);
            let mut wasted = 0;
            for _ in 0..1000 {
                let wrong = drafter.propose(&ids, forced, 100).len();
                drafter.settle(0, wrong);
                wasted += wrong;
            }
            assert!((1..=most).contains(&wasted), "{wasted}");
        }
    }
}
