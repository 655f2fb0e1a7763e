//! A token's probabilities.

/// Natural logarithms of the model's own probabilities, before any sampling setting.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Logprobs {
    /// The token that was chosen, or that the prompt has.
    pub id: u32,
    /// Its log-probability.
    pub logprob: f32,
    /// The likeliest tokens and their log-probabilities, likeliest first.
    pub top: Vec<(u32, f32)>,
}
