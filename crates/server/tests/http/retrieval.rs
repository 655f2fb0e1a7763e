//! Embeddings and rankings, from a server that also has a language model.

use serde_json::{Value, json};
use trefoil::receipt::{Level, Verifier};
use trefoil::{EmbedRequest, Model, RerankRequest, Task};
use trefoil_server::ServedModel;

use crate::client::*;

const EMBED: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";
const TEXTS: [&str; 3] = ["Bees keep honey.", "Crème brûlée", "<b>a</b>"];

fn folder(name: &str) -> String {
    format!("{}/../../fixtures/retrieval/{name}-hf", env!("CARGO_MANIFEST_DIR"))
}

fn start() -> Running {
    let served = |name| ServedModel::new(name, move |options| options.load(folder(name)));
    Running::start(config(), vec![tiny("tiny"), served("bert"), served("bert-reranker")]).ready()
}

fn embedding(more: Value) -> Value {
    with(json!({ "model": "bert", "input": TEXTS }), more)
}

fn ranking(more: Value) -> Value {
    with(json!({ "model": "bert-reranker", "query": "honey", "documents": TEXTS }), more)
}

fn vectors(answer: &Value) -> Vec<Vec<f32>> {
    let items = answer["data"].as_array().unwrap().iter();
    items.map(|item| serde_json::from_value(item["embedding"].clone()).unwrap()).collect()
}

#[test]
fn every_form_of_input_gets_the_librarys_bits() {
    let server = start();
    let model = Model::load(folder("bert")).unwrap();
    let expected = model.embed(EmbedRequest::new(TEXTS)).unwrap();
    let answer = server.post(EMBED, &embedding(json!({}))).json();
    assert_eq!(vectors(&answer), expected.vectors);
    assert_eq!(
        [&answer["data"][2]["index"], &answer["usage"]["prompt_tokens"]],
        [2, expected.tokens]
    );

    let ids = &server
        .post("/tokenize", &json!({ "model": "bert", "content": TEXTS[0], "add_special": true }))
        .json()["tokens"];
    for input in [json!(TEXTS[0]), json!(ids), json!([ids])] {
        let answer = server.post(EMBED, &embedding(json!({ "input": input }))).json();
        assert_eq!(vectors(&answer), expected.vectors[..1], "{input}");
    }

    let answer = server.post(EMBED, &embedding(json!({ "dimensions": 8, "receipt": true }))).json();
    assert_eq!(vectors(&answer)[1].len(), 8);
    let verifier = Verifier::default().replay_with(&model).allow_float(true);
    assert_eq!(verifier.verify(&answer["receipt"].to_string()).unwrap().level, Some(Level::Replay));
}

#[test]
fn a_ranking_has_the_best_documents_in_order() {
    let server = start();
    let model = Model::load(folder("bert-reranker")).unwrap();
    let expected = model.rerank(RerankRequest::new("honey", TEXTS)).unwrap().results;
    let documents = TEXTS.map(|text| json!({ "text": text }));
    let more = json!({ "documents": documents, "top_n": 2, "return_documents": true });
    let answer = server.post(RERANK, &ranking(more)).json();
    assert_eq!(answer["results"].as_array().unwrap().len(), 2);
    for (found, expected) in answer["results"].as_array().unwrap().iter().zip(expected) {
        assert_eq!(
            (&found["index"], &found["document"]),
            (&json!(expected.index), &documents[expected.index])
        );
        assert_eq!(found["relevance_score"].as_f64().unwrap() as f32, expected.score);
    }
    let plain = server.post(RERANK, &ranking(json!({}))).json();
    assert!(plain["results"][2].is_object() && plain["results"][2].get("document").is_none());
}

#[test]
fn other_servers_routes_and_names_are_understood() {
    let server = start();
    let documents = ["a".to_owned(), "a ".repeat(600)];
    let body = ranking(json!({ "documents": documents, "max_tokens_per_doc": 4000, "top_k": 1 }));
    for route in ["/rerank", "/v2/rerank"] {
        let answer = server.post(route, &body).json();
        assert_eq!(answer["results"].as_array().unwrap().len(), 1);
        assert_eq!(answer["truncated"], json!([1]));
    }
}

#[test]
fn a_model_is_refused_what_it_cannot_do() {
    let server = start();
    for (route, body, made_to) in [
        (EMBED, embedding(json!({ "model": "tiny" })), "write text"),
        (RERANK, ranking(json!({ "model": "bert" })), "embed texts"),
        (COMPLETE, completion(json!({ "model": "bert" })), "embed texts"),
        (CHAT, chat(json!({ "model": "bert-reranker", "stream": true })), "rerank documents"),
    ] {
        let message = server.post(route, &body).refusal(400, "wrong_task", Some("model"));
        assert!(message.contains(&format!("made to {made_to}")), "{message}");
    }
    assert_eq!(server.get("/v1/models/bert").json()["tasks"], json!(["embed"]));
    assert!(server.post(COMPLETE, &completion(json!({ "model": "tiny" }))).body.contains(GREEDY));
}

