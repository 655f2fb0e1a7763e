//! Schemas, tool calls and thinking. The tiny model knows none of them, so all that it gets right
//! here is the grammar's doing.

use serde_json::{Value, json};
use trefoil::Template;

use crate::client::*;

const TEMPLATE: &str = "\
    {% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}\
    {% for message in messages %}{{ message.content }}\
    {% for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}\
    {% endfor %}\
    {% if enable_thinking is true %}<think>{% elif enable_thinking is false %}<think></think>{% endif %}";

fn server() -> Running {
    Running::tiny(|config| config.options.template = Template::Jinja(TEMPLATE.to_owned()))
}

fn schema() -> Value {
    json!({
        "type": "object", "properties": { "to": { "enum": ["Bath", "Kent"] } },
        "required": ["to"], "additionalProperties": false,
    })
}

fn assert_fits_schema(json: &Value) {
    let value: Value = serde_json::from_str(json.as_str().unwrap()).unwrap();
    assert!([json!({ "to": "Bath" }), json!({ "to": "Kent" })].contains(&value), "{value}");
}

fn with_tools(more: Value) -> Value {
    let tools = json!([
        { "type": "function", "function": { "name": "wait" } },
        { "type": "function", "function": { "name": "travel", "parameters": schema() } },
    ]);
    with(chat(json!({ "tools": tools, "max_tokens": 300 })), more)
}

#[test]
fn a_reply_fits_its_response_format() {
    let format =
        json!({ "type": "json_schema", "json_schema": { "name": "trip", "schema": schema() } });
    let ask = chat(json!({ "response_format": format }));
    let plain = Running::tiny(|_| ());
    for server in [&plain, &server()] {
        let choice = server.choice(CHAT, &with(ask.clone(), json!({ "enable_thinking": false })));
        assert_fits_schema(&choice["message"]["content"]);
        assert_eq!(choice["finish_reason"], "stop");
    }
    let object = completion(json!({ "response_format": { "type": "json_object" } }));
    assert!(plain.choice(COMPLETE, &object)["text"].as_str().unwrap().starts_with('{'));
}

#[test]
fn a_named_or_required_tool_is_called() {
    let server = server();
    let named = json!({ "type": "function", "function": { "name": "travel" } });
    let ask = with_tools(json!({ "tool_choice": named, "enable_thinking": false }));
    let choice = server.choice(CHAT, &ask);
    let message = &choice["message"];
    let call = &choice["message"]["tool_calls"][0];
    assert_eq!([&choice["finish_reason"], &call["function"]["name"]], ["tool_calls", "travel"]);
    assert_fits_schema(&call["function"]["arguments"]);
    assert!(message["content"].is_null());

    let chunks = server.post(CHAT, &with(ask.clone(), json!({ "stream": true }))).chunks();
    let arguments = joined(&chunks, "/delta/tool_calls/0/function/arguments");
    assert_eq!(arguments, call["function"]["arguments"]);
    assert_eq!(joined(&chunks, "/delta/content"), "");
    let required = server.choice(CHAT, &with(ask, json!({ "tool_choice": "required" })));
    assert!(required["message"]["tool_calls"][0]["id"].is_string(), "{required}");

    // The template sees the arguments as an object again.
    let result = json!({ "role": "tool", "tool_call_id": call["id"], "content": "!" });
    let ids = server.post("/tokenize", &json!({ "messages": [message, result] })).json();
    let text =
        library().detokenize(&serde_json::from_value::<Vec<_>>(ids["tokens"].clone()).unwrap());
    assert!(text.contains(r#""arguments": {"to": ""#) && text.ends_with('!'), "{text}");
}

#[test]
fn a_grammar_that_only_binds_calls_leaves_text_free() {
    let server = server();
    let text = |more| {
        let ask = with(with_tools(more), json!({ "max_tokens": 20 }));
        server.choice(CHAT, &ask)["message"].take()
    };
    assert_eq!(text(json!({ "parallel_tool_calls": false })), text(json!({})));
}

#[test]
fn a_thought_that_the_template_opens_is_reasoning_content() {
    let server = server();
    let ask =
        chat(json!({ "max_tokens": 12, "chat_template_kwargs": { "enable_thinking": true } }));
    let message = server.choice(CHAT, &ask)["message"].take();
    assert_eq!(message["content"], "");
    let chunks = server.post(CHAT, &with(ask.clone(), json!({ "stream": true }))).chunks();
    assert_eq!(joined(&chunks, "/delta/reasoning_content"), message["reasoning_content"]);

    // A schema binds the answer, not the thought.
    let format = json!({ "response_format": { "type": "json_object" } });
    assert_eq!(server.choice(CHAT, &with(ask.clone(), format))["message"], message);
    let off = server.choice(CHAT, &with(ask, json!({ "enable_thinking": false })));
    assert!(off["message"]["reasoning_content"].is_null() && off["message"]["content"] != "");
}
