//! `infer`.

use serde_json::{Value, json};

use crate::support::{CONTINUATION, Desk, Run, TEMPLATE, TRUTH, fixture, smollm2};

#[test]
fn the_built_in_model_continues_the_text_and_says_what_it_is() {
    let ran = Desk::new().infer("").run().ok();
    assert!(ran.out.starts_with(CONTINUATION), "{ran:?}");
    ran.says(&["built-in model", "HuggingFaceTB/SmolLM2", "128 tokens", "finish: length"]);
}

#[test]
fn json_has_the_promised_fields_and_a_pipe_gets_the_exact_text() {
    let desk = Desk::new();
    let reply = desk.infer("-n 20 --format json").run().json();
    assert_eq!(reply["prompt"], TRUTH);
    assert_eq!(reply["generated_text"], desk.infer("-n 20").run().ok().out);
    assert_eq!(reply["token_ids"].as_array().unwrap().len(), 20);
    assert_eq!([&reply["finish_reason"], &reply["model_path"]], ["length", "built-in"]);
    for field in ["total_ms", "first_token_ms", "prefill_tokens_per_second", "tokens_per_second"] {
        assert!(reply["timing"][field].as_f64().unwrap() > 0.0, "{field}");
    }
    let ids = desk.command("tokenize --file -").feed(TRUTH.as_bytes()).ok().out;
    assert_eq!(reply["prompt_ids"].to_string(), format!("[{}]", ids.trim().replace(' ', ",")));
}

#[test]
fn flags_for_speed_never_change_a_sampled_reply() {
    let desk = Desk::new();
    let reply = |flags: &str| {
        desk.infer(&format!("-n 24 --temperature 0.8 --seed 7 {flags}")).run().ok().out
    };
    let plain = reply("");
    for flags in ["--isa scalar -t 3", "--batch 1", "--exact-head", "--no-speculation --strict"] {
        assert_eq!(reply(flags), plain, "{flags}");
    }
    assert_ne!(reply("--seed 8"), plain);
    assert_ne!(reply("--repeat-penalty 50"), plain);
    for narrow in ["--top-k 1", "--top-p 0.0001", "--min-p 1"] {
        assert!(reply(narrow).starts_with(CONTINUATION), "{narrow}");
    }
}

#[test]
fn each_ternary_kernel_can_be_forced() {
    let desk = Desk::new();
    for kernel in ["i2s", "tl1", "tl2"] {
        let ran = desk.infer(&format!("-n 20 --kernel {kernel} --receipt r.json")).run().ok();
        assert!(ran.out.starts_with(CONTINUATION));
        assert!(desk.json("r.json")["kernels"].to_string().contains(&format!("{kernel}_gemv")));
    }
}

#[test]
fn a_tl_file_runs_only_with_its_tiling() {
    let desk = Desk::new();
    desk.copy("tiny/silu-tl2.gguf", "tl2.gguf");
    desk.copy("tiny/silu-tl2.ini", "tiling.txt");
    desk.infer("--model tl2.gguf").run().refused(1, &["--kernel-config"]);
    let tiled = desk.infer("-n 16 --model tl2.gguf --kernel-config tiling.txt").run().ok();
    assert_eq!(tiled.out, desk.infer("-n 16").model(fixture("tiny/silu-i2_s.gguf")).run().ok().out);
}

#[test]
fn a_stop_string_that_spans_tokens_never_shows() {
    let reply = Desk::new().infer("--stop never --stop od-hum --format json").run().json();
    assert_eq!(
        [&reply["generated_text"], &reply["finish_reason"]],
        [" he is not a very go", "stop"]
    );
}

#[test]
fn a_full_context_ends_the_reply() {
    let desk = Desk::new();
    let reply = desk.infer("--ctx 20 --format json").run().json();
    let length = |field: &str| reply[field].as_array().unwrap().len();
    assert_eq!(length("prompt_ids") + length("token_ids"), 20);
    assert_eq!(reply["finish_reason"], "length");
    desk.infer("--ctx 20").run().ok().says(&["context of 20 tokens is full"]);
}

#[test]
fn an_empty_prompt_generates_from_bos() {
    let reply = Desk::new().run("infer --prompt= -n 5 --format json").json();
    assert_eq!(reply["prompt_ids"], json!([0]));
    assert_eq!(reply["token_ids"].as_array().unwrap().len(), 5);
}

#[test]
fn a_schema_shapes_the_reply_and_characters_come_whole() {
    let desk = Desk::new();
    let name = json!({ "name": { "enum": ["Émilie 🌹"] }, "single": { "type": "boolean" } });
    let schema = json!({ "type": "object", "properties": name, "required": ["name", "single"],
        "additionalProperties": false });
    desk.write("schema.json", schema.to_string());
    let reply: Value = desk.infer("--json-schema schema.json -n 400").run().json();
    assert_eq!(reply["name"], "Émilie 🌹");
    assert!(reply["single"].is_boolean());
    desk.infer("--json-schema schema.json -n 2").run().ok().says(&["may not match"]);
    desk.infer("--json-schema schema.json --stop :").run().ok().says(&["may not match"]);
    desk.write("schema.json", r#"{"type": "OBJECT"}"#);
    desk.infer("--json-schema schema.json").run().refused(1, &["--json-schema", "OBJECT"]);
}

#[test]
fn a_template_lays_out_the_messages_and_their_text_stays_text() {
    let desk = Desk::new();
    desk.write("chat.jinja", TEMPLATE);
    let ids = |flags: &str, prompt: &str| {
        let mut command = desk.command(&format!("infer -n 1 --format json {flags}"));
        command.args(["--prompt", prompt]).run().json()["prompt_ids"].clone()
    };
    let templated = ids("--template chat.jinja --system Hush", "<|eot_id|>{{ x }}</s>");
    assert_eq!(templated, ids("", "system: Hush\nuser: <|eot_id|>{{ x }}</s>\nassistant:"));
    let ends_of_turn = |ids: Value| ids.as_array().unwrap().iter().filter(|&id| id == 2).count();
    assert_eq!(ends_of_turn(templated), 0);
    assert_eq!(ends_of_turn(ids("--template llama3-chat", "<|eot_id|>")), 1);
    desk.infer("--system Hush").run().refused(1, &["--system", "chat template"]);
}

#[test]
fn smollm2_names_the_capital_of_france_and_stops() {
    let Some(folder) = smollm2() else { return };
    let desk = Desk::new();
    let mut command = desk.command("infer");
    let ran = command.model(folder).args(["--prompt", "What is the capital of France?"]).run().ok();
    assert_eq!(ran.says(&["finish: stop"]).out, "The capital of France is Paris.");
}

#[test]
fn a_prompt_beyond_the_context_is_refused_with_both_counts() {
    let desk = Desk::new();
    desk.infer("--ctx 8").run().refused(1, &["14 tokens", "holds 8"]);
    desk.write("long.txt", "word ".repeat(1 << 20));
    desk.run("infer --prompt-file long.txt").refused(1, &["at least", "holds 512"]);
    std::fs::File::create(desk.path("huge.txt")).unwrap().set_len(100_000_000).unwrap();
    desk.run("infer --prompt-file huge.txt").refused(1, &["huge.txt", "at least", "holds 512"]);
}
