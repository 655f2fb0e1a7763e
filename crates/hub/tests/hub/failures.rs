use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use trefoil_hub::{HubError, Progress};

use crate::mock::*;

const MODEL: &str = "m.gguf";

fn partial(mock: &Mock) -> PathBuf {
    mock.cached("blobs").join(sha256(&contents(MODEL)) + ".incomplete")
}

fn with_partial(bytes: &[u8]) -> Mock {
    let mock = Mock::new(&[MODEL]);
    fs::create_dir_all(mock.cached("blobs")).unwrap();
    fs::write(partial(&mock), bytes).unwrap();
    mock
}

/// Downloads the model, and returns the offsets from which it was asked for.
#[track_caller]
fn download(mock: &Mock) -> Vec<usize> {
    assert_eq!(fs::read(mock.resolve("own/repo").unwrap()).unwrap(), contents(MODEL));
    assert!(!partial(mock).exists());
    let offset = |range: &String| range["bytes=".len()..range.len() - 1].parse().unwrap();
    let requests = mock.requests("/data/");
    requests.iter().map(|request| request.headers.get("range").map_or(0, offset)).collect()
}

#[test]
fn each_status_says_what_helps_and_only_some_are_retried() {
    for (status, code, advice, attempts) in [
        (401, "RepoNotFound", "check the name, or set HF_TOKEN", 1),
        (401, "GatedRepo", "accept its terms", 1),
        (403, "GatedRepo", "accept its terms", 1),
        (403, "", "access is denied", 1),
        (404, "", "no such model", 1),
        (404, "RevisionNotFound", "no such branch", 1),
        (429, "", "too many requests", 5),
        (500, "", "try again later", 5),
        (503, "", "try again later", 5),
    ] {
        for part in ["/revision/", "/resolve/"] {
            let mock = Mock::new(&[MODEL]);
            mock.tamper(part, move |r| *r = Reply::new(status, "").with("x-error-code", code));
            assert_says(mock.resolve("own/repo"), &["own/repo", &status.to_string(), advice]);
            assert_eq!(mock.requests(part).len(), attempts, "{status} for {part}");
        }
    }
}

#[test]
fn a_masked_hash_gets_the_advice_for_gated_models() {
    let mock = Mock::new(&[MODEL]);
    mock.tamper("own/repo/", |reply| {
        let body = str::from_utf8(&reply.body).unwrap();
        reply.body = body.replace(&sha256(&contents(MODEL)), &"*".repeat(64)).into();
        if reply.status == 302 {
            *reply = Reply::new(401, "").with("x-error-code", "GatedRepo");
        }
    });
    assert_says(mock.resolve("own/repo"), &["gated"]);
}

#[test]
fn passing_trouble_is_outlasted() {
    let mock = Mock::new(&[MODEL]);
    let mut statuses = [503, 429, 200, 502].into_iter();
    mock.tamper("", move |reply| reply.status = statuses.next().unwrap_or(reply.status));
    assert_eq!(download(&mock), [0]);
}

#[test]
fn the_wait_that_the_hub_asks_for_is_obeyed_or_passed_on() {
    let mock = Mock::new(&[MODEL]);
    mock.tamper("", |reply| *reply = Reply::new(429, "").with("ratelimit", "\"api\";r=0;t=55"));
    let mut wait = Duration::ZERO;
    let result = mock.hub().resolve(&"own/repo".parse().unwrap(), |progress| {
        let Progress::Retrying { left, .. } = progress else { return ControlFlow::Continue(()) };
        wait = left;
        ControlFlow::Break(())
    });
    assert!(matches!(result, Err(HubError::Cancelled)) && wait > Duration::from_secs(30));

    mock.tamper("", |reply| *reply = Reply::new(429, "").with("retry-after", "3600"));
    assert_says(mock.resolve("own/repo"), &["429", "3600 s"]);
}

#[test]
fn a_hub_that_hangs_up_is_named() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut mock = Mock::new(&[]);
    mock.settings.endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().for_each(drop));
    assert_says(mock.resolve("own/repo"), &["connection to 127.0.0.1 failed", "check the network"]);
}

#[test]
fn nonsense_from_the_hub_is_refused() {
    let mock = Mock::new(&[MODEL]);
    let refusal = |part, reply: fn() -> Reply, words| {
        mock.tamper(part, move |old| *old = reply());
        assert_says(mock.resolve("own/repo"), &[words]);
    };
    refusal("/api/", || Reply::new(200, "<html>Sign in"), "else than a list of files");
    refusal("/api/", || Reply::new(302, "").with("location", "again"), "in a loop");
    refusal("/api/", || Reply::new(302, "").with("location", "ftp://127.0.0.1/"), "unusable");
    refusal("/tree/", || Reply::new(200, "[]").with("link", "<x>; rel=\"next\""), "without end");
    let page = || Reply::new(200, " ".repeat(1 << 20) + "[]").with("link", "<x>; rel=\"next\"");
    refusal("/tree/", page, "a list of over 67108864 bytes");
    refusal("/data/", || Reply::new(200, vec![0; 10_001]), "more than the 10000 bytes");
    refusal("/data/", || Reply::new(200, ""), "ended at 0 of 10000 bytes");
    assert!(!mock.snapshot().exists());
}

