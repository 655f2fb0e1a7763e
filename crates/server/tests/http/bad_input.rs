//! Requests that are wrong, awkward or not allowed.

use serde_json::json;

use crate::client::*;

const MISSING: &str = "missing_required_parameter";

#[test]
fn a_bad_request_is_refused_with_its_field() {
    let server = Running::tiny(|_| ());
    for body in ["", "{\"prompt\": ", "[1]", &"[".repeat(100_000)] {
        server.ask("POST /v1/completions", &[], body).refusal(400, "invalid_json", None);
    }
    let message = |content| json!({ "messages": [{ "role": "user", "content": content }] });
    let format = |schema| json!({ "type": "json_schema", "json_schema": { "schema": schema } });
    let tool = json!({ "type": "function", "function": { "name": "f" } });
    for (ask, code, param) in [
        (json!({ "temperature": "hot" }), "invalid_type", "temperature"),
        (json!({ "max_tokens": -2 }), "invalid_value", "max_tokens"),
        (message(json!(7)), "invalid_type", "messages[0].content"),
        (json!({ "messages": [] }), MISSING, "messages"),
        (json!({ "messages": [{ "role": "bard" }] }), "invalid_value", "messages[0].role"),
        (json!({ "messages": [["user", "Hi"]] }), "invalid_type", "messages[0]"),
        (json!({ "messages": [{ "role": null }] }), MISSING, "messages[0].role"),
        (message(json!([{ "type": "text" }])), MISSING, "messages[0].content[0].text"),
        (
            json!({ "tools": [{ "type": "function", "function": {} }] }),
            MISSING,
            "tools[0].function.name",
        ),
        (json!({ "tools": [{ "type": "web_search" }] }), "unsupported_parameter", "tools[0].type"),
        (
            json!({ "response_format": format(json!(7)) }),
            "invalid_type",
            "response_format.json_schema.schema",
        ),
        (json!({ "stop": ["a", 1] }), "invalid_type", "stop"),
        (json!({ "logit_bias": { "5": "x" } }), "invalid_type", "logit_bias"),
        (json!({ "temperature": -1 }), "invalid_value", "temperature"),
        (json!({ "top_p": -1 }), "invalid_value", "top_p"),
        (json!({ "n": 0 }), "invalid_value", "n"),
        (json!({ "stop": [""] }), "invalid_value", "stop"),
        (json!({ "logit_bias": { "2048": 1 } }), "invalid_value", "logit_bias"),
        (json!({ "top_logprobs": 2 }), "invalid_value", "top_logprobs"),
        (json!({ "tool_choice": "required" }), "invalid_value", "tool_choice"),
        (
            json!({ "response_format": format(json!({ "type": "x" })) }),
            "invalid_schema",
            "response_format",
        ),
        (message(json!("word ".repeat(600))), "context_length_exceeded", "messages"),
        (message(json!("word ".repeat(1 << 20))), "context_length_exceeded", "messages"),
        (
            message(json!([{ "type": "image_url" }])),
            "unsupported_parameter",
            "messages[0].content[0].type",
        ),
        (
            json!({ "messages": [{ "role": "assistant", "function_call": { "name": "f" } }] }),
            "unsupported_parameter",
            "messages[0].function_call",
        ),
        (
            json!({ "chat_template_kwargs": { "add_generation_prompt": false } }),
            "unsupported_parameter",
            "chat_template_kwargs.add_generation_prompt",
        ),
        (json!({ "add_special_tokens": true }), "unsupported_parameter", "add_special_tokens"),
        (json!({ "mirostat": 2 }), "unsupported_parameter", "mirostat"),
        (json!({ "reasoning_effort": "great" }), "invalid_value", "reasoning_effort"),
        (json!({ "tools": [tool] }), "unsupported_parameter", "tools"),
    ] {
        for stream in [false, true] {
            let ask = with(chat(json!({ "stream": stream })), ask.clone());
            server.post(CHAT, &ask).refusal(400, code, Some(param));
        }
    }
    let complete = |ask| server.post(COMPLETE, &completion(ask));
    for (name, value) in [("ignore_eos", true), ("add_special_tokens", false)] {
        complete(json!({ name: value })).refusal(400, "unsupported_parameter", Some(name));
    }
    for (name, value) in [("add_generation_prompt", false), ("parse_special", true)] {
        let answer = server.post("/tokenize", &chat(json!({ name: value })));
        answer.refusal(400, "unsupported_parameter", Some(name));
    }
    complete(json!({ "prompt": [5000] })).refusal(400, "invalid_value", Some("prompt"));
    let long = complete(json!({ "prompt": vec![5; 513] }));
    let message = long.refusal(400, "context_length_exceeded", Some("prompt"));
    assert!(message.contains("513") && message.contains("512"), "{message}");
    let message =
        complete(json!({ "model": "gpt" })).refusal(404, "model_not_found", Some("model"));
    assert!(message.contains("tiny"), "{message}");
    server.get("/v2").refusal(404, "unknown_url", None);
    server.get(CHAT).refusal(405, "method_not_allowed", None);
}

