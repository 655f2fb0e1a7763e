//! `embed`.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::{Value, json};
use trefoil::{EmbedRequest, Model};

use crate::support::{Desk, Run, as_editors_save, fixture};

const BERT: &str = "retrieval/bert.gguf";
const TEXTS: [&str; 3] = ["Bees keep honey.", "Crème brûlée in 東京", "{\"a\": 1}"];

fn embed(desk: &Desk, words: &str) -> Command {
    let mut command = desk.command(&format!("embed {words}"));
    command.model(fixture(BERT));
    command
}

fn expected<T: Into<String>>(texts: impl IntoIterator<Item = T>) -> Vec<Vec<f32>> {
    Model::load(fixture(BERT)).unwrap().embed(EmbedRequest::new(texts)).unwrap().vectors
}

fn vectors(records: &[Value]) -> Vec<Vec<f32>> {
    records.iter().map(|it| serde_json::from_value(it["embedding"].clone()).unwrap()).collect()
}

#[test]
fn lines_from_any_editor_get_the_librarys_bits() {
    let desk = Desk::new();
    let records =
        [json!(TEXTS[0]), json!({ "text": TEXTS[1], "id": 7 }), json!({ "text": TEXTS[2] })];
    for (name, text) in
        [("in.txt", TEXTS.join("\n")), ("in.jsonl", records.map(|it| it.to_string()).join("\n"))]
    {
        let from_old_macs = text.replace('\n', "\r").into_bytes();
        for contents in as_editors_save(&text).into_iter().chain([from_old_macs]) {
            desk.write(name, contents);
            let found = embed(&desk, &format!("--file {name}")).run().ok().replies();
            assert_eq!(vectors(&found), expected(TEXTS), "{name}");
            assert_eq!((&found[2]["line"], found[1]["id"] == 7), (&json!(3), name == "in.jsonl"));
        }
    }
}

#[test]
fn npy_has_its_header_and_then_every_row_in_order() {
    let desk = Desk::new();
    let numbers: Vec<_> = (0..300).map(|number| number.to_string()).collect();
    embed(&desk, "--file - --prefix no. --out v.npy")
        .feed(numbers.join("\n").as_bytes())
        .ok()
        .says(&["300 texts"]);
    let file = desk.read("v.npy");
    let (header, values) = file.split_at(128);
    // As NumPy 2 writes it.
    let start =
        b"\x93NUMPY\x01\x00v\x00{'descr': '<f4', 'fortran_order': False, 'shape': (300, 32), }";
    assert!(header.trim_ascii_end() == start && header.ends_with(b" \n"));
    let values: Vec<_> = values.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it)).collect();
    assert_eq!(values, expected(numbers.iter().map(|it| format!("no.{it}"))).concat());
}

#[test]
fn a_bad_line_is_named_and_the_old_output_is_kept() {
    let desk = Desk::new();
    desk.write("v.npy", "old");
    let many = "\"a\"\n".repeat(200);
    for (line, words) in [
        (&b"caf\xe9"[..], &["line 201", "UTF-8"][..]),
        (b"{\"text\": ", &["line 201", "JSON"]),
        (b"{\"body\": \"a\"}", &["line 201", "\"text\""]),
        (
            json!("a ".repeat(600)).to_string().as_bytes(),
            &["line 201", "602 tokens", "512", "--truncate"],
        ),
        (&vec![b'a'; 2 << 20], &["line 201", "limit"]),
    ] {
        desk.write("in.jsonl", [many.as_bytes(), line].concat());
        embed(&desk, "--file in.jsonl --out v.npy").run().refused(1, words);
    }
    embed(&desk, "--file - --out v.npy").feed(b"\n \n").refused(1, &["no text"]);
    assert_ne!(embed(&desk, "--file v.npy --out v.npy").run().status, Some(0));
    desk.command("embed --file - --out v.npy")
        .feed(b"a")
        .refused(1, &["cannot embed", "write text"]);
    assert_eq!(
        (desk.read("v.npy"), desk.names()),
        (b"old".into(), vec!["in.jsonl".into(), "v.npy".into()])
    );
}

#[test]
fn what_is_cut_or_skipped_is_said() {
    let text = format!("a\n\n{}", "a ".repeat(600));
    let ran = embed(&Desk::new(), "--file - --truncate --dimensions 4").feed(text.as_bytes()).ok();
    let found = ran.says(&["Cut 1 text to 512 tokens", "Skipped 1 blank line"]).replies();
    assert_eq!((found[0].get("truncated"), &found[1]["truncated"]), (None, &json!(true)));
    assert_eq!((&found[1]["line"], vectors(&found)[1].len()), (&json!(3), 4));
}

#[test]
fn a_pipe_gets_each_vector_before_it_writes_the_next_line() {
    let desk = Desk::new();
    let mut child = embed(&desk, "--file -").spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    // Three bytes must come before a byte-order mark is ruled out.
    for text in ["an", TEXTS[0]] {
        writeln!(child.stdin.as_mut().unwrap(), "{text}").unwrap();
        let record = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert_eq!(vectors(&[record]), expected([text]));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_receipt_covers_the_whole_file_and_replays() {
    let desk = Desk::new();
    embed(&desk, "--file - --receipt r.json").feed("a\n".repeat(200).as_bytes()).ok();
    assert_eq!(desk.json("r.json")["input_ids"].as_array().unwrap().len(), 200);
    desk.run("verify-receipt r.json --require replay --allow-float --isa scalar").ok();
    embed(&desk, "--file - --receipt r.json")
        .feed("a\n".repeat(2049).as_bytes())
        .refused(1, &["2048"]);
}

#[test]
fn an_embedder_is_inspected_but_writes_no_text() {
    let desk = Desk::new();
    let info = desk.command("inspect --format json").model(fixture(BERT)).run().json();
    assert_eq!(
        [&info["tasks"], &info["pooling"], &info["dimensions"]],
        [&json!(["embed"]), &json!("mean"), &json!(32)]
    );
    desk.write("in.txt", "5 6 7 8 9 10");
    for words in
        crate::support::RUNNERS.iter().filter(|it| !it.starts_with("serve") && **it != "inspect")
    {
        desk.command(words).model(fixture(BERT)).run().refused(1, &["made to embed texts"]);
    }
}
