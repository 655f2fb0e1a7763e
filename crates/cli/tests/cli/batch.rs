//! `--batch-file`.

use serde_json::json;

use crate::support::{Desk, Run, as_editors_save};

#[test]
fn each_line_gets_the_reply_that_it_would_get_alone_in_order() {
    let desk = Desk::new();
    let line =
        |n| json!({ "prompt": format!("It{n}"), "id": [n], "max_tokens": 30 - n % 25, "seed": n });
    let lines: String = (0..100).map(|n| format!("{}\n", line(n))).collect();
    let mut command = desk.command("infer --batch-file - --temperature 1 --receipt r.jsonl");
    let replies = command.feed(lines.as_bytes()).ok().replies();
    assert_eq!(replies.len(), 100);
    for (n, reply) in replies.iter().enumerate() {
        assert_eq!((&reply["line"], &reply["id"]), (&json!(n + 1), &json!([n])));
    }
    for n in [0, 24, 99] {
        let alone =
            format!("infer -p It{n} -n {} --seed {n} --temperature 1 --format json", 30 - n % 25);
        assert_eq!(replies[n]["token_ids"], desk.run(&alone).json()["token_ids"]);
    }
    assert_eq!(desk.run("verify-receipt r.jsonl --replay --format json").json()["total"], 100);
}

#[test]
fn a_bad_line_gets_an_error_and_the_rest_go_on() {
    let desk = Desk::new();
    let long = format!("{:?}", "word ".repeat(600));
    let faults: [(&[u8], &str); 8] = [
        (b"It is", "JSON"),
        (b"[1]", "must be a string"),
        (br#"{"prompt": "It", "top_k": 1}"#, "top_k"),
        (br#"{"prompt": "It", "temperature": -1}"#, "temperature"),
        (br#"{"prompt": "It", "system": "Hush"}"#, "template"),
        (b"\"caf\xe9\"", "UTF-8"),
        (long.as_bytes(), "holds 512"),
        (&vec![b'x'; 17 << 20], "limit"),
    ];
    let lines: Vec<_> = faults.iter().flat_map(|(line, _)| [*line, b"\"It\""]).collect();
    desk.write("in.jsonl", lines.join(&b'\n'));
    let replies = desk.run("infer --batch-file in.jsonl -n 2").refused(1, &["8 of 16"]).replies();
    for (pair, (_, cause)) in replies.chunks(2).zip(faults) {
        assert!(pair[0]["error"].as_str().unwrap().contains(cause), "{pair:?}");
        assert_eq!(pair[1]["token_ids"].as_array().unwrap().len(), 2);
    }
    desk.run("infer --batch-file -").refused(1, &["no prompts"]);
    desk.run("infer --batch-file in.jsonl --receipt in.jsonl").refused(2, &["is an input"]);
}

#[test]
fn json_that_a_limit_cut_short_gets_a_warning() {
    let desk = Desk::new();
    desk.write("schema.json", r#"{"const": "It is a truth"}"#);
    let run = |lines: &str| {
        desk.command("infer --batch-file - --json-schema schema.json").feed(lines.as_bytes()).ok()
    };
    run("{\"prompt\": \"It\", \"max_tokens\": 1}\n\"It\"").says(&["1 of 2 lines met a limit"]);
    assert!(!run("\"It\"").err.contains("warning"));
}

#[test]
fn the_file_reads_alike_from_any_editor() {
    let desk = Desk::new();
    for contents in as_editors_save("\"café\"\n\n{\"prompt\": \"It\"}") {
        desk.write("in.jsonl", contents);
        let replies = desk.run("run built-in --batch-file in.jsonl -n 1").ok().replies();
        let seen: Vec<_> = replies.iter().map(|it| json!([it["line"], it["prompt"]])).collect();
        assert_eq!(seen, [json!([1, "café"]), json!([3, "It"])]);
    }
}
