//! Finding out what a template knows of tools, by having it lay out a call.

use serde_json::{Value, json};

use super::{Chat, ChatTemplate, Message};
use crate::tools::{CallForm, Cursor, Tool};

const QUESTION: &str = "Which tool is it";
const INSTRUCTION: &str = "Heed this instruction";
const NAME: &str = "probed_tool";
const ARGUMENT: &str = "A probing argument";
const RESULT: &str = "A probing result";

/// What a template does by itself. The rest is done for it, in the messages' text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToolUse {
    /// How the model is to write its calls.
    pub form: CallForm,
    /// It shows the tools, and the model answers in a form that we read.
    pub shows_tools: bool,
    /// It shows earlier calls.
    pub shows_calls: bool,
    pub(super) shows_several_calls: bool,
    pub(super) shows_results: bool,
    pub(super) shows_system: bool,
}

impl ChatTemplate {
    /// What it knows of tools. The first call renders it a few times.
    pub fn tool_use(&self) -> ToolUse {
        *self.tool_use.get_or_init(|| self.probe())
    }

    fn probe(&self) -> ToolUse {
        let tools = probe_tools();
        // A template that fails shows nothing.
        let render = |messages: &[Message]| {
            self.render(&Chat { tools: &tools, ..Chat::new(messages) }).unwrap_or_default()
        };
        let prompt = render(&exchange(0));
        let [with_one, with_two] = [1, 2].map(|calls| render(&exchange(calls)));
        let count = |form, text: &str| count_calls(form, text, &prompt, &tools[0]);

        let shows_calls = with_one.contains(ARGUMENT);
        let form = if !prompt.contains(NAME) {
            None
        } else if shows_calls {
            CallForm::ALL.into_iter().find(|&form| count(form, &with_one) == 1)
        } else if prompt.contains("<tool_call>") {
            Some(CallForm::Json)
        } else {
            // LFM2's first templates leave it to the caller to write calls.
            prompt.contains("List of tools: ").then_some(CallForm::Lfm2)
        };
        let instructed = [Message::system(INSTRUCTION), Message::user(QUESTION)];
        ToolUse {
            form: form.unwrap_or(CallForm::Json),
            shows_tools: form.is_some(),
            shows_calls: form.is_some() && shows_calls,
            shows_several_calls: !shows_calls || form.is_none_or(|it| count(it, &with_two) == 2),
            shows_results: form.is_some() && with_one.contains(RESULT),
            shows_system: self
                .render(&Chat::new(&instructed))
                .is_ok_and(|it| it.contains(INSTRUCTION)),
        }
    }
}

pub(super) fn probe_tools() -> [Value; 1] {
    let argument = json!({ "type": "string", "description": "Any text" });
    let parameters =
        json!({ "type": "object", "properties": { "text": argument }, "required": ["text"] });
    let function = json!({ "name": NAME, "description": "A tool", "parameters": parameters });
    [json!({ "type": "function", "function": function })]
}

/// A question, and then this many calls with their results.
pub(super) fn exchange(calls: usize) -> Vec<Message> {
    let ids = (0..calls).map(|index| format!("probecal{index}"));
    let function = json!({ "name": NAME, "arguments": { "text": ARGUMENT } });
    let call = |id| json!({ "id": id, "type": "function", "function": function });
    let tool_calls = Some(ids.clone().map(call).collect());
    let caller = (calls > 0).then(|| Message { tool_calls, ..Message::assistant("") });
    let results =
        ids.map(|id| Message { name: Some(NAME.to_owned()), ..Message::tool(id, RESULT) });
    [Message::user(QUESTION)].into_iter().chain(caller).chain(results).collect()
}

/// How many of the probe's calls can be read back from `text`, which goes on from `prompt`.
fn count_calls(form: CallForm, text: &str, prompt: &str, tool: &Value) -> usize {
    let tools = Vec::from_iter(Tool::from_json(tool));
    let mut rest = text.rsplit_once(QUESTION).unwrap_or_default().1;
    let first_opening = |text: &str| form.openings().iter().filter_map(|it| text.find(it)).min();
    let mut next = match form {
        CallForm::Llama3 => {
            let opening = prompt.rsplit_once(QUESTION).unwrap_or_default().1;
            rest.starts_with(opening).then_some(opening.len())
        }
        _ => first_opening(rest),
    };
    let mut count = 0;
    while let Some(at) = next {
        let mut cursor = Cursor { rest: &rest[at..], is_last: true };
        let Ok(calls) = form.read(&mut cursor, &tools) else { break };
        count += calls
            .iter()
            .filter(|call| call.arguments.get("text") == Some(&json!(ARGUMENT)))
            .count();
        rest = cursor.rest;
        next = first_opening(rest);
    }
    count
}
