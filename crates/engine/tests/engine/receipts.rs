//! Honest receipts replay anywhere, and altered ones say what is wrong with them.

use serde_json::{Value, json};
use trefoil::receipt::{Level, Report, Verifier};
use trefoil::{Constraint, Isa, Model, Request, TernaryKernel};

use crate::support::*;

pub(crate) fn receipt_of(model: &Model, mut request: Request) -> Value {
    request.receipt = true;
    json!(run(model, request).receipt().unwrap())
}

fn honest() -> Value {
    receipt_of(&tiny(), sampled(&read_ids("tiny/tokens.txt")[..20], 42, 24))
}

fn replay(receipt: &Value, model: &Model) -> Report {
    Verifier::default().replay_with(model).verify(&receipt.to_string()).unwrap()
}

#[track_caller]
fn assert_replays(receipt: &Value, model: &Model) {
    let report = replay(receipt, model);
    assert_eq!(
        (report.level, report.failure, report.screen_misses),
        (Some(Level::Replay), None, vec![])
    );
}

#[track_caller]
fn assert_rejected(change: impl FnOnce(&mut Value), level: Option<Level>, message: &str) {
    let mut receipt = honest();
    change(&mut receipt);
    let report = replay(&receipt, &tiny());
    let failure = report.failure.unwrap().to_string();
    assert!(report.level == level && failure.contains(message), "{:?}, {failure}", report.level);
}

fn bump(value: &mut Value) {
    *value = json!(value.as_u64().unwrap() + 1);
}

#[test]
fn a_sampled_run_replays_with_any_other_isa_thread_count_and_batch() {
    let setups = Isa::supported().zip([(1, 3), (2, 256), (3, 1), (5, 17), (4, 64)]);
    let models: Vec<_> = setups
        .map(|(isa, (threads, batch))| {
            load(TINY, |options| {
                options.isa = Some(isa);
                options.threads = Some(non_zero(threads));
                options.batch = non_zero(batch);
            })
        })
        .collect();
    for maker in &models {
        let receipt = receipt_of(maker, sampled(&read_ids("tiny/tokens.txt"), 9, 120));
        models.iter().for_each(|checker| assert_replays(&receipt, checker));
    }
}

#[test]
fn drafts_caches_batches_constraints_and_stops_are_all_accounted_for() {
    let model = tiny();
    let prompt = read_ids("tiny/tokens.txt");
    let mut requests = vec![Request::text(OPENING).max_tokens(300); 2];
    requests.extend((0..4).map(|seed| sampled(&prompt[..40 + 10 * seed], seed as u64, 60)));
    requests[1].stop = vec!["humour".to_owned()];
    requests[2].constraint = Some(Constraint::JsonSchema(json!({ "type": "boolean" })));
    requests[3].sampling.top_k = 0;
    requests[3].sampling.top_p = 0.9;
    requests[3].sampling.seed = None;
    requests[4].sampling.repeat_penalty = 1.2;
    requests[4].sampling.logit_bias = [(300, 3.5)].into();
    requests.iter_mut().for_each(|request| request.receipt = true);

    let together: Vec<_> =
        requests.iter().map(|request| model.generate(request.clone()).unwrap()).collect();
    let mut receipts: Vec<_> =
        together.into_iter().map(|reply| json!(reply.finish().unwrap().receipt())).collect();
    receipts.extend(requests.into_iter().map(|request| receipt_of(&model, request)));
    receipts.iter().for_each(|receipt| assert_replays(receipt, &model));
    for field in [
        "/rows/cached",
        "/rows/drafted_in_vain/rows",
        "/head_rows/refined",
        "/head_rows/rescored",
        "/head_rows/full",
        "/stop_token",
    ] {
        assert!(
            receipts.iter().any(|receipt| receipt.pointer(field).unwrap().as_u64() > Some(0)),
            "none has {field}"
        );
    }
}

pub(crate) fn released(name: &str) -> Value {
    let text = std::fs::read_to_string(fixture(&format!("receipts/{name}.json"))).unwrap();
    serde_json::from_str(&text).unwrap()
}

