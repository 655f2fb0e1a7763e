//! Model files that cannot be used, in every command that takes one.

use trefoil_gguf::{Draft, Gguf};

use crate::support::{Desk, RUNNERS, Run, fixture};

fn altered(change: impl FnOnce(&mut Draft)) -> Vec<u8> {
    let mut draft = Draft::from(&Gguf::open(fixture("tiny/silu-i2_s.gguf")).unwrap());
    change(&mut draft);
    let mut bytes = Vec::new();
    draft.write(&mut bytes).unwrap();
    bytes
}

fn starting_with(tensor: &str, bytes: &[u8]) -> Vec<u8> {
    altered(|draft| {
        let tensor = draft.tensor_mut(tensor).unwrap();
        tensor.data = [bytes, &tensor.data[bytes.len()..]].concat().into();
    })
}

#[test]
fn every_command_names_what_is_wrong_with_a_model() {
    let desk = Desk::new();
    let model = altered(|_| ());
    desk.write("in.txt", "1 2 3 4 5 6");
    desk.infer("-n 2 --receipt r.json").run().ok();
    let lfs = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1900000\n";
    let mamba = altered(|draft| _ = draft.metadata.set("general.architecture", "mamba"));
    let headless = altered(|draft| _ = draft.metadata.set("bitnet.attention.head_count", 0_u32));
    let up = "blk.1.ffn_up.weight";
    let norm = "blk.2.ffn_norm.weight";
    // `tokenize` reads no weights, so it objects only to the first kind.
    let unreadable: [(&str, Option<&[u8]>, &str); 6] = [
        ("absent.gguf", None, "no such file"),
        ("empty.gguf", Some(b""), "is empty"),
        ("cut.gguf", Some(&model[..1_000_000]), "truncated"),
        ("pointer.gguf", Some(lfs.as_bytes()), "Git LFS"),
        ("page.gguf", Some(b"<!DOCTYPE html><html><body>Not found</body></html>"), "web page"),
        ("torch.gguf", Some(b"PK\x03\x04 and the rest of an archive"), "PyTorch"),
    ];
    let unrunnable: [(&str, Option<&[u8]>, &str); 5] = [
        ("folder", None, "no model"),
        ("mamba.gguf", Some(&mamba), "llama"),
        ("headless.gguf", Some(&headless), "head_count"),
        ("code3.gguf", Some(&starting_with(up, &[0xFF])), up),
        ("nan.gguf", Some(&starting_with(norm, &f32::NAN.to_le_bytes())), norm),
    ];
    desk.write("folder/notes.txt", "");
    let others = ["convert --type tl2 --out out.gguf", "verify-receipt r.json"];
    for (cases, tokenize) in [(&unreadable[..], Some("tokenize -p It")), (&unrunnable, None)] {
        for &(name, contents, cause) in cases {
            contents.inspect(|contents| desk.write(name, contents));
            for command in RUNNERS.into_iter().chain(others).chain(tokenize) {
                let ran = desk.command(command).model(name).run();
                assert_eq!(ran.refused(1, &[name, cause]).out, "", "{command}");
            }
        }
    }
    assert!(!desk.names().iter().any(|name| name.starts_with(['.', 'o'])));
}

#[test]
fn an_empty_prompt_is_refused_if_the_model_has_no_bos() {
    let desk = Desk::new();
    desk.write(
        "m.gguf",
        altered(|draft| {
            draft.metadata.remove("tokenizer.ggml.bos_token_id");
            draft.metadata.set("tokenizer.ggml.add_bos_token", false);
        }),
    );
    desk.run("infer -m m.gguf --prompt=").refused(1, &["empty", "BOS"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_context_that_memory_cannot_hold_is_lowered_unless_it_was_asked_for() {
    use std::io::Write;

    let desk = Desk::new();
    let mut model = std::fs::read(fixture("tiny/relu2-i2_s.gguf")).unwrap();
    let key = b".context_length";
    // The value follows the key and its four-byte type.
    let value = model.windows(key.len()).position(|bytes| bytes == key).unwrap() + key.len() + 4;
    model[value..value + 4].copy_from_slice(&(1_u32 << 24).to_le_bytes());
    desk.write("m.gguf", model);
    let ran = desk.infer("-m m.gguf -n 2").run().ok();

    // A token's cache is 2 KiB, so that context takes 2^25 KiB.
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kibibytes: u64 = memory.split_whitespace().nth(1).unwrap().parse().unwrap();
    if total_kibibytes > 1 << 25 {
        _ = writeln!(
            std::io::stderr(),
            "skipped: this machine may have room for the longest context"
        );
        return;
    }
    ran.says(&["lowered from 16777216"]);
    desk.infer("-m m.gguf --ctx 16777216").run().refused(1, &["MB", "--ctx"]);
}
