//! Files that are there, but that cannot be read.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::thread;

use crate::support::*;

/// The files of a folder that the loader looks for, and can do without or find elsewhere.
const FILES: [&str; 5] = [
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
];

/// Runs `work` on a thread that, even under root, may read only what file modes allow.
fn without_privilege<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let unprivileged = || {
        // Only this thread and those that it starts become `nobody`, and only if they were root.
        #[cfg(target_os = "linux")]
        // SAFETY: the call takes a number, and touches no memory.
        unsafe {
            libc::setfsuid(65_534)
        };
        work()
    };
    thread::scope(|scope| scope.spawn(unprivileged).join().unwrap())
}

#[test]
fn no_permission_is_named() {
    let folder = Folder::copy("random/llama-hf");
    let folder = folder.write("m.gguf", fs::read(fixture("random/llama.gguf")).unwrap());
    let path = |name: &str| folder.0.path().join(name);
    let set_mode = |name: &str, mode| {
        fs::set_permissions(path(name), Permissions::from_mode(mode)).unwrap();
    };
    for entry in fs::read_dir(path("")).unwrap() {
        set_mode(entry.unwrap().file_name().to_str().unwrap(), 0o644);
    }
    set_mode("", 0o755);
    if without_privilege(|| fs::read(path("m.gguf"))).is_err() {
        _ = writeln!(std::io::stderr(), "skipped: the temporary folder is private to root");
        return;
    }
    for (name, mode, model) in [
        ("m.gguf", 0o000, "m.gguf"),
        ("model-00002-of-00002.safetensors", 0o000, ""),
        ("tokenizer_config.json", 0o000, ""),
        ("", 0o000, ""),
        // Its names can be listed, but its files not reached.
        ("", 0o444, ""),
    ] {
        set_mode(name, mode);
        let loaded = without_privilege(|| load_path(path(model)));
        set_mode(name, 0o755);
        refused(loaded, &[name, "permission denied"]);
    }
}

/// A hub cache holds links, which outlive the files that were deleted to make room.
#[test]
fn a_broken_link_is_not_taken_for_a_file_that_the_model_lacks() {
    for name in FILES {
        let folder = Folder::copy("random/qwen2-hf").write(name, "").remove(name);
        symlink("deleted", folder.0.path().join(name)).unwrap();
        refused(folder.load(), &[name, "no such file"]);
    }
}

/// Opening a pipe that nobody writes to would never return.
#[test]
fn a_pipe_among_a_models_files_is_refused() {
    let with_pipe = |folder: Folder, name: &str| {
        let folder = folder.write(name, "").remove(name);
        assert!(Command::new("mkfifo").arg(folder.0.path().join(name)).status().unwrap().success());
        refused(folder.load(), &[name, "is a pipe"]);
    };
    for name in FILES.into_iter().chain(["config.json"]) {
        with_pipe(Folder::copy("random/qwen2-hf"), name);
    }
    let model = fs::read(fixture("tiny/silu-tl1.gguf")).unwrap();
    with_pipe(Folder::empty().write("m.gguf", model), "kernel_config.ini");
}