#[test]
fn format_1_is_still_held_to_its_own_formulas() {
    for (field, rule) in [
        ("/model/shape/layers", "multiply_adds"),
        ("/model/shape/ffn_width", "multiply_adds"),
        ("/rows/drafted_in_vain/attended_positions", "multiply_adds"),
        ("/passes/transformer", "calls"),
    ] {
        let mut receipt = released("i2_s-drafts");
        bump(receipt.pointer_mut(field).unwrap());
        assert_eq!(replay(&receipt, &tiny()).failure.unwrap().rule, rule, "{field}");
    }
}

/// As if this release had found another stop token for the model: one that the reply has in it.
#[test]
fn a_replay_stops_at_the_tokens_that_the_receipt_records() {
    for name in ["i2_s-sampled", "i2_s-schema"] {
        let mut receipt = released(name);
        let word = receipt["token_ids"][1].as_u64().unwrap() as u32;
        let file =
            edited(TINY, |draft| _ = draft.metadata.set("tokenizer.ggml.eom_token_id", word));
        let model = options(|_| {}).load_bytes("repaired", file).unwrap();
        receipt["model"]["sha256"] = json!(model.sha256());
        assert_replays(&receipt, &model);
        let report = replay(&receipt, &model);
        assert!(
            report.notes[0].contains("mended since: stop_tokens")
                && report.unchecked.contains(&"stop_tokens".to_owned())
        );
    }
}

#[test]
fn the_kernel_option_is_recorded_and_a_replay_takes_it_from_the_receipt() {
    let kernels = [TernaryKernel::Auto, TernaryKernel::I2s, TernaryKernel::Tl2];
    let models =
        kernels.map(|kernel| load("tiny/silu-tq2_0.gguf", |options| options.kernel = kernel));
    let receipts = models.each_ref().map(|model| receipt_of(model, sampled(&[0, 300], 1, 10)));
    assert_eq!(receipts.each_ref().map(|it| &it["options"]["kernel"]), ["auto", "i2s", "tl2"]);
    assert_ne!(receipts[0]["state_digest"], receipts[1]["state_digest"]);
    for receipt in receipts.iter().chain(&["tq2_0-sampled", "kernel/tq2_0-as-i2s"].map(released)) {
        models.iter().for_each(|model| assert_replays(receipt, model));
    }

    let mut forged = receipts[1].clone();
    forged["options"]["kernel"] = json!("auto");
    assert_eq!(replay(&forged, &models[1]).level, Some(Level::Work));
    forged.as_object_mut().unwrap().remove("options");
    assert_eq!(replay(&forged, &models[1]).failure.unwrap().rule, "fields");
}

#[test]
fn layers_with_windows_have_costs_of_their_own() {
    let model = load(GEMMA, |_| {});
    let verify = |receipt: &Value| {
        let verifier = Verifier::default().allow_float(true).replay_with(&model);
        verifier.verify(&receipt.to_string()).unwrap()
    };
    // A short text that repeats gets drafts, on both sides of the window's length.
    let ids = read_ids("windowed/tokens.txt");
    let receipts = [2, 3, 40, 40].map(|times| {
        let mut request = sampled(&ids[1..7].repeat(times), times as u64, 60);
        request.sampling.logit_bias = ids[1..4].iter().map(|&id| (id, 40.0)).collect();
        receipt_of(&model, request)
    });
    for receipt in &receipts {
        assert_eq!(verify(receipt).level, Some(Level::Replay), "{:?}", verify(receipt));
    }
    let mut receipt = receipts[3].clone();
    assert!(receipt["rows"]["cached"] == 239 && receipt["rows"]["drafted_in_vain"]["rows"] != 0);

    // Width 32, FFN 64, and 4 heads over 2 KV heads of 16.
    let layers = |count, window: Option<u32>| {
        json!({
            "count": count,
            "qkv": { "calls": 3, "macs": 32 * (64 + 32 + 32) },
            "rest": { "calls": 4, "macs": 32 * (64 + 3 * 64) },
            "attention": { "macs": 2 * 64, "window": window },
        })
    };
    let expected = json!([layers(5, Some(21)), layers(1, None), layers(1, Some(21))]);
    assert_eq!(receipt["model"]["layers"], expected);
    bump(&mut receipt["model"]["layers"][0]["attention"]["window"]);
    assert_eq!(verify(&receipt).failure.unwrap().rule, "multiply_adds");
}

