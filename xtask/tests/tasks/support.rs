//! Running a task on the dev-profile `trefoil`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub(crate) const XTASK: &str = env!("CARGO_BIN_EXE_xtask");

/// What `TREFOIL_BIN` names, or what `cargo test --workspace` has built, or else a new build.
static TREFOIL: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(named) = env::var_os("TREFOIL_BIN") {
        return named.into();
    }
    let beside = Path::new(XTASK).with_file_name(format!("trefoil{}", env::consts::EXE_SUFFIX));
    if beside.exists() {
        return beside;
    }
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--package", "trefoil-cli", "--bin", "trefoil", "--message-format=json"]);
    let output = build.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = serde_json::Deserializer::from_slice(&output.stdout);
    let mut messages = messages.into_iter::<serde_json::Value>().flatten();
    messages.find_map(|message| message["executable"].as_str().map(PathBuf::from)).unwrap()
});

pub(crate) fn fixture(name: &str) -> String {
    format!("{}/../fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs a task, checks its exit status, and returns its stdout and stderr.
#[track_caller]
pub(crate) fn xtask(args: &[&str], status: i32) -> (String, String) {
    run(Path::new(XTASK), args, status)
}

/// The same, with a link to the tasks' binary.
#[track_caller]
pub(crate) fn run(xtask: &Path, args: &[&str], status: i32) -> (String, String) {
    let output = Command::new(xtask).args(args).env("TREFOIL_BIN", &*TREFOIL).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{out}{err}");
    (out, err)
}
