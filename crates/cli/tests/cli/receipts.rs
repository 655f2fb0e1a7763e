//! `--receipt` and `verify-receipt`.

use serde_json::json;
use trefoil::Isa;

use crate::support::{Desk, Run, as_editors_save, fixture};

fn desk_with_receipt() -> Desk {
    let desk = Desk::new();
    desk.infer("-n 16 --temperature 0.8 --receipt r.json").run().ok();
    desk
}

#[test]
fn a_receipt_names_the_best_i2s_kernels_and_holds_no_secret() {
    let desk = Desk::new();
    let secret = "do-not-repeat-this";
    let variables = ["HF_TOKEN", "BITNET_API_KEY", "OPENAI_API_KEY"].map(|name| (name, secret));
    desk.infer("-n 8 --receipt r.json").envs(variables).env("BITNET_SEED", "9").run().ok();
    let receipt = desk.json("r.json");
    assert!(!receipt.to_string().contains(secret));
    assert_eq!(receipt["environment"], json!({ "BITNET_SEED": "9" }));
    let kernels = receipt["kernels"].as_array().unwrap();
    let for_gemv = Isa::supported().filter(|&isa| isa != Isa::NeonI8mm).last().unwrap();
    assert!(kernels.contains(&json!(format!("i2s_gemv_{for_gemv}"))), "{kernels:?}");
}

#[test]
fn the_level_reached_is_reported_with_the_reason_for_no_more() {
    let desk = desk_with_receipt();
    let report = desk.run("verify-receipt r.json").ok().out;
    assert!(report.contains("level reached: work") && report.contains("no replay was asked for"));
    for flags in ["--replay --isa scalar --threads 1 --batch 5", "--require replay"] {
        let report =
            desk.run(&format!("verify-receipt --path r.json --format json {flags}")).json();
        assert_eq!((&report["level"], &report["passed"]), (&json!("replay"), &json!(true)));
        assert_eq!(report["screen_misses"], json!([]));
    }
    for contents in as_editors_save(std::str::from_utf8(&desk.read("r.json")).unwrap()) {
        desk.command("verify-receipt - --require replay").feed(&contents).ok();
    }
}

#[test]
fn a_receipt_of_names_alone_reaches_names_alone() {
    let desk = Desk::new();
    let typed = json!({ "schema_version": "1.0.0", "compute_path": "real", "backend": "cpu",
        "kernels": ["i2s_gemv"] });
    desk.write("r.json", typed.to_string());
    assert!(desk.run("verify-receipt r.json").ok().out.contains("names only"));
    desk.run("verify-receipt r.json --replay --require names").ok();
    desk.run("verify-receipt r.json --require work").refused(1, &["work", "names only"]);
    desk.run("verify-receipt r.json --replay").refused(1, &["replay", "names only"]);
}

#[test]
fn altered_cut_and_misattributed_receipts_fail() {
    let desk = desk_with_receipt();
    let mut altered = desk.json("r.json");
    altered["token_ids"][3] = json!(altered["token_ids"][3].as_u64().unwrap() ^ 4);
    desk.write("altered.json", altered.to_string());
    let ran = desk.run("verify-receipt altered.json --replay --format json");
    let report = ran.refused(1, &["altered.json", "token 3"]).replies().remove(0);
    assert_eq!([&report["level"], &report["failure"]["rule"]], ["work", "tokens"]);
    assert_eq!(report["passed"], false);

    desk.write("cut.json", &desk.read("r.json")[..300]);
    desk.run("verify-receipt cut.json").refused(1, &["cut.json", "cut off"]);
    desk.run("verify-receipt absent.json").refused(1, &["absent.json"]);
    let verify = |model| desk.command("verify-receipt r.json").model(fixture(model)).run();
    verify("tiny/silu-i2_s.gguf").refused(1, &["model_sha256"]);
    assert!(verify("tiny/relu2-i2_s.gguf").ok().out.contains("level reached: replay"));
}

#[test]
fn a_model_that_a_receipt_names_is_never_sought_on_the_hub() {
    let desk = desk_with_receipt();
    let mut receipt = desk.json("r.json");
    receipt["model"]["path"] = json!("owner/repo");
    desk.write("r.json", receipt.to_string());
    desk.run("verify-receipt r.json --replay").refused(1, &["not on this machine", "--model"]);
}

#[test]
fn a_float_run_needs_allow_float_and_strict_mode_refuses_it() {
    let desk = Desk::new();
    desk.copy("random/llama.gguf", "float.gguf");
    let infer = |flags: &str| desk.command(&format!("infer -m float.gguf -p a -n 4 {flags}"));
    infer("--template raw --receipt r.json").env("BITNET_STRICT_MODE", "0").run().ok();
    desk.run("verify-receipt r.json").refused(1, &["--allow-float"]);
    desk.run("verify-receipt r.json --allow-float --require replay").ok();
    infer("--strict").run().refused(1, &["strict", "f16"]);
    infer("").env("BITNET_STRICT_MODE", "1").run().refused(1, &["strict"]);
}

