use std::fs;

use trefoil_hub::{HubError, ModelName};

use crate::mock::*;

#[test]
fn names_and_addresses_parse() {
    for (text, meaning) in [
        ("a/b-1.58", "a/b-1.58"),
        ("a/b:sub/x.gguf", "a/b:sub/x.gguf"),
        ("a/b:model.safetensors", "a/b:safetensors"),
        ("hf.co/a/b:Q4_K_M", "a/b:Q4_K_M"),
        ("hf.co/a/b:sub/x.gguf", "a/b:sub/x.gguf"),
        ("https://huggingface.co/a/b/?library=x#top", "a/b"),
        ("https://huggingface.co/a/b.gguf", "a/b.gguf"),
        ("https://www.huggingface.co/a/b/tree/main", "a/b"),
        ("https://huggingface.co/a/b/tree/v2/Q8_0", "a/b/Q8_0@v2"),
        ("https://huggingface.co/a/b/blob/main/README.md", "a/b"),
        ("https://huggingface.co/a/b/blob/main/s/model.safetensors", "a/b/s:safetensors"),
        ("https://huggingface.co/a/b/resolve/main/x%20y.gguf?download=true", "a/b:x y.gguf"),
        ("https://huggingface.co/a/b/blob/refs%2Fpr%2F7/x.gguf", "a/b@refs/pr/7:x.gguf"),
        ("https://huggingface.co/a/b/blob/refs/pr/7/x.gguf", "a/b@refs/pr/7:x.gguf"),
        ("a/b@main", "a/b"),
        ("a/b@v1.0:Q4_K_M", "a/b@v1.0:Q4_K_M"),
        ("a/b@refs/pr/7:x@1.gguf", "a/b@refs/pr/7:x@1.gguf"),
        ("a/b@fix%2Fchat", "a/b@fix/chat"),
        ("a/b:x@1.gguf", "a/b:x@1.gguf"),
        ("hf://a/b:Q4_K_M", "a/b:Q4_K_M"),
        // The repositories, revisions and paths are those of huggingface_hub 2.8's `parse_hf_uri`.
        ("hf://a/b/", "a/b"),
        ("hf://models/a/b@v2", "a/b@v2"),
        ("hf://a/b/x%20y@1.gguf", "a/b:x%20y@1.gguf"),
        ("hf://a/b@fix/chat", "a/b/chat@fix"),
        ("hf://a/b@fix%2Fchat/4.5bpw", "a/b/4.5bpw@fix/chat"),
        ("hf://a/b@refs/pr/7/s/x.gguf", "a/b@refs/pr/7:s/x.gguf"),
        ("hf://a/b@refs/convert/gguf", "a/b@refs/convert/gguf"),
        ("hf://a/b/s/model.safetensors", "a/b/s:safetensors"),
        ("hf://a/b/config.json", "a/b"),
    ] {
        assert_eq!(text.parse::<ModelName>().unwrap().to_string(), meaning);
    }
}

#[test]
fn paths_and_other_addresses_do_not_parse() {
    for text in [
        "",
        "model",
        "models/x.gguf",
        "./a",
        "../a",
        "/a",
        "~/a",
        "a/b/c",
        "a/b:",
        "a/b:../x.gguf",
        "a--b/c",
        "a/b@",
        "a/b@../x",
        "a/b@%2E%2E%2Fx",
        "a@v1/b",
        "hf://a",
        "hf://a/b@",
        "hf://a/b//c",
        "hf://a/b/../x.gguf",
        "hf://a/b/x.gguf:Q4_K_M",
        "hf://datasets/a/b",
        "hf://buckets/a/b",
        "C:\\a/b",
        "https://example.com/a/b",
        "https://huggingface.co.example.com/a/b",
        "https://huggingface.co/datasets/a/b",
        "https://huggingface.co/a/b/tree/..%2F..%2Fx",
        "https://huggingface.co/a/b/blob/main/%2E%2E/x.gguf",
    ] {
        assert!(matches!(text.parse::<ModelName>(), Err(HubError::Name(_))), "{text}");
    }
}

