use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use trefoil_gguf::{Draft, Gguf, split_names};

use crate::support::*;

fn whole() -> Draft {
    Draft::from(&Gguf::open(fixture("silu-q2_0.gguf")).unwrap())
}

/// Splits the fixture in three as `llama-gguf-split` does, after `edit` has had each part.
fn split(edit: impl Fn(u16, &mut Draft)) -> (TempDir, Vec<PathBuf>) {
    let dir = tempfile::tempdir().unwrap();
    let whole = whole();
    let paths = (0u16..).zip(whole.tensors.chunks(16)).map(|(index, tensors)| {
        let metadata = if index == 0 { whole.metadata.clone() } else { Default::default() };
        let mut part = Draft { metadata, tensors: tensors.to_vec() };
        part.metadata.set("split.no", index);
        part.metadata.set("split.count", 3u16);
        part.metadata.set("split.tensors.count", 46i32);
        edit(index, &mut part);
        let path = dir.path().join(format!("a-b-0000{}-of-00003.gguf", index + 1));
        fs::write(&path, part.to_bytes().unwrap()).unwrap();
        path
    });
    let paths = paths.collect();
    (dir, paths)
}

#[test]
fn any_part_opens_the_whole_model() {
    let (_dir, paths) = split(|_, _| {});
    for path in &paths {
        let gguf = Gguf::open(path).unwrap();
        assert_eq!(Draft::from(&gguf), whole());
        assert_eq!(gguf.parts().len(), 3);
        for (part, path) in gguf.parts().iter().zip(&paths) {
            assert_eq!(part.path.as_ref(), Some(path));
            assert!(part.bytes == fs::read(path).unwrap());
        }
    }
}

#[test]
fn a_missing_cut_swapped_or_renamed_part_is_named() {
    let (dir, paths) = split(|_, _| {});
    let error = || Gguf::open(&paths[0]).unwrap_err();
    let second = fs::read(&paths[1]).unwrap();
    fs::remove_file(&paths[1]).unwrap();
    assert_says(error(), &["a-b-00002-of-00003.gguf", "part 2 of 3", "missing"]);
    fs::write(&paths[1], &second[..second.len() / 2]).unwrap();
    assert_says(error(), &["a-b-00002-of-00003.gguf", "truncated"]);
    fs::copy(&paths[2], &paths[1]).unwrap();
    assert_says(error(), &["a-b-00002-of-00003.gguf", "holds part 3 of 3"]);

    let renamed = dir.path().join("model.gguf");
    fs::write(&renamed, &second).unwrap();
    assert_says(Gguf::open(renamed).unwrap_err(), &["model.gguf", "NAME-00002-of-00003.gguf"]);
    assert_says(fault(second), &["part 2 of 3"]);
}

#[test]
fn parts_must_add_up() {
    let (_dir, paths) = split(|_, part| drop(part.tensors.pop()));
    assert_says(Gguf::open(&paths[2]).unwrap_err(), &["46 tensors", "hold 43"]);
    let (_dir, paths) = split(|_, part| part.tensors[0].name = "same".into());
    assert_says(Gguf::open(&paths[2]).unwrap_err(), &["00002-of", "\"same\" appears twice"]);
}

#[test]
fn a_merged_file_stands_alone() {
    let mut merged = whole();
    merged.metadata.set("split.count", 0u16);
    assert_eq!(Draft::from(&Gguf::from_bytes(merged.to_bytes().unwrap()).unwrap()), whole());
}

#[test]
fn only_numbered_names_are_parts() {
    let names = split_names("q4/m-00002-of-00002.gguf").unwrap();
    assert_eq!(names, ["q4/m-00001-of-00002.gguf", "q4/m-00002-of-00002.gguf"]);
    for name in ["m.gguf", "m-1-of-2.gguf", "m-00003-of-00002.gguf", "m-00000-of-00000.gguf"] {
        assert_eq!(split_names(name), None);
    }
}
