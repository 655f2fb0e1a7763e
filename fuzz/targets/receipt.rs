//! Receipts: parsed, checked, and replayed against a tiny model.

#![no_main]

use std::sync::LazyLock;

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use serde_json::{Value, json};
use trefoil::receipt::{Level, Verifier};
use trefoil::{Constraint, Isa, Model, Prompt, Request};
use trefoil_fuzz::seed::{self, SCREENED_ROWS, Shape};
use trefoil_fuzz::{check, mutate, one_in, pick};
use trefoil_gguf::TensorType;

static WORDS: LazyLock<Vec<&str>> =
    LazyLock::new(|| mutate::words(include_str!("../dictionaries/receipt.dict")));

/// Always the same file, as a receipt has its hash. Its head has a screen.
static MODEL: LazyLock<Model> = LazyLock::new(|| {
    let rng = &mut Rng::with_seed(0);
    let rows = SCREENED_ROWS;
    let shape =
        Shape { layers: 2, width: 12, ffn_width: 32, heads: 2, kv_heads: 1, head_size: 16, rows };
    let mut draft = seed::gguf::llama(rng, shape, TensorType::Q8_0, true);
    draft.remove_tensor("output.weight");
    let mut options = check::options(rng);
    options.isa = Some(Isa::best());
    options.load_bytes("model.gguf", draft.to_bytes().unwrap()).unwrap()
});

fn verifier() -> Verifier<'static> {
    Verifier::default().allow_float(true).replay_with(&MODEL)
}

fuzz_target!(|json: &[u8]| {
    let json = String::from_utf8_lossy(json);
    let alone = Verifier::default().verify(&json).expect("only a replay can fail to run");
    assert!(alone.level < Some(Level::Replay));
    let Some(report) = check::outcome(verifier().verify(&json)) else { return };
    assert!(report.level >= alone.level);
    let reasons = usize::from(report.failure.is_some()) + usize::from(report.skipped.is_some());
    assert_eq!(reasons, usize::from(report.level != Some(Level::Replay)), "{report:?}");
    report.failure.into_iter().for_each(check::refusal);
    report.skipped.into_iter().for_each(check::refusal);
});

/// The true receipt of a random request.
fn seed(rng: &mut Rng) -> Option<Vec<u8>> {
    let ids = (0..rng.usize(1..12)).map(|_| rng.u32(3..6)).collect();
    let mut request = Request::new(Prompt::Ids(ids)).max_tokens(rng.usize(1..5));
    let sampling = &mut request.sampling;
    sampling.temperature = pick(rng, &[0.0, 1.0]);
    sampling.top_k = pick(rng, &[0, 1, 8]);
    sampling.top_p = pick(rng, &[0.5, 1.0]);
    sampling.repeat_penalty = pick(rng, &[1.0, 1.3]);
    sampling.logit_bias.extend(rng.bool().then(|| (rng.u32(..6), 9.0)));
    sampling.seed = Some(rng.u64(..));
    request.stop.extend(rng.bool().then(|| pick(rng, &["a", "ee"]).to_owned()));
    let schema =
        json!({"type": "array", "items": {"type": "integer", "maximum": 9}, "minItems": 1});
    let grammar = "start: word+ \".\"\nword: /[a-e]{1,3}/ | \"the\"";
    let constraints = [Constraint::JsonSchema(schema), Constraint::Lark(grammar.to_owned())];
    request.constraint = one_in(rng, 3).then(|| pick(rng, &constraints));
    request.prompt_logprobs = one_in(rng, 8).then_some(1);
    request.receipt = true;

    let receipt = MODEL.generate(request).unwrap().finish().unwrap().receipt()?;
    let json = serde_json::to_string(&receipt).unwrap();
    assert_eq!(verifier().verify(&json).unwrap().level, Some(Level::Replay), "{json}");
    Some(json.into())
}

/// Half of the edits are to fields that only a replay can judge.
fn edit(rng: &mut Rng, input: &[u8]) -> Option<Vec<u8>> {
    let mut receipt: Value = serde_json::from_slice(input).ok()?;
    let field = pick(rng, &["/sampling", "/constraint", "/stop_strings", "/prompt_ids"]);
    let place = if rng.bool() { field } else { "" };
    mutate::json::edit(rng, receipt.pointer_mut(place)?, &WORDS);
    serde_json::to_vec(&receipt).ok()
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate::mutator((data, size, max_size, random), seed, edit)
});