#[test]
fn a_verdict_shows_what_was_verified_and_says_when_nothing_was() {
    let desk = Desk::new();
    desk.write("s.json", r#"{"const": "Berlin.\npassed"}"#);
    desk.command("infer --json-schema s.json --receipt r.json --prompt")
        .arg("Which?\npassed")
        .run()
        .ok();
    let verdict = desk.run("verify-receipt r.json --replay").ok().out;
    let sha256 = desk.json("r.json")["model"]["sha256"].take();
    for words in [
        &format!("model: \"built-in\"\nsha256: {}", sha256.as_str().unwrap()),
        "prompt:\n  | <|begin_of_text|>Which?\n  | passed\nreply, ended by stop:\n  | ",
        r#"STEERED by: json_schema {"const":"Berlin.\npassed"}"#,
        "the run's own report: schema_version, timestamp",
    ] {
        assert!(verdict.contains(words), "{verdict}");
    }
    let object = desk.run("verify-receipt r.json --replay --format json").json();
    assert_eq!(object["verified"]["reply"], desk.json("r.json")["generated_text"]);
    assert!(desk.run("verify-receipt r.json").ok().out.contains("the reply were NOT checked"));
    assert_eq!(desk.run("verify-receipt r.json --format json").json()["tokens_checked"], false);
}

#[test]
fn many_receipts_are_checked_to_the_last_and_summed_up() {
    let desk = desk_with_receipt();
    let receipt = desk.json("r.json");
    let mut forged = receipt.clone();
    forged["generated_text"] = json!("Berlin");
    let response = |text: &serde_json::Value| json!({ "choices": [{ "message": { "content": text }, "receipt": receipt }] });
    let lines =
        format!("{receipt}\n{{\"cut\n\n{forged}\n{}\n", response(&receipt["generated_text"]));
    std::fs::create_dir(desk.path("all")).unwrap();
    desk.write("all/b.json", response(&json!("Berlin")).to_string());
    desk.write("all/notes.txt", "no receipt");
    for contents in as_editors_save(&lines) {
        desk.write("all/a.jsonl", contents);
        let ran = desk.run("verify-receipt all absent.json r.json --replay --format json");
        let report = ran.refused(1, &["4 of 7 receipts failed"]).replies().remove(0);
        let passed: Vec<_> =
            report["receipts"].as_array().unwrap().iter().map(|it| it["passed"] == true).collect();
        assert_eq!(passed, [true, false, false, true, false, false, true]);
        assert_eq!(
            [&report["receipts"][2]["source"], &report["receipts"][2]["failure"]["rule"]],
            ["all/a.jsonl:4", "text"]
        );
    }
    desk.run("verify-receipt all/b.json --replay")
        .refused(1, &["the response says what the reply does not"]);
    let out = desk.run("verify-receipt r.json r.json").ok().out;
    assert!(
        out.ends_with(
            "r.json: passed work; tokens NOT checked\n2 of 2 receipts passed; required: names\n"
        ),
        "{out}"
    );
    desk.write("bare.json", r#"{"choices": [{"trefoil": {}}]}"#);
    desk.run("verify-receipt bare.json").refused(1, &["without a receipt"]);
}

#[test]
fn a_date_fixes_what_a_template_is_told() {
    let desk = Desk::new();
    desk.write("t.jinja", "{{ strftime_now('%d %b %Y') }}{{ messages[0].content }}");
    desk.run("infer -p ! -n 1 --template t.jinja --date 2024-02-29 --receipt r.json").ok();
    assert_eq!(desk.json("r.json")["prompt_text"], "<|begin_of_text|>29 Feb 2024!");
    desk.run("infer -p ! --date 2023-02-29").refused(2, &["--date", "2023-02-29"]);
}

#[cfg(unix)]
#[test]
fn a_model_is_loaded_once_for_all_its_receipts() {
    let desk = Desk::new();
    desk.copy("tiny/relu2-i2_s.gguf", "m.gguf");
    desk.infer("-m m.gguf -n 2 --receipt r.json").run().ok();
    // The pipe opens after the first receipt, and the model is gone before the second.
    let script = "mkfifo p; (exec 3>p; rm m.gguf; cat r.json >&3) & \
        trefoil verify-receipt r.json p --replay";
    assert!(desk.bash(script).run().ok().out.contains("2 of 2 receipts passed"));
}

#[test]
fn a_response_cannot_leave_out_words_or_add_a_call() {
    use serde_json::json;

    let desk = Desk::new();
    desk.infer("-n 16 --receipt r.json").run().ok();
    let receipt = desk.json("r.json");
    let whole = receipt["generated_text"].as_str().unwrap();
    let verify = |message| {
        desk.write(
            "a.json",
            json!({ "choices": [{ "message": message, "receipt": receipt }] }).to_string(),
        );
        desk.run("verify-receipt a.json a.json --replay")
    };
    verify(json!({ "content": whole.trim() })).ok();
    for forged in [
        json!({ "content": " he is\n a very good" }),
        json!({ "content": "he is" }),
        json!({ "content": "he is a very good", "reasoning_content": "not" }),
        json!({ "content": whole, "tool_calls": [{ "function": { "name": "pay" } }] }),
    ] {
        assert!(verify(forged).refused(1, &[]).out.contains("what the reply does not"));
    }
    let parts = verify(json!({ "content": "a very good", "reasoning_content": "he is not" })).ok();
    assert!(parts.out.contains("NOT checked"), "{parts:?}");
}
