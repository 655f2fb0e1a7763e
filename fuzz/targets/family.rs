//! The keys of every family, the rotation's among them, beside the weights of its fixture.
//!
//! An input is a fixture's name, a zero byte, and then a GGUF file without tensors or a `config.json`.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use fastrand::Rng;
use libfuzzer_sys::{Corpus, fuzz_mutator, fuzz_target};
use serde_json::Value;
use trefoil_fuzz::{check, mutate, one_in, pick};
use trefoil_gguf::{Bytes, Draft, Gguf};
use trefoil_load::Source;

const CONFIG: &str = "config.json";

static WORDS: LazyLock<Vec<&str>> =
    LazyLock::new(|| mutate::words(include_str!("../dictionaries/folder.dict")));

static FIXTURES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures");
    let folders = ["bonsai2", "families", "hybrid", "retrieval", "windowed"];
    let paths = folders.iter().flat_map(|it| root.join(it).read_dir().unwrap());
    let is_model =
        |path: &PathBuf| path.is_dir() || path.extension().is_some_and(|it| it == "gguf");
    paths.map(|entry| entry.unwrap().path()).filter(is_model).collect()
});

fn name(fixture: &Path) -> &[u8] {
    fixture.file_name().unwrap().as_encoded_bytes()
}

fn split(input: &[u8]) -> Option<(&'static Path, &[u8])> {
    let end = input.iter().position(|&byte| byte == 0)?;
    Some((FIXTURES.iter().find(|it| name(it) == &input[..end])?, &input[end + 1..]))
}

fn draft(keys: &[u8]) -> Option<Draft> {
    Some(Draft::from(&Gguf::from_bytes(Bytes::copy_from_slice(keys)).ok()?))
}

fuzz_target!(|input: &[u8]| -> Corpus {
    let Some((fixture, keys)) = split(input) else { return Corpus::Reject };
    let rng = &mut check::choices(input);
    if fixture.is_dir() {
        let folder = tempfile::tempdir().unwrap();
        for entry in fixture.read_dir().unwrap().flatten().filter(|it| it.file_name() != CONFIG) {
            std::os::unix::fs::symlink(entry.path(), folder.path().join(entry.file_name()))
                .unwrap();
        }
        fs::write(folder.path().join(CONFIG), keys).unwrap();
        return check::model(rng, &Source::Path(folder.path().into()));
    }
    let Some(mut draft) = draft(keys) else { return Corpus::Reject };
    draft.tensors = Draft::from(&Gguf::open(fixture).unwrap()).tensors;
    if one_in(rng, 3) {
        let at = rng.usize(..draft.tensors.len());
        mutate::gguf::retype(rng, &mut draft, at);
    }
    let Some(file) = mutate::gguf::write_within(&draft, 4 << 20) else { return Corpus::Reject };
    check::model(rng, &Source::Bytes { name: "model.gguf".into(), bytes: file.into() })
});

fn seed(rng: &mut Rng) -> Option<Vec<u8>> {
    let fixture = pick(rng, &FIXTURES);
    let keys = fs::read(fixture.join(CONFIG)).ok().or_else(|| {
        let mut draft = Draft::from(&Gguf::open(&fixture).ok()?);
        draft.tensors.clear();
        mutate::gguf::write(&draft)
    });
    Some([name(&fixture), &[0], &keys?].concat())
}

fn edit(rng: &mut Rng, input: &[u8]) -> Option<Vec<u8>> {
    let (fixture, keys) = split(input)?;
    let keys = if fixture.is_dir() {
        let mut config: Value = serde_json::from_slice(keys).ok()?;
        mutate::json::edit(rng, &mut config, &WORDS);
        config.to_string().into_bytes()
    } else {
        let mut draft = draft(keys)?;
        mutate::gguf::edit_key(rng, &mut draft.metadata)?;
        mutate::gguf::write(&draft)?
    };
    Some([name(fixture), &[0], &keys].concat())
}

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, random: u32| {
    mutate::mutator((data, size, max_size, random), seed, edit)
});
