//! `cargo xtask crossval`: the same token ids through Trefoil and through a C++ engine.

mod limits;
mod metrics;
mod options;
mod reference;
mod report;
mod runner;
mod tiny;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use tempfile::TempDir;

use self::options::Options;
use self::reference::Program;
use self::runner::Runner;
use crate::cargo;

pub(crate) fn run(args: &[OsString]) -> Result<ExitCode> {
    let options = Options::parse_from(args);
    let pairings = options.pairings()?;
    let scratch = TempDir::new().context("cannot make a temporary folder")?;
    let mut programs = HashMap::new();
    for (engine, home) in options.live_engines() {
        programs.insert(engine, Program::compile(engine, home, scratch.path())?);
    }
    let trefoil = cargo::trefoil_binary()?;
    let ids = options.ids(&trefoil, &pairings[0])?;
    let ids_file = scratch.path().join("ids.txt");
    let out = scratch.path().join("logits.f32");
    fs::write(&ids_file, ids.iter().map(usize::to_string).collect::<Vec<_>>().join(" "))?;

    let runner = Runner { options: &options, trefoil, programs, ids, ids_file, out };
    let rows: Vec<_> = pairings.iter().map(|it| runner.compare(it)).collect::<Result<_>>()?;
    let report = report::render(&rows, runner.ids.len(), !runner.programs.is_empty());
    io::stdout().write_all(report.as_bytes())?;
    let passed = rows.iter().all(|row| row.faults().is_empty());
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
