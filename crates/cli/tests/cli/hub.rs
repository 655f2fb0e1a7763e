//! `pull` and hub names, against a hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use serde_json::json;
use trefoil_gguf::{Draft, Gguf};

use crate::support::{CONTINUATION, Desk, Run, fixture, sha256};

/// Points a command at the hub that `listener` is.
pub(crate) fn online<'a>(command: &'a mut Command, listener: &TcpListener) -> &'a mut Command {
    let address = format!("http://{}", listener.local_addr().unwrap());
    command.env("HF_HUB_OFFLINE", "0").env("HF_ENDPOINT", address)
}

/// Serves the tiny model as `jane/tiny`, until the tests end.
pub(crate) fn start_hub() -> TcpListener {
    start_hub_with(fs::read(fixture("tiny/relu2-i2_s.gguf")).unwrap())
}

fn start_hub_with(model: Vec<u8>) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let commit = "a".repeat(40);
    let file = json!({ "type": "file", "path": "tiny.gguf", "size": model.len(),
        "lfs": { "oid": sha256(&model), "size": model.len() } });
    let pages = [
        ("jane/tiny/revision/", json!({ "sha": commit }).to_string().into_bytes()),
        ("jane/tiny/tree/", json!([file]).to_string().into_bytes()),
        ("jane/tiny/resolve/", model),
    ];
    let server = listener.try_clone().unwrap();
    thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let page = pages.iter().find(|(path, _)| request.contains(path));
            let (status, body) = page.map_or((404, &[][..]), |(_, body)| (200, body));
            let head = format!("Content-Length: {}\r\nConnection: close", body.len());
            let _ = write!(stream, "HTTP/1.1 {status} -\r\n{head}\r\n\r\n");
            let _ = stream.write_all(body);
        }
    });
    listener
}

#[test]
fn pull_prints_the_path_and_the_model_then_runs_offline() {
    let desk = Desk::new();
    let hub = start_hub();
    desk.infer("--model jane/tiny").run().refused(1, &["jane/tiny", "HF_HUB_OFFLINE"]);
    let ran = online(&mut desk.command("pull jane/tiny"), &hub).run().ok().says(&["tiny.gguf"]);
    assert!(
        fs::read(ran.out.trim()).unwrap() == fs::read(fixture("tiny/relu2-i2_s.gguf")).unwrap()
    );
    let whole = fs::read(ran.out.trim()).unwrap();
    fs::write(ran.out.trim(), vec![0; whole.len()]).unwrap();
    desk.run("pull --verify jane/tiny").refused(1, &["HF_HUB_OFFLINE"]);
    online(&mut desk.command("pull --verify jane/tiny"), &hub).run().ok().says(&["is damaged"]);
    assert!(fs::read(ran.out.trim()).unwrap() == whole);
    assert_eq!(desk.run("pull --model jane/tiny").ok().says(&["cached"]).out, ran.out);
    for name in [
        "jane/tiny@main",
        "hf://jane/tiny/tiny.gguf",
        "https://huggingface.co/jane/tiny/blob/main/tiny.gguf",
    ] {
        assert!(desk.infer("-n 20").model(name).run().ok().out.starts_with(CONTINUATION));
    }
}

#[test]
fn a_hub_name_is_downloaded_on_first_use() {
    let desk = Desk::new();
    let hub = start_hub();
    let ran = online(&mut desk.infer("-n 20 --model jane/tiny"), &hub).run().ok();
    assert!(ran.says(&["Downloading"]).out.starts_with(CONTINUATION));
}

#[test]
fn a_model_that_cannot_run_is_downloaded_only_by_commands_that_need_not_run_it() {
    let mut draft = Draft::from(&Gguf::open(fixture("tiny/relu2-i2_s.gguf")).unwrap());
    draft.metadata.set("general.architecture", "abacus");
    let model = draft.to_bytes().unwrap();
    let hub = start_hub_with(model.to_vec());
    let run = |desk: &Desk, words| online(&mut desk.command(words), &hub).run();

    let desk = Desk::new();
    for words in ["inspect -m jane/tiny", "serve -m jane/tiny", "pull --if-supported jane/tiny"] {
        run(&desk, words).refused(1, &["jane/tiny:tiny.gguf", "abacus", "not downloaded"]);
    }
    assert!(desk.names().is_empty());
    let ran = run(&desk, "pull jane/tiny").ok().says(&["cannot run", "abacus"]);
    assert!(fs::read(ran.out.trim()).unwrap() == model);

    let ids = run(&Desk::new(), "tokenize -m jane/tiny -p truth").ok().out;
    assert_eq!(ids, desk.run("tokenize -p truth").ok().out);
}

#[test]
fn the_hubs_refusals_and_bad_settings_are_explained() {
    let desk = Desk::new();
    let hub = start_hub();
    online(&mut desk.command("pull jane/other"), &hub).run().refused(1, &["404", "HF_TOKEN"]);
    desk.infer("--model hf://datasets/jane/tiny").run().refused(2, &["not a hub name"]);
    desk.run("pull tiny").refused(2, &["owner/repo"]);
    let mut undecided = desk.command("pull jane/tiny");
    online(&mut undecided, &hub).env("HF_HUB_OFFLINE", "maybe").run().refused(2, &["OFFLINE"]);
}

#[cfg(unix)]
#[test]
fn a_download_that_fills_the_disk_leaves_no_model_and_can_be_finished() {
    let desk = Desk::new();
    let hub = start_hub();
    let mut cramped = desk.bash("ulimit -f 100; trefoil pull jane/tiny");
    online(&mut cramped, &hub).run().refused(1, &["too large"]);
    desk.infer("--model jane/tiny").run().refused(1, &["jane/tiny", "HF_HUB_OFFLINE"]);
    let ran = online(&mut desk.infer("-n 20 --model jane/tiny"), &hub).run().ok();
    assert!(ran.out.starts_with(CONTINUATION));
}
