//! Where a reply ends, and which part of it is thought, in each family's format.

use serde_json::{Value, json};
use trefoil_gguf::Draft;

use crate::scripted::{self, CONTROL, TEXT};
use crate::support::{Desk, fixture};

const INFER: &str = "infer -m m.gguf -p Hi -n 30 --temperature 0";

/// A template that closes each turn with `end`, and mentions `tag`.
fn template(end: &str, tag: &str) -> String {
    format!("{{# {tag} #}}{{% for m in messages %}}{{{{ m.content }}}}{end}:{{% endfor %}}")
}

/// Models that think `Hm`, answer `42`, and would go on if their turn did not end.
pub(crate) fn thinkers() -> [Draft; 4] {
    let tagged = |open: &[(&'static str, i32)], close, end| {
        let rest = [("Hm", TEXT), (close, CONTROL), ("42", TEXT), (end, CONTROL), ("On", TEXT)];
        scripted::model(&template(end, &[open[0].0, close].concat()), &[open, &rest].concat(), &[])
    };
    let harmony = [
        ("<|channel|>", CONTROL),
        ("analysis", TEXT),
        ("<|message|>", CONTROL),
        ("Hm", TEXT),
        ("<|end|>", CONTROL),
        ("<|start|>", CONTROL),
        ("assistant<|channel|>final<|message|>", TEXT),
        ("42", TEXT),
        ("<|return|>", CONTROL),
        ("On", TEXT),
    ];
    [
        tagged(&[("<|channel>", CONTROL), ("thought\n", TEXT)], "<channel|>", "<turn|>"),
        tagged(&[("[THINK]", CONTROL)], "[/THINK]", "</s>"),
        scripted::model(&template("<|end|>", "<|channel|>"), &harmony, &["<|call|>"]),
        tagged(&[("<think>", CONTROL)], "</think>", "<|im_end|>"),
    ]
}

fn desk_with(model: &Draft) -> Desk {
    let desk = Desk::new();
    desk.write("m.gguf", model.to_bytes().unwrap());
    desk.write("schema.json", r#"{"enum": [42]}"#);
    desk
}

fn parts(reply: &Value) -> Value {
    json!([reply["reasoning_content"], reply["content"], reply["finish_reason"]])
}

#[test]
fn thoughts_are_told_from_answers() {
    for model in thinkers() {
        let desk = desk_with(&model);
        let reply = desk.run(&format!("{INFER} --format json --receipt r.json")).json();
        assert_eq!(parts(&reply), json!(["Hm", "42", "stop"]));
        desk.run("verify-receipt r.json --replay --allow-float").ok();
    }
    let [.., harmony, _] = thinkers();
    assert_eq!(desk_with(&harmony).run(INFER).ok().says(&["<think>\nHm\n</think>"]).out, "42");
}

#[test]
fn a_schema_leaves_room_for_the_thought() {
    for model in &thinkers()[..3] {
        let ran = desk_with(model).run(&format!("{INFER} --json-schema schema.json"));
        assert_eq!(ran.ok().says(&["<think>\nHm\n</think>"]).out, "42");
    }
}

#[test]
fn a_reply_ends_at_a_mistyped_marker_and_at_ollamas_second_token() {
    let script = |end| [("Noon", TEXT), end, ("Rambling", TEXT)];
    let chatml = template("<|im_end|>", "");
    let mut listed = scripted::model(&chatml, &script(("<|over|>", CONTROL)), &["<|im_end|>"]);
    listed.metadata.set("tokenizer.ggml.eos_token_ids", vec![257]);
    let mistyped =
        [1, TEXT].map(|kind| scripted::model(&chatml, &script(("<|im_end|>", kind)), &[]));
    for model in mistyped.iter().chain([&listed]) {
        assert_eq!(desk_with(model).run(INFER).ok().out, "Noon");
    }
}

#[test]
fn a_guessed_pre_tokenizer_gets_a_warning() {
    let mut model = Draft::from(&trefoil_gguf::Gguf::open(fixture("hybrid/qwen35.gguf")).unwrap());
    let tokens = model.metadata.require::<trefoil_gguf::Strings>("tokenizer.ggml.tokens").unwrap();
    assert!(!tokens.into_iter().any(|token| token == "<|eot_id|>"));
    model.metadata.remove("tokenizer.ggml.pre");
    let desk = desk_with(&model);
    for command in ["infer -n 1", "tokenize"] {
        let ran = desk.run(&format!("{command} -m m.gguf -p Hi"));
        ran.ok().says(&["warning: pre-tokenizer", "--tokenizer"]);
    }
}
