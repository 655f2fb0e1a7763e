//! Signals, pipes and terminals.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::Command;

use crate::support::running::{SIGHUP, SIGINT, await_note, finish, send};
use crate::support::{CONTINUATION, Desk, Ran, Run, TRUTH, fixture};

#[test]
fn ctrl_c_ends_a_long_computation() {
    let desk = Desk::new();
    let mut child = desk.command("bench --repeat 10000 --isa scalar -t 1").spawn().unwrap();
    await_note(&mut child, "built-in");
    send(&child, SIGINT);
    assert_eq!(finish(child).status, Some(130));
}

#[cfg(feature = "hub")]
#[test]
fn ctrl_c_ends_a_download_that_hangs() {
    let desk = Desk::new();
    let hub = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let child = crate::hub::online(&mut desk.command("pull jane/tiny"), &hub).spawn().unwrap();
    let _silent = hub.accept().unwrap();
    send(&child, SIGINT);
    assert_eq!(finish(child).status, Some(130));
}

#[test]
fn in_chat_ctrl_c_ends_only_the_reply() {
    let desk = Desk::new();
    let slow = "chat --temperature 0 -n 490 --isa scalar -t 1 --no-speculation";
    let mut child = desk.command(slow).args(["--prompt", TRUTH]).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    send(&child, SIGINT);
    child.stdin.as_mut().unwrap().write_all(b"/stats\n/save s.json\n").unwrap();
    finish(child).ok().says(&["(stopped)", "finish: cancelled"]);
    assert!(desk.json("s.json")["messages"][1]["content"].as_str().unwrap().starts_with(" he"));
}

fn closed_pipe() -> io::PipeWriter {
    let (reader, mut writer) = io::pipe().unwrap();
    drop(reader);
    // Another test's child holds a copy of the reader between its fork and its exec.
    while writer.write(b" ").is_ok() {}
    writer
}

#[test]
fn a_closed_output_is_quiet_but_hides_no_failure() {
    let desk = Desk::new();
    desk.write("ids.txt", "1 2 3");
    let unread = |words| desk.command(words).stdout(closed_pipe()).run();
    for words in [
        "infer -m built-in -p It",
        "infer -m built-in -p It --format json",
        "chat -m built-in -p It --template llama3-chat",
        "tokenize -m built-in -p It",
        "logits -m built-in --ids-file ids.txt --out /dev/stdout",
        "inspect -m built-in",
        "completions bash",
        "--help",
    ] {
        assert_eq!(unread(words).ok().err, "", "{words}");
    }
    unread("infer -p It --receipt r.json").ok();
    desk.run("verify-receipt r.json --replay").ok();
    unread("verify-receipt ids.txt").refused(1, &["not JSON"]);
    desk.infer("-n 2").stderr(closed_pipe()).run().ok();
}

#[test]
fn closed_standard_streams_are_empty_ones() {
    let desk = Desk::new();
    desk.bash("trefoil infer --prompt-file - -n 2 --receipt r.json <&- >&- 2>&-").run().ok();
    desk.run("verify-receipt r.json --replay").ok();
    desk.bash("trefoil chat <&-").run().ok();
}

#[test]
fn a_named_pipe_serves_as_a_text_or_an_output_but_not_as_a_model() {
    let desk = Desk::new();
    let piped = desk.bash("trefoil infer -n 4 --prompt-file <(echo It) --receipt >(cat >&2)").run();
    assert_eq!(piped.ok().says(&["schema_version"]).out, desk.run("infer -n 4 -p It").out);
    desk.bash("mkfifo m.gguf; trefoil inspect -m m.gguf").run().refused(1, &["m.gguf", "pipe"]);
    desk.run("infer --prompt-file /dev/zero").refused(1, &["/dev/zero", "at least", "holds 512"]);
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let desk = Desk::new();
    let mut child = desk.bash("trap '' HUP; exec trefoil chat --temp 0").spawn().unwrap();
    await_note(&mut child, "no chat template");
    send(&child, SIGHUP);
    writeln!(child.stdin.as_mut().unwrap(), "{TRUTH}").unwrap();
    assert!(finish(child).ok().out.starts_with(CONTINUATION));
}

