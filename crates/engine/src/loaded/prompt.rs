//! How a prompt becomes token ids.

use trefoil_text::{Chat, ChatTemplate, Infill, LLAMA3_TEMPLATE};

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
                self.check_may_fit(prompt.len())?;
                let ids = text.tokenizer.encode(prompt).map_err(Error::text)?;
                text.bos.filter(|_| text.add_bos).into_iter().chain(ids).collect()
            }
            Prompt::Special(prompt) => {
                self.check_may_fit(prompt.len())?;
                self.with_one_bos(text.tokenizer.encode_special(prompt).map_err(Error::text)?)
            }
            Prompt::Chat(conversation) => self.with_one_bos(self.encode_chat(conversation)?),
            Prompt::Infill(infill) => self.with_one_bos(self.encode_infill(infill)?),
            Prompt::Ids(ids) => ids.clone(),
        };
        if ids.is_empty() {
            ids.push(text.bos.ok_or(Error::EmptyPrompt)?);
        }
        self.check_fits(ids.len())?;
        self.check_ids(ids.iter().copied())?;
        Ok(ids)
    }

    /// A model that wants BOS gets exactly one, whether or not the prompt's text has it.
    fn with_one_bos(&self, mut ids: Vec<u32>) -> Vec<u32> {
        let text = &self.checkpoint.text;
        if let Some(bos) = text.bos.filter(|bos| text.add_bos && ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
        ids
    }

    /// The model's separate template for tools, if it has one and the conversation offers any.
    fn tool_template_source(&self, conversation: &Conversation) -> Option<&str> {
        let applies = self.options.template == Template::Auto && !conversation.tools.is_empty();
        self.checkpoint.text.tool_template.as_deref().filter(|_| applies)
    }

    pub(super) fn template_source_for(&self, conversation: &Conversation) -> Option<&str> {
        self.tool_template_source(conversation).or(self.template_source())
    }

    pub(super) fn template_for(&self, conversation: &Conversation) -> Result<&ChatTemplate> {
        let source = self.template_source_for(conversation).ok_or(Error::NoChatTemplate)?;
        let compiled = match self.tool_template_source(conversation) {
            Some(_) => &self.tool_template,
            None => &self.template,
        };
        get_or_try_init(compiled, || {
            let template = self.checkpoint.text.compile(source).map_err(Error::text)?;
            Ok(template.with_date(self.options.date.as_deref()))
        })
    }

    fn encode_chat(&self, conversation: &Conversation) -> Result<Vec<u32>> {
        let template = self.template_for(conversation)?;
        let last = conversation.messages.last();
        if conversation.continue_final_message && last.is_none_or(|last| last.role != "assistant") {
            let problem = "needs the last message to be the assistant's";
            return Err(Error::invalid("continue_final_message", problem));
        }
        let chat = Chat {
            tools: &conversation.tools,
            variables: conversation.variables.clone(),
            continue_final_message: conversation.continue_final_message,
            adapts: conversation.reply.is_some(),
            ..Chat::new(&conversation.messages)
        };
        self.check_may_fit(last.map_or(0, |last| last.content.len()))?;
        let rendered = template.render(&chat).map_err(Error::text)?;
        self.check_may_fit(rendered.len())?;
        template.encode(&self.checkpoint.text.tokenizer, &chat, &rendered).map_err(Error::text)
    }

    fn encode_infill(&self, infill: &Infill) -> Result<Vec<u32>> {
        let files: usize = infill.files.iter().map(|(name, text)| name.len() + text.len()).sum();
        self.check_may_fit(files + infill.prefix.len() + infill.suffix.len())?;
        let ids = self.checkpoint.text.tokenizer.encode_infill(infill).map_err(Error::text)?;
        ids.ok_or_else(|| {
            Error::invalid("model", "has no fill-in-the-middle tokens; use a code model")
        })
    }

    /// Refuses a text that cannot fit, without the time and memory that tokenizing it would take.
    fn check_may_fit(&self, bytes: usize) -> Result<()> {
        let tokens = self.checkpoint.text.tokenizer.min_tokens(bytes);
        let context = self.budget.context;
        match tokens <= context {
            true => Ok(()),
            false => Err(Error::PromptTooLong { tokens, at_least: true, context }),
        }
    }
}
