//! Reading calls, in each form.

use serde_json::{Map, Value};

use super::cursor::{Cursor, Fault, Read};
use super::{CallForm, Tool, ToolCall, is_of_name, types};

impl CallForm {
    /// Reads the calls that follow one opening, at which `cursor` stands. There is at least one,
    /// and each is of one of `tools`.
    pub(crate) fn read(self, cursor: &mut Cursor, tools: &[Tool]) -> Read<Vec<ToolCall>> {
        let mut reader = Reader { form: self, cursor, tools };
        let calls = match self {
            Self::Json | Self::Xml => reader.in_tool_call_tags()?,
            Self::Mistral => vec![reader.mistral()?],
            Self::MistralList => {
                reader.cursor.expect("[TOOL_CALLS]")?;
                reader.json_calls()?
            }
            Self::Gemma4 => vec![reader.gemma4()?],
            Self::Lfm2 => reader.lfm2()?,
            Self::Harmony => vec![reader.harmony()?],
            Self::Llama3 => vec![reader.llama3()?],
        };
        if calls.is_empty() { Err(Fault::Malformed) } else { Ok(calls) }
    }
}

struct Reader<'r, 'text> {
    form: CallForm,
    cursor: &'r mut Cursor<'text>,
    tools: &'r [Tool],
}

impl<'r> Reader<'r, '_> {
    fn tool(&self, name: &str) -> Read<&'r Tool> {
        self.tools.iter().find(|tool| tool.name == name).ok_or(Fault::Malformed)
    }

    fn named_tool(&mut self) -> Read<&'r Tool> {
        let name = self.cursor.word(is_of_name)?;
        self.tool(name)
    }

    fn call(&self, tool: &Tool, arguments: Value, id: Option<&str>) -> Read<ToolCall> {
        let arguments = match arguments {
            Value::Object(arguments) => arguments,
            Value::Null => Map::new(),
            // As OpenAI's API has them, which some models learnt.
            Value::String(json) => serde_json::from_str(&json).map_err(|_| Fault::Malformed)?,
            _ => return Err(Fault::Malformed),
        };
        Ok(ToolCall { id: self.form.id(id), name: tool.name.clone(), arguments })
    }

    fn json_call(&self, json: &Value) -> Read<ToolCall> {
        let tool = self.tool(json["name"].as_str().unwrap_or_default())?;
        let arguments = json.get("arguments").unwrap_or(&json["parameters"]);
        self.call(tool, arguments.clone(), json["id"].as_str())
    }

    fn json_calls(&mut self) -> Read<Vec<ToolCall>> {
        match self.cursor.json()? {
            Value::Array(calls) => calls.iter().map(|call| self.json_call(call)).collect(),
            call => Ok(vec![self.json_call(&call)?]),
        }
    }

    /// A model that was taught XML also knows the JSON of its forerunners.
    fn in_tool_call_tags(&mut self) -> Read<Vec<ToolCall>> {
        self.cursor.expect("<tool_call>")?;
        let mut calls = Vec::new();
        while self.form == CallForm::Xml && self.cursor.eat("<function=")? {
            calls.push(self.xml_function()?);
        }
        if calls.is_empty() {
            calls = self.json_calls()?;
        }
        self.cursor.close("</tool_call>")?;
        Ok(calls)
    }

    fn xml_function(&mut self) -> Read<ToolCall> {
        let tool = self.named_tool()?;
        self.cursor.expect(">")?;
        let mut arguments = Map::new();
        while self.cursor.eat("<parameter=")? {
            let name = self.cursor.until(">")?;
            // Nothing is escaped, so a value may hold the closing tag.
            let text = self.cursor.until_followed("</parameter>", |after| {
                Ok(after.sees("<parameter=")? || after.sees("</function>")?)
            })?;
            let text = text.strip_prefix('\n').unwrap_or(text);
            let text = text.strip_suffix('\n').unwrap_or(text);
            arguments.insert(name.to_owned(), types::argument(&tool.parameters, name, text));
        }
        self.cursor.expect("</function>")?;
        self.call(tool, arguments.into(), None)
    }

    fn mistral(&mut self) -> Read<ToolCall> {
        self.cursor.expect("[TOOL_CALLS]")?;
        let tool = self.named_tool()?;
        let id = self.cursor.eat("[CALL_ID]")?.then(|| self.cursor.word(is_of_name)).transpose()?;
        self.cursor.expect("[ARGS]")?;
        let arguments = self.cursor.json()?;
        self.call(tool, arguments, id)
    }

    fn gemma4(&mut self) -> Read<ToolCall> {
        self.cursor.expect("<|tool_call>")?;
        self.cursor.expect("call:")?;
        let tool = self.named_tool()?;
        let arguments = self.cursor.object(0)?;
        self.cursor.close("<tool_call|>")?;
        self.call(tool, arguments.into(), None)
    }

    fn lfm2(&mut self) -> Read<Vec<ToolCall>> {
        self.cursor.expect("<|tool_call_start|>")?;
        self.cursor.expect("[")?;
        let written = self.cursor.list("]", python_call)?;
        self.cursor.close("<|tool_call_end|>")?;
        let call = |(name, arguments)| self.call(self.tool(name)?, arguments, None);
        written.into_iter().map(call).collect()
    }

    /// The recipient may come before the channel or after it.
    fn harmony(&mut self) -> Read<ToolCall> {
        let header = self.cursor.until("<|message|>")?;
        let (_, recipient) = header.split_once("to=functions.").ok_or(Fault::Malformed)?;
        let tool = self.tool(recipient.split(|c| !is_of_name(c)).next().unwrap_or_default())?;
        let arguments = self.cursor.json()?;
        self.cursor.eat("<|end|>")?;
        self.call(tool, arguments, None)
    }

    fn llama3(&mut self) -> Read<ToolCall> {
        self.cursor.eat("<|python_tag|>")?;
        let json = self.cursor.json()?;
        // No tag tells it from an answer in JSON, so it must start as the grammar knows a call by.
        let fields = json.as_object().into_iter().flatten();
        let fields = fields.skip_while(|&(key, value)| key == "type" && value == "function");
        let keys: Vec<_> = fields.map(|(key, _)| key.as_str()).take(2).collect();
        if !matches!(keys[..], ["name", "parameters" | "arguments"]) {
            return Err(Fault::Malformed);
        }
        self.cursor.eat(";")?;
        self.json_call(&json)
    }
}

