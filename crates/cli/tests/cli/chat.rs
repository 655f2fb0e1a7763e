//! `chat`, with its input piped.

use serde_json::{Value, json};

use crate::support::{CONTINUATION, Desk, Ran, Run, TEMPLATE, TRUTH, as_editors_save, smollm2};

const VERSION_1: &str = include_str!("../data/chat-v1.json");

/// A chat under a template, with short replies in JSON.
fn chat(desk: &Desk, flags: &str, lines: &str) -> Ran {
    desk.write("chat.jinja", TEMPLATE);
    let words = format!("chat --template chat.jinja -n 8 --seed 1 --format json {flags}");
    desk.command(&words).feed(lines.as_bytes())
}

fn ids_of(desk: &Desk, text: &str) -> Value {
    let ids = desk.command("tokenize --file -").feed(text.as_bytes()).ok().out;
    ids.split_whitespace().map(|id| id.parse::<u32>().unwrap()).collect()
}

#[test]
fn without_a_template_it_continues_the_text_and_says_so() {
    let lines = format!("\u{feff}{TRUTH}\r\n\r\n");
    let ran = Desk::new().command("chat --temperature 0").feed(lines.as_bytes()).ok();
    assert!(ran.says(&["no chat template", "continues"]).out.starts_with(CONTINUATION));
}

#[test]
fn a_turn_sees_the_earlier_ones_until_they_are_cleared() {
    let desk = Desk::new();
    let replies =
        chat(&desk, "--system Hush -p Who", "Why\n/clear\n//When\n/exit\nNo").ok().replies();
    let first = replies[0]["generated_text"].as_str().unwrap();
    let both = format!("system: Hush\nuser: Who\nassistant: {first}\nuser: Why\nassistant:");
    assert_eq!(replies[1]["prompt_ids"], ids_of(&desk, &both));
    assert_eq!(replies[2]["prompt_ids"], ids_of(&desk, "system: Hush\nuser: /When\nassistant:"));
    assert_eq!(replies.len(), 3);
}

#[test]
fn retry_draws_another_reply_from_the_cached_prompt_and_its_receipt_replays() {
    let desk = Desk::new();
    let ran = chat(&desk, "--receipt r.json", "Who\n/retry\n/stats\n/help\n/save s.json\n").ok();
    let replies = ran.says(&["temperature 0.8", "cached", "/load FILE"]).replies();
    assert_eq!(replies[0]["prompt_ids"], replies[1]["prompt_ids"]);
    assert_ne!(replies[0]["token_ids"], replies[1]["token_ids"]);
    let reply = json!({ "role": "assistant", "content": replies[1]["generated_text"] });
    assert_eq!(
        desk.json("s.json")["messages"],
        json!([{ "role": "user", "content": "Who" }, reply])
    );
    assert_eq!(desk.json("r.json")["token_ids"], replies[1]["token_ids"]);
    desk.run("verify-receipt r.json --replay").ok();
}

#[test]
fn a_version_1_file_loads_from_any_editor_and_saves_as_it_was() {
    let desk = Desk::new();
    let text = "system: Be civil.\nuser: Who is at the café?\nassistant: Mr. Darcy,\nand his \
        \"friend\".\nuser: Why\nassistant:";
    for contents in as_editors_save(VERSION_1) {
        desk.write("old chat.json", contents);
        let ran = chat(&desk, "", "/load '~/old chat.json'\n/save new.json\nWhy\n").ok();
        assert_eq!(ran.replies()[0]["prompt_ids"], ids_of(&desk, text));
        assert_eq!(desk.read("new.json"), VERSION_1.as_bytes());
    }
}

#[test]
fn a_bad_line_loses_nothing_and_fails_a_script() {
    let desk = Desk::new();
    desk.write("good.json", VERSION_1);
    desk.write("newer.json", VERSION_1.replace("\": 1", "\": 2"));
    desk.write("roles.json", VERSION_1.replace("assistant", "user"));
    desk.write("keys.json", VERSION_1.replace("content", "text"));
    desk.write("twice.json", VERSION_1.replace("\"user\",", "\"user\", \"role\": \"user\","));
    desk.write("surrogate.json", VERSION_1.replace('é', "\\ud800"));
    desk.write("zero.json", VERSION_1.replace("\": 1", "\": 0"));
    desk.write("deep.json", "{\"a\":".repeat(100_000));
    desk.write("cut.json", &VERSION_1[..90]);
    desk.write("notes.txt", "precious");
    for (line, cause) in [
        ("/load newer.json", "version 2"),
        ("/load roles.json", "message 3"),
        ("/load keys.json", "`content`"),
        ("/load twice.json", "duplicate field `role`"),
        ("/load surrogate.json", "not valid JSON"),
        ("/load zero.json", "`0`"),
        ("/load deep.json", "deep.json"),
        ("/load /dev/stdin", "standard input"),
        ("/load .", "folder"),
        ("/load cut.json", "not valid JSON"),
        ("/load absent.json", "no such file"),
        ("/save notes.txt", "not a saved chat"),
        ("/save nowhere/chat.json", "folder"),
        ("/save", "needs a file"),
        ("/clear all", "takes nothing"),
        ("/dance", "/help"),
        (&"word ".repeat(600), "holds 512"),
    ] {
        let ran = chat(&desk, "", &format!("/load good.json\n{line}\n/save after.json\n"));
        assert_eq!(ran.says(&[cause, "1 line failed"]).status, Some(1));
        assert_eq!(desk.read("after.json"), VERSION_1.as_bytes());
        std::fs::remove_file(desk.path("after.json")).unwrap();
    }
    assert_eq!(desk.read("notes.txt"), b"precious");
    chat(&desk, "", "/retry").says(&["no reply to retry"]);
}