#[test]
fn each_rule_on_names_has_its_own_message() {
    for (field, value, message) in [
        ("kernels", json!([]), "kernels: the list is empty"),
        ("kernels", json!("i2s_gemv"), "not a list of strings"),
        ("kernels", json!(vec!["i2s_gemv"; 10_001]), "10001 ids"),
        ("kernels", json!(["i2s_gemv", " "]), "id 1 is blank"),
        ("kernels", json!([format!("i2s_{}", "x".repeat(125))]), "129 bytes"),
        ("kernels", json!(["fp32_matmul"]), "\"fp32_matmul\" computes in FP32"),
        ("kernels", json!(["i2s_dequant_gemv"]), "expands the weights to floats"),
        ("kernels", json!(["tl1_fallback_gemv"]), "is a fallback"),
        ("kernels", json!(["i2s_gemv", "rope_MoCk"]), "is a mock"),
        ("kernels", json!(["tl1_gpu_gemv", "i2s_quantize"]), "is for a GPU"),
        ("kernels", json!(["rope_apply"]), "does not start with a quantized layout"),
        ("backend", json!("cuda"), "cuda_kernel: the backend is \"cuda\", but no id"),
        ("backend", json!("tpu"), "backend: it is \"tpu\""),
        ("schema_version", json!("2.0.0"), "schema_version: it is \"2.0.0\""),
        ("compute_path", json!("mock"), "compute_path: it is \"mock\""),
    ] {
        assert_rejected(|receipt| receipt[field] = value, None, message);
    }
}

#[test]
fn zeros_that_were_skipped_are_counted_and_only_a_sparse_kernel_may_skip() {
    let receipt = honest();
    let work = receipt["work"].as_array().unwrap();
    let index = |name| work.iter().position(|it| it["kernel"].as_str().unwrap().contains(name));
    for name in ["sparse_rows", "sparse_columns"] {
        let index = index(name).unwrap();
        let [calls, macs, skipped] =
            ["calls", "macs", "skipped"].map(|it| work[index][it].as_u64().unwrap());
        assert_eq!(macs + skipped, calls * 256 * 768);
        assert!(macs > 0 && skipped > macs / 2, "{name}: {macs}, {skipped}");
        let more = |receipt: &mut Value| bump(&mut receipt["work"][index]["skipped"]);
        assert_rejected(more, Some(Level::Names), "multiply_adds: ");
    }
    let other =
        |receipt: &mut Value| bump(&mut receipt["work"][index("attention").unwrap()]["skipped"]);
    assert_rejected(other, Some(Level::Names), "is no sparse kernel");
}

#[test]
fn every_altered_count_is_caught_without_a_replay() {
    let names = Some(Level::Names);
    for index in 0..honest()["work"].as_array().unwrap().len() {
        assert_rejected(
            |receipt| bump(&mut receipt["work"][index]["macs"]),
            names,
            "multiply_adds: ",
        );
        assert_rejected(|receipt| bump(&mut receipt["work"][index]["calls"]), names, "calls: ");
    }
    for (field, message) in [
        ("/tokens_generated", "token_count: tokens_generated is 25"),
        ("/tokens_requested", "finish_reason: "),
        ("/rows/computed", "row_count: "),
        ("/rows/cached", "row_count: "),
        ("/head_rows/full", "head_rows: "),
        ("/head_rows/refined", "multiply_adds: "),
        ("/head_rows/rescored", "multiply_adds: "),
        ("/model/shape/layers", "layer_costs: "),
        ("/model/layers/0/count", "layer_costs: "),
        ("/model/layers/0/qkv/macs", "multiply_adds: "),
        ("/model/layers/0/rest/calls", "calls: "),
        ("/model/layers/0/attention/macs", "multiply_adds: "),
        ("/rows/drafted_in_vain/attended_positions", "row_count: "),
    ] {
        assert_rejected(|receipt| bump(receipt.pointer_mut(field).unwrap()), names, message);
    }
    assert_rejected(
        |receipt| receipt["kernels"] = json!(["i2s_gemv_neon"]),
        names,
        "work_kernels: ",
    );
    assert_rejected(
        |receipt| receipt["model"]["shape"]["width"] = json!(u64::MAX),
        names,
        "multiply_adds: ",
    );
    assert_rejected(
        |receipt| _ = receipt.as_object_mut().unwrap().remove("work"),
        names,
        "missing field `work`",
    );
}

