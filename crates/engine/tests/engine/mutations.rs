//! Quick, seeded versions of what `fuzz/` does to whole models and to receipts.

use serde_json::{Value, json};
use trefoil::receipt::{Level, Verifier};
use trefoil::{EmbedRequest, Error, Request, RerankRequest, Task};
use trefoil_gguf::Gguf;

use crate::support::*;

/// Knuth's linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % limit
    }
}

/// The bytes that are not weights.
fn header_len(name: &str, file: &[u8]) -> usize {
    let gguf = Gguf::open(fixture(name)).unwrap();
    file.len() - gguf.tensors().iter().map(|tensor| tensor.data.len()).sum::<usize>()
}

#[test]
fn a_model_with_a_mutated_header_runs_or_is_refused() {
    let options = options(|options| options.threads = Some(non_zero(1)));
    let mut random = Random(1);
    let mut ran = 0;
    let mut refused = 0;
    for name in [
        "random/qwen3.gguf",
        "random/yarn.gguf",
        "random/bitnet-odd.gguf",
        "retrieval/bert.gguf",
        "retrieval/gemma-embedding.gguf",
        "retrieval/qwen3-reranker.gguf",
    ] {
        let file = std::fs::read(fixture(name)).unwrap();
        let header = header_len(name, &file);
        for _ in 0..1000 {
            let mut file = file.clone();
            let at = random.below(header);
            let byte = file[at];
            file[at] = [0, 0x7f, 0xff, byte ^ 1, byte / 2, byte.wrapping_mul(2)][random.below(6)];
            let reply = options.load_bytes(name, file).and_then(|model| match model.tasks()[0] {
                Task::Embed => model.embed(EmbedRequest::new(["ab c"])).map(drop),
                Task::Rerank => model.rerank(RerankRequest::new("ab", ["c"])).map(drop),
                _ => model.generate(Request::text("ab c").max_tokens(2))?.finish().map(drop),
            });
            match reply {
                Ok(()) => ran += 1,
                Err(Error::Internal) => panic!("{name}, byte {at}: the engine panicked"),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(ran > 300 && refused > 300, "{ran} ran, and {refused} were refused");
}

/// The JSON pointer of `value` and of everything inside it.
pub(crate) fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| pointers(field, format!("{at}/{name}"), found));
        }
        Value::Array(items) => {
            let ends = items.iter().enumerate().filter(|(n, _)| *n == 0 || n + 1 == items.len());
            ends.for_each(|(n, item)| pointers(item, format!("{at}/{n}"), found));
        }
        _ => {}
    }
    found.push(at);
}

#[test]
fn a_receipt_with_any_field_replaced_gets_a_report() {
    let text = std::fs::read_to_string(fixture("receipts/format-1.json")).unwrap();
    let (honest, model): (Value, _) = (serde_json::from_str(&text).unwrap(), tiny());
    let mut fields = Vec::new();
    pointers(&honest, String::new(), &mut fields);
    let odd = json!([0, -1, u32::MAX, u64::MAX, 1e308, "", [], {}, null]);
    for (field, value) in
        fields.iter().flat_map(|f| odd.as_array().unwrap().iter().map(move |v| (f, v)))
    {
        let mut receipt = honest.clone();
        let old = std::mem::replace(receipt.pointer_mut(field).unwrap(), value.clone());
        let report = Verifier::default().replay_with(&model).verify(&receipt.to_string()).unwrap();
        let is_proven = ["/token_ids", "/prompt_ids", "/state_digest", "/model/sha256"]
            .iter()
            .any(|proven| field.starts_with(proven));
        if is_proven && old != *value {
            assert!(report.failure.is_some(), "{field} = {value}");
        }
    }
}

#[test]
fn a_receipt_cut_at_any_byte_is_rejected() {
    let text = std::fs::read_to_string(fixture("receipts/format-1.json")).unwrap();
    let text = text.trim_end();
    let verifier = Verifier::default();
    assert_eq!(verifier.verify(text).unwrap().level, Some(Level::Work));
    for end in 0..text.len() {
        assert_eq!(verifier.verify(&text[..end]).unwrap().failure.unwrap().rule, "json");
    }
}
