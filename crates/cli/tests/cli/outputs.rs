//! Files that are being written when the disk fills or the process is ended.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{fs, thread};

use trefoil_gguf::{Draft, Gguf};

use crate::support::running::{SIGINT, SIGKILL, SIGTERM, send};
use crate::support::{Desk, Run, fixture};

/// `/save` replaces nothing else.
const OLD: &str = include_str!("../data/chat-v1.json");

fn desk_with_old_file() -> Desk {
    let desk = Desk::new();
    desk.write("out", OLD);
    desk
}

#[test]
fn a_disk_that_fills_keeps_the_old_file_and_leaves_no_other() {
    let desk = desk_with_old_file();
    let long_chat = format!("{}\n/save out\n", "word ".repeat(220));
    for (command, input, flag) in [
        ("convert --type tl2 --out out", "", "--out"),
        ("logits --ids-file - --out out", "1 2 3", "--out"),
        ("infer -p It -n 200 --receipt out", "", "--receipt"),
        ("chat -n 2", &long_chat, "/save"),
    ] {
        // No file may grow beyond one block.
        let ran = desk.bash(&format!("ulimit -f 1; trefoil {command}")).feed(input.as_bytes());
        ran.refused(1, &[flag, "out: cannot be written"]);
        assert_eq!((desk.names(), desk.read("out")), (vec!["out".into()], OLD.into()));
    }
}

#[test]
fn a_receipt_that_cannot_be_finished_does_not_cost_the_reply() {
    for command in ["infer", "chat"] {
        let words = "-p It -n 5 --format json --receipt r.json";
        let ran = Desk::new().bash(&format!("ulimit -f 0; trefoil {command} {words}")).run();
        let replies = ran.refused(1, &["--receipt"]).replies();
        assert_eq!(replies[0]["token_ids"].as_array().unwrap().len(), 5);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_device_is_an_error() {
    let desk = Desk::new();
    for command in ["infer -p It", "tokenize -p It", "inspect", "completions bash", "--help"] {
        let ran = desk.bash(&format!("trefoil {command} > /dev/full")).run();
        ran.refused(1, &["standard output", "No space"]);
    }
    for command in
        ["infer -p It --receipt", "logits --ids-file - --out", "convert --type tl1 --out"]
    {
        let ran = desk.command(&format!("{command} /dev/full")).feed(b"1 2");
        ran.refused(1, &[command.rsplit(' ').next().unwrap(), "/dev/full", "No space"]);
    }
}

/// Sends each signal once the command's temporary file has `bytes`.
fn end_while_writing(arguments: &[&str], bytes: u64) {
    // Not SIGHUP, which is ignored if the tests run under `nohup`.
    for signal in [SIGINT, SIGTERM, SIGKILL] {
        let desk = desk_with_old_file();
        let mut child = desk.command("").args(arguments).spawn().unwrap();
        let _still_open = child.stdin.take();
        let has_begun = |name: &String| {
            name != "out" && fs::metadata(desk.path(name)).is_ok_and(|about| about.len() >= bytes)
        };
        while !desk.names().iter().any(has_begun) {
            assert_eq!(child.try_wait().unwrap(), None);
            thread::sleep(Duration::from_millis(1));
        }
        send(&child, signal);
        let status = child.wait().unwrap();
        match signal {
            SIGINT => assert_eq!(status.code(), Some(130)),
            _ => assert_eq!(status.signal(), Some(signal as i32)),
        }
        assert_eq!(desk.read("out"), OLD.as_bytes());
        assert!(signal == SIGKILL || desk.names() == ["out"], "{signal}: {:?}", desk.names());
    }
}

#[test]
fn a_signal_during_logits_or_a_receipt_keeps_the_old_file() {
    end_while_writing(&["logits", "--ids-file=-", "--out=out"], 0);
    end_while_writing(&["chat", "--receipt=out"], 0);
}

#[test]
fn a_signal_during_convert_keeps_the_old_file() {
    // An embedding large enough that the conversion is still under way when the signal comes.
    const ROWS: usize = 1 << 18;
    let mut large = Draft::from(&Gguf::open(fixture("tiny/silu-i2_s.gguf")).unwrap());
    large.metadata.set("bitnet.vocab_size", ROWS as u32);
    let embedding = large.tensor_mut("token_embd.weight").unwrap();
    embedding.shape[1] = ROWS;
    embedding.data = vec![0; ROWS * 256 * 2].into();
    let elsewhere = Desk::new();
    let model = elsewhere.path("large.gguf");
    large.write(fs::File::create(&model).unwrap()).unwrap();
    end_while_writing(
        &["convert", "--type=q8_0", "--out=out", "-m", model.to_str().unwrap()],
        100_000,
    );
}
