//! A conversation's file. Released files must keep opening: add fields with defaults, change none.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trefoil::Message;

use super::transcript::{Transcript, Turn};
use crate::input::{self, MAX_INPUT_BYTES};
use crate::output::Output;

const FORMAT: &str = "trefoil-chat";
const FORMAT_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct SavedChat {
    format: String,
    format_version: u64,
    /// For the reader's information: any model can continue the conversation.
    #[serde(default)]
    model: String,
    messages: Vec<Message>,
}

/// Writes the file whole. It replaces only an earlier saved chat, or an empty file.
pub(super) fn save(path: &Path, model: String, transcript: &Transcript) -> Result<()> {
    let holds_something = path.metadata().is_ok_and(|about| about.is_file() && about.len() > 0);
    ensure!(
        !holds_something || load(path).is_ok(),
        "{}: exists and is not a saved chat, so it was left alone; choose another name",
        path.display()
    );
    let (format, messages) = (FORMAT.to_owned(), transcript.messages(&transcript.turns));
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
    ensure!(path.as_os_str() != "-", "/load needs a file: standard input is the conversation");
    read(&input::json(path)?).with_context(|| path.display().to_string())
}

fn read(file: &Value) -> Result<Transcript> {
    ensure!(file["format"] == FORMAT, "is not a saved chat, whose \"format\" is {FORMAT:?}");
    match file["format_version"].as_u64() {
        Some(FORMAT_VERSION) => {}
        Some(newer) if newer > FORMAT_VERSION => bail!(
            "has format version {newer}, and this release reads up to {FORMAT_VERSION}; update \
             Trefoil"
        ),
        _ => bail!("\"format_version\" is {}, not {FORMAT_VERSION}", file["format_version"]),
    }
    // The library's messages may lack content, but here that is a misspelt key.
    let listed = file["messages"].as_array().into_iter().flatten();
    for (message, number) in listed.zip(1..) {
        ensure!(message["content"].is_string(), "message {number} has no text as its \"content\"");
    }
    let mut messages = SavedChat::deserialize(file)?.messages.into_iter().zip(1..).peekable();
    let system = messages.next_if(|(message, _)| message.role == "system");
    let expect = |role: &str, (message, number): (Message, usize)| {
        let found = message.role;
        ensure!(found == role, "message {number} has the role {found:?}, where {role:?} is due");
        Ok(message.content)
    };
    let mut turns = Vec::new();
    while let Some(message) = messages.next() {
        let message = expect("user", message)?;
        let reply = messages.next().context("the last message has no reply")?;
        turns.push(Turn { message, reply: expect("assistant", reply)? });
    }
    Ok(Transcript { system: system.map(|(message, _)| message.content), turns, dropped: 0 })
}
