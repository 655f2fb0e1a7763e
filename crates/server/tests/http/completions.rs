//! What editors and evaluation harnesses ask of a raw prompt.

use serde_json::{Value, json};

use crate::client::*;
use crate::scripted::{CONTROL, TEXT};

const MARKERS: [&str; 4] = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|repo_name|>"];

fn coder() -> Running {
    Running::scripted(
        "",
        &[("a\n  b\nc", TEXT), ("<|file_sep|>", CONTROL), ("next file", TEXT)],
        &MARKERS,
    )
}

/// The prompt that the model got. This vocabulary puts a space before each text.
fn prompt_of(server: &Running, holder: &Value) -> String {
    let text =
        server.post("/detokenize", &json!({ "tokens": holder["receipt"]["prompt_ids"] })).json();
    assert_eq!(text["content"], text["prompt"]);
    text["content"].as_str().unwrap().replace(' ', "")
}

#[test]
fn markers_in_a_completions_prompt_are_tokens_and_elsewhere_only_on_request() {
    let server = coder();
    let prompt = MARKERS[..3].concat();
    let count = |more| {
        let ask = with(completion(json!({ "prompt": prompt, "stop": "<|file_sep|>" })), more);
        let reply = server.post(COMPLETE, &ask).json();
        assert_eq!(reply["choices"][0]["text"], "a\n  b\nc");
        reply["usage"]["prompt_tokens"].clone()
    };
    assert_eq!([count(json!({})), count(json!({ "parse_special": false }))], [3, 1 + prompt.len()]);
    let tokenize = |ask| server.post("/tokenize", &ask).json()["count"].take();
    assert_eq!(tokenize(json!({ "content": prompt })), 1 + prompt.len());
    assert_eq!(tokenize(json!({ "content": prompt, "parse_special": true })), 3);
    server.post("/detokenize", &json!({ "tokens": [9999] })).refusal(
        400,
        "invalid_value",
        Some("tokens"),
    );
}

#[test]
fn a_gap_is_filled_up_to_the_next_marker() {
    let server = coder();
    let choice = server
        .choice(COMPLETE, &completion(json!({ "prompt": "x", "suffix": "y", "receipt": true })));
    assert_eq!(choice["text"], "a\n  b\nc");
    assert_eq!(prompt_of(&server, &choice), "<|fim_prefix|>x<|fim_suffix|>y<|fim_middle|>");

    // As llama.vim asks.
    let ask = json!({
        "input_prefix": "w", "prompt": "x", "input_suffix": "y", "input_extra": [{ "filename": "f", "text": "z" }],
        "n_predict": 8, "n_indent": 2, "top_k": 40, "top_p": 0.9, "temperature": 0, "cache_prompt": true,
        "samplers": ["top_k", "top_p", "infill"], "t_max_prompt_ms": 500, "t_max_predict_ms": 100_000, "receipt": true,
    });
    let reply = server.post("/infill", &ask).json();
    assert_eq!(reply["content"], "a\n  b\n");
    let prompt = "<|repo_name|>project\n<|file_sep|>f\nz<|file_sep|>current\n<|fim_prefix|>wx<|fim_suffix|>y<|fim_middle|>";
    assert_eq!(prompt_of(&server, &reply), prompt);
    let events = server
        .post("/infill", &with(ask.clone(), json!({ "stream": true, "n_indent": 0 })))
        .events();
    assert_eq!([&events[0]["content"], &events[1]["stopping_word"]], ["a\n  b\nc", "<|file_sep|>"]);

    let some = json!({ "response_fields": ["content", "timings/predicted_n"], "n_indent": 0, "n_predict": 1 });
    let some = server.post("/infill", &with(ask.clone(), some)).json();
    assert_eq!(some, json!({ "content": "a\n  b\nc", "timings/predicted_n": 1 }));

    let message =
        Running::tiny(|_| ()).post("/infill", &ask).refusal(400, "invalid_value", Some("model"));
    assert!(message.contains("fill-in-the-middle"), "{message}");
}

#[test]
fn an_echo_has_the_log_probabilities_of_the_models_own_logits() {
    let model = library();
    let text = [TRUTH; 20].join(" ");
    let ids = model.encode(&trefoil::Prompt::Text(text.clone())).unwrap();
    let mut expected = vec![f64::NAN];
    let visit = |position: usize, logits: &[f32]| {
        let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
        expected.push(f64::from(logits[ids[position + 1] as usize]) - total.ln());
    };
    model.sequence().append(&ids[..ids.len() - 1], 0, visit).unwrap();
    assert!(ids.len() > 200);

    let server = Running::tiny(|_| ());
    let ask = |more| with(completion(json!({ "prompt": text, "echo": true, "logprobs": 1 })), more);
    // The second finds the prompt in the cache, and shares its passes.
    let alone = server.choice(COMPLETE, &ask(json!({ "max_tokens": 0 })));
    let beside =
        server.choice(COMPLETE, &ask(json!({ "max_tokens": 1, "prompt": [ids, ids[..9]] })));
    assert_eq!([&alone["text"], &alone["finish_reason"]], [text.as_str(), "length"]);
    let scores = alone["logprobs"]["token_logprobs"].as_array().unwrap();
    assert!(scores[0].is_null() && alone["logprobs"]["top_logprobs"][0].is_null());
    assert_eq!(scores.len(), ids.len());
    assert!(
        scores
            .iter()
            .zip(expected)
            .skip(1)
            .all(|(it, wanted)| (it.as_f64().unwrap() - wanted).abs() < 1e-4)
    );
    let longer = beside["logprobs"]["token_logprobs"].as_array().unwrap();
    assert_eq!(longer.split_last().unwrap().1, scores);
    let offsets = alone["logprobs"]["text_offset"].as_array().unwrap();
    for (offset, token) in
        offsets.iter().zip(alone["logprobs"]["tokens"].as_array().unwrap()).skip(1)
    {
        assert!(text[offset.as_u64().unwrap() as usize..].starts_with(token.as_str().unwrap()));
    }

    let chunks =
        server.post(COMPLETE, &completion(json!({ "echo": true, "stream": true }))).chunks();
    assert!(joined(&chunks, "/text").starts_with(&format!("{TRUTH}{GREEDY}")));
}
