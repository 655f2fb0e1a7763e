//! Text on its way into and out of a model.
//!
//! In: a [`ChatTemplate`] lays out a conversation, and a [`Tokenizer`] turns it into ids.
//! Out: a [`StreamDecoder`] turns ids into whole characters, [`StopStrings`] ends the reply,
//! and [`escape_controls`] makes it safe for a terminal. [`Thinking`] says whether it starts with
//! a thought, which a [`ThoughtSplitter`] tells from the answer.
//!
//! The crate reads no files: the loader hands it plain data.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.

#![forbid(unsafe_code)]

mod chat;
mod error;
mod stop;
mod stream;
mod terminal;
mod thinking;
mod tokenizer;

pub use chat::{
    BITNET_TEMPLATE, Chat, ChatTemplate, LLAMA3_TEMPLATE, Message, TurnMarkers,
    is_broken_bitnet_template, is_tag,
};
pub use error::{Error, one_line};
pub use stop::StopStrings;
pub use stream::StreamDecoder;
pub use terminal::escape_controls;
pub use thinking::{Said, Style, Thinking, ThoughtSplitter};
pub use tokenizer::{AddedToken, Amendments, END_OF_TURN, Tokenizer, Vocabulary};
