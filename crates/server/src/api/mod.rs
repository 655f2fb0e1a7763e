//! From a request's JSON to the engine's requests, in two steps. An [`Ask`] is a request after every
//! check that needs no model, and [`Ask::plan`] fits it to one. Each API is a translation to that.
//!
//! Each file declares the fields that it reads as structs, which `json` fills.

pub(crate) mod anthropic;
mod ask;
mod body;
mod conversation;
pub(crate) mod infill;
mod json;
mod messages;
pub(crate) mod openai;
mod prompts;
pub(crate) mod responses;
pub(crate) mod retrieval;
mod sampling;
mod schema;
pub(crate) mod tokenize;
mod tools;
mod unsupported;

pub(crate) use self::ask::Ask;
pub(crate) use self::body::BodyReader;
pub(crate) use self::json::Object;
