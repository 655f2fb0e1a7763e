//! Judging a model without its weights must agree with loading it.

use std::fs;
use std::path::{Path, PathBuf};

use trefoil_gguf::{Bytes, Outline, PartHeader};
use trefoil_load::{LoadError, LoadOptions, Source, check_config, check_outline};

use crate::support::*;

/// Judges a file by the shortest start, to a kilobyte, that holds its header.
fn check_start(file: &Bytes) -> Result<(), LoadError> {
    let name = Path::new("edited.gguf");
    let mut starts = (0..file.len()).step_by(1024).map(|len| file.slice(..len));
    let parse = |start| PartHeader::parse(name.into(), &start, file.len() as u64).transpose();
    check_outline(&Outline::new(vec![starts.find_map(parse).unwrap()?])?, name)
}

fn paths_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
}

#[test]
fn every_fixture_that_loads_is_accepted() {
    let mut accepted = [0, 0];
    for path in paths_in(fixture("")).flat_map(paths_in) {
        if trefoil_load::load_lazy(&Source::Path(path.clone()), &LoadOptions::default()).is_err() {
            continue;
        }
        let verdict = match path.is_dir() {
            true => check_config(&path),
            false => check_start(&fs::read(&path).unwrap().into()),
        };
        verdict.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        accepted[usize::from(path.is_dir())] += 1;
    }
    assert!(accepted.iter().all(|&count| count >= 15), "{accepted:?}");
}

#[test]
fn a_key_is_refused_in_the_loaders_words() {
    for (name, key, value) in [
        ("random/llama.gguf", "general.architecture", "abacus"),
        ("random/llama.gguf", "general.type", "adapter"),
        ("random/llama.gguf", "llama.rope.scaling.type", "spiral"),
        ("random/llama3-rope.gguf", "llama.beads", "many"),
    ] {
        let mut draft = draft(name);
        draft.metadata.set(key, value);
        let loaders = with_key(name, key, value).err().unwrap().to_string();
        assert_eq!(check_start(&draft.to_bytes().unwrap()).unwrap_err().to_string(), loaders);
    }
}
