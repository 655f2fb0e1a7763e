//! Files as people save and name them, and outputs that must not destroy them.

use crate::support::{Desk, Run, TEMPLATE, as_editors_save};

#[test]
fn prompts_schemas_and_templates_read_alike_from_any_editor() {
    let desk = Desk::new();
    for (flags, text) in [
        ("--prompt-file", "My dear café,\nIt is a truth"),
        ("--prompt It --json-schema", "{\n\"enum\": [\"café\"]\n}"),
        ("--prompt It --template", TEMPLATE),
    ] {
        let result = |contents: &[u8]| {
            desk.write("file", contents);
            let reply = desk.run(&format!("infer -n 12 --format json {flags} file")).json();
            ["prompt", "prompt_ids", "token_ids"].map(|field| reply[field].clone())
        };
        let clean = result(text.as_bytes());
        for contents in as_editors_save(text) {
            assert_eq!(result(&contents), clean, "{flags}");
        }
    }
}

#[test]
fn ids_read_alike_however_they_are_separated() {
    let desk = Desk::new();
    let logits = |ids: &[u8]| {
        desk.command("logits --ids-file - --out out.f32").feed(ids).ok();
        desk.read("out.f32")
    };
    let clean = logits(b"0 17 300");
    assert_eq!(clean.len(), 3 * 2048 * 4);
    let typed = ["0,17,300", "[0, 17, 300]", "[[0,\t17,\n300,]]", "(0, 17, 300)"].map(Vec::from);
    for ids in as_editors_save("0\n17\n300").iter().chain(&typed) {
        assert!(logits(ids) == clean, "{ids:?}");
    }
}

#[test]
fn bad_ids_are_named_and_the_old_output_survives() {
    let desk = Desk::new();
    desk.write("out.f32", "old");
    for (ids, words) in [
        ("0 2048", ["2048", "vocabulary"]),
        ("0\n1 -3", ["line 2", "\"-3\""]),
        ("1.5", ["line 1", "\"1.5\""]),
        ("99999999999", ["line 1", "99999999999"]),
        ("[]", ["--ids-file", "no token ids"]),
        (&"1 ".repeat(513), ["513", "512"]),
    ] {
        desk.command("logits --ids-file - --out out.f32").feed(ids.as_bytes()).refused(1, &words);
    }
    assert_eq!((desk.names(), desk.read("out.f32")), (vec!["out.f32".into()], b"old".into()));
}

#[test]
fn unusable_files_are_refused_before_any_model_is_sought() {
    let desk = Desk::new();
    let cases: [(&str, &[u8], &str); 7] = [
        ("--prompt-file", b"caf\xe9 au lait", "save the file as UTF-8"),
        ("-p It --json-schema", b"{\"type\": ", "line 1"),
        ("-p It --json-schema", &[b'['; 100_000], "recursion"),
        ("-p It --json-schema", b"[1]", "not a JSON Schema"),
        ("-p It --template", b"{% for m in messages %}", "template"),
        ("-p It --template", b"Dear Sir,", "not a chat template"),
        ("-p It --template", b"{\"chat_template\": \"{{ messages }}\"}", "chat_template"),
    ];
    for (flags, contents, cause) in cases {
        desk.write("bad.txt", contents);
        desk.run(&format!("infer -m absent.gguf {flags} bad.txt")).refused(1, &["bad.txt", cause]);
    }
}

#[test]
fn a_folder_a_huge_schema_and_a_second_use_of_standard_input_are_refused() {
    let desk = Desk::new();
    desk.write("folder/large.json", format!("{{{}}}", " ".repeat(1 << 20)));
    for words in [
        "infer --prompt-file",
        "infer -p It --json-schema",
        "infer -p It --template",
        "tokenize --file",
        "perplexity --file",
        "logits --out out.f32 --ids-file",
    ] {
        desk.run(&format!("{words} folder")).refused(1, &["folder: is a folder"]);
    }
    desk.infer("--json-schema folder/large.json").run().refused(1, &["limit of 1048576"]);
    let mut twice = desk.command("infer --json-schema - --prompt-file -");
    twice.feed(b"{}").refused(2, &["--prompt-file", "standard input"]);
}

#[test]
fn paths_may_have_spaces_accents_and_a_tilde() {
    let desk = Desk::new();
    desk.copy("tiny/relu2-i2_s.gguf", "mes modèles/le petit.gguf");
    desk.write("mes modèles/début.txt", "It is");
    let mut command = desk.command("infer -n 2");
    command.model("~/mes modèles/le petit.gguf").arg("--prompt-file=~/mes modèles/début.txt");
    command.arg("--receipt=~/reçu.json").run().ok();
    desk.run("verify-receipt ~/reçu.json --replay").ok();
}

#[test]
fn an_output_never_replaces_an_input() {
    let desk = Desk::new();
    desk.copy("tiny/relu2-i2_s.gguf", "m.gguf");
    desk.write("folder/config.json", "{}");
    desk.write("in.txt", "1 2");
    desk.write("chat.jinja", TEMPLATE);
    for (command, victim) in [
        ("logits --ids-file in.txt --out ./", "in.txt"),
        ("logits --ids-file in.txt --model m.gguf --out ~/", "m.gguf"),
        ("logits --ids-file in.txt --model folder --out=", "folder/config.json"),
        ("infer --prompt-file in.txt --receipt=", "in.txt"),
        ("infer --prompt It --model m.gguf --receipt=", "m.gguf"),
        ("infer --prompt It --template chat.jinja --receipt=", "chat.jinja"),
        ("infer --prompt It --tokenizer in.txt --receipt=", "in.txt"),
        ("chat --json-schema folder/config.json --receipt=", "folder/config.json"),
    ] {
        let before = desk.read(victim);
        desk.run(&format!("{command}{victim}")).refused(2, &[victim, "is an input"]);
        assert!(desk.read(victim) == before);
    }
    assert_eq!(desk.names(), ["chat.jinja", "folder", "in.txt", "m.gguf"]);
}

#[test]
fn an_unwritable_output_is_found_before_any_model_is_sought() {
    let desk = Desk::new();
    desk.write("folder/ids.txt", "1");
    desk.infer("-m absent.gguf --receipt nowhere/r.json")
        .run()
        .refused(1, &["--receipt", "nowhere"]);
    let logits = "logits -m absent.gguf --ids-file folder/ids.txt --out folder";
    desk.run(logits).refused(1, &["--out", "is a folder"]);
}
