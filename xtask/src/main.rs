//! Development tasks, run as `cargo xtask TASK`. They start other programs, and infer nothing.

#![deny(unsafe_code)]

mod benchmark;
mod cargo;
mod cpp;
mod crossval;
mod floats;
mod process;
mod table;

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;

const USAGE_ERROR: u8 = 2;

struct Task {
    name: &'static str,
    summary: &'static str,
    /// Takes the arguments that follow the name.
    run: fn(&[OsString]) -> Result<ExitCode>,
}

const TASKS: &[Task] = &[
    Task {
        name: "infer",
        summary: "Build the release binary and run `trefoil infer`",
        run: |args| trefoil("infer", args),
    },
    Task {
        name: "verify-receipt",
        summary: "Build the release binary and run `trefoil verify-receipt`",
        run: |args| trefoil("verify-receipt", args),
    },
    Task {
        name: "benchmark",
        summary: "Time the release binary beside other engines and the machine's ceilings",
        run: benchmark::run,
    },
    Task {
        name: "crossval",
        summary: "Compare our logits with those of llama.cpp and bitnet.cpp",
        run: crossval::run,
    },
    Task { name: "test", summary: "Run the workspace's tests, doc tests included", run: test },
];

fn trefoil(subcommand: &str, args: &[OsString]) -> Result<ExitCode> {
    process::hand_over(Command::new(cargo::trefoil_binary()?).arg(subcommand).args(args))
}

fn test(args: &[OsString]) -> Result<ExitCode> {
    process::hand_over(cargo::command().args(["test", "--workspace"]).args(args))
}

fn usage() -> String {
    let tasks: String =
        TASKS.iter().map(|task| format!("  {:16}{}\n", task.name, task.summary)).collect();
    format!(
        "Usage: cargo xtask TASK [ARGUMENTS...]\n\nEach task takes the arguments after it.\n{tasks}\n\
         Set TREFOIL_BIN to run that binary instead of building one.\n"
    )
}

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let Some((name, args)) = args.split_first() else {
        eprint!("{}", usage());
        return USAGE_ERROR.into();
    };
    if name == "help" || name == "--help" || name == "-h" {
        print!("{}", usage());
        return ExitCode::SUCCESS;
    }
    let Some(task) = TASKS.iter().find(|task| name == task.name) else {
        eprint!("error: there is no task {name:?}\n\n{}", usage());
        return USAGE_ERROR.into();
    };
    (task.run)(args).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
