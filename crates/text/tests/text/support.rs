//! Tokenizers to test with, and the reference to compare them with.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use trefoil_gguf::{Gguf, Strings};
use trefoil_text::{Tokenizer, Vocabulary};

/// Text made of what pre-tokenizers treat differently.
pub(crate) const AWKWARD_TEXT: &str = "( |  |\n|\r\n|\t|\u{A0}|\u{3000}|the|The|ab|a|b|'s|'LL|1|234|²|½\
    |é|e\u{301}|中|🦙|▁|\\.|\\$|--|<think>|</s>|<\\|eot_id\\|>|<\\|im_end\\|>){0,24}";

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/tiny").join(name)
}

pub(crate) fn read(path: PathBuf) -> String {
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The path in an environment variable, without which the test is skipped.
pub(crate) fn external(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        // Not `eprintln!`, which the harness hides when a test passes.
        let _ = writeln!(std::io::stderr(), "skipped: {variable} is not set");
    }
    path
}

pub(crate) fn vocabulary_of(file: &Gguf) -> Vocabulary<'_> {
    let keys = file.metadata();
    let strings = |key| keys.get::<Strings>(key).unwrap().into_iter().flatten();
    Vocabulary {
        model: keys.require("tokenizer.ggml.model").unwrap(),
        // The 2B-4T file and its imitations omit this.
        pre: keys.get("tokenizer.ggml.pre").unwrap().or(Some("llama-bpe")),
        tokens: strings("tokenizer.ggml.tokens").map(Into::into).collect(),
        merges: strings("tokenizer.ggml.merges").map(Into::into).collect(),
        scores: keys.get("tokenizer.ggml.scores").unwrap().unwrap_or_default(),
        token_types: keys.require("tokenizer.ggml.token_type").unwrap(),
        add_space_prefix: keys.get("tokenizer.ggml.add_space_prefix").unwrap(),
        nfc: keys.get("tokenizer.ggml.normalizer.nfc").unwrap() == Some(true),
        ..Vocabulary::default()
    }
}

pub(crate) fn from_gguf(path: PathBuf) -> Tokenizer {
    Tokenizer::from_vocabulary(vocabulary_of(&Gguf::open(path).unwrap())).unwrap()
}

pub(crate) fn build(json: &Value) -> Tokenizer {
    Tokenizer::from_json(&json.to_string()).unwrap()
}

pub(crate) fn added_token(id: usize, content: &str, special: bool) -> Value {
    json!({"id": id, "content": content, "special": special,
           "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
}

pub(crate) fn tiny_json() -> Value {
    serde_json::from_str(&read(fixture("relu2-hf/tokenizer.json"))).unwrap()
}

/// The tiny model's tokenizer, with more markers and with merges that any split would cut.
pub(crate) fn byte_level_json() -> Value {
    let mut json = tiny_json();
    let model = &mut json["model"];
    let pairs = ["Ġ Ġ", "Ġ Ċ", "Ċ Ċ", "Ċ Ġ", "2 3", "23 4", "1 1", "Ġ 1", "Ġ $", "$ .", "Â ²"];
    for (left, right) in pairs.map(|pair| pair.split_once(' ').unwrap()) {
        let vocab = model["vocab"].as_object_mut().unwrap();
        let id = vocab.len();
        if vocab.entry([left, right].concat()).or_insert(id.into()) == id {
            model["merges"].as_array_mut().unwrap().push(json!([left, right]));
        }
    }
    let first = model["vocab"].as_object().unwrap().len();
    let markers = ["<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>"];
    let more = ["<|user|>", "</s>", "<｜Bot｜>", "<think>", "</think>"];
    for (id, text) in (first..).zip(markers.into_iter().chain(more)) {
        let token = added_token(id, text, !text.contains("think"));
        json["added_tokens"].as_array_mut().unwrap().push(token);
    }
    json
}

/// A SentencePiece tokenizer in the form of Llama 2's.
pub(crate) fn sentencepiece_json() -> Value {
    let mut tokens: Vec<String> = ["<unk>", "<s>", "</s>"].map(Into::into).into();
    tokens.extend((0..=255).map(|byte| format!("<0x{byte:02X}>")));
    tokens.extend(["▁", "a", "b", "é", "ab", "▁a", "▁ab", "▁▁", "<think>"].map(Into::into));
    let vocab: Value = tokens.iter().zip(0..).collect();
    json!({
        "added_tokens": [
            added_token(0, "<unk>", true),
            added_token(1, "<s>", true),
            added_token(2, "</s>", true),
            added_token(tokens.len() - 1, "<think>", false),
        ],
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab,
                  "merges": ["a b", "▁ a", "▁a b", "▁ ab", "▁ ▁"]},
    })
}

/// The whole pipeline of the `tokenizers` crate, which is what `transformers` runs.
pub(crate) struct Reference(tokenizers::Tokenizer);

impl Reference {
    pub(crate) fn new(json: &Value, markers_are_text: bool) -> Self {
        let mut tokenizer: tokenizers::Tokenizer = json.to_string().parse().unwrap();
        tokenizer.set_encode_special_tokens(markers_are_text);
        Self(tokenizer)
    }

    pub(crate) fn encode(&self, text: &str) -> Vec<u32> {
        self.0.encode(text, false).unwrap().get_ids().to_vec()
    }
}

/// Runs `check` on random strings that match `pattern`.
pub(crate) fn for_texts(pattern: &str, check: impl Fn(&str)) {
    let config = proptest::test_runner::Config { failure_persistence: None, ..Default::default() };
    let result = proptest::test_runner::TestRunner::new(config).run(&pattern, |text| {
        check(&text);
        Ok(())
    });
    result.unwrap();
}
