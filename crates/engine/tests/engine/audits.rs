//! What a verdict tells its reader is true, and all that it leaves open is listed.

use serde_json::{Value, json};
use trefoil::receipt::{Level, Report, Verifier};
use trefoil::{Constraint, EmbedRequest, Model, Request};

use crate::receipts::{receipt_of, released};
use crate::support::*;

fn replay(receipt: &Value, model: &Model) -> Report {
    Verifier::default().allow_float(true).replay_with(model).verify(&receipt.to_string()).unwrap()
}

/// Each place in `value`, as a JSON pointer, with other values for it. Of a list of tokens, only
/// the ends.
fn alterations(value: &Value, pointer: &str) -> Vec<(String, Value)> {
    let inner =
        |key: &dyn std::fmt::Display, inner| alterations(inner, &format!("{pointer}/{key}"));
    let (others, deeper): (_, Vec<_>) = match value {
        Value::Null => (vec![json!(1), json!({ "lark": "start: /(.|\\n)*/" })], vec![]),
        Value::Bool(flag) => (vec![json!(!flag)], vec![]),
        Value::Number(number) => match number.as_i64() {
            Some(number) => (vec![json!(number + 1), json!(number - 1)], vec![]),
            None => (vec![json!(number.as_f64().unwrap() + 0.01)], vec![]),
        },
        Value::String(text) => {
            let words = [&format!("{text}0"), "", "cancelled", "stop", "cuda", "1.0", "i2s"];
            (words.map(|word| json!(word)).into(), vec![])
        }
        Value::Array(items) => {
            let more = |item: Value| items.iter().cloned().chain([item]).collect();
            let is_end =
                |index: usize| !items[index].is_number() || index == 0 || index + 1 == items.len();
            let deeper = (0..items.len())
                .filter(|&index| is_end(index))
                .flat_map(|index| inner(&index, &items[index]));
            (
                vec![more(json!(0)), more(json!("more")), items.iter().skip(1).cloned().collect()],
                deeper.collect(),
            )
        }
        Value::Object(fields) => {
            let mut more = value.clone();
            more["answer"] = json!("Berlin");
            (vec![more], fields.iter().flat_map(|(key, it)| inner(key, it)).collect())
        }
    };
    let own =
        others.into_iter().filter(|other| other != value).map(|other| (pointer.to_owned(), other));
    own.chain(deeper).collect()
}

#[test]
fn every_alteration_fails_the_replay_or_is_of_a_field_that_is_listed_as_unchecked() {
    let model = tiny();
    let mut steered = sampled(&[0, 300, 301], 3, 12);
    steered.constraint = Some(Constraint::JsonSchema(json!({ "type": "boolean" })));
    steered.stop = vec!["never".to_owned()];
    steered.sampling.logit_bias = [(300, 1.5)].into();
    let embedder = retriever("bert", |_| {});
    let mut texts = EmbedRequest::new(["a text"]);
    texts.receipt = true;
    for (receipt, model) in [
        (receipt_of(&model, Request::text(OPENING).max_tokens(4)), &model),
        (receipt_of(&model, steered), &model),
        (released("i2_s-schema"), &model),
        (json!(embedder.embed(texts).unwrap().receipt()), &embedder),
    ] {
        assert_eq!(replay(&receipt, model).level, Some(Level::Replay));
        let mut counts = [0; 2];
        for (pointer, other) in alterations(&receipt, "") {
            let mut altered = receipt.clone();
            let added = if other.get("answer").is_some() { ".answer" } else { "" };
            *altered.pointer_mut(&pointer).unwrap() = other.clone();
            let report = replay(&altered, model);
            let passes = report.level == Some(Level::Replay);
            let path = format!("{}{added}.", pointer.replace('/', "."));
            let is_listed =
                report.unchecked.iter().any(|field| path.starts_with(&format!(".{field}.")));
            assert!(!passes || is_listed, "{pointer} = {other}");
            counts[usize::from(passes)] += 1;
        }
        assert!(counts[0] > 100 && counts[1] > 20, "{counts:?}");
    }
}

