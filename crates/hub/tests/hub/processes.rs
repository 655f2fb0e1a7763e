//! Downloads in a process that runs out of room, or is killed.

use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use trefoil_hub::{Hub, HubError, Progress, Settings, Unsupported};

use crate::mock::*;

const MODEL: &str = "m.gguf";
const NEW: [u8; 10_000] = [7; 10_000];
/// Set in a child process, to the mock's address.
const CHILD_ENDPOINT: &str = "TREFOIL_TEST_ENDPOINT";
const CHILD_CACHE: &str = "TREFOIL_TEST_CACHE";

/// In a child process, pulls the model and prints how many bytes it has.
fn pull_if_child() -> Option<Result<PathBuf, HubError>> {
    let mut settings = Settings::new(std::env::var_os(CHILD_CACHE)?);
    settings.endpoint = std::env::var(CHILD_ENDPOINT).unwrap();
    settings.unsupported = Unsupported::Ignore;
    Some(Hub::new(settings).unwrap().pull(&"own/repo".parse().unwrap(), |progress| {
        if let Progress::Downloading { done, .. } = progress {
            println!("has {done}");
        }
        ControlFlow::Continue(())
    }))
}

/// A mock whose cached model is out of date, and a command that runs this test again after `setup`.
fn outdated(setup: &str) -> (Mock, Command) {
    let mock = Mock::new(&[MODEL]);
    mock.resolve("own/repo").unwrap();
    mock.change(MODEL, &NEW);
    let mut child = Command::new("sh");
    child
        .args(["-c", &format!(r#"{setup}; exec "$0" "$@""#)])
        .arg(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    child.env(CHILD_ENDPOINT, &mock.settings.endpoint).env(CHILD_CACHE, &mock.settings.cache);
    (mock, child)
}

fn assert_old_model_runs_and_pull_resumes(mock: &Mock) {
    assert_eq!(fs::read(mock.resolve("own/repo").unwrap()).unwrap(), contents(MODEL));
    mock.tamper("", |_| {});
    mock.requests("");
    let path = mock.hub().pull(&"own/repo".parse().unwrap(), go_on).unwrap();
    assert_eq!(fs::read(path).unwrap(), NEW);
    assert!(matches!(&mock.requests("/data/")[..], [only] if only.headers.contains_key("range")));
}

/// A limit on the size of files fails a write as a full disk does.
#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    if let Some(result) = pull_if_child() {
        return assert_says(result, &["cannot be written: File too large", "HF_HOME"]);
    }
    let (mock, mut child) = outdated("trap '' XFSZ; ulimit -f 4");
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    assert_old_model_runs_and_pull_resumes(&mock);
}

#[test]
fn a_kill_loses_nothing_and_frees_the_lock() {
    if let Some(result) = pull_if_child() {
        panic!("the download ended before the kill: {result:?}");
    }
    let (mock, mut child) = outdated(":");
    mock.tamper("/data/", |reply| reply.stall_after(6000));
    let mut child = child.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("has 6000")));
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    assert_old_model_runs_and_pull_resumes(&mock);
}