#[test]
fn without_a_name_the_first_model_that_can_do_the_task_is_loaded_and_no_other() {
    let served = |name, fixture, task| {
        ServedModel::new(name, move |options| options.load(folder(fixture))).with_tasks(vec![task])
    };
    let models = vec![
        tiny("tiny"),
        tiny("unknown"),
        served("reranker", "bert-reranker", Task::Rerank),
        served("first", "bert", Task::Embed),
        served("second", "bert", Task::Embed),
    ];
    let server = Running::start(config(), models).ready();
    let unnamed = json!({ "model": null });
    assert_eq!(server.get("/v1/models/second").json()["tasks"], json!(["embed"]));
    assert_eq!(server.post(EMBED, &embedding(unnamed.clone())).json()["model"], "first");
    assert_eq!(server.metric("model_loads_total"), 2.0);
    assert_eq!(server.post(RERANK, &ranking(unnamed.clone())).json()["model"], "reranker");
    assert_eq!(server.post(COMPLETE, &completion(json!({}))).json()["model"], "tiny");

    let alone = Running::tiny(|_| ());
    alone.post(EMBED, &embedding(unnamed)).refusal(400, "wrong_task", Some("model"));
}

#[test]
fn a_long_text_is_refused_unless_it_may_be_cut() {
    let server = start();
    let texts = ["a".to_owned(), "a ".repeat(600)];
    for (route, body, param) in [
        (EMBED, embedding(json!({ "input": texts })), "input[1]"),
        (RERANK, ranking(json!({ "documents": texts })), "documents[1]"),
    ] {
        let message =
            server.post(route, &body).refusal(400, "context_length_exceeded", Some(param));
        assert!(message.contains("comes to 60") && message.contains("limit is 512"), "{message}");
        assert_eq!(
            server.post(route, &with(body, json!({ "truncate": true }))).json()["truncated"],
            json!([1])
        );
    }
}

#[test]
fn bad_requests_name_their_field() {
    let server = start();
    let most =
        server.post(EMBED, &embedding(json!({ "input": vec!["a"; 2048], "dimensions": 1 }))).json();
    assert_eq!(vectors(&most).len(), 2048);
    for (route, body, param, words) in [
        (EMBED, embedding(json!({ "input": vec!["a"; 2049] })), "input", "limit is 2048"),
        (EMBED, embedding(json!({ "input": [] })), "input", "empty"),
        (EMBED, embedding(json!({ "input": { "text": "a" } })), "input", "a string"),
        (
            EMBED,
            embedding(json!({ "input": [[5], [90_000]] })),
            "input[1]",
            "check_embedding_ctx_length=False",
        ),
        (EMBED, embedding(json!({ "dimensions": 33 })), "dimensions", "32"),
        (EMBED, embedding(json!({ "encoding_format": "int8" })), "encoding_format", "base64"),
        (EMBED, embedding(json!({ "input_type": "query" })), "input_type", "not supported"),
        (RERANK, ranking(json!({ "documents": vec!["a"; 2049] })), "documents", "limit is 2048"),
        (EMBED, embedding(json!({ "embedding_type": "binary" })), "encoding_format", "base64"),
        (EMBED, embedding(json!({ "normalized": false })), "normalized", "length 1"),
        (RERANK, ranking(json!({ "top_n": 0 })), "top_n", "1"),
        (RERANK, ranking(json!({ "top_n": 1, "top_k": 2 })), "top_n", "two names"),
        (RERANK, ranking(json!({ "max_tokens_per_doc": 100 })), "max_tokens_per_doc", "512"),
        (RERANK, ranking(json!({ "query": "a ".repeat(600) })), "query", "512"),
    ] {
        let answer = server.post(route, &body);
        let error = serde_json::from_str::<Value>(&answer.body).unwrap()["error"].take();
        assert_eq!((answer.status, &error["param"]), (400, &json!(param)), "{error}");
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    }
}

#[test]
fn a_client_that_leaves_takes_its_texts_with_it() {
    let server = start();
    let socket = server.begin(EMBED, &embedding(json!({ "input": vec!["a ".repeat(510); 2048] })));
    eventually(|| server.metric("prompt_tokens_total") > 0.0);
    drop(socket);
    eventually(|| server.is_idle());
    assert!(server.metric("prompt_tokens_total") < 2048.0 * 512.0);
}
