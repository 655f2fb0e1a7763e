//! From a request's JSON to the engine's requests, in two steps. An [`Ask`] is a request after every
//! check that needs no model, and [`Ask::plan`] tokenizes it for one.
//!
//! Each file declares the fields that it reads as structs, which `json` fills.

mod ask;
mod body;
mod form;
mod generate;
mod json;
mod messages;
mod prompts;
mod retrieval;
mod sampling;
mod schema;
mod tokenize;
mod tools;
mod unsupported;

pub(crate) use self::ask::Ask;
pub(crate) use self::body::BodyReader;
pub(crate) use self::generate::{chat, completion};
pub(crate) use self::json::Object;
pub(crate) use self::retrieval::{Retrieval, embeddings, rerank};
pub(crate) use self::tokenize::Tokenize;
