//! The models of `fixtures/families`: experts, Gemma 4, LFM2, and the variants of Llama.

use serde_json::{Value, json};
use trefoil::receipt::{Level, Verifier};
use trefoil::{Error, Isa, Model, ModelOptions};
use trefoil_convert::{Conversion, Target};
use trefoil_load::Source;

use crate::recurrence::as_from_cold;
use crate::references::{FLOAT, QUANTIZED, assert_agrees, cosines};
use crate::support::*;

/// Those with a folder, llama.cpp's GGUF file of it, and transformers' logits.
const FAMILIES: [&str; 14] = [
    "qwen3moe",
    "qwen35moe",
    "gpt-oss",
    "gpt-oss-mxfp4",
    "gemma4-e",
    "gemma4-moe",
    "gemma4-12b",
    "lfm2",
    "lfm2moe",
    "smollm3",
    "granite",
    "minicpm",
    "phi3",
    "mistral3",
];

fn every_name() -> impl Iterator<Item = &'static str> {
    FAMILIES.into_iter().chain(["maple"])
}

fn ids() -> Vec<u32> {
    read_ids("families/tokens.txt")
}

fn converted(name: &str, target: Target) -> Vec<u8> {
    let source = Source::Path(fixture(&format!("families/{name}")));
    let mut file = Vec::new();
    let conversion = Conversion::new(&source, &Default::default(), target).unwrap();
    conversion.write(&mut file, |_| {}).unwrap();
    file
}

#[test]
fn each_agrees_with_its_reference_from_a_folder_and_from_gguf() {
    for name in every_name() {
        let engine = if name == "maple" { "llama-cpp" } else { "transformers" };
        let limits = if name.ends_with("mxfp4") { QUANTIZED } else { FLOAT };
        for file in [format!("{name}-hf"), format!("{name}.gguf")] {
            assert_agrees("families", &file, &format!("{name}.{engine}"), limits);
        }
    }
    assert_agrees("families", "qwen3moe-unnormed-hf", "qwen3moe-unnormed.transformers", FLOAT);
}

#[test]
fn mxfp4_gives_the_same_bits_from_a_folder_and_from_gguf() {
    let [folder, gguf] = ["-hf", ".gguf"]
        .map(|form| logits(&load(&format!("families/gpt-oss-mxfp4{form}"), |_| {}), &ids()));
    assert!(bits(&folder) == bits(&gguf));
}

#[test]
fn what_convert_writes_of_each_agrees_too() {
    for name in every_name().chain(["qwen3moe-unnormed"]).filter(|name| !name.ends_with("mxfp4")) {
        let file = converted(&format!("{name}-hf"), Target::F16);
        let model = ModelOptions::default().load_bytes(name, file).unwrap();
        let engine = if name == "maple" { "llama-cpp" } else { "transformers" };
        let (lowest, mean) = cosines(&model, "families", &format!("{name}.{engine}"));
        assert!(lowest >= FLOAT.0 && mean >= FLOAT.1, "{name}: {lowest}, {mean}");
    }
}

#[test]
fn no_isa_thread_count_or_batch_changes_a_bit() {
    let ids = ids();
    let isas: Vec<_> = Isa::supported().collect();
    for name in every_name() {
        let file = match name {
            "gpt-oss-mxfp4" => edited("families/gpt-oss-mxfp4.gguf", |_| {}),
            _ => converted(&format!("{name}-hf"), Target::Q8_0),
        };
        let load = |isa, threads, batch| {
            let options = options(|options| {
                options.isa = Some(isa);
                options.threads = Some(non_zero(threads));
                options.batch = non_zero(batch);
            });
            options.load_bytes(name, file.clone()).unwrap()
        };
        let expected = logits(&load(Isa::best(), 1, 1), &ids);
        let setups = [(1, 256), (2, 7), (3, 127), (9, 2), (5, 33)];
        for (&isa, (threads, batch)) in isas.iter().cycle().zip(setups) {
            let model = load(isa, threads, batch);
            let what = format!("{name}, {isa}, {threads} threads, batches of {batch}");
            assert!(bits(&logits(&model, &ids)) == bits(&expected), "{what}");
            let last = model.sequence().prefill(&ids).unwrap().to_vec();
            assert!(bits(&expected).ends_with(bits(&last)), "{what}");
        }
    }
}