/// The name and the arguments of `name(…)`.
fn python_call<'text>(cursor: &mut Cursor<'text>) -> Read<(&'text str, Value)> {
    let name = cursor.word(is_of_name)?;
    cursor.expect("(")?;
    let arguments = cursor.list(")", python_arguments)?;
    Ok((name, arguments.into_iter().flatten().collect()))
}

/// One argument as `name=value`, or several as `**{"name": value}`.
fn python_arguments(cursor: &mut Cursor) -> Read<Map<String, Value>> {
    if cursor.eat("**")? {
        return cursor.object(0);
    }
    let name = cursor.word(is_of_name)?;
    cursor.expect("=")?;
    let value = match cursor.string(ends_argument)? {
        Some(text) => text.into(),
        None => cursor.literal(0)?,
    };
    Ok(Map::from_iter([(name.to_owned(), value)]))
}

/// Whether another argument, another call or the end of the list comes next.
fn ends_argument(mut after: Cursor) -> Read<bool> {
    let has_comma = after.eat(",")?;
    let after_name = if after.eat(")")? {
        if after.sees("]")? {
            return Ok(true);
        }
        after.eat(",")?.then_some("(")
    } else {
        has_comma.then_some("=")
    };
    let Some(after_name) = after_name else { return Ok(false) };
    match after.word(is_of_name) {
        Err(Fault::Malformed) => Ok(false),
        name => name.and_then(|_| after.sees(after_name)),
    }
}
