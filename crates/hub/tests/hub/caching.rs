use std::fs::{self, File};
use std::ops::ControlFlow;
use std::thread;

use trefoil_hub::{HubError, Progress};

use crate::mock::*;

const FOLDER: [&str; 4] =
    ["chat_template.jinja", "config.json", "model.safetensors", "tokenizer.json"];

#[test]
fn the_layout_is_the_standard_one() {
    let mock = Mock::new(&FOLDER);
    mock.change("config.json", b"hello\n");
    let folder = mock.resolve("own/repo").unwrap();
    assert_eq!(folder, mock.cached("snapshots").join(SECOND));
    assert_eq!(fs::read_to_string(mock.cached("refs/main")).unwrap(), SECOND);
    // From `echo hello | git hash-object --stdin`.
    let blob = "blobs/ce013625030ba8dba906f756967f9e9ca394464a";
    assert_eq!(fs::read(mock.cached(blob)).unwrap(), b"hello\n");
    #[cfg(unix)]
    assert_eq!(folder.join("config.json").read_link().unwrap(), *format!("../../{blob}"));
}

#[test]
fn a_cached_model_needs_no_network() {
    let mut mock = Mock::new(&FOLDER);
    let folder = mock.resolve("own/repo").unwrap();
    mock.requests("");
    for offline in [false, true] {
        mock.settings.offline = offline;
        assert_eq!(mock.resolve("own/repo").unwrap(), folder);
        assert_eq!(mock.resolve(&format!("hf.co/own/repo/tree/{FIRST}")).unwrap(), folder);
    }
    assert_says(mock.resolve("own/other"), &["own/other is not in the cache", "HF_HUB_OFFLINE"]);
    assert_says(mock.hub().pull(&"own/repo".parse().unwrap(), go_on), &["HF_HUB_OFFLINE"]);
    assert!(mock.requests("").is_empty());
}

#[test]
fn pull_fetches_what_changed_and_keeps_the_old_model_until_then() {
    let mock = Mock::new(&FOLDER);
    let old = mock.resolve("own/repo").unwrap();
    mock.change("tokenizer.json", b"new");
    let pull = || mock.hub().pull(&"own/repo".parse().unwrap(), go_on);

    mock.tamper("/data/", |reply| reply.status = 500);
    assert_says(pull(), &["500"]);
    assert_eq!(mock.resolve("own/repo").unwrap(), old);

    mock.tamper("", |_| {});
    mock.requests("");
    let new = pull().unwrap();
    assert_eq!(mock.requests("/data/").len(), 1);
    assert_eq!(names_in(&new), FOLDER);
    assert_eq!(fs::read(new.join("tokenizer.json")).unwrap(), b"new");
    assert_eq!(fs::read(old.join("tokenizer.json")).unwrap(), contents("tokenizer.json"));
    assert_eq!(mock.resolve("own/repo").unwrap(), new);
}

#[test]
fn a_deleted_or_cut_blob_is_fetched_again() {
    let mock = Mock::new(&["m.gguf"]);
    let blob = mock.cached("blobs").join(sha256(&contents("m.gguf")));
    let read = || fs::read(mock.resolve("own/repo").unwrap()).unwrap();
    read();
    fs::write(&blob, "cut").unwrap();
    assert_eq!(read(), contents("m.gguf"));
    fs::remove_file(&blob).unwrap();
    assert_eq!(read(), contents("m.gguf"));
}

/// Leaves `files` in the cache as another program would: with no listing.
fn precache(mock: &Mock, files: &[&str]) {
    fs::create_dir_all(mock.snapshot()).unwrap();
    fs::create_dir_all(mock.cached("refs")).unwrap();
    fs::write(mock.cached("refs/main"), FIRST).unwrap();
    for file in files {
        fs::write(mock.snapshot().join(file), contents(file)).unwrap();
    }
}

#[test]
fn another_programs_snapshot_is_completed_once() {
    let mock = Mock::new(&FOLDER);
    precache(&mock, &FOLDER[1..]);
    assert_eq!(names_in(&mock.resolve("own/repo").unwrap()), FOLDER);
    assert_eq!(mock.requests("/data/").len(), 1);
    mock.resolve("own/repo").unwrap();
    assert!(mock.requests("").is_empty());
}

#[test]
fn another_programs_snapshot_runs_without_the_hub() {
    let mut mock = Mock::new(&FOLDER);
    precache(&mock, &FOLDER);
    mock.tamper("", |reply| reply.status = 503);
    let mut told = false;
    let path = mock.hub().resolve(&"own/repo".parse().unwrap(), |progress| {
        told |= matches!(progress, Progress::UsingCache { .. });
        ControlFlow::Continue(())
    });
    assert_eq!((path.unwrap(), told, mock.requests("").len()), (mock.snapshot(), true, 1));

    precache(&mock, &["m.gguf"]);
    assert_eq!(mock.resolve("own/repo:m.gguf").unwrap(), mock.snapshot().join("m.gguf"));
    mock.settings.offline = true;
    assert_eq!(mock.resolve("own/repo:safetensors").unwrap(), mock.snapshot());
    assert!(mock.requests("").is_empty());
}

#[test]
fn many_at_once_download_each_file_once() {
    let mock = Mock::new(&FOLDER);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let folder = mock.resolve("own/repo").unwrap();
                for file in FOLDER {
                    assert_eq!(fs::read(folder.join(file)).unwrap(), contents(file));
                }
            });
        }
    });
    assert_eq!(mock.requests("/data/").len(), FOLDER.len());
}

#[test]
fn a_held_lock_is_waited_for_and_the_wait_can_be_cancelled() {
    let mock = Mock::new(&["m.gguf"]);
    let locks = mock.settings.cache.join(".locks/models--own--repo");
    fs::create_dir_all(&locks).unwrap();
    let lock = File::create(locks.join(sha256(&contents("m.gguf")) + ".lock")).unwrap();
    lock.lock().unwrap();
    let name = "own/repo".parse().unwrap();
    let cancelled = mock.hub().resolve(&name, |progress| match progress {
        Progress::Waiting { file: "m.gguf" } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    assert!(matches!(cancelled, Err(HubError::Cancelled)));
    assert!(mock.requests("/data/").is_empty());
    let path = mock.hub().resolve(&name, |progress| {
        if let Progress::Waiting { .. } = progress {
            lock.unlock().unwrap();
        }
        ControlFlow::Continue(())
    });
    assert_eq!(fs::read(path.unwrap()).unwrap(), contents("m.gguf"));
}

#[test]
fn a_cache_that_cannot_be_written_is_named() {
    let mock = Mock::new(&["m.gguf"]);
    fs::write(&mock.settings.cache, "a file").unwrap();
    assert_says(mock.resolve("own/repo"), &["the cache", "cannot be written", "HF_HOME"]);
}

#[test]
fn a_pull_that_verifies_mends_a_file_that_is_damaged_at_the_same_size() {
    let mut mock = Mock::new(&FOLDER);
    let folder = mock.resolve("own/repo").unwrap();
    for name in ["config.json", "model.safetensors"] {
        let mut bytes = contents(name);
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(folder.join(name), bytes).unwrap();
    }
    mock.requests("");
    mock.settings.verifies = true;
    for downloads in [2, 0] {
        mock.hub().pull(&"own/repo".parse().unwrap(), go_on).unwrap();
        assert_eq!(mock.requests("/resolve/").len(), downloads);
    }
    assert!(FOLDER.iter().all(|name| fs::read(folder.join(name)).unwrap() == contents(name)));
}
