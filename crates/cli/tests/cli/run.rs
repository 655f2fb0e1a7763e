//! `run`, and the ways to give a prompt.

use crate::support::{Desk, Run, as_editors_save, fixture};

#[test]
fn piped_text_and_files_come_before_the_prompt() {
    let desk = Desk::new();
    let prompt = |words: &str, input: &[u8]| {
        desk.command(&format!("{words} -n 1 --format json")).feed(input).json()["prompt"].clone()
    };
    desk.write("b.txt", "Adieu\n");
    for input in as_editors_save("Dear café,\nJane") {
        assert_eq!(prompt("run built-in Who wrote", &input), "Dear café,\nJane\n\nWho wrote");
    }
    assert_eq!(prompt("run built-in", b"Dear\rJane\r"), "Dear\nJane");
    assert_eq!(prompt("run -m built-in Who wrote", b""), "Who wrote");
    assert_eq!(prompt("run built-in", b"Dear"), "Dear");
    assert_eq!(prompt("run built-in Who", b""), "Who");
    assert_eq!(prompt("run -p Who --prompt-file b.txt", b"Dear"), "Dear\n\nAdieu\n\nWho");
    assert_eq!(prompt("run built-in Who --prompt-file -", b"Dear"), "Dear\n\nWho");
    assert_eq!(prompt("infer -p Who --prompt-file b.txt", b"Dear"), "Adieu\n\nWho");
    desk.run("run built-in").refused(2, &["PROMPT"]);
    desk.run("run built-in Who --prompt Why").refused(2, &["--prompt"]);
    desk.command("run built-in Who").feed(b"caf\xe9").refused(1, &["UTF-8"]);
    #[cfg(unix)]
    desk.bash("trefoil run -m built-in $'caf\\xe9'").run().refused(2, &["PROMPT", "UTF-8"]);
}

#[test]
fn it_samples_as_chat_does_and_keeps_a_thought_off_stdout() {
    let desk = Desk::new();
    let flags = format!("-m {} -p Where -n 8 --seed 1", fixture("hybrid/qwen35-hf"));
    let reply = desk.run(&format!("chat {flags} --format json")).json();
    let thought = reply["reasoning_content"].as_str().unwrap();
    assert_eq!(desk.run(&format!("run {flags}")).ok().says(&["<think>", thought]).out.trim(), "");
}

#[cfg(unix)]
#[test]
fn on_a_terminal_it_chats_unless_it_has_a_prompt() {
    use std::io::Write;

    let desk = Desk::new();
    let on_terminal = |words: &str, typed: &str| {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut keys = std::fs::File::from(terminal.master);
        keys.write_all(typed.as_bytes()).unwrap();
        let mut command = desk.command(&format!("run built-in {words} -n 2 --format json"));
        // Otherwise the editor would look for the terminal that the tests run on.
        let child = command.env("TERM", "dumb").stdin(terminal.slave).spawn().unwrap();
        crate::support::running::finish(child).ok()
    };
    let chat = on_terminal("", "\"\"\"It is\na truth\"\"\"\n/exit\n").says(&["/help"]);
    assert!(chat.out.contains(r#""prompt":"It is\na truth""#), "{chat:?}");
    assert!(!on_terminal("It", "").err.contains("/help"));
}

#[cfg(unix)]
#[test]
fn lines_that_are_typed_ahead_are_all_read() {
    use std::io::Write;

    let desk = Desk::new();
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut keys = std::fs::File::from(terminal.master);
    keys.write_all(b"\"\"\"\nIt is\na truth\n\"\"\"\n/save chat.json\n/exit\n").unwrap();
    let mut command = desk.command("run built-in -n 2");
    command.env("TERM", "xterm").stdout(terminal.slave.try_clone().unwrap()).stdin(terminal.slave);
    crate::support::running::finish(command.spawn().unwrap()).ok();
    assert_eq!(desk.json("chat.json")["messages"][0]["content"], "It is\na truth");
}

#[test]
fn a_schema_may_be_in_the_flag() {
    let desk = Desk::new();
    assert_eq!(desk.infer(r#"--json-schema {"const":"Bath"}"#).run().ok().out, r#""Bath""#);
    desk.infer(r#"--json-schema {"const"}"#).run().refused(1, &["--json-schema", "not valid JSON"]);
}

#[test]
fn trefoils_own_variables_win_over_the_older_ones() {
    let desk = Desk::new();
    desk.copy("tiny/silu-i2_s.gguf", "m.gguf");
    let inspect = |threads| {
        let older = [("BITNET_GGUF", "absent.gguf"), ("RAYON_NUM_THREADS", "2")];
        let own = [("TREFOIL_MODEL", "m.gguf"), ("TREFOIL_THREADS", threads)];
        desk.command("inspect --format json").envs(older).envs(own).run()
    };
    assert_eq!(inspect("3").json()["threads"], 3);
    assert_eq!(inspect("").json()["threads"], 2);
    inspect("many").refused(2, &["TREFOIL_THREADS"]);
}
