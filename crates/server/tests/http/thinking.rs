//! Qwen3.5, whose prompt ends inside `<think>`. A random model that draws its tokens evenly soon
//! writes the closing tag, which is one of 300.

use serde_json::{Value, json};
use trefoil::Template;
use trefoil_server::ServedModel;

use crate::client::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/hybrid");
const END_OF_TEXT: &str = "1";
const END_OF_TURN: &str = "2";

/// The file's own template, which also shows the tools.
fn server() -> Running {
    let own = std::fs::read_to_string(format!("{FOLDER}/qwen35-hf/chat_template.jinja")).unwrap();
    let mut config = config();
    config.options.template = Template::Jinja(format!("{{{{ tools | tojson }}}}{own}"));
    let model = ServedModel::new("qwen", |options| options.load(format!("{FOLDER}/qwen35.gguf")));
    Running::start(config, vec![model]).ready()
}

fn evenly(more: Value) -> Value {
    let never_stop = json!({ END_OF_TEXT: -100, END_OF_TURN: -100 });
    let sampling = json!({
        "temperature": 2, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 1, "max_tokens": 3000,
        "logit_bias": never_stop,
    });
    with(chat(sampling), more)
}

fn schema() -> Value {
    json!({
        "type": "object", "properties": { "to": { "const": "Bath" } },
        "required": ["to"], "additionalProperties": false,
    })
}

/// The reply's message, which has a thought, and which a stream must give too.
#[track_caller]
fn thoughtful_message(server: &Running, ask: Value) -> Value {
    let message = server.choice(CHAT, &ask)["message"].take();
    let thought = message["reasoning_content"].as_str().unwrap();
    assert!(thought.len() > 20 && !thought.contains("</think>"), "{message}");
    let chunks = server.post(CHAT, &with(ask, json!({ "stream": true }))).chunks();
    assert_eq!(joined(&chunks, "/delta/reasoning_content"), thought);
    assert_eq!(joined(&chunks, "/delta/content"), message["content"].as_str().unwrap_or(""));
    message
}

#[test]
fn either_end_token_ends_a_reply_though_the_file_names_one() {
    let server = server();
    for id in [END_OF_TEXT, END_OF_TURN] {
        let ask = chat(json!({ "max_tokens": 5, "logit_bias": { id: 100 } }));
        let choice = server.choice(CHAT, &ask);
        assert_eq!([&choice["finish_reason"], &choice["message"]["content"]], ["stop", ""]);
    }
}

#[test]
fn the_closing_tag_alone_parts_the_thought_from_the_answer() {
    let server = server();
    let ask = evenly(json!({ "max_tokens": 1000 }));
    let message = thoughtful_message(&server, ask.clone());

    // The same draws from the same ids, as plain text.
    let ids = server.post("/tokenize", &json!({ "messages": ask["messages"] })).json();
    let mut plain = with(ask, json!({ "prompt": ids["tokens"] }));
    plain.as_object_mut().unwrap().remove("messages");
    let text = server.choice(COMPLETE, &plain)["text"].take();
    let (thought, answer) = text.as_str().unwrap().split_once("</think>").unwrap();
    assert_eq!(message["reasoning_content"], thought.trim());
    assert_eq!(message["content"], answer.trim_start());
}

#[test]
fn a_schema_binds_only_the_answer() {
    let format =
        json!({ "type": "json_schema", "json_schema": { "name": "a", "schema": schema() } });
    let ask = evenly(json!({ "response_format": format }));
    let server = server();
    assert_eq!(thoughtful_message(&server, ask.clone())["content"], r#"{"to": "Bath"}"#);

    let direct =
        server.choice(CHAT, &with(ask, json!({ "enable_thinking": false })))["message"].take();
    assert!(direct["reasoning_content"].is_null());
    assert_eq!(
        direct["content"].as_str().unwrap().parse::<Value>().unwrap(),
        json!({ "to": "Bath" })
    );
}

#[test]
fn a_required_call_comes_after_a_free_thought() {
    let tool = json!({ "type": "function", "function": { "name": "go", "parameters": schema() } });
    let one_call = json!({ "tools": [tool], "tool_choice": "required", "parallel_tool_calls": false, "seed": 2 });
    let call = thoughtful_message(&server(), evenly(one_call))["tool_calls"][0]["function"].take();
    assert_eq!(call["name"], "go");
    assert_eq!(
        call["arguments"].as_str().unwrap().parse::<Value>().unwrap(),
        json!({ "to": "Bath" })
    );
}
