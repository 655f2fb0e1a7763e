//! What each route answers to good requests.

use serde_json::{Value, json};
use trefoil::{Prompt, Request};

use crate::client::*;

#[test]
fn a_completion_is_the_reference_text_with_its_usage() {
    let server = Running::tiny(|_| ());
    let reply = server.post(COMPLETE, &completion(json!({ "model": "tiny" }))).json();
    let choice = &reply["choices"][0];
    let usage = &reply["usage"];
    assert!(choice["text"].as_str().unwrap().starts_with(GREEDY), "{reply}");
    assert_eq!([&reply["object"], &choice["finish_reason"]], ["text_completion", "length"]);
    let prompt = library().encode(&Prompt::Text(TRUTH.into())).unwrap();
    let expected = json!({
        "prompt_tokens": prompt.len(), "completion_tokens": 16, "total_tokens": prompt.len() + 16,
        "prompt_tokens_details": { "cached_tokens": 0 },
    });
    assert_eq!(*usage, expected);

    let again = server.post(COMPLETE, &completion(json!({ "prompt": [prompt, "She"] }))).json();
    assert_eq!(again["choices"][0]["text"], choice["text"]);
    assert_ne!(again["choices"][1]["text"], choice["text"]);
    let cached = again["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap();
    assert!(cached as usize >= prompt.len() - 1);
}

#[test]
fn a_chat_without_a_template_continues_the_text_whole_or_streamed() {
    let server = Running::tiny(|_| ());
    let whole = server.post(CHAT, &chat(json!({ "stop": "r of m" }))).json();
    let message = json!({ "role": "assistant", "content": " he is not a very good-humou" });
    assert_eq!(whole["choices"][0]["message"], message);

    let ask =
        json!({ "stop": ["r of m"], "stream": true, "stream_options": { "include_usage": true } });
    let chunks = server.post(CHAT, &chat(ask)).chunks();
    assert_eq!(joined(&chunks, "/delta/content"), message["content"]);
    assert_eq!(joined(&chunks, "/delta/role"), "assistant");
    assert_eq!(joined(&chunks, "/finish_reason"), "stop");
    let last = chunks.last().unwrap();
    assert_eq!(last["choices"], json!([]));
    assert_eq!(last["usage"]["total_tokens"], whole["usage"]["total_tokens"]);
}

#[test]
fn sampling_fields_reach_the_engine_and_the_rest_are_the_models() {
    let server = Running::tiny(|_| ());
    let model = library();
    let ask = json!({
        "prompt": "She", "max_tokens": 40, "seed": -3, "n": 3, "top_k": 12, "min_p": 0.01,
        "presence_penalty": 0.5, "frequency_penalty": 0.7, "repeat_penalty": 1.2,
        "logit_bias": { "300": 6 },
    });
    let reply = server.post(COMPLETE, &ask).json();
    let mut request = Request::text("She").max_tokens(40);
    request.sampling = model.recommended_sampling();
    let sampling = &mut request.sampling;
    sampling.seed = Some(u64::MAX - 2);
    sampling.top_k = 12;
    sampling.min_p = 0.01;
    sampling.presence_penalty = 0.5;
    sampling.frequency_penalty = 0.7;
    sampling.repeat_penalty = 1.2;
    sampling.logit_bias = [(300, 6.0)].into();
    for choice in 0..3 {
        request.sampling.choice = choice;
        let expected = model.generate(request.clone()).unwrap().finish().unwrap();
        assert_eq!(reply["choices"][choice as usize]["text"], expected.text);
        assert_eq!(reply["usage"]["prompt_tokens"], expected.usage.prompt_tokens);
    }
    assert_ne!(reply["choices"][0]["text"], reply["choices"][1]["text"]);
}

#[test]
fn logprobs_are_the_log_softmax_of_the_reference_logits() {
    let fixture = |name| std::fs::read(std::path::Path::new(TINY).with_file_name(name)).unwrap();
    let ids = String::from_utf8(fixture("tokens.txt")).unwrap();
    let ids: Vec<u32> = ids.split_whitespace().take(10).map(|id| id.parse().unwrap()).collect();
    let row = fixture("relu2.transformers.f32")[9 * 2048 * 4..][..2048 * 4].to_vec();
    let logits =
        || row.chunks(4).map(|bytes| f64::from(f32::from_le_bytes(bytes.try_into().unwrap())));
    let best = logits().fold(f64::MIN, f64::max) - logits().map(f64::exp).sum::<f64>().ln();

    let server = Running::tiny(|_| ());
    let choice = server.choice(COMPLETE, &completion(json!({ "prompt": ids, "logprobs": 3 })));
    let logprobs = &choice["logprobs"];
    assert!(
        (logprobs["token_logprobs"][0].as_f64().unwrap() - best).abs() < 0.1,
        "{best} {choice}"
    );
    assert_eq!(logprobs["top_logprobs"][0].as_object().unwrap().len(), 3);
    let tokens: Vec<String> = serde_json::from_value(logprobs["tokens"].clone()).unwrap();
    assert_eq!(tokens.concat(), choice["text"]);
    assert_eq!(logprobs["text_offset"][2], tokens[..2].concat().chars().count());

    let ask = chat(json!({ "logprobs": true, "top_logprobs": 2, "max_tokens": 6 }));
    let whole = server.choice(CHAT, &ask)["logprobs"]["content"].take();
    let chunks = server.post(CHAT, &with(ask, json!({ "stream": true }))).chunks();
    let streamed =
        chunks.iter().filter_map(|it| it["choices"][0]["logprobs"]["content"].as_array());
    assert_eq!(streamed.flatten().cloned().collect::<Value>(), whole);
    assert_eq!(whole[5]["top_logprobs"][0]["bytes"], whole[5]["bytes"]);
}

#[test]
fn tokenize_gives_the_references_ids() {
    let fixture = |name| std::fs::read_to_string(std::path::Path::new(TINY).with_file_name(name));
    let text = fixture("heldout.txt").unwrap();
    let ids = fixture("tokens.txt").unwrap();
    let ids: Vec<Value> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
    let server = Running::tiny(|_| ());
    let tokens = |ask| server.post("/tokenize", &ask).json()["tokens"].as_array().unwrap().clone();
    assert!(tokens(json!({ "prompt": text })).starts_with(&ids));
    assert!(tokens(json!({ "content": text })).starts_with(&ids[1..]));
    for switch in ["add_special_tokens", "add_special"] {
        assert!(tokens(json!({ "prompt": text, switch: false })).starts_with(&ids[1..]));
        assert!(tokens(json!({ "content": text, switch: true })).starts_with(&ids));
    }
    let both = |name: &str| json!({ name: text, "add_special_tokens": true, "add_special": false });
    assert!(tokens(both("prompt")).starts_with(&ids));
    assert!(tokens(both("content")).starts_with(&ids[1..]));
    assert_eq!(tokens(chat(json!({}))), tokens(completion(json!({}))));
}

#[test]
fn metrics_count_tokens_times_and_kernels() {
    let server = Running::tiny(|_| ());
    let replies = [(); 2].map(|()| server.post(COMPLETE, &completion(json!({}))).json());
    let prompt = replies[0]["usage"]["prompt_tokens"].as_f64().unwrap();
    let kernel = &replies[0]["choices"][0]["trefoil"]["kernels"][0];
    assert!(server.metric(&format!("kernel_calls_total{{model=\"tiny\",kernel={kernel}}}")) > 0.0);
    for (name, expected) in [
        ("prompt_tokens_total", 2.0 * prompt),
        ("cached_tokens_total", prompt - 1.0),
        ("generated_tokens_total", 32.0),
        ("time_to_first_token_seconds_count", 2.0),
        ("time_between_tokens_seconds_count", 30.0),
        ("replies_total{model=\"tiny\",reason=\"length\"}", 2.0),
    ] {
        assert_eq!(server.metric(name), expected, "{name}");
    }
}

#[test]
fn the_page_comes_with_a_strict_policy() {
    let page = Running::tiny(|_| ()).get("/");
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    assert!(page.body.contains("<title>Trefoil</title>"));
}

#[test]
fn markdown_becomes_steps_in_which_html_and_scripts_stay_text() {
    let text = json!({ "text": "**a** <b> [c](javascript:d)" });
    let expected = json!([
        { "tag": "p" }, { "tag": "strong" }, "a", null, " ", "<b>", " ", { "tag": "span" }, "c", null, null,
    ]);
    assert_eq!(Running::tiny(|_| ()).post("/markdown", &text).json(), expected);
}
