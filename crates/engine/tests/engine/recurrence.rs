//! A recurrent layer cannot go back. Whatever is done to get around that changes no result.

use serde_json::json;
use trefoil::receipt::{Level, Verifier};
use trefoil::{Constraint, Finish, Isa, Message, Model, Request};

use crate::support::*;

/// Runs a request, and checks that a model that has run nothing, and guesses nothing, agrees to the
/// last bit of each hidden state.
pub(crate) fn as_from_cold(name: &str, model: &Model, mut request: Request) -> Finish {
    request.receipt = true;
    let warm = run(model, request.clone());
    request.speculate = false;
    let cold = run(&load(name, |_| {}), request);
    let receipt = json!(warm.receipt().unwrap());
    assert_eq!(warm.token_ids, cold.token_ids);
    assert_eq!(receipt["state_digest"], json!(cold.receipt().unwrap())["state_digest"]);

    let verifier = Verifier::default().allow_float(true).replay_with(model);
    let report = verifier.verify(&receipt.to_string()).unwrap();
    assert_eq!((report.level, report.failure), (Some(Level::Replay), None));
    warm
}

fn chat(messages: &[Message], thinks: bool) -> Request {
    let mut conversation = trefoil::Conversation::from(messages.to_vec());
    conversation.variables.insert("enable_thinking".into(), thinks.into());
    let mut request = sampled(&[], 3, 30);
    request.prompt = trefoil::Prompt::Chat(conversation);
    request
}

#[test]
fn a_second_turn_computes_only_the_earlier_answer_and_the_new_tokens() {
    // With some of these batches, a pass ends within the generation prompt.
    for (batch, thinks) in [(256, true), (256, false), (1, true), (13, false), (20, true)] {
        let model = load(QWEN35, |options| options.batch = non_zero(batch));
        let mut messages = vec![Message::user(OPENING)];
        let mut earlier = as_from_cold(QWEN35, &model, chat(&messages, thinks)).usage;
        // The template drops `<think>` and what follows it.
        let dropped = if thinks { 2 } else { 6 };
        for _ in 0..4 {
            messages.extend([Message::assistant("Hm.</think>Quite so."), Message::user("Why?")]);
            let usage = as_from_cold(QWEN35, &model, chat(&messages, thinks)).usage;
            assert_eq!(usage.cached_tokens, earlier.prompt_tokens - dropped, "batches of {batch}");
            earlier = usage;
        }
    }
}

#[test]
fn a_request_that_shares_half_a_prompt_leaves_a_checkpoint_for_the_next() {
    let ids = read_ids("hybrid/tokens.txt");
    for name in [QWEN35, BONSAI] {
        let model = load(name, |_| {});
        let cached = [20, 30, 40].map(|id| {
            let request = sampled(&[&ids[..50], &[id; 50]].concat(), 1, 20);
            as_from_cold(name, &model, request).usage.cached_tokens
        });
        assert_eq!(cached, [0, 0, 50]);
    }
}

#[test]
fn rejected_drafts_leave_no_trace() {
    for name in [QWEN35, BONSAI] {
        let model = load(name, |_| {});
        let mut rejected = 0;
        let mut accepted = 0;
        for seed in 0..4 {
            // Two tokens in a random order repeat themselves often, and half the guesses are right.
            let mut request = sampled(&[20, 21].repeat(10), seed, 60);
            request.sampling.temperature = 20.0;
            request.sampling.top_k = 2;
            request.sampling.logit_bias = [(20, 100.0), (21, 100.0)].into();
            let finish = as_from_cold(name, &model, request);
            let rows = &json!(finish.receipt().unwrap())["rows"];
            rejected += rows["drafted_in_vain"]["rows"].as_u64().unwrap();
            accepted += finish.usage.guessed_tokens;
        }
        assert!(rejected > 10 && accepted > 4, "{name}: {rejected} and {accepted}");
    }
}

#[test]
fn a_reply_follows_a_schema() {
    let mut request = sampled(&[20, 21, 22], 5, 20);
    request.constraint = Some(Constraint::JsonSchema(json!({ "enum": ["yes", "no"] })));
    let text = as_from_cold(BONSAI, &load(BONSAI, |_| {}), request).text;
    assert!(["\"yes\"", "\"no\""].contains(&text.trim()), "{text}");
}

#[test]
fn no_isa_thread_count_or_batch_changes_a_bit_of_bonsai_2() {
    let ids = &read_ids("tiny/tokens.txt").repeat(2)[..150];
    let expected = logits(&load(BONSAI, |options| options.batch = non_zero(1)), ids);
    let setups = [(1, 256), (2, 7), (3, 65), (5, 2), (9, 13), (48, 100), (2, 4)];
    let isas: Vec<_> = Isa::supported().collect();
    let files = ["pq2_0", "q2_0", "ptq1_0"];
    for (index, (threads, batch)) in setups.into_iter().enumerate() {
        let model = load(&format!("bonsai2/{}.gguf", files[index % 3]), |options| {
            options.isa = Some(isas[index % isas.len()]);
            options.threads = Some(non_zero(threads));
            options.batch = non_zero(batch);
            options.strict = true;
        });
        assert!(bits(&logits(&model, ids)) == bits(&expected), "setup {index}");
    }
}

/// Published models end with attention, whose last layer takes another path.
#[test]
fn the_last_layer_may_be_recurrent() {
    let file = edited("hybrid/qwen35-unfused.gguf", |draft| {
        draft.metadata.set("qwen35.block_count", 7u32);
        draft.metadata.remove("qwen35.nextn_predict_layers");
        draft.metadata.remove("qwen35.attention.recurrent_layers");
        draft.tensors.retain(|it| !it.name.starts_with("blk.7.") && !it.name.starts_with("blk.8."));
    });
    let model = options(|options| options.batch = non_zero(32)).load_bytes("cut", file).unwrap();
    let ids = &read_ids("hybrid/tokens.txt")[..70];
    let last = model.sequence().prefill(ids).unwrap().to_vec();
    assert!(bits(&logits(&model, ids)).ends_with(bits(&last)));

    let mut request = sampled(ids, 1, 5);
    request.receipt = true;
    let receipt = json!(run(&model, request).receipt().unwrap()).to_string();
    let report = Verifier::default().allow_float(true).replay_with(&model).verify(&receipt);
    assert_eq!(report.unwrap().level, Some(Level::Replay));
}

#[test]
fn a_receipt_states_and_is_held_to_the_cost_of_the_recurrence() {
    let mut request = sampled(&[20, 21, 22], 5, 4);
    request.receipt = true;
    let mut receipt = json!(run(&load(BONSAI, |_| {}), request).receipt().unwrap());
    // Width 256, FFN 512, and 2 key heads and 4 value heads of 128.
    let expected = json!({
        "count": 3,
        "qkv": { "calls": 4, "macs": 256 * (8 * 128 + 4 + 4 + 4 * 128) },
        "rest": { "calls": 4, "macs": 256 * (4 * 128 + 3 * 512) },
        "recurrence": { "macs": 3 * 4 * 128 * 128 },
    });
    assert_eq!(receipt["model"]["layers"][0], expected);
    receipt["model"]["layers"][0]["recurrence"]["macs"] = json!(1);
    let failure = Verifier::default().verify(&receipt.to_string()).unwrap().failure.unwrap();
    assert!(failure.to_string().contains("the recurrence counted"), "{failure}");
}