#[cfg(target_os = "linux")]
#[test]
fn the_default_threads_fit_the_affinity_mask() {
    let first = r#"$(awk -F '[\t,-]' '/^Cpus_allowed_list/ { print $2 }' /proc/self/status)"#;
    let script = format!("taskset -c {first} trefoil inspect --format json");
    assert_eq!(Desk::new().bash(&script).run().json()["threads"], 1);
}

/// Changes the model's file between loading it and using it.
fn chat_after(change: impl FnOnce(&Desk)) -> (Ran, Vec<String>) {
    let desk = Desk::new();
    desk.copy("tiny/relu2-i2_s.gguf", "m.gguf");
    let mut child = desk.command("chat -m m.gguf --temp 0 --receipt r.json").spawn().unwrap();
    await_note(&mut child, "no chat template");
    change(&desk);
    writeln!(child.stdin.as_mut().unwrap(), "{TRUTH}").unwrap();
    (finish(child), desk.names())
}

#[test]
fn a_model_that_is_cut_short_in_use_gets_a_message() {
    let (ran, names) = chat_after(|desk| desk.write("m.gguf", "GGUF"));
    ran.refused(1, &["cut short"]);
    assert_eq!(names, ["m.gguf"]);
}

#[test]
fn a_model_that_is_replaced_in_use_runs_on() {
    let (ran, _) = chat_after(|desk| {
        desk.write("new.gguf", "GGUF");
        fs::rename(desk.path("new.gguf"), desk.path("m.gguf")).unwrap();
    });
    assert!(ran.ok().out.starts_with(CONTINUATION));
}

/// What a terminal is sent on stdout and stderr.
fn on_terminal(mut command: Command) -> String {
    let terminal = nix::pty::openpty(None, None).unwrap();
    command.stdout(terminal.slave.try_clone().unwrap()).stderr(terminal.slave);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut screen = Vec::new();
    // Linux reports the other end's closing as an error.
    let _ = File::from(terminal.master).read_to_end(&mut screen);
    child.wait().unwrap();
    String::from_utf8(screen).unwrap()
}

#[test]
fn control_characters_are_escaped_on_a_terminal_and_exact_in_a_pipe() {
    let desk = Desk::new();
    let mut model = fs::read(fixture("tiny/relu2-i2_s.gguf")).unwrap();
    let name = model.windows(11).position(|bytes| bytes == b"tiny-austen").unwrap();
    model[name + 4] = 0x1b;
    desk.write("m.gguf", model);
    desk.write("schema.json", r#"{"const": "a\u009bb"}"#);
    for (words, exact, escaped) in [
        ("infer -p It --json-schema schema.json", "a\u{9b}b", r"a\u{9b}b"),
        ("inspect -m m.gguf", "tiny\x1bausten", r"tiny\u{1b}austen"),
        ("inspect -m a\x1b[2J.gguf", "a\x1b[2J", r"a\u{1b}[2J"),
    ] {
        let piped = desk.run(words);
        let screen = on_terminal(desk.command(words));
        assert!(piped.out.contains(exact) || piped.err.contains(exact), "{piped:?}");
        assert!(screen.contains(escaped) && !screen.contains(exact), "{screen}");
    }
    let json = on_terminal(desk.command("infer -m built-in -p \u{9b}\x1b -n 1 --format json"));
    assert!(!json.contains(['\u{9b}', '\x1b']));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()["prompt"], "\u{9b}\x1b");
}

#[test]
fn a_model_that_is_cut_short_within_a_pass_is_no_bare_bus_error() {
    let desk = Desk::new();
    let script = "trefoil bench -m m.gguf -p 500 -n 0 -r 10000 --isa scalar -t 1 & \
        sleep 0.5; : > m.gguf; wait $!";
    // A cut that falls between passes is noticed without the signal.
    assert!((0..20).any(|_| {
        desk.copy("tiny/relu2-i2_s.gguf", "m.gguf");
        desk.bash(script).run().refused(1, &[]).err.contains("became unreadable")
    }));
}

#[test]
fn many_receipts_get_a_progress_bar_on_a_terminal() {
    let desk = Desk::new();
    desk.infer("-n 2 --receipt r.json").run().ok();
    let words = "verify-receipt r.json r.json --replay";
    let mut command = desk.command(words);
    command.env("TERM", "xterm");
    assert!(on_terminal(command).contains("/2 receipts"));
    assert_eq!(desk.run(words).ok().err, "");
}