#[test]
fn the_token_stays_with_the_hub() {
    let mut mock = Mock::new(&["config.json", "model.safetensors"]);
    mock.settings.token = Some("hf_test".into());
    mock.resolve("own/repo").unwrap();
    let (cdn, hub): (Vec<_>, Vec<_>) =
        mock.requests("").into_iter().partition(|request| request.path.contains("signed"));
    assert!(cdn.len() == 1 && !cdn[0].headers.contains_key("authorization"));
    assert!(hub.iter().any(|request| request.path == "/data/config.json"));
    assert!(hub.iter().all(|request| request.headers["authorization"] == "Bearer hf_test"));

    mock.tamper("", |reply| reply.status = 401);
    assert_says(mock.resolve("own/other"), &["the token was refused"]);
}

#[test]
fn a_relative_redirect_is_resolved_as_a_browser_would() {
    let mock = Mock::new(&[MODEL]);
    let location = format!("../../../../data/{MODEL}?then=a://b/../c");
    mock.tamper("/resolve/", move |reply| *reply = Reply::new(302, "").with("location", &location));
    assert_eq!(fs::read(mock.resolve("own/repo").unwrap()).unwrap(), contents(MODEL));
    assert_eq!(mock.requests("/data/")[0].path, "/data/m.gguf?then=a://b/../c");
}

#[test]
fn a_connection_may_drop_often_if_it_gets_further() {
    let mock = Mock::new(&[MODEL]);
    mock.tamper("/data/", |reply| reply.cut = Some(1500));
    assert_eq!(download(&mock), [0, 1500, 3000, 4500, 6000, 7500, 9000]);
}

#[test]
fn a_silent_connection_times_out_and_resumes() {
    let mut mock = Mock::new(&[MODEL]);
    mock.settings.timeout = Duration::from_secs(1);
    mock.tamper("/data/", |reply| reply.stall_after(6000));
    assert_eq!(download(&mock).last(), Some(&6000));
}

#[test]
fn a_silent_download_can_be_cancelled_and_resumed() {
    let mock = Mock::new(&[MODEL]);
    mock.tamper("/data/", |reply| reply.stall_after(6000));
    let mut repeats = 0;
    let result = mock.hub().resolve(&"own/repo".parse().unwrap(), |progress| {
        if let Progress::Downloading { file: MODEL, done: 6000, total: 10_000 } = progress {
            repeats += 1;
        }
        if repeats < 3 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    assert!(matches!(result, Err(HubError::Cancelled)));
    assert!(!mock.snapshot().exists() && !mock.cached("refs").exists());
    assert_eq!(download(&mock), [0, 6000]);
}

#[test]
fn whatever_an_earlier_run_left_gives_the_right_file() {
    let whole = contents(MODEL);
    assert_eq!(download(&with_partial(&whole[..4000])), [4000]);
    assert_eq!(download(&with_partial(&whole)), [0usize; 0]);
    assert_eq!(download(&with_partial(&[7; 4000])), [4000, 0]);
    assert_eq!(download(&with_partial(&[7; 10_001])), [0]);
}

#[test]
fn a_server_that_cannot_resume_starts_again() {
    let mock = with_partial(&contents(MODEL)[..4000]);
    mock.tamper("/data/", |reply| *reply = Reply::new(200, contents(MODEL)));
    assert_eq!(download(&mock), [4000]);

    let mock = with_partial(&contents(MODEL)[..4000]);
    mock.tamper("/data/", |reply| reply.headers = vec![("content-range", "bytes 9-".into())]);
    assert_eq!(download(&mock), [4000, 0]);
}

#[test]
fn a_wrong_hash_leaves_nothing() {
    for file in ["/data/config.json", "/data/model.safetensors"] {
        let mock = Mock::new(&["config.json", "model.safetensors"]);
        mock.tamper(file, |reply| reply.body[20] ^= 1);
        let name = &file["/data/".len()..];
        assert_says(mock.resolve("own/repo"), &[name, "hash", "discarded"]);
        assert!(!mock.snapshot().join(name).exists());
        assert!(names_in(&mock.cached("blobs")).iter().all(|blob| blob.len() == 40));
    }
}