#[test]
fn a_revision_stays_put_when_the_main_branch_moves() {
    let mut mock = Mock::new(&["m.gguf"]);
    let old = mock.resolve("own/repo@v1.0").unwrap();
    assert_eq!(mock.requests("/revision/")[0].path, "/api/models/own/repo/revision/v1.0");
    assert_eq!(names_in(&mock.cached("refs")), ["v1.0"]);
    assert_eq!(fs::read_to_string(mock.cached("refs/v1.0")).unwrap(), FIRST);
    mock.change("m.gguf", b"new");
    assert_eq!(fs::read(mock.resolve("hf://own/repo").unwrap()).unwrap(), b"new");
    mock.tamper("", |reply| *reply = Reply::new(404, "").with("x-error-code", "RevisionNotFound"));
    assert_says(mock.resolve("own/repo@v9"), &["no such branch"]);

    mock.settings.offline = true;
    assert_eq!(mock.resolve("hf://own/repo@v1.0/m.gguf").unwrap(), old);
    assert_eq!(mock.resolve(&format!("own/repo@{FIRST}")).unwrap(), old);
    assert_eq!(fs::read(old).unwrap(), contents("m.gguf"));
}

const QUANTS: [&str; 9] = [
    "README.md",
    "m-BF16.gguf",
    "m-f16.gguf",
    "m.Q4_K.gguf",
    "m.Q4_K_M.gguf",
    "mmproj-f16.gguf",
    "Q8_0/m é#-00001-of-00002.gguf",
    "Q8_0/m é#-00002-of-00002.gguf",
    "MTP/mtp-m-Q4_K_M.gguf",
];

#[test]
fn a_choice_picks_one_model() {
    let mock = Mock::new(&QUANTS);
    for (name, file) in [
        ("own/repo:q4_k_m", "m.Q4_K_M.gguf"),
        ("own/repo:Q4_K", "m.Q4_K.gguf"),
        ("own/repo:F16", "m-f16.gguf"),
        ("own/repo:m-BF16.gguf", "m-BF16.gguf"),
        ("own/repo:m é#-00002-of-00002.gguf", QUANTS[6]),
        ("own/repo:Q8_0", QUANTS[6]),
        ("hf.co/own/repo/tree/refs%2Fpr%2F7/Q8_0", QUANTS[6]),
    ] {
        let path = mock.resolve(name).unwrap();
        assert_eq!(path, mock.snapshot().join(file));
        assert_eq!(fs::read(path).unwrap(), contents(file));
    }
    assert_eq!(fs::read(mock.snapshot().join(QUANTS[7])).unwrap(), contents(QUANTS[7]));
    assert_eq!(names_in(&mock.cached("blobs")).len(), 6);
    assert_eq!(fs::read_to_string(mock.cached("refs/refs/pr/7")).unwrap(), FIRST);
}

#[test]
fn no_choice_or_a_wrong_one_gets_the_list() {
    let mock = Mock::new(&QUANTS);
    let list = "Q8_0/m é#-00001-of-00002.gguf, m-BF16.gguf, m-f16.gguf, m.Q4_K.gguf, m.Q4_K_M.gguf";
    assert_says(mock.resolve("own/repo"), &["several GGUF files", "own/repo:FILE", list]);
    assert_says(mock.resolve("own/repo:Q5_0"), &["\"Q5_0\"", list]);
    assert!(!mock.settings.cache.exists());
}

#[test]
fn a_folder_gets_only_what_an_engine_needs() {
    let needed = ["chat_template.jinja", "config.json", "tokenizer.json", "tokenizer_config.json"];
    let others = ["README.md", "pytorch_model.bin", "consolidated.safetensors", "vocab.json"];
    let shards = [
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
        "model.safetensors.index.json",
    ];
    for weights in [&["model.safetensors"][..], &shards] {
        let mock = Mock::new(&[&needed, &others, weights, &["onnx/model.safetensors"]].concat());
        let mut expected = [&needed, weights].concat();
        expected.sort();
        assert_eq!(mock.resolve("own/repo").unwrap(), mock.snapshot());
        assert_eq!(names_in(&mock.snapshot()), expected);
    }
}