#[test]
fn altered_tokens_and_settings_are_caught_by_the_replay() {
    let work = Some(Level::Work);
    assert_rejected(
        |receipt| bump(&mut receipt["token_ids"][5]),
        work,
        "tokens: token 5 of the reply",
    );
    assert_rejected(
        |receipt| bump(&mut receipt["token_ids"][23]),
        work,
        "tokens: token 23 of the reply",
    );
    assert_rejected(|receipt| bump(&mut receipt["sampling"]["seed"]), work, "tokens: ");
    assert_rejected(|receipt| bump(&mut receipt["prompt_ids"][19]), work, "this prompt and these");
    assert_rejected(|receipt| receipt["sampling"]["top_p"] = json!(7), work, "sampling: top_p");

    // So early a change leaves this one greedy token as it was, and only the digest shows it.
    let mut receipt = receipt_of(&tiny(), Request::text(OPENING).max_tokens(1));
    bump(&mut receipt["prompt_ids"][1]);
    assert_eq!(replay(&receipt, &tiny()).failure.unwrap().rule, "state_digest");
}

#[test]
fn an_invented_ending_or_an_impossible_setting_is_caught_by_the_replay() {
    let work = Some(Level::Work);
    let stopped_by_string = |receipt: &mut Value| {
        receipt["finish_reason"] = json!("stop");
        receipt["stop_strings"] = json!(["never said"]);
    };
    let stopped_by_token = |receipt: &mut Value| {
        let last = receipt["token_ids"].as_array_mut().unwrap().pop().unwrap();
        receipt["finish_reason"] = json!("stop");
        receipt["tokens_generated"] = json!(23);
        receipt["stop_tokens"] = json!([last]);
        receipt["stop_token"] = last;
    };
    assert_rejected(stopped_by_string, work, "ending: the receipt stops at token 23");
    assert_rejected(stopped_by_token, work, "is no token that this model stops at");
    assert_rejected(
        |receipt| receipt["stop_strings"] = json!([" "]),
        work,
        "ending: the receipt stops at no token",
    );
    assert_rejected(
        |receipt| receipt["model"]["architecture"] = json!("llama"),
        work,
        "model_shape: ",
    );
    assert_rejected(
        |receipt| receipt["constraint"] = json!({ "lark": "start: (" }),
        work,
        "sampling: ",
    );
    assert_rejected(|receipt| receipt["sampling"]["top_k"] = json!(0), work, "tokens: ");
    assert_rejected(
        |receipt| receipt["rows"]["cached"] = json!("4"),
        Some(Level::Names),
        "fields: rows.cached",
    );
}

#[test]
fn format_2s_own_fields_must_make_sense() {
    let set = |field: &'static str, value: Value| {
        move |receipt: &mut Value| *receipt.pointer_mut(field).unwrap() = value
    };
    let names = Some(Level::Names);
    assert_rejected(set("/model/layers/0/rest/macs", json!(0)), names, "costs nothing");
    assert_rejected(set("/options/kernel", json!("tl2")), names, "no such kernel ran");
    assert_rejected(set("/options", json!({"kernel": "auto", "x": 1})), names, "unknown field");
    let backwards = json!([{"start": 9, "end": 3}]);
    assert_rejected(set("/rows/drafted_in_vain/spans", backwards), names, "before it starts");
    assert_rejected(set("/stop_tokens", json!([])), Some(Level::Work), "lack the model's EOS");
}

#[test]
fn a_failure_is_one_short_line_whatever_the_receipt_holds() {
    let mut receipt = honest();
    receipt["constraint"] = json!({ format!("\u{1b}[2J\n{}", "x".repeat(5000)): 1 });
    let message = replay(&receipt, &tiny()).failure.unwrap().message;
    assert!(message.starts_with("constraint") && message.len() < 400, "{message}");
    assert!(!message.contains(char::is_control));
}

