//! Replies whose prompt ends inside `<think>`. A random model that draws its tokens evenly soon
//! writes the closing tag, which is one of 300.

use serde_json::{Value, json};

use crate::support::{Desk, Ran, Run, fixture};

const EVENLY: &str = "--temperature 100 --top-k 0 --top-p 1 --min-p 0 --seed 1";
const SCHEMA: &str = r#"{"enum": [{"to": "Bath"}]}"#;

fn run(desk: &Desk, words: &str, input: &str) -> Ran {
    desk.write("schema.json", SCHEMA);
    let mut command = desk.command(&format!("{words} {EVENLY}"));
    command.model(fixture("hybrid/qwen35-hf")).feed(input.as_bytes())
}

fn text(field: &Value) -> &str {
    field.as_str().unwrap()
}

#[test]
fn a_schema_binds_what_follows_the_thought_and_only_that_is_the_result() {
    let desk = Desk::new();
    let words = "infer -p Where -n 3000 --json-schema schema.json";
    let reply = run(&desk, &format!("{words} --format json --receipt r.json"), "").json();
    let answer: Value = text(&reply["generated_text"]).parse().unwrap();
    assert_eq!(answer, json!({ "to": "Bath" }));
    assert_eq!(reply["content"], reply["generated_text"]);
    let thought = text(&reply["reasoning_content"]);
    assert!(thought.len() > 20, "{reply}");
    desk.run("verify-receipt r.json --replay --allow-float").ok();

    let streamed = run(&desk, words, "").ok().says(&["<think>\n", thought, "</think>"]);
    assert_eq!(streamed.out, text(&reply["generated_text"]));
    assert!(!streamed.err.contains("may not match"));
    let cut = run(&desk, &format!("{words} -n 5"), "").ok().says(&["may not match"]);
    assert_eq!(cut.out, "");
}

#[test]
fn without_a_schema_the_result_is_the_whole_reply() {
    let desk = Desk::new();
    let reply = run(&desk, "infer -p Where -n 8 --format json", "").json();
    assert_eq!(reply["reasoning_content"], text(&reply["generated_text"]).trim());
    assert_eq!(reply["content"], "");
    let streamed = run(&desk, "infer -p Where -n 8", "").ok().says(&["<think>\n"]);
    assert_eq!(streamed.out, text(&reply["generated_text"]));
}

#[test]
fn the_flag_has_the_template_open_or_close_the_thought() {
    let desk = Desk::new();
    let words = "infer -p Where -n 200 --json-schema schema.json --thinking off --format json";
    let reply = run(&desk, words, "").json();
    assert!(reply["reasoning_content"].is_null());
    assert_eq!(text(&reply["generated_text"]).parse::<Value>().unwrap(), json!({ "to": "Bath" }));
    desk.infer("--thinking off").run().refused(1, &["--thinking", "enable_thinking"]);

    desk.write("shy.jinja", "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}");
    for (flag, thinks) in [("", false), ("--thinking on", true)] {
        let words = format!("infer -p Where -n 2 --template shy.jinja --format json {flag}");
        assert_eq!(run(&desk, &words, "").json()["reasoning_content"].is_string(), thinks);
    }
}

#[test]
fn a_second_turn_sees_the_answer_and_gets_the_tokens_of_a_cold_start() {
    let desk = Desk::new();
    let words = "chat -n 3000 --json-schema schema.json --format json";
    let replies = run(&desk, words, "Where\n/save chat.json\nWhy\n").ok().replies();
    let answer = text(&replies[0]["content"]);
    let saved = desk.json("chat.json");
    assert_eq!(saved["format_version"], 1);
    assert_eq!(saved["messages"][1]["content"], answer);

    let model = trefoil::Model::load(fixture("hybrid/qwen35-hf")).unwrap();
    let ids = replies[1]["prompt_ids"].as_array().unwrap().iter();
    let prompt = ids.flat_map(|id| model.token_bytes(id.as_u64().unwrap() as u32));
    let expected = format!(
        "<|im_start|>user\nWhere<|im_end|>\n<|im_start|>assistant\n{answer}<|im_end|>\n\
         <|im_start|>user\nWhy<|im_end|>\n<|im_start|>assistant\n<think>\n"
    );
    assert_eq!(String::from_utf8(prompt.copied().collect()).unwrap(), expected);
    let cold = run(&desk, words, "/load chat.json\nWhy\n").ok().replies();
    assert_eq!(cold[0]["token_ids"], replies[1]["token_ids"]);
}

#[test]
fn a_thought_that_was_cut_short_is_no_answer_in_the_history() {
    let desk = Desk::new();
    let chat = |lines| run(&desk, "chat -n 8 --format json", lines).ok().replies();
    let replies = chat("Where\n/save cut.json\nWhy\n");
    let thought = &replies[0]["reasoning_content"];
    assert_ne!(thought, "");
    let mut saved = desk.json("cut.json");
    let turn = json!({ "role": "assistant", "content": "", "reasoning_content": thought });
    assert_eq!(saved["messages"][1], turn);

    saved["messages"][1] = json!({ "role": "assistant", "content": "" });
    desk.write("silent.json", saved.to_string());
    assert_eq!(chat("/load silent.json\nWhy\n")[0]["prompt_ids"], replies[1]["prompt_ids"]);
    chat("/load cut.json\n/save again.json\n");
    assert_eq!(desk.read("again.json"), desk.read("cut.json"));
}
