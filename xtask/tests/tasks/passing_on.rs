//! Runs the tasks with real Cargo, in a tiny workspace whose `trefoil` only repeats its arguments.

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

const MANIFEST: &str = r#"
[workspace]

[package]
name = "trefoil-cli"
edition = "2024"

[[bin]]
name = "trefoil"
path = "main.rs"
"#;

const ECHO: &str = r#"
fn main() {
    println!("{:?}", std::env::args().skip(1).collect::<Vec<_>>());
    std::process::exit(7);
}

#[test]
fn passes() {}

#[test]
fn fails() {
    panic!();
}
"#;

fn workspace(main: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("Cargo.toml"), MANIFEST).unwrap();
    fs::write(folder.path().join("main.rs"), main).unwrap();
    folder
}

fn xtask(workspace: &TempDir, args: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", "built elsewhere")
        .env_remove("TREFOIL_BIN");
    command.args(args).output().unwrap()
}

#[test]
fn arguments_output_and_status_are_passed_on() {
    let workspace = workspace(ECHO);
    for task in ["infer", "verify-receipt"] {
        let args = [task, "--prompt", "two words, $HOME", "", "--", "--help"];
        let output = xtask(&workspace, &args);
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{args:?}\n"));
        assert_eq!(output.status.code(), Some(7));
    }
    assert!(workspace.path().join("built elsewhere/release").is_dir());
}

#[test]
fn a_failed_build_shows_the_compilers_message() {
    let output = xtask(&workspace(r#"compile_error!("out of order");"#), &["infer"]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("out of order") && stderr.contains("building trefoil failed"));
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn the_test_task_fails_when_a_test_does() {
    let workspace = workspace(ECHO);
    assert!(xtask(&workspace, &["test", "passes"]).status.success());
    let output = xtask(&workspace, &["test"]);
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed; 1 failed"));
    assert!(!output.status.success());
}

#[test]
fn a_missing_or_unknown_task_gets_the_list() {
    for args in [&[][..], &["inferr"]] {
        let output = xtask(&workspace(ECHO), args);
        assert!(String::from_utf8_lossy(&output.stderr).contains("verify-receipt"));
        assert_eq!(output.status.code(), Some(2));
    }
}
