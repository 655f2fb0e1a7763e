//! How a prompt becomes token ids.

use trefoil_text::{Chat, ChatTemplate, LLAMA3_TEMPLATE};

use super::LoadedModel;
use crate::types::sync::get_or_try_init;
use crate::types::{Conversation, Error, Prompt, Result, Template};

impl LoadedModel {
    pub(crate) fn template_source(&self) -> Option<&str> {
        match &self.options.template {
            Template::Auto => self.checkpoint.text.template.as_deref(),
            Template::Raw => None,
            Template::Llama3 => Some(LLAMA3_TEMPLATE),
            Template::Jinja(source) => Some(source),
        }
    }

    /// The ids of a prompt that is neither empty nor longer than the context.
    pub(crate) fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        let text = &self.checkpoint.text;
        let mut ids = match prompt {
            Prompt::Text(_) if !self.checkpoint.spec.generates => self.frame_input(prompt)?.ids,
            Prompt::Text(prompt) => {
                self.check_may_fit(prompt)?;
                let ids = text.tokenizer.encode(prompt).map_err(Error::text)?;
                text.bos.filter(|_| text.add_bos).into_iter().chain(ids).collect()
            }
            Prompt::Chat(conversation) => self.encode_chat(conversation)?,
            Prompt::Ids(ids) => ids.clone(),
        };
        if ids.is_empty() {
            ids.push(text.bos.ok_or(Error::EmptyPrompt)?);
        }
        self.check_fits(ids.len())?;
        self.check_ids(ids.iter().copied())?;
        Ok(ids)
    }

    fn compile_template(&self) -> Result<ChatTemplate> {
        let source = self.template_source().ok_or(Error::NoChatTemplate)?;
        self.checkpoint.text.compile(source).map_err(Error::text)
    }

    fn encode_chat(&self, conversation: &Conversation) -> Result<Vec<u32>> {
        let text = &self.checkpoint.text;
        let template = get_or_try_init(&self.template, || self.compile_template())?;
        let mut chat = Chat::new(&conversation.messages);
        chat.tools = &conversation.tools;
        chat.variables = conversation.variables.clone();
        conversation.messages.last().map_or(Ok(()), |last| self.check_may_fit(&last.content))?;
        let rendered = template.render(&chat).map_err(Error::text)?;
        self.check_may_fit(&rendered)?;
        let mut ids = template.encode(&text.tokenizer, &chat, &rendered).map_err(Error::text)?;
        // A model that wants BOS gets exactly one, whether or not its template writes it.
        if let Some(bos) = text.bos.filter(|bos| text.add_bos && ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
        Ok(ids)
    }

    /// Refuses a text that cannot fit, without the time and memory that tokenizing it would take.
    fn check_may_fit(&self, text: &str) -> Result<()> {
        let tokens = self.checkpoint.text.tokenizer.min_tokens(text.len());
        let context = self.budget.context;
        match tokens <= context {
            true => Ok(()),
            false => Err(Error::PromptTooLong { tokens, at_least: true, context }),
        }
    }
}
