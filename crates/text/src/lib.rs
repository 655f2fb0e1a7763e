//! Text on its way into and out of a model.
//!
//! In: a [`ChatTemplate`] lays out a conversation, and a [`Tokenizer`] turns it into ids.
//! Out: a [`StreamDecoder`] turns ids into whole characters, [`StopStrings`] ends the reply,
//! and [`escape_controls`] makes it safe for a terminal. [`Thinking`] says whether it starts with
//! a thought, which a [`ThoughtSplitter`] tells from the answer. A [`ReplyParser`] also reads its
//! calls of tools, in the [`CallForm`] that the template shows.
//!
//! The crate reads no files: the loader hands it plain data.
//!
//! This crate is internal to Trefoil: only the `trefoil` crate promises a stable API.

#![forbid(unsafe_code)]

mod chat;
mod error;
mod infill;
mod reply;
mod stop;
mod stream;
mod terminal;
mod thinking;
mod tokenizer;
mod tools;

pub use chat::{
    BITNET_TEMPLATE, Chat, ChatTemplate, LLAMA3_TEMPLATE, Message, ToolUse, TurnMarkers,
    is_broken_bitnet_template, is_tag,
};
pub use error::{Error, one_line};
pub use infill::Infill;
pub use reply::{Part, ReplyParser};
pub use stop::StopStrings;
pub use stream::StreamDecoder;
pub use terminal::escape_controls;
pub use thinking::{Said, Style, Thinking, ThoughtSplitter};
pub use tokenizer::{AddedToken, Amendments, END_OF_TURN, Tokenizer, Vocabulary};
pub use tools::{CallForm, FORMATS, ReplyGrammar, Tool, ToolCall};