#[test]
fn receipts_replay_through_drafts_caches_and_long_prompts() {
    for name in every_name().map(|name| format!("families/{name}.gguf")) {
        let model = load(&name, |options| options.batch = non_zero(16));
        let mut rejected = 0;
        for seed in 0..2 {
            // Two tokens in a random order repeat themselves often, and half the guesses are right.
            let mut request = sampled(&[20, 21].repeat(20), seed, 40);
            request.sampling.temperature = 20.0;
            request.sampling.top_k = 2;
            request.sampling.logit_bias = [(20, 100.0), (21, 100.0)].into();
            let finish = as_from_cold(&name, &model, request);
            assert_eq!(finish.usage.cached_tokens > 0, seed > 0, "{name}");
            let rows = &json!(finish.receipt().unwrap())["rows"];
            rejected += rows["drafted_in_vain"]["rows"].as_u64().unwrap();
        }
        assert!(rejected > 0, "{name}");
    }
}

#[test]
fn requests_that_share_a_batch_get_their_own_replies_and_receipts() {
    for name in ["gemma4-e", "gemma4-moe", "lfm2moe"].map(|name| format!("families/{name}.gguf")) {
        let model = load(&name, |_| {});
        let request = |seed: u64| {
            let mut request = sampled(&ids()[seed as usize..][..20 + 9 * seed as usize], seed, 30);
            request.receipt = true;
            request
        };
        let together: Vec<_> = (0..4).map(|seed| model.generate(request(seed)).unwrap()).collect();
        for (seed, reply) in (0..).zip(together) {
            let finish = reply.finish().unwrap();
            assert_eq!(finish.token_ids, run(&load(&name, |_| {}), request(seed)).token_ids);
            assert_eq!(level(&json!(finish.receipt()), &model), Some(Level::Replay), "{name}");
        }
    }
}

fn receipt(model: &Model) -> Value {
    let mut request = sampled(&ids()[..20], 1, 10);
    request.receipt = true;
    json!(run(model, request).receipt().unwrap())
}

fn level(receipt: &Value, model: &Model) -> Option<Level> {
    let verifier = Verifier::default().allow_float(true).replay_with(model);
    verifier.verify(&receipt.to_string()).unwrap().level
}

#[test]
fn a_receipt_counts_only_the_chosen_experts() {
    let receipt = receipt(&load("families/qwen3moe.gguf", |_| {}));
    // Width 32, four heads of 16, and two of six experts of width 32.
    let rest = json!({ "calls": 5, "macs": 32 * (4 * 16 + 6 + 2 * 3 * 32) });
    assert_eq!(receipt["model"]["layers"][0]["rest"], rest);
}

#[test]
fn long_rope_follows_the_context_and_a_replay_follows_the_receipt() {
    let [short, long] =
        [64, 65].map(|context| load("families/phi3.gguf", |it| it.context = Some(context)));
    let (lowest, mean) = cosines(&short, "families", "phi3-short.transformers");
    assert!(lowest >= FLOAT.0 && mean >= FLOAT.1, "{lowest}, {mean}");
    for (maker, checker, is_long) in [(&short, &long, false), (&long, &short, true)] {
        let mut receipt = receipt(maker);
        assert_eq!(receipt["options"]["long_rope"], is_long);
        assert_eq!(level(&receipt, checker), Some(Level::Replay));
        for wrong in [json!(!is_long), Value::Null] {
            receipt["options"]["long_rope"] = wrong;
            assert_eq!(level(&receipt, checker), Some(Level::Work));
        }
    }
}

#[test]
fn a_damaged_expert_is_not_read_at_load_and_is_an_error_once_chosen() {
    let file = edited("families/gpt-oss-mxfp4.gguf", |draft| {
        let tensor = draft.tensor_mut("blk.1.ffn_down_exps.weight").unwrap();
        let mut data = tensor.data.to_vec();
        data[0] = 0xff;
        tensor.data = data.into();
    });
    let model = ModelOptions::default().load_bytes("damaged", file).unwrap();
    let result = model.sequence().append(&ids(), 0, |_, _| {});
    assert!(matches!(result, Err(Error::NotFinite { .. })), "{result:?}");
}

#[test]
fn deepseeks_yarn_factor_changes_nothing_but_the_releases_receipts() {
    // 1 / (1 + ln(8) / 10), as that model's is for a factor of 4.
    let file = edited("random/yarn.gguf", |draft| {
        draft.metadata.set("qwen3.rope.scaling.yarn_attn_factor", 0.827_852_84f32);
    });
    let model = ModelOptions::default().load_bytes("deepseek", file).unwrap();
    let ids = read_ids("random/tokens.txt");
    let expected = logits(&load("random/yarn.gguf", |_| {}), &ids);
    assert!(bits(&logits(&model, &ids)) == bits(&expected));
    assert!(model.info().repairs.iter().any(|repair| repair.contains("0.82785")));

    let released = std::fs::read(fixture("receipts/mistaken/yarn-attn-factor.json")).unwrap();
    assert_eq!(level(&serde_json::from_slice(&released).unwrap(), &model), Some(Level::Replay));
    assert_eq!(level(&receipt(&model), &model), Some(Level::Replay));
}
