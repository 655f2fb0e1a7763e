//! Listing and removing, in a cache that is laid out by hand as `huggingface_hub` does it.

use std::fs;
use std::path::Path;

use trefoil_hub::{HubError, cached_models, remove_model};

/// Each file's contents are also its blob's name.
fn add(cache: &Path, repo: &str, revision: &str, commit: char, files: &[(&str, &str)]) {
    let root = cache.join(format!("models--{}", repo.replace('/', "--")));
    let commit = commit.to_string().repeat(40);
    let write = |path: &Path, contents: &str| {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    };
    if !revision.is_empty() {
        write(&root.join("refs").join(revision), &commit);
    }
    for (path, contents) in files {
        let blob = root.join("blobs").join(contents);
        write(&blob, contents);
        let link = root.join("snapshots").join(&commit).join(path);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(blob, link).unwrap();
    }
}

fn listed(cache: &Path) -> Vec<String> {
    cached_models(cache).iter().map(|it| format!("{} {}", it.name, it.bytes)).collect()
}

fn remove(cache: &Path, name: &str) -> Result<u64, HubError> {
    remove_model(cache, &name.parse().unwrap())
}

#[test]
fn each_listed_name_removes_its_model_and_no_other() {
    let cache = tempfile::tempdir().unwrap();
    let cache = cache.path();
    let split = [("q8/m-00001-of-00002.gguf", "one"), ("q8/m-00002-of-00002.gguf", "two")];
    add(cache, "jane/g", "main", 'a', &[split[0], split[1], ("m-Q4_0.gguf", "four")]);
    add(cache, "jane/g", "refs/pr/1", 'b', &[("m-Q4_0.gguf", "four")]);
    let folder = [("config.json", "c"), ("model.safetensors", "weights"), ("tokenizer.json", "t")];
    add(cache, "jane/s", "main", 'c', &folder);
    add(cache, "jane/s", "", 'd', &[("in/config.json", "c"), ("in/model.safetensors", "old")]);
    let old = format!("hf://jane/s@{}/in", "d".repeat(40));
    let mut expected = vec![
        (&*old, 4, 3),
        ("jane/g:m-Q4_0.gguf", 4, 0),
        ("jane/g:q8/m-00001-of-00002.gguf", 6, 6),
        ("jane/g@refs/pr/1:m-Q4_0.gguf", 4, 4),
        ("jane/s", 9, 9),
    ];
    assert!(matches!(remove(cache, "jane/g"), Err(HubError::Several(_))));
    while !expected.is_empty() {
        let lines = expected.iter().map(|(name, bytes, _)| format!("{name} {bytes}"));
        assert_eq!(listed(cache), lines.collect::<Vec<_>>());
        let (name, _, freed) = expected.remove(0);
        assert_eq!(remove(cache, name).unwrap(), freed, "{name}");
    }
    assert_eq!(fs::read_dir(cache).unwrap().count(), 0);
    assert!(matches!(remove(cache, "jane/s"), Err(HubError::Absent(_))));
}

#[test]
fn what_other_programs_cached_beside_a_model_stays() {
    let cache = tempfile::tempdir().unwrap();
    let cache = cache.path();
    let theirs = [
        ("config.json", "c"),
        ("onnx/model.onnx", "onnx"),
        ("2_Dense/model.safetensors", "dense"),
        ("README.md", "read"),
    ];
    add(cache, "jane/s", "main", 'a', &theirs);
    add(cache, "jane/s", "main", 'a', &[("model.safetensors", "weights")]);
    assert_eq!(remove(cache, "jane/s").unwrap(), 7);
    let root = cache.join("models--jane--s");
    let snapshot = root.join("snapshots").join(fs::read_to_string(root.join("refs/main")).unwrap());
    for (path, contents) in theirs {
        assert_eq!(fs::read_to_string(snapshot.join(path)).unwrap(), contents);
    }
    assert!(listed(cache).is_empty());
}

#[test]
fn a_snapshot_that_is_a_link_to_the_users_own_folder_is_not_emptied() {
    let [cache, own] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::write(own.path().join("m.gguf"), "precious").unwrap();
    add(cache.path(), "jane/g", "main", 'a', &[]);
    let snapshots = cache.path().join("models--jane--g/snapshots");
    fs::create_dir(&snapshots).unwrap();
    std::os::unix::fs::symlink(own.path(), snapshots.join("a".repeat(40))).unwrap();
    assert!(matches!(remove(cache.path(), "jane/g"), Err(HubError::Linked(_))));
    assert!(own.path().join("m.gguf").exists());
}

#[test]
fn unfinished_downloads_are_listed_and_removed_without_the_whole_models_beside_them() {
    let cache = tempfile::tempdir().unwrap();
    let cache = cache.path();
    let whole = [("a-00001-of-00002.gguf", "one"), ("a-00002-of-00002.gguf", "two")];
    add(cache, "jane/g", "main", 'a', &whole);
    add(cache, "jane/g", "main", 'a', &[("b-00001-of-00002.gguf", "first")]);
    add(cache, "jane/g", "", 'b', &[("model-00001-of-00002.safetensors", "shard")]);
    let blobs = cache.join("models--jane--g/blobs");
    for name in ["12ab.incomplete", "12ab.theirs.incomplete"] {
        fs::write(blobs.join(name), "half").unwrap();
    }
    let model = "jane/g:a-00001-of-00002.gguf 6";
    assert_eq!(listed(cache), [model, "jane/g:incomplete 18"]);

    let locks = cache.join(".locks/models--jane--g");
    fs::create_dir_all(&locks).unwrap();
    let download = fs::File::create(locks.join("12ab.lock")).unwrap();
    download.lock().unwrap();
    assert!(matches!(remove(cache, "jane/g:incomplete"), Err(HubError::Busy(_))));
    assert_eq!(listed(cache), [model, "jane/g:incomplete 18"]);
    download.unlock().unwrap();

    assert_eq!(remove(cache, "jane/g:incomplete").unwrap(), 18);
    assert_eq!(listed(cache), [model]);
    assert_eq!(fs::read_dir(blobs).unwrap().count(), 2);
    assert!(matches!(remove(cache, "jane/g:incomplete"), Err(HubError::Absent(_))));
}
