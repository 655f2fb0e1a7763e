//! `--quantize`, `list` and `rm`.

use serde_json::Value;

use crate::support::{Desk, RUNNERS, Run};

fn listed(desk: &Desk) -> Vec<Value> {
    desk.run("list --format json").json()["models"].as_array().unwrap().clone()
}

#[test]
fn quantize_converts_once_to_what_convert_writes() {
    let desk = Desk::new();
    desk.copy("hybrid/qwen35.gguf", "m.gguf");
    desk.write("in.txt", "1 2 3 4 5 6");
    desk.run("infer -m m.gguf -p It -n 1").ok().says(&["--quantize"]);
    assert!(!desk.run("infer -m m.gguf -p It -n 1").ok().err.contains("--quantize"));
    assert!(!desk.run("infer -p It -n 1").ok().err.contains("--quantize"));

    desk.run("run m.gguf It -n 4 -t 3 --quantize Q8_0 --receipt r.json").ok().says(&["of Q8_0 to"]);
    for command in RUNNERS.iter().filter(|it| !it.starts_with("serve")) {
        let ran = desk.run(&format!("{command} -m m.gguf --quantize q8_0 --strict")).ok();
        assert!(!ran.err.contains("of Q8_0 to"), "{command}");
    }
    desk.run("convert -m m.gguf --type q8_0 --out q8.gguf").ok();
    for model in ["--replay", "-m q8.gguf", "-m m.gguf --quantize q8_0"] {
        desk.run(&format!("verify-receipt r.json {model}")).ok();
    }
    desk.run("verify-receipt r.json --quantize q8_0").refused(2, &["--model"]);

    desk.copy("random/llama.gguf", "m.gguf");
    let changed = desk.run("inspect -m m.gguf --quantize q8_0 --format json").json();
    assert_eq!(changed["architecture"], "llama");
    desk.run("inspect --quantize q4_k_m").refused(1, &["ternary"]);
    assert_eq!(listed(&desk).len(), 2);
}

#[test]
fn list_says_what_runs_and_rm_removes_only_from_the_cache() {
    let desk = Desk::new();
    desk.run("list").ok().says(&["No model"]);
    desk.run("inspect --quantize tq2_0").ok();
    desk.write(".cache/trefoil/broken.gguf", "<html>");
    let [broken, model] = &listed(&desk)[..] else { panic!() };
    assert_eq!((&broken["runs"], &model["runs"]), (&false.into(), &true.into()));
    assert!(broken["refusal"].as_str().unwrap().contains("web page"));
    assert_eq!(model["type"], "TQ2_0");
    assert!(model["memory_bytes"].as_u64() > model["bytes"].as_u64());
    assert!(desk.run("list").ok().says(&["web page"]).out.contains("2.0 MB  TQ2_0"));

    desk.write("mine.gguf", "precious");
    desk.run("rm mine.gguf").refused(1, &["left alone"]);
    desk.command("rm").arg(model["name"].as_str().unwrap()).run().ok().says(&["2.0 MB"]);
    assert_eq!(listed(&desk), std::slice::from_ref(broken));
    assert_eq!(desk.read("mine.gguf"), b"precious");
}

#[cfg(feature = "hub")]
#[test]
fn a_pulled_model_is_listed_under_a_name_that_runs_and_removes_it() {
    let desk = Desk::new();
    let hub = crate::hub::start_hub();
    crate::hub::online(&mut desk.command("pull jane/tiny"), &hub).run().ok();
    assert_eq!(listed(&desk)[0]["name"], "jane/tiny:tiny.gguf");
    desk.run("run jane/tiny:tiny.gguf It -n 1").ok();
    desk.run("rm jane/tiny").ok().says(&["1.9 MB"]);
    assert!(listed(&desk).is_empty());
    desk.run("rm jane/tiny").refused(1, &["not in the cache"]);
}

#[cfg(feature = "hub")]
#[test]
fn an_unfinished_download_is_listed_and_can_be_removed() {
    let desk = Desk::new();
    let repo = ".cache/huggingface/hub/models--jane--big";
    desk.write(&format!("{repo}/blobs/{}.incomplete", "a".repeat(64)), vec![0; 300_000]);
    let [left] = &listed(&desk)[..] else { panic!() };
    assert_eq!(left["name"], "jane/big:incomplete");
    assert_eq!(left["bytes"], 300_000);
    assert_eq!(left["runs"], false);
    desk.run("list").ok().says(&["unfinished", "trefoil rm jane/big:incomplete"]);
    desk.run("rm jane/big:incomplete").ok().says(&["0.3 MB"]);
    assert!(!desk.path(repo).exists());
}
