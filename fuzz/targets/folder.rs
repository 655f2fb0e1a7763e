//! A Hugging Face folder, from its files to a reply.
//!
//! An input is a JSON object of files by name, a zero byte, and the tensors' bytes. A safetensors
//! file is its object as a header, followed by those bytes.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use fastrand::Rng;
use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target};
use serde_json::Value;
use trefoil_fuzz::{check, mutate, one_in, seed};
use trefoil_load::Source;

/// The only names that are written, so that no input can lead out of the folder.
const FILES: [&str; 8] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
    "model.safetensors",
    "shard.safetensors",
];

static WORDS: LazyLock<Vec<&str>> =
    LazyLock::new(|| mutate::words(include_str!("../dictionaries/folder.dict")));

fn split(input: &[u8]) -> Option<(Value, &[u8])> {
    let end = input.iter().position(|&byte| byte == 0)?;
    Some((serde_json::from_slice(&input[..end]).ok()?, &input[end + 1..]))
}

fn join(files: &Value, data: &[u8]) -> Option<Vec<u8>> {
    Some([files.to_string().as_bytes(), &[0], data].concat())
}

fuzz_target!(|input: &[u8]| -> Corpus {
    let Some((files, data)) = split(input) else { return Corpus::Reject };
    let folder = tempfile::tempdir().unwrap();
    for name in FILES {
        let mut contents = match &files[name] {
            Value::Null => continue,
            Value::String(text) => text.clone().into_bytes(),
            json => json.to_string().into_bytes(),
        };
        if name.ends_with(".safetensors") {
            contents = [&(contents.len() as u64).to_le_bytes(), &contents[..], data].concat();
        }
        fs::write(folder.path().join(name), contents).unwrap();
    }
    check::model(&mut check::choices(input), &Source::Path(folder.path().into()))
});

fn seed(rng: &mut Rng) -> Option<Vec<u8>> {
    let (files, data) = seed::folder::random(rng);
    join(&files, &data)
}

fn edit(rng: &mut Rng, input: &[u8]) -> Option<Vec<u8>> {
    let (mut files, mut data) = split(input).map(|(files, data)| (files, data.to_vec()))?;
    match one_in(rng, 10) {
        true => mutate::gguf::poison(rng, &mut data),
        false => mutate::json::edit(rng, &mut files, &WORDS),
    }
    join(&files, &data)
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate::mutator((data, size, max_size, random), seed, edit)
});
