//! What a conversation asks of its reply: a parser for the parts, and a grammar where one is needed.

use serde_json::{Value, json};
use trefoil_text::{CallForm, ReplyGrammar, ReplyParser, Thinking, Tool};

use super::LoadedModel;
use crate::sample::constraint::Constrainer;
use crate::types::permits::Interruption;
use crate::types::{Constraint, Conversation, Error, ReplyForm, Result};

/// A [`ReplyForm`], for one model and one prompt.
pub(crate) struct ReplyPlan<'a> {
    loaded: &'a LoadedModel,
    asked: &'a ReplyForm,
    thinking: Thinking,
    call_form: CallForm,
    /// Those that may be called.
    tools: Vec<Tool>,
}

impl<'a> ReplyPlan<'a> {
    pub(crate) fn new(
        loaded: &'a LoadedModel,
        conversation: &Conversation,
        asked: &'a ReplyForm,
        prompt: &[u32],
    ) -> Result<Self> {
        let tools: Option<Vec<_>> = conversation.tools.iter().map(Tool::from_json).collect();
        let mut tools = tools.ok_or_else(|| Error::invalid("tools", "must each have a name"))?;
        if let Some(allowed) = &asked.allowed_tools {
            tools.retain(|tool| allowed.contains(&tool.name));
        }
        if asked.must_call && tools.is_empty() {
            return Err(Error::invalid("tool_choice", "asks for a tool that is not in tools"));
        }
        let source = loaded.template_source_for(conversation);
        let tokenizer = &loaded.checkpoint.text.tokenizer;
        let thinking = match conversation.messages.last() {
            Some(last) if conversation.continue_final_message && !last.content.is_empty() => {
                if asked.schema.is_some() {
                    let problem = "cannot go with a schema, which binds an answer from its start";
                    return Err(Error::invalid("continue_final_message", problem));
                }
                Thinking::within(source, &last.content)
            }
            _ => Thinking::after(source, prompt, |id| tokenizer.token_bytes(id)),
        };
        let call_form = match tools.is_empty() {
            true => CallForm::Json,
            false => loaded.template_for(conversation)?.tool_use().form,
        };
        Ok(Self { loaded, asked, thinking, call_form, tools })
    }

    pub(crate) fn parser(&self) -> ReplyParser {
        ReplyParser::new(self.thinking, self.call_form, self.tools.clone().into())
    }

    /// Whether the reply needs a grammar.
    pub(crate) fn is_bound(&self) -> bool {
        let ReplyForm { must_call, one_call, schema, .. } = self.asked;
        *must_call || schema.is_some() || self.tools.iter().any(|tool| *one_call || tool.strict)
    }

    /// Only a strict tool's schema can be refused. Another is held to as much of its own as can be
    /// enforced or, where even that is too much, to any object.
    pub(crate) fn compile(
        mut self,
        interruption: Interruption,
    ) -> Result<(Constraint, Constrainer)> {
        let is_refusal = |outcome: &Result<_>| matches!(outcome, Err(Error::Constraint(_)));
        let mut outcome = self.attempt(interruption);
        if is_refusal(&outcome) && !self.tools.is_empty() {
            self.loosen(interruption)?;
            outcome = self.attempt(interruption);
        }
        if is_refusal(&outcome) && self.tools.iter().any(|tool| !tool.strict) {
            let loose = self.tools.iter_mut().filter(|tool| !tool.strict);
            loose.for_each(|tool| tool.parameters = json!({ "type": "object" }));
            outcome = self.attempt(interruption);
        }
        outcome
    }

    fn attempt(&self, interruption: Interruption) -> Result<(Constraint, Constrainer)> {
        let constraint = match &self.asked.schema {
            Some(schema) if self.tools.is_empty() && self.thinking == Thinking::Never => {
                Constraint::JsonSchema(schema.clone())
            }
            schema => {
                let grammar = ReplyGrammar {
                    thinking: self.thinking,
                    schema: schema.as_ref(),
                    form: self.call_form,
                    tools: &self.tools,
                    must_call: self.asked.must_call,
                    one_call: self.asked.one_call,
                };
                Constraint::Lark(grammar.write(&self.loaded.checkpoint.text.tokenizer))
            }
        };
        let constrainer = self.loaded.compiler()?.compile(&constraint, interruption)?;
        Ok((constraint, constrainer))
    }

    fn loosen(&mut self, interruption: Interruption) -> Result<()> {
        let schemas: Vec<Value> = self.tools.iter().map(|tool| tool.parameters.clone()).collect();
        let loosened = self.loaded.compiler()?.loosen(schemas, interruption)?;
        for (tool, (schema, fault)) in self.tools.iter_mut().zip(loosened) {
            match fault.filter(|_| tool.strict) {
                Some(fault) => {
                    let message = format!("the tool {} is strict, and {fault}", tool.name);
                    return Err(Error::Constraint(trefoil_text::one_line(&message)));
                }
                None => tool.parameters = schema,
            }
        }
        Ok(())
    }
}
