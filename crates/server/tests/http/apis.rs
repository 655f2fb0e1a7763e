//! The Responses API and Anthropic's, beside chat completions.

use serde_json::{Value, json};
use trefoil::Template;
use trefoil::receipt::{Level, Verifier};

use crate::client::*;
use crate::scripted::{CONTROL, TEXT};

const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
/// Shows all that a conversation can hold.
const TEMPLATE: &str = "{% for m in messages %}{{ m.role }}: {{ m.reasoning_content }} {{ m.content }}\n{% endfor %}\
    {{ enable_thinking }} {{ reasoning_effort }}";

/// One conversation in each API's form.
fn conversations() -> [(&'static str, Value); 3] {
    let schema = json!({ "type": "object" });
    let call = json!({ "id": "c", "function": { "name": "f", "arguments": "{\"a\": 1}" } });
    let chat = json!({
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": "Go" },
            { "role": "assistant", "reasoning_content": "Hm", "content": "So", "tool_calls": [call] },
            { "role": "tool", "tool_call_id": "c", "content": "Done" },
            { "role": "user", "content": "And?" },
        ],
        "tools": [{ "type": "function", "function": { "name": "f", "description": "F", "parameters": schema } }],
        "max_tokens": 12, "reasoning_effort": "low",
    });
    let responses = json!({
        "instructions": "Be brief.",
        "input": [
            { "role": "user", "content": [{ "type": "input_text", "text": "Go" }] },
            { "type": "reasoning", "summary": [], "content": [{ "type": "reasoning_text", "text": "Hm" }] },
            { "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "So" }] },
            { "type": "function_call", "call_id": "c", "name": "f", "arguments": "{\"a\": 1}" },
            { "type": "function_call_output", "call_id": "c", "output": "Done" },
            { "role": "user", "content": "And?" },
        ],
        "tools": [{ "type": "function", "name": "f", "description": "F", "parameters": schema, "strict": false }],
        "max_output_tokens": 12, "reasoning": { "effort": "minimal" },
    });
    let messages = json!({
        "system": [{ "type": "text", "text": "Be brief.", "cache_control": { "type": "ephemeral" } }],
        "messages": [
            { "role": "user", "content": "Go" },
            { "role": "assistant", "content": [
                { "type": "thinking", "thinking": "Hm", "signature": "" },
                { "type": "text", "text": "So" },
                { "type": "tool_use", "id": "c", "name": "f", "input": { "a": 1 } },
            ]},
            { "role": "user", "content": [
                { "type": "tool_result", "tool_use_id": "c", "content": [{ "type": "text", "text": "Done" }] },
                { "type": "text", "text": "And?" },
            ]},
        ],
        "tools": [{ "name": "f", "description": "F", "input_schema": schema }],
        "max_tokens": 12, "output_config": { "effort": "low" },
    });
    [(CHAT, chat), (RESPONSES, responses), (MESSAGES, messages)]
}

/// The first object, at any depth, that has `key`.
fn holder<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match value {
        Value::Object(fields) if fields.contains_key(key) => Some(value),
        Value::Object(fields) => fields.values().find_map(|it| holder(it, key)),
        Value::Array(items) => items.iter().find_map(|it| holder(it, key)),
        _ => None,
    }
}

#[test]
fn one_seeded_conversation_gives_the_same_tokens_and_a_receipt_in_each_api() {
    let server =
        Running::tiny(|config| config.options.template = Template::Jinja(TEMPLATE.to_owned()));
    let model = library();
    let mut seen = Vec::new();
    for (path, ask) in conversations() {
        for stream in [false, true] {
            let more = json!({ "seed": 7, "temperature": 1, "receipt": true, "stream": stream });
            let answer = server.post(path, &with(ask.clone(), more));
            let all = if stream { answer.events().into() } else { answer.json() };
            let last = holder(&all, "receipt").unwrap();
            let report =
                Verifier::default().replay_with(&model).verify(&last["receipt"].to_string());
            assert_eq!(report.unwrap().level, Some(Level::Replay));
            seen.push((
                last["receipt"]["prompt_ids"].clone(),
                last["trefoil"]["token_ids"].clone(),
            ));
        }
    }
    assert!(seen.iter().all(|it| *it == seen[0]) && seen[0].1[11].is_number(), "{seen:?}");
    let prompt: Vec<u32> = serde_json::from_value(seen[0].0.clone()).unwrap();
    let end = "user:  Go\nassistant: Hm So\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": 1}}\n</tool_call>\n\
        user:  The tool returned: Done\nAnd?\nTrue low";
    assert!(model.detokenize(&prompt).ends_with(end), "{}", model.detokenize(&prompt));

    for (path, (_, ask)) in ["/v1/responses/input_tokens", "/v1/messages/count_tokens"]
        .iter()
        .zip(&conversations()[1..])
    {
        assert_eq!(server.post(path, ask).json()["input_tokens"], prompt.len());
    }
}

