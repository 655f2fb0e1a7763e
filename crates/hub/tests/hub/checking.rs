//! Refusing a model before its weights are downloaded.

use std::fs;
use std::ops::ControlFlow;

use serde_json::{Value, json};
use trefoil_gguf::{Draft, Gguf, Tensor, TensorType};
use trefoil_hub::{HubError, Progress, Unsupported};

use crate::mock::*;

const PARTS: [&str; 2] = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"];

fn fixture(name: &str) -> Vec<u8> {
    fs::read(format!("{}/../../fixtures/random/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn llama() -> Draft {
    Draft::from(&Gguf::from_bytes(fixture("llama.gguf").into()).unwrap())
}

fn bytes(draft: &Draft) -> Vec<u8> {
    draft.to_bytes().unwrap().into()
}

/// A model whose `general.architecture` comes after 3 MB of header, and before 2 MB of weights.
fn long(architecture: &str) -> Vec<u8> {
    let mut draft = llama();
    draft.metadata.remove("general.architecture");
    draft.metadata.set("general.description", "x".repeat(3_000_000).as_str());
    draft.metadata.set("general.architecture", architecture);
    draft.tensors.push(Tensor::new("ballast", TensorType::F32, [1000, 500], vec![0; 2_000_000]));
    bytes(&draft)
}

/// Two parts, as `llama-gguf-split` writes them. The second has only the final norm.
fn split() -> [Vec<u8>; 2] {
    let mut first = llama();
    let count = first.tensors.len() as i32;
    let tensors = vec![first.remove_tensor("output_norm.weight").unwrap()];
    [(0u16, first), (1, Draft { tensors, ..Draft::default() })].map(|(index, mut part)| {
        part.metadata.set("split.no", index);
        part.metadata.set("split.count", 2u16);
        part.metadata.set("split.tensors.count", count);
        bytes(&part)
    })
}

fn folder(edit: impl FnOnce(&mut Value)) -> Mock {
    let mut config = serde_json::from_slice(&fixture("llama-hf/config.json")).unwrap();
    edit(&mut config);
    let large = ["model.safetensors", "tokenizer.json"].map(|path| (path, contents(path)));
    Mock::serving([("config.json", config.to_string().into_bytes())].into_iter().chain(large))
}

/// The ranges of the files' contents that were asked for; an empty one is a whole file.
fn ranges(mock: &Mock) -> Vec<String> {
    let range = |mut request: Request| request.headers.remove("range").unwrap_or_default();
    mock.requests("/data/").into_iter().map(range).collect()
}

#[test]
fn a_folder_is_refused_from_its_config() {
    for (key, value, word) in [
        ("model_type", json!("abacus"), "abacus"),
        ("quantization_config", json!({ "quant_method": "awq" }), "awq"),
        ("rope_interleaved", json!(true), "rope_interleaved"),
    ] {
        let mock = folder(|config| config[key] = value);
        assert_says(mock.resolve("own/repo"), &["config.json", word, "not downloaded"]);
        assert_eq!(mock.requests("/data/").len(), 1);
        // What the first attempt left in the cache is not taken for a model.
        assert_says(mock.resolve(&format!("own/repo@{FIRST}")), &[word]);
        assert_eq!(names_in(&mock.snapshot()), ["config.json"]);
    }
    assert_eq!(names_in(&folder(|_| {}).resolve("own/repo").unwrap()).len(), 3);
}

#[test]
fn a_long_header_is_read_once_and_the_weights_are_left() {
    let mock = Mock::serving([("m.gguf", long("abacus"))]);
    assert_says(mock.resolve("own/repo"), &["own/repo:m.gguf", "abacus", "trefoil pull"]);
    let asked = ["0-65535", "65536-262143", "262144-1048575", "1048576-4194303"];
    assert_eq!(ranges(&mock), asked.map(|range| format!("bytes={range}")));
    assert!(!mock.settings.cache.exists());
}

#[test]
fn a_server_that_ignores_ranges_is_left_once_the_header_is_in() {
    let model = long("abacus");
    let mock = Mock::serving([("m.gguf", model.clone())]);
    mock.tamper("/data/", move |reply| {
        *reply = Reply::new(200, model.clone());
        reply.stall_after(4 << 20);
    });
    assert_says(mock.resolve("own/repo"), &["abacus"]);
    assert_eq!(ranges(&mock).len(), 1);
}

#[test]
fn a_supported_model_comes_through_any_handling_of_ranges() {
    let model = long("llama");
    let faults: [fn(&mut Reply); 4] = [
        |_| {},
        |reply| *reply = Reply::new(416, ""),
        |reply| *reply = Reply::new(206, "GGML").with("content-range", "bytes 7-10/11"),
        |reply| reply.cut = Some(300_000),
    ];
    for fault in faults {
        let mock = Mock::serving([("m.gguf", model.clone())]);
        mock.tamper("/data/", move |reply| {
            if reply.status == 206 {
                fault(reply);
            }
        });
        assert!(fs::read(mock.resolve("own/repo").unwrap()).unwrap() == model);
    }
}

#[test]
fn an_unknown_type_is_found_in_any_part() {
    let [first, mut second] = split();
    let mock = Mock::serving(PARTS.into_iter().zip([first, second.clone()]));
    assert_eq!(Gguf::open(mock.resolve("own/repo").unwrap()).unwrap().parts().len(), 2);

    // A tensor's name is followed by its rank, its one dimension and its type.
    let name = b"output_norm.weight";
    let at = second.windows(name.len()).position(|bytes| bytes == name).unwrap();
    second[at + name.len() + 4 + 8] = 222;
    mock.change(PARTS[1], &second);
    let pulled = mock.hub().pull(&"own/repo".parse().unwrap(), go_on);
    assert_says(pulled, &[PARTS[1], "output_norm.weight", "type 222"]);
    assert_eq!(mock.resolve("own/repo").unwrap(), mock.snapshot().join(PARTS[0]));
}

#[test]
fn a_file_that_is_no_gguf_or_ends_in_its_header_is_refused() {
    let cut = long("llama")[..100_000].to_vec();
    for (file, words) in
        [(cut, "100000 were found"), (vec![], "0 were"), (vec![7; 9], "not a GGUF")]
    {
        assert_says(Mock::serving([("m.gguf", file)]).resolve("own/repo"), &[words]);
    }
}

#[test]
fn a_warning_comes_before_the_weights_and_cached_weights_are_not_judged() {
    let model = long("abacus");
    let mut mock = Mock::serving([("m.gguf", model.clone())]);
    let name = "own/repo".parse().unwrap();
    mock.settings.unsupported = Unsupported::Warn;
    let mut warned = false;
    let path = mock.hub().pull(&name, |progress| {
        match progress {
            Progress::Unsupported { cause } => warned = cause.to_string().contains("abacus"),
            Progress::Downloading { .. } => assert!(warned),
            _ => {}
        }
        ControlFlow::Continue(())
    });
    let path = path.unwrap();
    assert!(fs::read(&path).unwrap() == model);

    mock.settings.unsupported = Unsupported::Refuse;
    mock.requests("");
    assert_eq!(mock.resolve("own/repo").unwrap(), path);
    // A new commit with the same weights.
    mock.change("m.gguf", &model);
    mock.hub().pull(&name, go_on).unwrap();
    assert!(ranges(&mock).is_empty());
}

#[test]
fn reading_a_header_can_be_cancelled_and_the_hubs_refusal_is_its_own() {
    let mock = Mock::serving([("m.gguf", bytes(&llama()))]);
    let cancelled = mock.hub().resolve(&"own/repo".parse().unwrap(), |progress| match progress {
        Progress::Checking { file: "m.gguf" } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    assert!(matches!(cancelled, Err(HubError::Cancelled)));
    mock.tamper("/resolve/", |reply| {
        *reply = Reply::new(403, "").with("x-error-code", "GatedRepo")
    });
    assert_says(mock.resolve("own/repo"), &["403", "gated"]);
}
