//! What a response is to be made of, and in which shape.

use trefoil::Request;

use super::parser::Parser;

/// An HTTP request, ready for the engine.
pub(crate) struct Plan {
    /// One for each choice.
    pub(crate) requests: Vec<Request>,
    /// The choices that share a prompt, which usage counts once.
    pub(crate) n: usize,
    pub(crate) parser: Parser,
    pub(crate) style: Style,
    /// The field to blame if the engine refuses the grammar.
    pub(crate) grammar_param: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Endpoint {
    Chat,
    Completion,
}

/// How the client wants its response.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub(crate) endpoint: Endpoint,
    pub(crate) streams: bool,
    pub(crate) streams_usage: bool,
    pub(crate) has_logprobs: bool,
}
