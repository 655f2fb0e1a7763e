//! What a caller gets back.

use std::time::Duration;

use trefoil_text::{Message, Part};

use crate::types::receipt::{Pending, Receipt};
use crate::types::{FinishReason, Logprobs};

/// A step in a reply. [`Event::Finish`], or an error, comes last.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Progress through the prompt. The first says that the request has left the queue.
    Prefill {
        /// The tokens computed or found in a cache.
        done: usize,
        /// The prompt's tokens.
        total: usize,
    },
    /// More of the reply: whole characters, and never part of a stop string.
    Text(String),
    /// A token's probabilities, if they were asked for. It comes before the token's text.
    Logprobs(Logprobs),
    /// The end.
    Finish(Box<Finish>),
    /// The same reply as [`Event::Text`] gives, told apart, if the conversation has a
    /// [`crate::ReplyForm`].
    Part(Part),
    /// The probabilities of each token of the prompt but its first, if they were asked for.
    PromptLogprobs(Logprobs),
}

/// A reply's counts of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// In the prompt.
    pub prompt_tokens: usize,
    /// Of those, the ones that a cache had already.
    pub cached_tokens: usize,
    /// In the reply, without the stop token.
    pub generated_tokens: usize,
    /// Of those, the ones that speculation guessed.
    pub guessed_tokens: usize,
    /// Of the reply's, those up to the last [`Part::Thought`].
    pub thought_tokens: usize,
}

/// A reply's times and speeds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// From the request to the end.
    pub total: Duration,
    /// From the request to the first token.
    pub first_token: Duration,
    /// Of the prompt's tokens that were computed.
    pub prefill_tokens_per_second: f64,
    /// Of the tokens after the first. 0 if there were none.
    pub tokens_per_second: f64,
}

/// A finished reply.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finish {
    /// Why it ended.
    pub reason: FinishReason,
    /// Its whole text.
    pub text: String,
    /// The prompt's ids, BOS included.
    pub prompt_ids: Vec<u32>,
    /// The reply's ids, without the stop token.
    pub token_ids: Vec<u32>,
    /// The seed that was given, or picked.
    pub seed: u64,
    /// The kernels that ran.
    pub kernels: Vec<String>,
    /// Its counts of tokens.
    pub usage: Usage,
    /// Its times and speeds.
    pub timing: Timing,
    /// The stop string that ended it, if one did.
    pub stop_string: Option<String>,
    pub(crate) message: Option<Message>,
    pub(crate) receipt: Option<Pending>,
}

impl Finish {
    /// The reply as the conversation's next message: its [`Part`]s, or without those its text.
    pub fn message(&self) -> Message {
        self.message.clone().unwrap_or_else(|| Message::assistant(&self.text))
    }

    /// The receipt, if the request asked for one and at least one token was chosen.
    ///
    /// A model's first receipt waits here for its SHA-256, which is computed beside the reply.
    pub fn receipt(&self) -> Option<Receipt> {
        self.receipt.as_ref().map(Pending::complete)
    }
}
