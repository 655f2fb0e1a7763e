//! `trefoil convert`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use trefoil_gguf::{Gguf, TensorType};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

fn command(model: &Path, out: &Path, ty: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trefoil"));
    command.args(["convert", "--type", ty, "--model"]).arg(model).arg("--out").arg(out);
    command
}

#[track_caller]
fn assert_ends(command: &mut Command, code: i32, words: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    assert_eq!(status.code(), Some(code), "{stderr}");
    assert!(stdout.is_empty() && stderr.contains(words), "{stderr}");
}

fn file_count(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn a_tl_file_needs_its_tiling_only_once() {
    let folder = tempfile::tempdir().unwrap();
    let (first, second) = (folder.path().join("first.gguf"), folder.path().join("second.gguf"));
    let mut from_fixture = command(&fixture("tiny/silu-tl1.gguf"), &first, "TL2");
    assert_ends(&mut from_fixture, 1, "--kernel-config");
    from_fixture.arg("--kernel-config").arg(fixture("tiny/silu-tl1.ini"));
    assert_ends(&mut from_fixture, 0, "of TL2 to");
    assert_ends(&mut command(&first, &second, "tq2_0"), 0, "Wrote 2.0 MB of TQ2_0");
    let up = |path: &Path| Gguf::open(path).unwrap().tensor("blk.3.ffn_up.weight").cloned();
    assert_eq!(up(&first).unwrap().ty, TensorType::TL2);
    assert_eq!(up(&second), up(&fixture("tiny/silu-tq2_0.gguf")));
}

#[test]
fn an_input_is_never_the_output() {
    let folder = tempfile::tempdir().unwrap();
    let model = folder.path();
    for name in ["config.json", "model.safetensors", "tokenizer.json"] {
        let original = fixture("tiny/silu-hf").join(name);
        fs::copy(&original, model.join(name)).unwrap();
        assert_ends(&mut command(model, &model.join(name), "i2_s"), 2, "is an input");
        assert!(fs::read(model.join(name)).unwrap() == fs::read(original).unwrap());
    }
    // An earlier result in the model's folder is no input, until it is named as one.
    let result = model.join("model.gguf");
    assert_ends(&mut command(model, &result, "i2_s"), 0, "Wrote");
    assert_ends(&mut command(model, &result, "tl2"), 0, "Wrote");
    assert_ends(&mut command(&result, &model.join("./model.gguf"), "tl1"), 2, "is an input");
    assert_eq!(file_count(model), 4);
}

#[test]
fn a_refusal_halfway_leaves_the_old_file() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().join("out.gguf");
    fs::write(&out, "old").unwrap();
    assert_ends(&mut command(&fixture("random/llama-hf"), &out, "i2_s"), 1, "not ternary");
    assert_ends(&mut command(&fixture("random/llama-hf"), &out, "q5_k"), 2, "possible values");
    assert_eq!((fs::read_to_string(&out).unwrap(), file_count(folder.path())), ("old".into(), 1));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_names_the_output() {
    let mut command = command(&fixture("tiny/silu-hf"), Path::new("/dev/full"), "i2_s");
    assert_ends(&mut command, 1, "--out: /dev/full");
}

#[cfg(unix)]
#[test]
fn ctrl_c_leaves_the_old_file() {
    use nix::sys::signal::{Signal, kill};
    use trefoil_gguf::Draft;

    // An embedding large enough that the conversion is still under way when the signal comes.
    const ROWS: usize = 1 << 18;
    let mut large = Draft::from(&Gguf::open(fixture("tiny/silu-i2_s.gguf")).unwrap());
    large.metadata.set("bitnet.vocab_size", ROWS as u32);
    let embedding = large.tensor_mut("token_embd.weight").unwrap();
    (embedding.shape[1], embedding.data) = (ROWS, vec![0; ROWS * 256 * 2].into());
    let (inputs, outputs) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (model, out) = (inputs.path().join("large.gguf"), outputs.path().join("out.gguf"));
    large.write(fs::File::create(&model).unwrap()).unwrap();
    fs::write(&out, "old").unwrap();

    let mut child = command(&model, &out, "q8_0").spawn().unwrap();
    let is_large = |entry: fs::DirEntry| entry.metadata().is_ok_and(|about| about.len() > 100_000);
    while !fs::read_dir(outputs.path()).unwrap().flatten().any(is_large) {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!((fs::read_to_string(&out).unwrap(), file_count(outputs.path())), ("old".into(), 1));
}
