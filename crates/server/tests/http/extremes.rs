//! JSON at the edges of what a field, or a parser, can hold.

use serde_json::{Value, json};

use crate::client::*;

#[test]
fn any_value_in_any_field_is_served_or_refused_by_name() {
    let server = Running::tiny(|config| config.options.context = Some(24));
    let fields = "max_tokens max_completion_tokens temperature top_k top_p min_p repeat_penalty \
        repetition_penalty presence_penalty frequency_penalty seed n logprobs top_logprobs stop \
        logit_bias stream stream_options response_format tools tool_choice parallel_tool_calls \
        enable_thinking chat_template_kwargs reasoning_effort receipt prompt messages model";
    let values = json!([
        0, -1, 1_u64 << 32, u64::MAX, i64::MIN, 1e308, -1e308, 1e-45, 0.5, true, "", "\0",
        [], [[]], [null], [-1], [{}], {}, { "5": 1e308 }, { "4294967296": 1 }, { "type": [] },
    ]);
    for (path, base) in [(CHAT, chat as fn(Value) -> Value), (COMPLETE, completion)] {
        for field in fields.split(' ') {
            for value in values.as_array().unwrap() {
                let ask = with(base(json!({ "temperature": 1 })), json!({ field: value }));
                let answer = server.post(path, &ask);
                let is_named = answer.body.contains(&format!("\"param\":\"{field}"));
                let is_refused = [400, 404].contains(&answer.status) && is_named;
                assert!(answer.status == 200 || is_refused, "{ask}: {}", answer.body);
            }
        }
    }
}

#[test]
fn lists_have_their_limits() {
    let server = Running::tiny(|_| ());
    let stops = |count: usize, bytes: usize| json!({ "stop": vec!["x".repeat(bytes); count] });
    let prompts = |count: usize| json!({ "prompt": vec!["It"; count], "n": 2, "max_tokens": 1 });
    let biases = |count: u32| json!({ "logit_bias": (0..count).map(|id| (id.to_string(), -100)).collect::<Value>() });
    let examples = |list: Value| json!({ "response_format": { "type": "json_object", "schema": { "examples": list } } });
    for (most, too_much, param) in [
        (stops(16, 1024), stops(17, 1), "stop"),
        (stops(0, 0), stops(1, 1025), "stop"),
        (prompts(16), prompts(17), "prompt"),
        (examples(vec![0; 32_000].into()), examples(vec![0; 33_000].into()), "response_format"),
        (
            examples(vec!["x"].into()),
            examples(vec!["x".repeat(512 << 10)].into()),
            "response_format",
        ),
        (biases(2048), biases(2049), "logit_bias"),
    ] {
        assert_eq!(server.post(COMPLETE, &completion(most)).status, 200, "{param}");
        server.post(COMPLETE, &completion(too_much)).refusal(400, "invalid_value", Some(param));
    }
    let tool = json!({ "type": "function", "function": { "name": "f" } });
    let answer = server.post(CHAT, &chat(json!({ "tools": vec![tool; 513] })));
    answer.refusal(400, "invalid_value", Some("tools"));
}

#[test]
fn json_that_would_swell_is_refused_unparsed() {
    let server = Running::tiny(|_| ());
    let padded = |padding: Value| server.post(COMPLETE, &completion(json!({ "x": padding })));
    // The request's three fields are items too.
    assert_eq!(padded(json!(vec![0; (1 << 18) - 3])).status, 200);
    padded(json!(vec![0; (1 << 18) - 2])).refusal(413, "request_too_large", None);
    assert_eq!(padded(json!("\",[{\\".repeat(1 << 18))).status, 200);

    let arguments = json!({ "a": vec![0; 1 << 17] }).to_string();
    let call = json!({ "function": { "name": "f", "arguments": arguments } });
    let ask = json!({ "messages": [{ "role": "assistant", "tool_calls": [call, call] }] });
    let param = "messages[0].tool_calls[1].function.arguments";
    server.post(CHAT, &ask).refusal(413, "request_too_large", Some(param));
}

#[test]
fn half_a_character_is_refused_and_the_last_of_two_keys_counts() {
    let server = Running::tiny(|_| ());
    let post = |body: &str| server.ask("POST /v1/completions", &[], body);
    for body in [r#"{"prompt": "\ud800"}"#, r#"{"prompt": "a", "top_p": NaN}"#, r#"{"n": 1e999}"#] {
        assert!(post(body).refusal(400, "invalid_json", None).contains("column"));
    }
    let twice = post(r#"{"prompt": "It", "max_tokens": 9, "max_tokens": 2}"#).json();
    assert_eq!(twice["usage"]["completion_tokens"], 2);
}

#[test]
fn a_long_chain_of_references_in_a_schema_is_served_or_refused() {
    let server = Running::tiny(|_| ());
    let link = |at: usize| {
        let next = json!({ "$ref": format!("#/$defs/{}", at + 1) });
        (at.to_string(), json!({ "type": "array", "minItems": 1, "items": next }))
    };
    let mut definitions: Value = (0..2000).map(link).collect();
    definitions["2000"] = json!({ "type": "integer" });
    let schema = json!({ "$ref": "#/$defs/0", "$defs": definitions });
    let format = json!({ "type": "json_schema", "json_schema": { "schema": schema } });
    let answer = server.post(COMPLETE, &completion(json!({ "response_format": format })));
    assert!(answer.body.contains("\"text\":\"[") || answer.body.contains("invalid_schema"));
    assert_eq!(server.post(COMPLETE, &completion(json!({}))).status, 200);
}