#[test]
fn another_model_and_a_cut_off_file_are_rejected() {
    assert_eq!(
        replay(&honest(), &load("tiny/silu-i2_s.gguf", |_| {})).failure.unwrap().rule,
        "model_sha256"
    );
    let text = honest().to_string();
    let report = Verifier::default().verify(&text[..text.len() / 2]).unwrap();
    assert!(
        report.level.is_none()
            && report.failure.unwrap().message.starts_with("the file is cut off")
    );
}

#[test]
fn what_cannot_be_checked_is_skipped_and_not_called_forged() {
    let names_only = json!({ "schema_version": "1.0", "compute_path": "real", "backend": "cpu", "kernels": ["i2s_gemv"] });
    let on_gpu = json!({ "schema_version": "1.0.0", "compute_path": "real", "backend": "cuda", "kernels": ["cutlass_gemm"] });
    let mut other_bits = honest();
    let mut newer = honest();
    bump(&mut other_bits["arithmetic_version"]);
    other_bits["state_digest"] = json!("00");
    bump(&mut newer["format_version"]);
    for (receipt, level, reason) in [
        (names_only, Level::Names, "names only"),
        (on_gpu, Level::Names, "names only"),
        (newer, Level::Names, "newer than this release"),
        (other_bits, Level::Work, "arithmetic version 2"),
    ] {
        let report = replay(&receipt, &tiny());
        assert_eq!((report.level, report.failure), (Some(level), None));
        assert!(report.skipped.unwrap().contains(reason));
    }
}

#[test]
fn a_float_run_gets_a_true_receipt_that_passes_only_when_allowed() {
    let model = load("random/llama.gguf", |_| {});
    let receipt = receipt_of(&model, sampled(&[5, 6, 7], 1, 10));
    assert!(replay(&receipt, &model).failure.unwrap().message.contains("--allow-float"));
    let report = Verifier::default()
        .allow_float(true)
        .replay_with(&model)
        .verify(&receipt.to_string())
        .unwrap();
    assert_eq!(report.level, Some(Level::Replay));
}

#[test]
fn every_quantized_layout_passes_as_quantized() {
    for format in ["tq1_0", "tq2_0", "q2_0"] {
        let model = load(&format!("tiny/silu-{format}.gguf"), |options| options.strict = true);
        assert_replays(&receipt_of(&model, sampled(&[0, 300], 1, 10)), &model);
    }
}

#[test]
fn suppressed_tokens_are_never_drawn_and_a_receipt_must_list_them() {
    let request = || Request::text(OPENING).max_tokens(12);
    let folder = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(fixture("tiny/relu2-hf")).unwrap().flatten() {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let suppressing = |ids: &[u32]| {
        let keys = json!({ "suppress_tokens": ids });
        std::fs::write(folder.path().join("generation_config.json"), keys.to_string()).unwrap();
        options(|_| {}).load(folder.path()).unwrap()
    };
    let free = suppressing(&[]);
    let earlier = receipt_of(&free, request());
    let banned = run(&free, request()).token_ids[..3].to_vec();
    let mut biased = request();
    biased.sampling.logit_bias = banned.iter().map(|&id| (id, -100.0)).collect();
    let expected = run(&free, biased).token_ids;

    let model = suppressing(&banned);
    let mut urged = request();
    urged.sampling.logit_bias = [(banned[0], 100.0)].into();
    let mut receipt = receipt_of(&model, urged);
    assert_eq!(receipt["token_ids"], json!(expected));
    assert_replays(&receipt, &model);
    assert_eq!(replay(&earlier, &model).failure.unwrap().rule, "sampling");
    receipt["suppressed_tokens"] = json!([5]);
    assert!(replay(&receipt, &model).failure.unwrap().to_string().contains("not the model's"));

    let mut cornered = request();
    cornered.constraint = Some(Constraint::Lark(r#"start: "!""#.to_owned()));
    let model = suppressing(&free.tokenize("!").unwrap());
    let error = model.sequence().generate(cornered, |_| {}).unwrap_err();
    assert!(error.to_string().contains("no token"), "{error}");
}
