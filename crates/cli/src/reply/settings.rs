//! What holds for each reply of a command, and the requests that are made of it.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::Value;
use trefoil::{Conversation, Message, Model, Prompt, Request, Sampling};
use trefoil_text::Thinking;

use super::opening::Opening;
use crate::flags::{Change, Format, Switch};
use crate::output::Output;

/// The variable with which a chat template turns thinking on or off.
const ENABLE_THINKING: &str = "enable_thinking";

/// The flags, checked, with their files read and the model loaded.
pub(crate) struct ReplySettings {
    pub(crate) model: Model,
    pub(crate) prompt: Option<String>,
    pub(crate) system: Option<String>,
    pub(crate) format: Format,
    pub(crate) sampling: Sampling,
    pub(crate) max_tokens: Option<usize>,
    pub(super) thinking: Option<Switch>,
    pub(super) parses_special: bool,
    pub(super) sets_thought_apart: bool,
    pub(crate) schema: Option<Value>,
    pub(super) stop: Vec<String>,
    pub(super) speculate: bool,
    pub(super) receipt_path: Option<PathBuf>,
    /// The first reply's receipt, which was started before the model loaded.
    pub(super) first_receipt: Option<Output>,
}

impl ReplySettings {
    /// After an error, nothing has changed.
    pub(crate) fn apply(&mut self, change: Change) -> Result<()> {
        check_thinking(&self.model, change.thinking)?;
        self.sampling = change.sampling.over(self.sampling.clone())?;
        self.max_tokens = change.max_new_tokens.or(self.max_tokens);
        self.thinking = change.thinking.or(self.thinking);
        Ok(())
    }

    pub(crate) fn check_takes_system(&self) -> Result<()> {
        if self.model.chat_template().is_none() {
            bail!("a system message needs a chat template, and this model has none");
        }
        Ok(())
    }

    /// The prompt for a conversation of one message.
    pub(crate) fn first_prompt(&self, system: Option<&String>, text: &str) -> Result<Vec<u32>> {
        if system.is_some() {
            self.check_takes_system()?;
        }
        let prompt = if self.model.chat_template().is_some() {
            let system = system.into_iter().map(Message::system);
            self.chat_prompt(system.chain([Message::user(text)]).collect())
        } else {
            self.raw_prompt(text.to_owned())
        };
        Ok(self.model.encode(&prompt)?)
    }

    /// The prompt for a model without a chat template.
    pub(crate) fn raw_prompt(&self, text: String) -> Prompt {
        if self.parses_special { Prompt::Special(text) } else { Prompt::Text(text) }
    }

    /// The prompt for a model with a chat template.
    pub(crate) fn chat_prompt(&self, messages: Vec<Message>) -> Prompt {
        let mut conversation = Conversation::from(messages);
        if let Some(thinking) = self.thinking {
            let is_on = thinking == Switch::On;
            conversation.variables.insert(ENABLE_THINKING.to_owned(), is_on.into());
        }
        Prompt::Chat(conversation)
    }

    /// A request for a reply to `prompt`, and what that reply starts with.
    pub(crate) fn request(&self, prompt: Vec<u32>) -> (Request, Opening) {
        let model = &self.model;
        let thinking = Thinking::after(model.chat_template(), &prompt, |id| model.token_bytes(id));
        let opening = Opening::new(thinking, self.schema.is_some(), self.sets_thought_apart);
        let mut request = Request::new(Prompt::Ids(prompt));
        request.sampling = self.sampling.clone();
        request.max_tokens = self.max_tokens;
        request.stop.clone_from(&self.stop);
        request.constraint = self.schema.as_ref().map(|schema| opening.constraint(schema));
        request.receipt = self.receipt_path.is_some();
        request.speculate = self.speculate;
        (request, opening)
    }

    /// The file for the next reply's receipt, if one is wanted.
    pub(crate) fn receipt_file(&mut self) -> Result<Option<Output>> {
        match self.first_receipt.take() {
            Some(first) => Ok(Some(first)),
            None => start_receipt(self.receipt_path.as_deref()),
        }
    }
}

pub(super) fn check_thinking(model: &Model, thinking: Option<Switch>) -> Result<()> {
    let has_switch = model.chat_template().is_some_and(|it| it.contains(ENABLE_THINKING));
    if thinking.is_some() && !has_switch {
        bail!("--thinking needs a chat template that takes {ENABLE_THINKING}");
    }
    Ok(())
}

pub(super) fn start_receipt(path: Option<&Path>) -> Result<Option<Output>> {
    path.map(|path| Output::create("--receipt", path)).transpose()
}
