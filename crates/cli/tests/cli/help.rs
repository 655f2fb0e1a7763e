//! Help, completions and the manual.

use serde_json::Value;
use trefoil::Isa;

use crate::support::Desk;
#[cfg(unix)]
use crate::support::Run;

const MANUAL: &str = concat!(
    include_str!("../../../../docs/commands.md"),
    include_str!("../../../../docs/server.md")
);

fn commands(desk: &Desk) -> Vec<String> {
    let help = desk.run("--help").ok().out;
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = names.filter_map(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|&name| name != "help").map(str::to_owned).collect();
    assert!(names.iter().any(|name| name == "verify-receipt"), "{help}");
    names
}

#[test]
fn every_command_and_flag_is_in_the_manual_and_in_each_shells_completions() {
    let desk = Desk::new();
    let shells = ["bash", "zsh", "fish", "elvish", "powershell"];
    let scripts = shells.map(|shell| desk.run(&format!("completions {shell}")).ok().out);
    for name in commands(&desk) {
        assert!(MANUAL.contains(&format!("`{name}`")), "{name} is not in the manual");
        let help = desk.run(&format!("{name} --help")).ok().out;
        let flags = help.split_whitespace().filter(|word| word.starts_with("--"));
        for flag in flags.map(|word| word.trim_end_matches(|end: char| !end.is_alphanumeric())) {
            assert!(MANUAL.contains(flag), "{name} {flag} is not in the manual");
            assert!(
                scripts.iter().all(|it| it.contains(&name) && it.contains(&flag[2..])),
                "{flag}"
            );
        }
    }
    desk.run("completions cmd").refused(2, &["bash"]);
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_flags_and_values() {
    let complete = |line: &str| {
        let script = format!(
            r#"eval "$(trefoil completions bash)"; COMP_WORDS=({line})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _trefoil trefoil "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        Desk::new().bash(&script).run().ok().out
    };
    assert_eq!(complete("trefoil ver"), "verify-receipt\n");
    assert_eq!(complete("trefoil verify-receipt --allow"), "--allow-float\n");
    assert_eq!(complete("trefoil infer --kernel tl"), "tl1 tl2\n");
}

/// Tiny models stand in for the real ones, and a hub on loopback for the real one.
#[cfg(all(unix, feature = "hub"))]
#[test]
fn every_example_runs() {
    use crate::support::running::{SIGTERM, await_note, finish, send};
    use crate::support::{TEMPLATE, TRUTH, fixture};

    let desk = Desk::new();
    let hub = crate::hub::start_hub();
    let gguf = trefoil_gguf::Gguf::open(fixture("tiny/relu2-i2_s.gguf")).unwrap();
    let mut model = trefoil_gguf::Draft::from(&gguf);
    model.metadata.set("tokenizer.chat_template", TEMPLATE);
    for name in ["model.gguf", "a.gguf", "b.gguf", "ggml-model-i2_s.gguf"] {
        model.write(std::fs::File::create(desk.path(name)).unwrap()).unwrap();
    }
    desk.copy("retrieval/bert.gguf", "bert.gguf");
    desk.write("notes.txt", TRUTH);
    desk.write("notes.jsonl", format!("{TRUTH:?}"));
    desk.write("letter.txt", TRUTH);
    desk.write("wiki.test.raw", TRUTH.repeat(50));
    desk.write(".config/fish/completions/other.fish", "");

    for name in commands(&desk).into_iter().chain([String::new()]) {
        let help = desk.run(&format!("{name} --help")).ok().out;
        let examples = help.split_once("Examples:\n").expect(&name).1;
        for example in examples.lines().take_while(|line| !line.is_empty()) {
            let example = example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", "jane/tiny");
            let example = example.replace("owner/repo:Q4_K_M", "jane/tiny:tiny.gguf");
            let example = example.replace("sentence-transformers/all-MiniLM-L6-v2", "bert.gguf");
            let example = example.replace("intfloat/e5-small-v2", "bert.gguf");
            if name == "serve" {
                let mut child = desk.bash(&format!("exec {example} --port 0")).spawn().unwrap();
                await_note(&mut child, "Ready");
                send(&child, SIGTERM);
                finish(child).ok();
            } else {
                crate::hub::online(&mut desk.bash(&example), &hub).run().ok();
            }
        }
    }
}

#[test]
fn json_fields_keep_their_names_and_are_in_the_manual() {
    let desk = Desk::new();
    desk.write("in.txt", "1 2 3 4 5 6");
    for (command, fields) in [
        (
            "infer -p It -n 2 --receipt r.json",
            "prompt prompt_ids generated_text token_ids finish_reason model_path seed \
             timing/total_ms timing/first_token_ms timing/prefill_tokens_per_second \
             timing/tokens_per_second",
        ),
        ("perplexity --file in.txt --ctx 4", "perplexity context chunks tokens_scored"),
        (
            "bench -p 2 -n 2 -r 1 --profile",
            "prefill_tokens_per_second decode_tokens_per_second prefill_runs decode_runs \
             model_path prompt_tokens new_tokens depth parallel threads isa kernels \
             peak_rss_bytes own_memory_bytes profile/prefill/0/stage \
             profile/decode/0/ms_per_token profile/decode/0/share",
        ),
        (
            "inspect --sha256",
            "path architecture shape/layers shape/width shape/ffn_width shape/heads \
             shape/kv_heads shape/head_size shape/vocabulary trained_context context repairs isa \
             threads kernels weight_bytes cache_bytes cache_budget_bytes metadata tensors/0/name \
             tensors/0/type tensors/0/shape tensors/0/bytes chat_template sha256",
        ),
        ("verify-receipt r.json", "passed level required failure skipped screen_misses"),
    ] {
        let object: Value = desk.run(&format!("{command} --format json")).json();
        for field in fields.split(' ') {
            assert!(object.pointer(&format!("/{field}")).is_some(), "{command}: no {field}");
            let name = field.rsplit('/').next().unwrap();
            assert!(MANUAL.contains(&format!("`{name}`")), "{name} is not in the manual");
        }
    }
}

#[test]
fn the_version_lists_what_the_cpu_runs() {
    let version = Desk::new().run("--version").ok().out;
    assert!(version.starts_with(concat!("trefoil ", env!("CARGO_PKG_VERSION"))));
    assert!(Isa::supported().all(|isa| version.contains(isa.name())), "{version}");
}