#[test]
fn a_full_context_drops_the_oldest_turns_but_not_the_system_message() {
    let desk = Desk::new();
    let lines: String = (1..=12).map(|number| format!("Letter {number}\n")).collect();
    let ran = chat(&desk, "--ctx 128 --system Hush", &(lines + "/save s.json")).ok();
    let replies = ran.says(&["dropped the oldest"]).replies();
    let system = ids_of(&desk, "system: Hush\n");
    for ids in replies.iter().map(|reply| reply["prompt_ids"].as_array().unwrap()) {
        assert!(ids.starts_with(system.as_array().unwrap()) && ids.len() + 8 <= 128);
    }
    assert_eq!(desk.json("s.json")["messages"].as_array().unwrap().len(), 1 + 2 * 12);
}

#[test]
fn a_saved_chat_of_any_length_can_be_continued() {
    let desk = Desk::new();
    let turn = r#"{"role":"user","content":"a"},{"role":"assistant","content":"b"}"#;
    let messages = vec![turn; 200_000].join(",");
    let file = format!(r#"{{"format":"trefoil-chat","format_version":1,"messages":[{messages}]}}"#);
    desk.write("long.json", file);
    let ran = chat(&desk, "--template llama3-chat", "/load long.json\nWhy\n").ok();
    assert_eq!(ran.says(&["dropped the oldest 1999"]).replies().len(), 1);
}

#[test]
fn piped_input_that_is_not_utf8_ends_the_chat() {
    let desk = Desk::new();
    let ran = desk.command("chat -n 2 --format json").feed(b"It\ncaf\xe9\nIt\n");
    assert_eq!(ran.refused(1, &["line 2", "not valid UTF-8"]).replies().len(), 1);
    for utf16 in &as_editors_save("It\nIt")[1..3] {
        assert_eq!(desk.command("chat -n 2").feed(utf16).refused(1, &["UTF-16"]).out, "");
    }
}

#[test]
fn smollm2_remembers_an_earlier_turn() {
    let Some(folder) = smollm2() else { return };
    let desk = Desk::new();
    let lines = b"What is the capital of France?\nAnd of Italy?\n";
    let ran = desk.command("chat --temperature 0 -n 20").model(folder).feed(lines).ok();
    assert!(ran.out.starts_with("The capital of France is Paris.\n") && ran.out.contains("Rome"));
}

#[test]
fn a_message_may_have_several_lines_and_files_before_it() {
    let desk = Desk::new();
    for contents in as_editors_save("Dear café,\nAdieu") {
        desk.write("a letter.txt", contents);
        let lines = "/read 'a letter.txt'\r\n\"\"\"\r\n/clear\r\n\r\n  \"\"\"x\"\"\"\r\n\"\"\"\r\n\"\"\"Why\n";
        let replies = chat(&desk, "", lines).ok().replies();
        assert_eq!(replies[0]["prompt"], "Dear café,\nAdieu\n\n/clear\n\n  \"\"\"x\"\"\"");
        assert_eq!(replies[1]["prompt"], "\"\"\"Why");
    }
    chat(&desk, "", "\"\"\"\nNever\nclosed").refused(1, &["never closed"]);
    chat(&desk, "", "/read absent.txt").says(&["no such file"]);

    desk.write("long.txt", "word ".repeat(600));
    let ran = chat(&desk, "", "/read long.txt\nWho\nWhy").says(&["holds 512", "was not sent"]);
    assert_eq!(ran.replies()[0]["prompt"], "Why");
}

#[test]
fn set_does_what_the_flag_would_and_a_bad_value_changes_nothing() {
    let desk = Desk::new();
    let flags = "--seed 5 --top-k 3 --temperature 1.5 -n 12 --system Hush";
    let expected = chat(&desk, flags, "Who").ok().replies();
    let lines = "/set seed 5\n/set parameter top_k 3\n/set temperature 1.5\n/set max-new-tokens 12\n\
        /set system 'Hush'\n/set temperature -1\n/set top-k many\n/set mood calm\n/set thinking on\n/set seed\nWho";
    let ran =
        chat(&desk, "", lines).says(&["many", "mood is not", "enable_thinking", "5 lines failed"]);
    for field in ["prompt_ids", "token_ids", "seed"] {
        assert_eq!(ran.replies()[0][field], expected[0][field]);
    }
}

#[test]
fn load_resumes_from_its_cache_and_ignores_one_that_does_not_fit() {
    let desk = Desk::new();
    let straight = chat(&desk, "", "Who is there\n/save s.json\nWhy\n").ok().replies();
    let resume = |flags| {
        let ran = chat(&desk, flags, "/load s.json\nWhy\n/stats").ok();
        assert_eq!(ran.replies()[0]["token_ids"], straight[1]["token_ids"]);
        ran.err.contains(" cached)")
    };
    assert!(resume("--receipt r.json"));
    desk.run("verify-receipt r.json --replay").ok();
    assert!(!resume("--kernel tl1"));
    let mut cache = desk.read("s.json.cache");
    cache[500] ^= 1;
    desk.write("s.json.cache", cache);
    assert!(!resume(""));

    desk.write("s.json.cache", "precious");
    chat(&desk, "", "Who\n/save s.json").ok().says(&["left alone"]);
    assert_eq!(desk.read("s.json.cache"), b"precious");
    chat(&desk, "", "A secret\n/save cleared.json\n/clear\n/save cleared.json").ok();
    assert!(!desk.path("cleared.json.cache").exists());
}
