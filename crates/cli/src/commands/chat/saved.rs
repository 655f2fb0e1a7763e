//! A conversation's file. Released files must keep opening: add fields with defaults, change none.

use std::num::NonZeroU64;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::transcript::{Transcript, Turn};
use crate::input::{self, MAX_INPUT_BYTES};
use crate::output::Output;

const FORMAT: &str = "trefoil-chat";
const FORMAT_VERSION: NonZeroU64 = NonZeroU64::new(1).unwrap();

/// What every version has.
#[derive(Deserialize)]
struct Header {
    format: String,
    format_version: NonZeroU64,
}

#[derive(Serialize, Deserialize)]
struct SavedChat {
    format: String,
    format_version: NonZeroU64,
    /// For the reader's information: any model can continue the conversation.
    #[serde(default)]
    model: String,
    messages: Vec<Message>,
}

#[derive(Serialize, Deserialize)]
struct Message {
    role: String,
    content: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<String>,
}

/// Writes the file whole. It replaces only an earlier saved chat, or an empty file.
pub(super) fn save(path: &Path, model: String, transcript: &Transcript) -> Result<()> {
    let holds_something = path.metadata().is_ok_and(|about| about.is_file() && about.len() > 0);
    ensure!(
        !holds_something || load(path).is_ok(),
        "{}: exists and is not a saved chat, so it was left alone; choose another name",
        path.display()
    );
    let messages = transcript.messages(&transcript.turns).into_iter();
    let messages = messages.map(|it| Message {
        role: it.role,
        content: it.content,
        reasoning_content: it.reasoning_content,
    });
    let messages = messages.collect();
    let format = FORMAT.to_owned();
    let chat = SavedChat { format, format_version: FORMAT_VERSION, model, messages };
    let text = serde_json::to_string_pretty(&chat)? + "\n";
    ensure!(
        text.len() as u64 <= MAX_INPUT_BYTES,
        "the conversation is {} bytes, over the limit of {MAX_INPUT_BYTES} that /load reads",
        text.len()
    );
    let mut file = Output::create("/save", path)?;
    file.write(text.as_bytes())?;
    file.commit()
}

pub(super) fn load(path: &Path) -> Result<Transcript> {
    ensure!(
        !input::is_standard_input(path),
        "/load needs a file: standard input is the conversation"
    );
    read(&input::clean_text(path)?).with_context(|| path.display().to_string())
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| match error.is_data() {
        true => anyhow!("is not a saved chat: {error}"),
        false => anyhow!("is not valid JSON: {error}"),
    })
}

fn read(text: &str) -> Result<Transcript> {
    let Header { format, format_version } = parse(text)?;
    ensure!(format == FORMAT, "is not a saved chat, whose \"format\" is {FORMAT:?}");
    ensure!(
        format_version <= FORMAT_VERSION,
        "has format version {format_version}, and this release reads up to {FORMAT_VERSION}; \
         update Trefoil"
    );
    let mut messages = parse::<SavedChat>(text)?.messages.into_iter().zip(1..).peekable();
    let system = messages.next_if(|(message, _)| message.role == "system");
    let expect = |role: &str, (message, number): (Message, usize)| {
        let found = &message.role;
        ensure!(found == role, "message {number} has the role {found:?}, where {role:?} is due");
        Ok(message)
    };
    let mut turns = Vec::new();
    while let Some(message) = messages.next() {
        let message = expect("user", message)?.content;
        let reply = messages.next().context("the last message has no reply")?;
        let reply = expect("assistant", reply)?;
        turns.push(Turn { message, thought: reply.reasoning_content, reply: reply.content });
    }
    Ok(Transcript { system: system.map(|(message, _)| message.content), turns, dropped: 0 })
}
