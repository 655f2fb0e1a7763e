//! The grammar of a reply that must be a call, or JSON, or whose calls must fit their schemas.

use serde_json::{Value, json};

use super::lark::Lark;
use super::literal::GEMMA_QUOTE;
use super::members::{Kind, Member, members};
use super::{CallForm, Tool};
use crate::{Style, Thinking, Tokenizer};

/// In one reply. A small model may otherwise call for ever.
const MAX_CALLS: usize = 16;
const MISTRAL_ID: &str = "/[A-Za-z0-9]{9}/";
/// What follows a tool's name.
const HARMONY_HEADER_END: &str =
    r"/(<\|channel\|>commentary)?( json| ?<\|constrain\|> ?json)?<\|message\|>/";

/// What a reply may consist of.
#[derive(Clone, Copy, Debug)]
pub struct ReplyGrammar<'a> {
    /// How it starts.
    pub thinking: Thinking,
    /// The schema of an answer. Without one, an answer is free text.
    pub schema: Option<&'a Value>,
    /// How it writes calls.
    pub form: CallForm,
    /// What it may call.
    pub tools: &'a [Tool],
    /// It gives no answer.
    pub must_call: bool,
    /// It makes at most one call.
    pub one_call: bool,
}

impl ReplyGrammar<'_> {
    /// The grammar's source in Lark, for a model with this tokenizer.
    pub fn write(&self, tokenizer: &Tokenizer) -> String {
        let mut lark = Lark::new(tokenizer);
        let (mut thought, thought_rules) = self.thinking.grammar();
        if let Thinking::Possible(style) = self.thinking
            && self.is_free_text()
            && style != Style::Harmony
        {
            // Free text could go on through the opening tag, and only a lazy rule ends it there.
            let opening = lark.rule("[lazy]", &format!(r"/\s*/ {}", json!(style.tags()[0])));
            thought = format!("({opening} thought)?");
        }
        let mut choices = Vec::new();
        if !self.must_call {
            let answer = self.schema.map_or("TEXT".to_owned(), |schema| lark.json(schema));
            choices.push(format!("{} {answer}", self.thinking.before_answer()));
        }
        if !self.tools.is_empty() {
            choices.push(self.calls(&mut lark));
        }
        let choices = choices.join(" | ");
        format!("start: {thought} ({choices})\n{thought_rules}TEXT: /(.|\\n)*/\n{}", lark.rules)
    }

    fn is_free_text(&self) -> bool {
        !self.must_call && self.schema.is_none()
    }

    /// The calls, and any text before them.
    fn calls(&self, lark: &mut Lark) -> String {
        let tag = self.form.openings()[0];
        // `start` is an expression of the grammar, and the other two are text.
        let (start, between, end) = match self.form {
            CallForm::Json | CallForm::Xml => ("", "\n<tool_call>", ""),
            CallForm::Mistral | CallForm::Gemma4 => ("", tag, ""),
            CallForm::MistralList => (r#"" "? "[""#, ", ", "]"),
            CallForm::Lfm2 => (r#""[""#, ", ", "]<|tool_call_end|>"),
            CallForm::Harmony | CallForm::Llama3 => ("", "", ""),
        };
        let opening = match self.form {
            CallForm::Harmony => self.harmony_opening(lark),
            CallForm::Llama3 => format!("({})?", lark.literal(tag)),
            _ if self.is_free_text() => lark.text_until(tag),
            _ => lark.literal(tag),
        };
        let each: Vec<_> = self.tools.iter().map(|tool| self.call(tool, lark)).collect();
        let call = lark.rule("", &each.join(" | "));
        let more = if self.one_call || between.is_empty() {
            String::new()
        } else {
            format!("({} {call}){{0,{}}}", lark.literal(between), MAX_CALLS - 1)
        };
        format!("{opening} {start} {call} {more} {}", lark.literal(end))
    }

    /// A header up to its tool's name. Where text is allowed, a message to the user may come first.
    fn harmony_opening(&self, lark: &Lark) -> String {
        let has_messages = self.thinking.style() == Some(Style::Harmony) && self.is_free_text();
        let preamble =
            if has_messages { r#"("<|channel|>commentary<|message|>" thought)?"# } else { "" };
        let channels = ["<|channel|>commentary", "<|channel|>analysis", ""].into_iter();
        format!("{preamble} {}", lark.one_of(channels.map(|it| format!("{it} to=functions."))))
    }

    /// One call, after its opening tag.
    fn call(&self, tool: &Tool, lark: &mut Lark) -> String {
        let Tool { name, parameters, .. } = tool;
        let quoted = json!(name);
        let in_own_form = self.arguments_in_own_form(parameters, lark);
        let (before, after) = match (self.form, &in_own_form) {
            (CallForm::Xml, Some(_)) => (
                lark.literal(&format!("\n<function={name}>\n")),
                lark.literal("</function>\n</tool_call>"),
            ),
            (CallForm::Json | CallForm::Xml, _) => (
                lark.literal(&format!("\n{{\"name\": {quoted}, \"arguments\": ")),
                lark.literal("}\n</tool_call>"),
            ),
            (CallForm::Mistral, _) => {
                let name = lark.literal(name);
                let id = lark.literal("[CALL_ID]");
                let arguments = lark.literal("[ARGS]");
                (format!("{name} ({id} {MISTRAL_ID})? {arguments}"), String::new())
            }
            (CallForm::MistralList, _) => (
                lark.literal(&format!("{{\"name\": {quoted}, \"arguments\": ")),
                format!(r#"(", \"id\": \"" {MISTRAL_ID} "\"")? "}}""#),
            ),
            (CallForm::Gemma4, Some(_)) => {
                (lark.literal(&format!("call:{name}{{")), lark.literal("}<tool_call|>"))
            }
            (CallForm::Gemma4, None) => {
                (lark.literal(&format!("call:{name}")), lark.literal("<tool_call|>"))
            }
            (CallForm::Lfm2, Some(_)) => (lark.literal(&format!("{name}(")), lark.literal(")")),
            (CallForm::Lfm2, None) => (lark.literal(&format!("{name}(**")), lark.literal(")")),
            (CallForm::Harmony, _) => {
                (format!("{} {HARMONY_HEADER_END}", lark.literal(name)), String::new())
            }
            (CallForm::Llama3, _) => (self.llama3_start(name, lark), lark.literal("}")),
        };
        let arguments = in_own_form.unwrap_or_else(|| lark.json(parameters));
        format!("{before} {arguments} {after}")
    }

    /// No tag sets this form apart from an answer, and the lexer cannot go back once it has chosen.
    fn llama3_start(&self, name: &str, lark: &mut Lark) -> String {
        if self.is_free_text() {
            let name = regex_syntax::escape(name).replace('/', "\\/");
            let start = format!(
                r#"/\s*\{{\s*("type"\s*:\s*"function"\s*,\s*)?"name"\s*:\s*"{name}"\s*,\s*"(parameters|arguments)"\s*:/"#
            );
            return lark.rule("[lazy]", &start) + r#" " "?"#;
        }
        // Cut as JSON's own grammar cuts it, so that both readings last until they differ.
        let name = json!(name).to_string();
        ["{", "\"name\"", ": ", &name, ", ", "\"parameters\"", ": "]
            .map(|it| lark.literal(it))
            .join(" ")
    }

    /// `None` where the arguments are one JSON object: in most forms, and for an intricate schema.
    fn arguments_in_own_form(&self, parameters: &Value, lark: &mut Lark) -> Option<String> {
        let (separator, write_member): (_, fn(&Member, &mut Lark) -> String) = match self.form {
            CallForm::Xml => ("", xml_member),
            CallForm::Gemma4 => (",", gemma4_member),
            CallForm::Lfm2 => (", ", python_member),
            _ => return None,
        };
        let mut members = members(parameters)?;
        match self.form {
            CallForm::Xml if members.iter().any(|member| member.kind.is_none()) => return None,
            // Its template sorts them.
            CallForm::Gemma4 => members.sort_by_key(|member| member.name.to_lowercase()),
            _ => {}
        }
        // Built from the last member back. `list` is the members from this one on, and `rest` is
        // the same after an earlier member, where each needs a separator.
        let separator = lark.literal(separator);
        let mut list = "\"\"".to_owned();
        let mut rest = String::new();
        for member in members.iter().rev() {
            let own = write_member(member, lark);
            let own = lark.rule("", &own);
            if member.is_required {
                list = lark.rule("", &format!("{own} {rest}"));
                rest = lark.rule("", &format!("({separator} {own}) {rest}"));
            } else {
                list = lark.rule("", &format!("{own} {rest} | {list}"));
                rest = lark.rule("", &format!("({separator} {own})? {rest}"));
            }
        }
        Some(list)
    }
}

fn xml_member(member: &Member, lark: &mut Lark) -> String {
    let end = lark.literal("\n</parameter>");
    let value = match &member.kind {
        Some(Kind::Text { .. }) => lark.text_until("</parameter>"),
        Some(Kind::Choice { texts, or_null }) => {
            let texts = texts.iter().copied().chain(or_null.then_some("null"));
            lark.one_of(texts.map(|text| format!("{text}\n</parameter>")))
        }
        _ => format!("{} {end}", json_or_python(member, lark)),
    };
    format!("{} {value} \"\\n\"", lark.literal(&format!("<parameter={}>\n", member.name)))
}

fn gemma4_member(member: &Member, lark: &mut Lark) -> String {
    let (value, or_null) = match &member.kind {
        Some(Kind::Text { or_null }) => {
            (format!("{} {}", lark.literal(GEMMA_QUOTE), lark.text_until(GEMMA_QUOTE)), *or_null)
        }
        Some(Kind::Choice { texts, or_null }) => {
            (lark.one_of(texts.iter().map(|it| [GEMMA_QUOTE, it, GEMMA_QUOTE].concat())), *or_null)
        }
        _ => (lark.json(&member.schema), false),
    };
    let null = if or_null { r#" | "null""# } else { "" };
    format!("{} ({value}{null})", lark.literal(&format!("{}:", member.name)))
}

fn python_member(member: &Member, lark: &mut Lark) -> String {
    format!("{} {}", lark.literal(&format!("{}=", member.name)), json_or_python(member, lark))
}

fn json_or_python(member: &Member, lark: &mut Lark) -> String {
    let python = match &member.kind {
        Some(Kind::Json { words }) => words.iter().map(|word| format!(" | \"{word}\"")).collect(),
        Some(Kind::Text { .. }) => r" | /'([^'\\\n]|\\.)*'/".to_owned(),
        _ => String::new(),
    };
    format!("({}{python})", lark.json(&member.schema))
}
