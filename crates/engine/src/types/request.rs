//! What a caller asks for.

use std::time::Instant;

use crate::types::{Canceller, Constraint, Conversation, Prompt, Sampling};

/// A request for one reply.
///
/// ```
/// use trefoil::{Message, Request};
///
/// let mut request = Request::chat(vec![Message::user("Hello!")]).max_tokens(100);
/// request.sampling.temperature = 0.7;
/// request.sampling.seed = Some(42);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What the reply continues.
    pub prompt: Prompt,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// The most tokens in the reply. Without it, the reply runs to its end or the context's.
    pub max_tokens: Option<usize>,
    /// The reply ends before the first of these strings. One may name a special token.
    pub stop: Vec<String>,
    /// A form that the reply must have.
    pub constraint: Option<Constraint>,
    /// Asks for [`crate::Event::Logprobs`], with this many of the likeliest tokens in each.
    pub logprobs: Option<usize>,
    /// The same for [`crate::Event::PromptLogprobs`]. No cache can then supply any of the prompt.
    pub prompt_logprobs: Option<usize>,
    /// Asks for [`crate::Finish::receipt`].
    pub receipt: bool,
    /// Checks guesses from the prompt several at a time. It changes the speed, never the reply.
    pub speculate: bool,
    /// When to give up.
    pub deadline: Option<Instant>,
    /// Ends the reply from any thread. Clones of a request share it.
    pub canceller: Canceller,
}

impl Request {
    /// A greedy reply to any kind of prompt.
    pub fn new(prompt: Prompt) -> Self {
        Self {
            prompt,
            sampling: Sampling::default(),
            max_tokens: None,
            stop: Vec::new(),
            constraint: None,
            logprobs: None,
            prompt_logprobs: None,
            receipt: false,
            speculate: true,
            deadline: None,
            canceller: Canceller::default(),
        }
    }

    /// The continuation of a text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Prompt::Text(text.into()))
    }

    /// The assistant's next turn in a conversation.
    pub fn chat(conversation: impl Into<Conversation>) -> Self {
        Self::new(Prompt::Chat(conversation.into()))
    }

    /// Limits the reply's length.
    #[must_use]
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens: Some(max_tokens), ..self }
    }
}