#[test]
fn a_verdict_has_the_texts_and_what_steered_the_reply() {
    let model = tiny();
    let mut request = Request::text(OPENING);
    request.constraint = Some(Constraint::JsonSchema(json!({ "const": "It is Berlin." })));
    request.sampling.repeat_penalty = 1.1;
    request.stop = vec![".".to_owned()];
    let receipt = receipt_of(&model, request);
    let verified = replay(&receipt, &model).verified.unwrap();
    assert_eq!(verified.prompt.as_deref(), Some(&*format!("<|begin_of_text|>{OPENING}")));
    assert_eq!(verified.reply.unwrap().trim_start(), "\"It is Berlin");
    let steering = json!({ "json_schema": { "const": "It is Berlin." }, "repeat_penalty": 1.1, "stop_strings": ["."] });
    assert_eq!((json!(verified.steering), verified.sha256.as_str()), (steering, model.sha256()));
    assert_eq!(receipt["prompt_text"], verified.prompt.unwrap());
    assert_eq!(Verifier::default().verify(&receipt.to_string()).unwrap().verified, None);

    let mut old = released("i2_s-sampled");
    old["generated_text"] = json!("Berlin");
    assert_eq!(replay(&old, &model).failure.unwrap().rule, "fields");
}

#[test]
fn a_float_run_cannot_name_quantized_kernels() {
    let model = load("random/llama.gguf", |_| {});
    let honest = receipt_of(&model, sampled(&[5, 6, 7], 1, 4)).to_string();
    let message = Verifier::default().verify(&honest).unwrap().failure.unwrap().message;
    assert!(
        message.starts_with("nothing is wrong with this run") && message.contains("--allow-float"),
        "{message}"
    );
    let broken = Verifier::default()
        .verify(&honest.replace("\"tokens_generated\":4", "\"tokens_generated\":5"));
    assert!(broken.unwrap().failure.unwrap().message.contains("besides, token_count"));
    for (old, new) in
        [("f16_gem", "i2s_gem"), ("f16_gemv", "q8_0_gemv"), ("kv_f16_attention", "i2s_attention")]
    {
        let report =
            Verifier::default().replay_with(&model).verify(&honest.replace(old, new)).unwrap();
        assert_eq!(report.failure.unwrap().rule, "model_kernels", "{new}");
    }
}

#[test]
fn values_that_no_run_has_are_refused_without_a_replay() {
    let honest = receipt_of(&tiny(), Request::text(OPENING).max_tokens(4));
    for (pointer, value) in [
        ("/timestamp", json!("yesterday")),
        ("/tokens_per_second", json!(-1)),
        ("/deterministic", json!(false)),
        ("/cpu/threads", json!(0)),
        ("/cpu/isa", json!("abacus")),
        ("/model/sha256", json!("00")),
        ("/arithmetic_version", json!(0)),
        ("/finish_reason", json!("deadline")),
        ("/stop_strings", json!([""])),
    ] {
        let mut receipt = honest.clone();
        *receipt.pointer_mut(pointer).unwrap() = value;
        assert_eq!(
            Verifier::default().verify(&receipt.to_string()).unwrap().failure.unwrap().rule,
            "values",
            "{pointer}"
        );
    }
}

#[test]
fn a_run_that_scores_its_prompt_has_a_receipt_too() {
    for model in [tiny(), load(GEMMA, |_| {}), load("families/gemma4-e.gguf", |_| {})] {
        let mut request = sampled(&[5; 100], 1, 3);
        request.prompt_logprobs = Some(1);
        let report = replay(&receipt_of(&model, request), &model);
        assert_eq!((report.level, report.failure), (Some(Level::Replay), None));
    }
}

#[test]
fn repairs_are_the_models_but_format_1_may_have_fewer() {
    let model = tiny();
    let mut new = receipt_of(&model, Request::text(OPENING).max_tokens(2));
    new["model"]["repairs"] = json!(["x: y"]);
    assert_eq!(replay(&new, &model).failure.unwrap().rule, "repairs");
    let mut old = released("i2_s-sampled");
    old["model"]["repairs"] = json!([]);
    let report = replay(&old, &model);
    assert_eq!(report.level, Some(Level::Replay));
    assert!(report.notes[0].contains("mended since: model.repairs"));
    old["model"]["repairs"] = json!(["x: y"]);
    assert_eq!(replay(&old, &model).failure.unwrap().rule, "repairs");
}

#[test]
fn a_verdict_lists_biases_penalties_and_a_grammar() {
    let model = tiny();
    let mut request = Request::text(OPENING).max_tokens(4);
    request.constraint = Some(Constraint::Lark("start: /[a-z ]+/".to_owned()));
    request.sampling.logit_bias = [(300, 1.5)].into();
    request.sampling.presence_penalty = 0.5;
    request.sampling.frequency_penalty = 0.25;
    let steering = replay(&receipt_of(&model, request), &model).verified.unwrap().steering;
    let expected = json!({ "lark": "start: /[a-z ]+/", "logit_bias": { "300": 1.5 },
        "presence_penalty": 0.5, "frequency_penalty": 0.25 });
    assert_eq!(json!(steering), expected);
}
