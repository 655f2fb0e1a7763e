//! The receipts of embeddings and rankings.

use serde_json::{Value, json};
use trefoil::receipt::{Level, Report, Verifier};
use trefoil::{EmbedRequest, Isa, Model, RerankRequest, Task};

use crate::mutations::pointers;
use crate::support::*;

fn receipt_of(model: &Model, texts: &[String]) -> Value {
    if model.tasks().contains(&Task::Embed) {
        let mut request = EmbedRequest::new(texts);
        (request.receipt, request.dimensions) = (true, Some(24));
        return json!(model.embed(request).unwrap().receipt().unwrap());
    }
    let mut request = RerankRequest::new("honey", texts);
    request.receipt = true;
    json!(model.rerank(request).unwrap().receipt().unwrap())
}

fn replay(receipt: &Value, model: &Model) -> Report {
    let verifier = Verifier::default().replay_with(model).allow_float(true);
    verifier.verify(&receipt.to_string()).unwrap()
}

#[test]
fn every_family_replays_on_another_isa() {
    for name in EMBEDDERS.into_iter().chain(RERANKERS) {
        let receipt = receipt_of(&retriever(name, |_| {}), &texts());
        let report = replay(&receipt, &retriever(name, |options| options.isa = Some(Isa::Scalar)));
        assert_eq!((report.level, report.failure), (Some(Level::Replay), None), "{name}");
    }
}

#[test]
fn a_digest_is_the_sha256_of_the_vector_that_the_caller_got() {
    use sha2::Digest;
    let mut request = EmbedRequest::new(["a bee"]);
    request.receipt = true;
    let found = retriever("bert", |_| {}).embed(request).unwrap();
    let bytes: Vec<_> = found.vectors[0].iter().flat_map(|value| value.to_le_bytes()).collect();
    let digest: String =
        sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(json!(found.receipt())["output_digests"], json!([digest]));
}

#[test]
fn an_altered_receipt_names_the_rule_that_it_breaks() {
    let model = retriever("bert", |_| {});
    let honest = receipt_of(&model, &texts()[..3]);
    for (field, value, rule) in [
        ("/input_ids/1/2", json!(7), "output_digest"),
        ("/input_ids/1/2", json!(100_000), "token_ids"),
        ("/input_ids/1", json!([7]), "multiply_adds"),
        ("/input_ids", json!([[7]]), "token_count"),
        ("/output_digests/2", honest["output_digests"][0].clone(), "output_digest"),
        ("/dimensions", json!(23), "output_digest"),
        ("/pooling", json!("last"), "multiply_adds"),
        ("/pooling", json!("max"), "task"),
        ("/task", json!("rerank"), "task"),
        ("/model/layers/0/attention/bidirectional", json!(false), "multiply_adds"),
        ("/work/0/calls", json!(1), "calls"),
    ] {
        let mut receipt = honest.clone();
        *receipt.pointer_mut(field).unwrap() = value;
        assert_eq!(replay(&receipt, &model).failure.expect(field).rule, rule, "{field}");
    }
    assert!(replay(&honest, &retriever("nomic-bert", |_| {})).failure.is_some());
}

#[test]
fn a_receipt_with_any_field_replaced_gets_a_report() {
    let model = retriever("gemma-embedding", |_| {});
    let honest = receipt_of(&model, &texts()[..2]);
    let mut fields = Vec::new();
    pointers(&honest, String::new(), &mut fields);
    for field in fields {
        for value in json!([0, -1, u32::MAX, u64::MAX, "", [], {}, null]).as_array().unwrap() {
            let mut receipt = honest.clone();
            let old = std::mem::replace(receipt.pointer_mut(&field).unwrap(), value.clone());
            let is_proven = ["/input_ids", "/output_digests", "/dimensions"]
                .iter()
                .any(|it| field.starts_with(it));
            let failure = replay(&receipt, &model).failure;
            assert!(failure.is_some() || !is_proven || old == *value, "{field} = {value}");
        }
    }
}
