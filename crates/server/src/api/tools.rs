//! The fields about tools.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::Conversation;

use super::json::{self, Object};
use super::schema::check_size;
use crate::error::{ApiError, ApiResult};

const MAX_TOOLS: usize = 512;
const MAX_NAME_BYTES: usize = 128;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolFields {
    tools: Vec<Value>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
}

#[derive(Deserialize)]
struct ChatTool {
    r#type: String,
    function: Option<Value>,
}

/// A tool of the Responses API or of Anthropic's, or the `function` of a chat's.
#[derive(Deserialize)]
struct Function {
    r#type: Option<String>,
    name: Option<String>,
    description: Option<Value>,
    #[serde(alias = "input_schema")]
    parameters: Option<Object>,
    #[serde(default)]
    strict: bool,
}

/// What the model may do with its tools.
#[derive(Default)]
pub(super) struct Choice {
    pub(super) hides_tools: bool,
    pub(super) must_call: bool,
    pub(super) one_call: bool,
    pub(super) allowed: Option<Vec<String>>,
}

impl Choice {
    /// The Responses API has the same choices as a chat, with one level of objects less.
    pub(super) fn of_openai(body: &Object) -> ApiResult<Self> {
        let fields: ToolFields = json::read(body)?;
        let given = fields.tool_choice.unwrap_or(json!("auto"));
        let name =
            |tool: &Value| Some(tool.get("function").unwrap_or(tool)["name"].as_str()?.to_owned());
        let listed = given.get("allowed_tools").unwrap_or(&given);
        let mut one_call = fields.parallel_tool_calls == Some(false);
        let (mode, allowed) = match (name(&given), listed["tools"].as_array()) {
            (Some(name), _) => {
                one_call = true;
                (Some("required"), Some(vec![name]))
            }
            (None, Some(tools)) => {
                let names: Option<Vec<_>> = tools.iter().map(name).collect();
                (listed["mode"].as_str().filter(|_| names.is_some()), names)
            }
            (None, None) => (given.as_str(), None),
        };
        let Some(mode @ ("none" | "auto" | "required")) = mode else {
            let problem =
                format!("must be none, auto, required, a function or allowed_tools, not {given}");
            return Err(ApiError::invalid("tool_choice", problem));
        };
        Ok(Self { hides_tools: mode == "none", must_call: mode == "required", one_call, allowed })
    }
}

/// Puts tools in a chat's form, and what may be done with them, into a conversation.
pub(super) fn offer(chat: &mut Conversation, tools: Vec<Value>, choice: Choice) -> ApiResult<()> {
    let is_offered = |name: &String| tools.iter().any(|tool| tool["function"]["name"] == *name);
    if choice.must_call && tools.is_empty() || !choice.allowed.iter().flatten().all(is_offered) {
        return Err(ApiError::invalid("tool_choice", "asks for a tool that is not in tools"));
    }
    chat.tools = if choice.hides_tools { Vec::new() } else { tools };
    let reply = chat.reply.get_or_insert_default();
    reply.must_call = choice.must_call;
    reply.one_call = choice.one_call;
    reply.allowed_tools = choice.allowed;
    Ok(())
}

fn listed(body: &Object) -> ApiResult<Vec<Value>> {
    check_size(body, "tools")?;
    let ToolFields { tools, .. } = json::read(body)?;
    if tools.len() > MAX_TOOLS {
        let problem = format!("has {} tools; the limit is {MAX_TOOLS}", tools.len());
        return Err(ApiError::invalid("tools", problem));
    }
    Ok(tools)
}

/// A chat's tools, which the template gets just as they came.
pub(super) fn of_chat(body: &Object) -> ApiResult<Vec<Value>> {
    let tools = listed(body)?;
    json::each("tools", tools.clone(), |tool: ChatTool| {
        check_type(&tool.r#type, "function")?;
        let function = tool.function.ok_or_else(|| ApiError::missing("function"))?;
        json::nested("function", function, Function::into_chat_form)
    })?;
    Ok(tools)
}

/// The tools of an API that lists bare functions, and calls their type `kind`.
pub(super) fn of_functions(body: &Object, kind: &str) -> ApiResult<Vec<Value>> {
    json::each("tools", listed(body)?, |function: Function| {
        check_type(function.r#type.as_deref().unwrap_or(kind), kind)?;
        function.into_chat_form()
    })
}

fn check_type(given: &str, wanted: &str) -> ApiResult<()> {
    if given != wanted {
        let problem =
            format!("is {given:?}, but can only be {wanted:?}: turn that tool off in the client");
        return Err(ApiError::unsupported("type", problem));
    }
    Ok(())
}

impl Function {
    fn into_chat_form(self) -> ApiResult<Value> {
        let name = self.name.ok_or_else(|| ApiError::missing("name"))?;
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !(is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())) {
            let problem = format!("must be 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` or `.`");
            return Err(ApiError::invalid("name", problem));
        }
        let described = self.parameters.as_ref().and_then(|schema| schema.get("type"));
        if self.strict && described.is_some_and(|it| it != "object") {
            return Err(ApiError::invalid("parameters", "must describe an object"));
        }
        let fields = [
            ("name", Some(name.into())),
            ("description", self.description),
            ("parameters", self.parameters.map(Value::Object)),
            ("strict", self.strict.then_some(true.into())),
        ];
        let function: Value = fields.into_iter().filter_map(|(key, it)| Some((key, it?))).collect();
        Ok(json!({ "type": "function", "function": function }))
    }
}