#[test]
fn a_count_beyond_the_context_is_exact_or_refused() {
    let server = Running::tiny(|_| ());
    let count = |words| {
        let message = json!({ "role": "user", "content": " the".repeat(words) });
        server.post("/v1/messages/count_tokens", &json!({ "messages": [message] }))
    };
    // BOS, and a token for each word.
    assert_eq!(count(600).json()["input_tokens"], 601);
    let message = count(3000).refusal(400, "context_length_exceeded", Some("messages"));
    assert!(message.contains("at least"), "{message}");
}

fn thinks_and_calls() -> Running {
    let call = r#"{"name": "f", "arguments": {"a": 1}}"#;
    let script = [
        ("<think>H", TEXT),
        ("m</think>S", TEXT),
        ("o.", TEXT),
        ("<tool_call>", CONTROL),
        (call, TEXT),
    ];
    Running::scripted(&format!("{{# <think> #}}{TEMPLATE}"), &script, &[])
}

fn kinds(events: &[Value]) -> String {
    let kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    kinds.join(" ").replace("response.", "")
}

#[test]
fn a_response_has_an_item_for_the_thought_the_answer_and_the_call() {
    let server = thinks_and_calls();
    let [_, (_, ask), _] = conversations();
    let events = server.post(RESPONSES, &with(ask.clone(), json!({ "stream": true }))).events();
    let text = |kind| {
        format!(
            "output_item.added content_part.added {kind}.delta {kind}.delta {kind}.done content_part.done output_item.done"
        )
    };
    let call = "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done";
    let expected = format!(
        "created in_progress {} {} {call} completed",
        text("reasoning_text"),
        text("output_text")
    );
    assert_eq!(kinds(&events), expected);
    assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number));

    for response in [&server.post(RESPONSES, &ask).json(), &events.last().unwrap()["response"]] {
        let output = &response["output"];
        assert_eq!(
            [&output[0]["content"][0]["text"], &output[1]["content"][0]["text"]],
            ["Hm", "So."]
        );
        assert_eq!([&output[2]["name"], &output[2]["arguments"]], ["f", r#"{"a":1}"#]);
        assert_eq!(response["usage"]["output_tokens_details"]["reasoning_tokens"], 2);
        assert_eq!((&response["store"], &response["tools"]), (&json!(false), &ask["tools"]));
    }
    let scored = server.post(RESPONSES, &with(ask.clone(), json!({ "top_logprobs": 1 }))).json();
    let scores = scored["output"][1]["content"][0]["logprobs"].as_array().unwrap();
    assert_eq!(scores.iter().map(|it| &it["token"]).collect::<Vec<_>>(), ["o."]);
    let cut = server.post(RESPONSES, &with(ask, json!({ "max_output_tokens": 1 }))).json();
    assert_eq!(
        [&cut["status"], &cut["incomplete_details"]["reason"]],
        ["incomplete", "max_output_tokens"]
    );
}

#[test]
fn a_message_has_a_block_for_the_thought_the_answer_and_the_call() {
    let server = thinks_and_calls();
    let [.., (_, ask)] = conversations();
    let events = server.post(MESSAGES, &with(ask.clone(), json!({ "stream": true }))).events();
    let block = |deltas| {
        format!("content_block_start {}content_block_stop", "content_block_delta ".repeat(deltas))
    };
    let expected =
        format!("message_start {} {} {} message_delta message_stop", block(3), block(2), block(1));
    assert_eq!(kinds(&events), expected);

    let message = server.post(MESSAGES, &ask).json();
    let content = &message["content"];
    assert_eq!(
        [&content[0]["thinking"], &content[1]["text"], &message["stop_reason"]],
        ["Hm", "So.", "tool_use"]
    );
    assert_eq!(content[2]["input"], json!({ "a": 1 }));
    let all = &events[0]["message"]["usage"]["input_tokens"];
    assert_eq!(message["usage"]["input_tokens"], 1);
    assert_eq!(message["usage"]["cache_read_input_tokens"], all.as_u64().unwrap() - 1);

    let stopped =
        server.post(MESSAGES, &with(ask, json!({ "stop_sequences": ["x", "o."] }))).json();
    assert_eq!([&stopped["stop_reason"], &stopped["stop_sequence"]], ["stop_sequence", "o."]);
}

#[test]
fn an_answer_fits_its_format_in_each_api() {
    let server = Running::tiny(|config| config.options.template = Template::Llama3);
    let format = json!({ "type": "json_schema", "name": "a", "schema": { "const": [1] } });
    let ask = json!({ "input": "Hi", "text": { "format": format }, "top_logprobs": 2 });
    let part = server.post(RESPONSES, &ask).json()["output"][0]["content"][0].take();
    assert_eq!(part["text"].as_str().unwrap().parse::<Value>().unwrap(), json!([1]));
    assert_eq!(part["logprobs"][0]["top_logprobs"].as_array().unwrap().len(), 2);
    let message =
        server.post(MESSAGES, &chat(json!({ "output_config": { "format": format } }))).json();
    assert_eq!(
        message["content"][0]["text"].as_str().unwrap().parse::<Value>().unwrap(),
        json!([1])
    );
}

#[test]
fn an_open_last_turn_is_continued() {
    let template = "{% for m in messages %}{{ m.content }}\
        {{ '.' if m.role == 'assistant' else '' }}{% endfor %}";
    let server = Running::tiny(|config| config.options.template = Template::Jinja(template.into()));
    let messages = json!([{ "role": "user", "content": &TRUTH[..10] }, { "role": "assistant", "content": &TRUTH[10..] }]);
    let ask = chat(json!({ "messages": messages, "max_tokens": 16 }));
    let text = |more| server.choice(CHAT, &with(ask.clone(), more))["message"]["content"].take();
    let continued = text(json!({ "continue_final_message": true, "add_generation_prompt": false }));
    assert!(continued.as_str().unwrap().starts_with(GREEDY) && continued != text(json!({})));
    assert_eq!(server.post(MESSAGES, &ask).json()["content"][0]["text"], continued);
    let from_user = chat(json!({ "continue_final_message": true }));
    server.post(CHAT, &from_user).refusal(400, "invalid_value", Some("continue_final_message"));
}

#[test]
fn each_api_refuses_in_its_own_shape_and_by_its_own_names() {
    let server = Running::tiny(|config| config.options.template = Template::Llama3);
    let unsupported = "unsupported_parameter";
    let unique = json!({ "type": "json_schema", "schema": { "items": { "uniqueItems": true } } });
    for (more, code, param, said) in [
        (
            json!({ "previous_response_id": "resp_1" }),
            unsupported,
            "previous_response_id",
            "stores nothing",
        ),
        (
            json!({ "input": [{ "type": "item_reference" }] }),
            unsupported,
            "input[0].id",
            "stores nothing",
        ),
        (
            json!({ "tools": [{ "type": "web_search" }] }),
            unsupported,
            "tools[0].type",
            "web_search",
        ),
        (
            json!({ "text": { "format": unique } }),
            "invalid_schema",
            "text.format",
            "`items.uniqueItems`",
        ),
        (json!({ "max_tokens": 5 }), unsupported, "max_tokens", "not supported"),
        (json!({ "input": "word ".repeat(600) }), "context_length_exceeded", "input", "512"),
    ] {
        let message = server.post(RESPONSES, &with(json!({ "input": "Hi" }), more)).refusal(
            400,
            code,
            Some(param),
        );
        assert!(message.contains(said), "{message}");
    }
    let image = json!({ "messages": [{ "role": "user", "content": [{ "type": "image" }] }] });
    server.post(MESSAGES, &image).refusal(400, unsupported, Some("messages[0].content[0].type"));

    let threaded = chat(json!({ "thread": { "type": "create" } }));
    server.post(MESSAGES, &threaded).refusal(400, "thread_unsupported_request", Some("thread"));

    let guarded = Running::tiny(|config| config.api_key = Some("sesame".to_owned()));
    let body = chat(json!({ "max_tokens": 1 })).to_string();
    let ask = |key| guarded.ask("POST /v1/messages?beta=true", &[key], &body);
    assert_eq!(ask("x-api-key: sesame").json()["type"], "message");
    let refusal: Value = ask("x-api-key: barley").body.parse().unwrap();
    assert_eq!([&refusal["type"], &refusal["error"]["type"]], ["error", "authentication_error"]);
    assert!(server.get("/v2").refusal(404, "unknown_url", None).ends_with("GET /health and GET /"));
}

#[test]
fn values_that_clients_send_are_taken() {
    let server = thinks_and_calls();
    let [(_, ask), ..] = conversations();
    let called =
        |more| server.choice(CHAT, &with(ask.clone(), more))["finish_reason"] == "tool_calls";
    assert!(called(
        json!({ "max_tokens": -1, "top_p": 0, "temperature": 2, "reasoning_effort": "xhigh" })
    ));
    let mut tools = ask["tools"].clone();
    tools.as_array_mut().unwrap().push(json!({ "type": "function", "function": { "name": "g" } }));
    for (name, expected) in [("f", true), ("g", false)] {
        let allowed = json!({ "mode": "auto", "tools": [{ "type": "function", "function": { "name": name } }] });
        let choice = json!({ "type": "allowed_tools", "allowed_tools": allowed });
        assert_eq!(called(json!({ "tools": tools, "tool_choice": choice })), expected);
    }
    let ids = |arguments: Value| {
        let mut ask = ask.clone();
        ask["messages"][2]["tool_calls"][0]["function"]["arguments"] = arguments;
        ask["messages"][3]["content"] = Value::Null;
        server.post("/tokenize", &ask).json()
    };
    let result = |content: Value| {
        let mut ask = ask.clone();
        ask["messages"][3]["content"] = content;
        server.post("/tokenize", &ask).json()
    };
    assert_eq!(result(json!({ "a": [1] })), result(json!(r#"{"a":[1]}"#)));
    for broken in [json!("{\"a\": \"Br"), json!("null"), json!("[1]"), Value::Null] {
        assert_eq!(ids(broken), ids(json!("{}")));
    }
}