#[test]
fn form_content_types_unknown_fields_nulls_and_text_parts_are_accepted() {
    let ask = chat(json!({
        "messages": [{ "role": "user", "content": [{ "type": "text", "text": TRUTH }] }],
        "max_completion_tokens": 16, "user": "x", "novel": {}, "stop": null, "typical_p": 1.0,
        "add_special_tokens": false, "stream": null, "tools": null, "echo": null,
    }));
    let form = ["Content-Type: application/x-www-form-urlencoded"];
    let reply = Running::tiny(|_| ()).ask("POST /v1/chat/completions", &form, &ask.to_string());
    let text = reply.json()["choices"][0]["message"]["content"].take();
    assert!(text.as_str().unwrap().starts_with(GREEDY));
}

#[test]
fn a_body_may_have_8_mib_and_no_more() {
    let server = Running::tiny(|_| ());
    let ask = completion(json!({})).to_string();
    let padded =
        |len: usize| server.ask("POST /v1/completions", &[], &(" ".repeat(len - ask.len()) + &ask));
    assert_eq!(padded(8 << 20).status, 200);
    padded((8 << 20) + 1).refusal(413, "request_too_large", None);
    let announced = server.send("POST /tokenize HTTP/1.1\r\nContent-Length: 9000000000\r\n\r\n");
    Answer::read(announced).refusal(413, "request_too_large", None);
}

#[test]
fn the_key_guards_everything_but_health_and_the_page() {
    let server = Running::tiny(|config| config.api_key = Some("sesame".to_owned()));
    for line in ["GET /v1/models", "GET /metrics", "POST /tokenize", "POST /v1/completions"] {
        let body = completion(json!({})).to_string();
        server.ask(line, &[], "").refusal(401, "invalid_api_key", None);
        for wrong in ["Bearer sesam", "Bearer sesame2", "Basic sesame", "Bearer "] {
            let answer = server.ask(line, &[&format!("Authorization: {wrong}")], "");
            answer.refusal(401, "invalid_api_key", None);
        }
        assert_eq!(server.ask(line, &["Authorization: Bearer sesame"], &body).status, 200);
    }
    assert_eq!([server.get("/").status, server.get("/health").status], [200, 200]);
}

#[test]
fn other_sites_are_refused_unless_allowed() {
    let server = Running::tiny(|config| {
        config.allowed_hosts = vec!["llm.test".to_owned()];
        config.allowed_origins = vec!["https://app.test".to_owned()];
    });
    let get = |header: &str| server.ask("GET /v1/models", &[header], "");
    for host in ["other.test", "localhost.other.test:80", "127.0.0.1.other.test"] {
        get(&format!("Host: {host}")).refusal(403, "host_not_allowed", None);
    }
    for host in ["localhost:1", "[::1]:1", "LLM.test:8080"] {
        assert_eq!(get(&format!("Host: {host}")).status, 200, "{host}");
    }
    for origin in ["https://other.test", "null", "http://127.0.0.1:1", "http://app.test"] {
        get(&format!("Origin: {origin}")).refusal(403, "origin_not_allowed", None);
    }
    assert_eq!(get(&format!("Origin: http://{}", server.address)).status, 200);
    let allowed = "Origin: https://app.test";
    assert_eq!(get(allowed).header("access-control-allow-origin"), Some("https://app.test"));
    let asks = [allowed, "Access-Control-Request-Headers: authorization"];
    let preflight = server.ask("OPTIONS /v1/completions", &asks, "");
    assert_eq!(preflight.status, 204);
    assert_eq!(preflight.header("access-control-allow-headers"), Some("authorization"));
}
