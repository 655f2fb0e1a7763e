//! Several models, and when each is in memory.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use trefoil_server::{Memory, ServedModel, Server};

use crate::client::*;

fn loaded(server: &Running) -> Vec<String> {
    let list = server.get("/v1/models").json();
    let models = list["data"].as_array().unwrap().iter().filter(|model| model["loaded"] == true);
    models.map(|model| model["id"].as_str().unwrap().to_owned()).collect()
}

fn ask(server: &Running, model: &str) -> Answer {
    server.post(COMPLETE, &completion(json!({ "model": model })))
}

#[test]
fn health_waits_for_the_first_model() {
    let (model, gate) = gated("owner/repo");
    let server = Running::start(config(), vec![model]);
    server.get("/health").refusal(503, "warming_up", None);
    gate.wait();
    let model = server.ready().get("/v1/models/owner/repo").json();
    assert_eq!([&model["loaded"], &model["has_chat_template"]], [true, false]);
}

#[test]
fn an_idle_model_is_unloaded_and_comes_back() {
    let server = Running::tiny(|config| config.idle_timeout = Some(Duration::from_millis(30)));
    for round in [1.0, 2.0] {
        eventually(|| loaded(&server).is_empty());
        assert!(ask(&server, "tiny").body.contains(GREEDY));
        assert_eq!(server.metric("model_loads_total"), round + 1.0);
        assert_eq!(server.metric("generated_tokens_total"), round * 16.0);
    }
}

#[test]
fn the_stalest_model_makes_room_but_never_a_busy_one() {
    let with_room_for = |models: usize| {
        let mut config = config();
        config.options.parallel = NonZeroUsize::MIN;
        let info = config.options.load(TINY).unwrap().info();
        config.memory = Memory::Budget(models * (info.weight_bytes + info.cache_budget_bytes));
        Running::start(config, ["a", "b", "c"].map(tiny).into()).ready()
    };
    let server = with_room_for(2);
    assert_eq!(loaded(&server), ["a"]);
    for (model, expected) in [("b", ["a", "b"]), ("a", ["a", "b"]), ("c", ["a", "c"])] {
        assert_eq!(ask(&server, model).status, 200);
        assert_eq!(loaded(&server), expected);
    }

    let server = with_room_for(1);
    let busy = server.begin(COMPLETE, &completion(json!({ "n": 32, "max_tokens": 480 })));
    eventually(|| !server.is_idle());
    ask(&server, "b").refusal(503, "no_memory", None);
    drop(busy);
    eventually(|| ask(&server, "b").status == 200);
    assert_eq!(loaded(&server), ["b"]);
}

#[test]
fn a_model_does_without_its_copy_for_skipping_zeros_where_the_budget_is_tight() {
    let info = library().info();
    assert!(info.skip_zeros_bytes > 0);
    let mut config = config();
    config.options.cache_bytes = Some(info.cache_bytes);
    let one = info.weight_bytes + info.cache_bytes;
    config.memory = Memory::Budget(2 * one - info.skip_zeros_bytes);
    let server = Running::start(config, ["a", "b"].map(tiny).into()).ready();
    assert_eq!(ask(&server, "b").status, 200);
    assert_eq!(loaded(&server), ["a", "b"]);
}

#[test]
fn without_a_budget_idle_models_make_way_and_only_busy_ones_hold_up_another() {
    let mut config = config();
    let info = library().info();
    config.memory = Memory::Available(2 * (info.weight_bytes + info.cache_bytes));
    let server = Running::start(config.clone(), ["a", "b", "c"].map(tiny).into()).ready();
    for (model, expected) in [("b", ["a", "b"]), ("c", ["b", "c"])] {
        assert_eq!(ask(&server, model).status, 200);
        assert_eq!(loaded(&server), expected);
    }

    config.memory = Memory::Available(1);
    config.options.parallel = NonZeroUsize::MIN;
    let server = Running::start(config, ["a", "b"].map(tiny).into()).ready();
    let busy = server.begin(COMPLETE, &completion(json!({ "n": 32, "max_tokens": 480 })));
    eventually(|| !server.is_idle());
    // Either reply may be the one that grows into the other's memory.
    let other = server.post(COMPLETE, &completion(json!({ "model": "b", "max_tokens": 480 })));
    let refused = if other.status == 200 {
        Answer::read(busy)
    } else {
        drop(busy);
        other
    };
    refused.refusal(503, "no_memory", None);
    eventually(|| ask(&server, "b").status == 200);
}

#[test]
fn a_load_that_finds_too_little_memory_unloads_another_model() {
    let is_first = AtomicBool::new(true);
    let large = ServedModel::new("large", move |options| {
        let mut options = options.clone();
        options.cache_bytes = is_first.swap(false, Relaxed).then_some(1);
        options.load(TINY)
    });
    let server = Running::start(config(), vec![tiny("tiny"), large]).ready();
    assert_eq!(ask(&server, "large").status, 200);
    assert_eq!(loaded(&server), ["large"]);
}

#[test]
fn a_model_that_does_not_load_fails_alone_unless_it_is_the_first() {
    let missing = || ServedModel::new("missing", |options| options.load("/nowhere/x.gguf"));
    let server = Running::start(config(), vec![tiny("tiny"), missing()]).ready();
    assert!(ask(&server, "missing").refusal(500, "model_not_loaded", None).contains("x.gguf"));
    assert_eq!(ask(&server, "tiny").status, 200);
    let outcome = Server::bind(config(), vec![missing()]).unwrap().run(|| panic!("not ready"));
    assert!(outcome.unwrap_err().to_string().contains("x.gguf"));
}