#[test]
fn an_embedder_gets_its_modules_and_an_older_copy_without_them_opens_offline() {
    let modules = ["modules.json", "1_Pooling/config.json", "2_Dense/model.safetensors"];
    let others = ["2_Dense/pytorch_model.bin", "onnx/config.json", "old/1_Pooling/config.json"];
    let mut mock =
        Mock::new(&[&["config.json", "model.safetensors"][..], &modules, &others].concat());
    let folder = mock.resolve("own/repo").unwrap();
    assert!(!others.iter().any(|path| folder.join(path).exists()));
    for path in modules {
        assert_eq!(fs::read(folder.join(path)).unwrap(), contents(path));
        fs::remove_file(folder.join(path)).unwrap();
    }
    mock.set_variables(&[("HF_HUB_OFFLINE", "1")]);
    assert_eq!(mock.resolve("own/repo").unwrap(), folder);
}

#[test]
fn a_lone_gguf_is_preferred_unless_safetensors_are_asked_for() {
    let mock = Mock::new(&["config.json", "model.safetensors", "m.gguf"]);
    assert_eq!(mock.resolve("own/repo").unwrap(), mock.snapshot().join("m.gguf"));
    assert_eq!(mock.resolve("own/repo:safetensors").unwrap(), mock.snapshot());
}

#[test]
fn an_incomplete_repository_says_what_it_lacks() {
    for (files, lacks) in [
        (&["config.json", "pytorch_model.bin"][..], "GGUF or safetensors weights"),
        (&["model.safetensors"], "config.json"),
        (&["config.json", "model-00002-of-00002.safetensors"], "1 of its 2 shards"),
        (&["m-00002-of-00002.gguf"], "m-00001-of-00002.gguf"),
    ] {
        assert_says(Mock::new(files).resolve("own/repo"), &["own/repo", lacks]);
    }
}

#[test]
fn hostile_names_in_a_listing_are_never_used() {
    let hostile = ["../../../../x.gguf", "a/../x.gguf", "..\\x.gguf", "C:x.gguf", "\x1b[2J.gguf"];
    let long = "a/".repeat(600) + "x.gguf";
    let more = ["a//x.gguf", "/x.gguf", ".. /x.gguf", &long, "good.gguf"];
    let mock = Mock::new(&[hostile, more].concat());
    assert_eq!(mock.resolve("own/repo").unwrap(), mock.snapshot().join("good.gguf"));
    assert_says(mock.resolve("own/repo:x.gguf"), &["it has\ngood.gguf"]);
    assert_eq!(names_in(mock.dir.path()), ["the cache"]);
    assert_eq!(names_in(&mock.snapshot()), ["good.gguf"]);
}

#[test]
fn hostile_hashes_and_commits_are_refused() {
    for (part, genuine, problem) in [
        ("/revision/", FIRST.to_owned(), "malformed commit"),
        ("/tree/", sha256(&contents("m.gguf")), "malformed hash"),
    ] {
        let mock = Mock::new(&["m.gguf"]);
        mock.tamper(part, move |reply| {
            reply.body =
                str::from_utf8(&reply.body).unwrap().replace(&genuine, "../../../x").into();
        });
        assert_says(mock.resolve("own/repo"), &[problem]);
        assert!(names_in(mock.dir.path()).is_empty());
    }
}

#[test]
fn hostile_sizes_give_no_model() {
    for (size, problem) in [
        ("0", "hash"),
        ("9999", "more than the 9999 bytes"),
        ("18446744073709551615", "of 18446744073709551615 bytes"),
        ("-1", "else than a list of files"),
    ] {
        let mock = Mock::new(&["m.gguf"]);
        mock.tamper("/tree/", move |reply| {
            let body = str::from_utf8(&reply.body).unwrap();
            reply.body = body.replace("\"size\":10000", &format!("\"size\":{size}")).into();
        });
        assert_says(mock.resolve("own/repo"), &[problem]);
        assert!(!mock.snapshot().exists());
    }
}

#[test]
fn a_long_list_of_files_is_shortened() {
    let names: Vec<_> = (10..70).map(|n| format!("{n}.gguf")).collect();
    let mock = Mock::new(&names.iter().map(String::as_str).collect::<Vec<_>>());
    assert_says(mock.resolve("own/repo"), &["59.gguf, and 10 more"]);
}
