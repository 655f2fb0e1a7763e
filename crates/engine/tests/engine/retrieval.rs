//! Embeddings and rankings.

use std::thread;
use std::time::Instant;

use trefoil::{
    EmbedRequest, Error, FinishReason, Isa, Model, Prompt, Request, RerankRequest, Task,
};
use trefoil_convert::{Conversion, Target};
use trefoil_load::{LoadOptions, Source};

use crate::support::*;

fn recorded(name: &str) -> Vec<f32> {
    let bytes = std::fs::read(fixture(&format!("retrieval/{name}.transformers.f32"))).unwrap();
    bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// For each text, its vector, or its logit with the first of all texts as the query.
fn outputs(model: &Model, documents: &[String]) -> Vec<Vec<f32>> {
    if model.tasks().contains(&Task::Embed) {
        return model.embed(EmbedRequest::new(documents)).unwrap().vectors;
    }
    let mut results = model.rerank(RerankRequest::new(&texts()[0], documents)).unwrap().results;
    results.sort_by_key(|it| it.index);
    results.iter().map(|it| vec![it.logit]).collect()
}

fn converted(name: &str, target: Target) -> Model {
    let source = Source::Path(fixture(&format!("retrieval/{name}-hf")));
    let mut file = Vec::new();
    Conversion::new(&source, &LoadOptions::default(), target)
        .unwrap()
        .write(&mut file, |_| {})
        .unwrap();
    options(|_| {}).load_bytes(name, file).unwrap()
}

#[track_caller]
fn assert_agrees(model: &Model, name: &str, least_cosine: f32) {
    let (found, expected) = (outputs(model, &texts()), recorded(name));
    assert_eq!(found.concat().len(), expected.len(), "{name}");
    for (index, (found, expected)) in found.iter().zip(expected.chunks(found[0].len())).enumerate()
    {
        let cosine = dot(found, expected);
        let is_unit = (dot(found, found) - 1.0).abs() < 1e-5;
        assert!(cosine >= least_cosine && is_unit, "{name}, text {index}: {cosine}");
    }
}

#[test]
fn embedders_agree_with_transformers_from_a_folder_and_from_others_gguf_and_ours() {
    for name in EMBEDDERS {
        // The f16 cache tips some int8 activations over to the next step.
        let is_ternary = name.starts_with("bitnet");
        let least = if is_ternary { 0.9995 } else { 0.99999 };
        assert_agrees(&retriever(name, |_| {}), name, least);
        assert_agrees(&load(&format!("retrieval/{name}.gguf"), |_| {}), name, least);
        assert_agrees(
            &converted(name, if is_ternary { Target::I2s } else { Target::F16 }),
            name,
            least,
        );
        assert_agrees(&converted(name, Target::Q8_0), name, 0.998);
    }
}

#[test]
fn rerankers_agree_with_transformers_and_put_the_best_first() {
    let models = RERANKERS
        .iter()
        .flat_map(|&name| [(name, retriever(name, |_| {})), (name, converted(name, Target::F16))]);
    for (name, model) in
        models.chain([(RERANKERS[1], load("retrieval/qwen3-reranker.gguf", |_| {}))])
    {
        let expected = recorded(name);
        let results = model.rerank(RerankRequest::new(&texts()[0], texts())).unwrap().results;
        assert!(results.len() == expected.len() && results.is_sorted_by(|a, b| a.logit >= b.logit));
        for found in results {
            let logit = expected[found.index];
            assert!((found.logit - logit).abs() < 2e-3, "{name}: {found:?} for {logit}");
            assert!((found.score - 1.0 / (1.0 + (-logit).exp())).abs() < 1e-3, "{name}: {found:?}");
        }
    }
}

#[test]
fn a_text_has_the_same_bits_alone_in_any_batch_and_on_every_isa() {
    let texts = texts();
    for name in EMBEDDERS.into_iter().chain(RERANKERS) {
        let model = retriever(name, |options| options.threads = Some(non_zero(1)));
        let alone: Vec<_> = texts.chunks(1).flat_map(|text| outputs(&model, text)).collect();
        for (isa, (threads, batch)) in
            Isa::supported().zip([(2, 256), (3, 40), (1, 4096), (4, 1), (5, 100)])
        {
            let model = retriever(name, |options| {
                options.isa = Some(isa);
                options.threads = Some(non_zero(threads));
                options.batch = non_zero(batch);
            });
            // Requests from several threads share passes.
            thread::scope(|scope| {
                for part in [0..12, 3..11, 9..10] {
                    let (model, texts, alone) =
                        (&model, &texts[part.clone()], alone[part].concat());
                    scope.spawn(move || {
                        assert_eq!(
                            bits(&outputs(model, texts).concat()),
                            bits(&alone),
                            "{name} on {isa}"
                        )
                    });
                }
            });
        }
    }
}

#[test]
fn more_texts_than_a_pass_holds_keep_their_order() {
    let model = retriever("bert", |options| options.batch = non_zero(4096));
    let numbers: Vec<_> = (0..150).map(|number| number.to_string()).collect();
    let alone: Vec<_> = numbers.chunks(1).flat_map(|text| outputs(&model, text)).collect();
    assert_eq!(outputs(&model, &numbers), alone);
    assert!(outputs(&model, &[]).is_empty());
}

#[test]
fn fewer_dimensions_are_the_first_ones_scaled_to_length_one() {
    let model = retriever("gemma-embedding", |_| {});
    let embed = |dimensions| {
        let mut request = EmbedRequest::new(&texts()[..1]);
        request.dimensions = Some(dimensions);
        model.embed(request)
    };
    let (found, first) = (embed(8).unwrap().vectors.concat(), &recorded("gemma-embedding")[..8]);
    assert!(found.len() == 8 && (dot(&found, first) / dot(first, first).sqrt() - 1.0).abs() < 1e-5);
    for dimensions in [0, 33] {
        assert!(embed(dimensions).unwrap_err().to_string().contains("from 1 to this model's 32"));
    }
}

#[test]
fn a_long_text_is_refused_by_its_index_or_else_cut_before_its_closing_token() {
    // Each "a" is a token, and BERT adds two.
    let words = |count| "a ".repeat(count);
    let model = retriever("bert", |_| {});
    let mut request = EmbedRequest::new([words(510), words(511), words(2000)]);
    let message = model.embed(request.clone()).unwrap_err().to_string();
    assert!(
        message.starts_with("input 1: it comes to 513 tokens, but the limit is 512"),
        "{message}"
    );
    request.truncate = true;
    let found = model.embed(request).unwrap();
    assert_eq!((found.truncated, found.tokens), (vec![1, 2], 3 * 512));
    assert!(found.vectors.iter().all(|vector| *vector == found.vectors[0]));
}

#[test]
fn memory_never_decides_where_a_text_is_cut() {
    let shorter = retriever("bert", |options| options.context = Some(384));
    let bytes = shorter.info().cache_budget_bytes;
    let lowered = retriever("bert", |options| options.cache_bytes = Some(bytes));
    let mut request = EmbedRequest::new(["a ".repeat(500)]);
    request.truncate = true;
    assert_eq!(shorter.embed(request.clone()).unwrap().tokens, 384);
    let message = lowered.embed(request).unwrap_err().to_string();
    assert!(message.contains("set the context"), "{message}");
}

#[test]
fn a_long_document_is_cut_but_never_the_query() {
    for name in RERANKERS {
        let model = retriever(name, |_| {});
        let rerank = |query: &str, words: usize, truncate| {
            let mut request = RerankRequest::new(query, ["a".into(), "a ".repeat(words) + "a"]);
            request.truncate = truncate;
            model.rerank(request)
        };
        assert!(matches!(rerank("why", 2000, false), Err(Error::Input { index: 1, .. })), "{name}");
        let [cut, cut_more] = [2000, 3000].map(|words| rerank("why", words, true).unwrap());
        assert_eq!((&cut.truncated, &cut.results), (&vec![1], &cut_more.results));
        assert!(rerank(&"a ".repeat(2000), 1, true).unwrap_err().to_string().contains("query"));
    }
}

#[test]
fn ids_are_taken_as_they_are() {
    let model = retriever("bert", |_| {});
    let embed = |ids: &[u32]| {
        let mut request = EmbedRequest::new(["a b"]);
        request.inputs.push(Prompt::Ids(ids.into()));
        model.embed(request)
    };
    // [CLS] and [SEP].
    let framed = [&[2][..], &model.tokenize("a b").unwrap(), &[3]].concat();
    let vectors = embed(&framed).unwrap().vectors;
    assert_eq!(vectors[0], vectors[1]);
    assert_ne!(embed(&framed[1..]).unwrap().vectors[1], vectors[1]);
    for ids in [&[][..], &[100_000]] {
        assert!(matches!(embed(ids), Err(Error::Input { index: 1, .. })));
    }
}

#[test]
fn a_model_says_what_it_is_made_for() {
    let embedder = retriever("qwen3-embedding", |_| {});
    let reranker = retriever("bert-reranker", |_| {});
    for (error, words) in [
        (
            embedder.generate(Request::text("a")).err(),
            "cannot write text; it is made to embed texts",
        ),
        (embedder.sequence().append(&[5], 0, |_, _| {}).err(), "cannot write text"),
        (embedder.rerank(RerankRequest::new("a", ["b"])).err(), "cannot rerank documents"),
        (reranker.embed(EmbedRequest::new(["a"])).err(), "it is made to rerank documents"),
        (
            tiny().embed(EmbedRequest::new(["a"])).err(),
            "cannot embed texts; it is made to write text",
        ),
    ] {
        assert!(error.unwrap().to_string().contains(words), "{words}");
    }
}

/// The first release ran this folder as a language model.
#[test]
fn a_reranker_with_a_head_still_writes_text_between_its_rankings() {
    let model = retriever("qwen3-reranker", |_| {});
    let reply = || run(&model, sampled(&[11, 12, 13], 1, 8)).token_ids;
    let (before, ranked) = (reply(), outputs(&model, &texts()));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(outputs(&model, &texts()), ranked));
        assert!(!before.is_empty() && reply() == before);
    });
}

#[test]
fn a_deadline_ends_a_request() {
    let request = EmbedRequest::new(texts());
    request.canceller.cancel_at(Instant::now());
    let error = retriever("bert", |_| {}).embed(request).unwrap_err();
    assert!(matches!(error, Error::Interrupted(FinishReason::Deadline)), "{error}");
}
