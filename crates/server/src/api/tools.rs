//! The fields about tools.

use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{self, Object};
use super::schema::check_size;
use crate::error::{ApiError, ApiResult};

const MAX_TOOLS: usize = 128;
const MAX_NAME_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Tools {
    pub(super) callable: Vec<Function>,
    pub(super) must_call: bool,
    pub(super) only_one_call: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolFields {
    tools: Vec<Value>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
}

#[derive(Deserialize)]
struct Tool {
    r#type: String,
    function: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct Function {
    pub(super) name: String,
    #[serde(default)]
    pub(super) parameters: Object,
    #[serde(default)]
    pub(super) strict: bool,
}

/// What the model may call, and the tools that the template is to show.
pub(super) fn read(body: &Object) -> ApiResult<(Tools, Vec<Value>)> {
    check_size(body, "tools")?;
    let fields: ToolFields = json::read(body)?;
    if fields.tools.len() > MAX_TOOLS {
        let problem = format!("has {} tools; the limit is {MAX_TOOLS}", fields.tools.len());
        return Err(ApiError::invalid("tools", problem));
    }
    let mut shown = fields.tools.clone();
    let mut callable = json::each("tools", fields.tools, function_of)?;
    let mut only_one_call = fields.parallel_tool_calls == Some(false);
    let choice = fields.tool_choice.unwrap_or(json!("auto"));
    match (choice.as_str(), choice["function"]["name"].as_str()) {
        (Some("auto" | "required"), _) => {}
        (Some("none"), _) => {
            shown.clear();
            callable.clear();
        }
        (_, Some(name)) => {
            callable.retain(|function| function.name == name);
            only_one_call = true;
        }
        _ => {
            let problem = format!("must be none, auto, required or a function, not {choice}");
            return Err(ApiError::invalid("tool_choice", problem));
        }
    }
    let must_call = choice != "auto" && choice != "none";
    if must_call && callable.is_empty() {
        return Err(ApiError::invalid("tool_choice", "asks for a tool that is not in tools"));
    }
    Ok((Tools { callable, must_call, only_one_call }, shown))
}

fn function_of(tool: Tool) -> ApiResult<Function> {
    if tool.r#type != "function" {
        return Err(ApiError::unsupported("type", "can only be \"function\""));
    }
    json::nested("function", tool.function.ok_or_else(|| ApiError::missing("function"))?, checked)
}

/// Also fills in what the parameters' schema leaves unsaid.
fn checked(mut function: Function) -> ApiResult<Function> {
    let Function { name, parameters, .. } = &mut function;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    if !(is_plain && (1..=MAX_NAME_BYTES).contains(&name.len())) {
        let problem = format!("must be 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` or `.`");
        return Err(ApiError::invalid("name", problem));
    }
    if parameters.is_empty() {
        parameters.insert("additionalProperties".to_owned(), false.into());
    }
    if *parameters.entry("type").or_insert("object".into()) != "object" {
        return Err(ApiError::invalid("parameters", "must describe an object"));
    }
    Ok(function)
}
