//! `cargo xtask benchmark`: Trefoil beside other engines and the machine's ceilings.
//!
//! A machine's speed drifts, so every engine runs a case before any runs the next, and only
//! figures from one run should be compared.

mod ceilings;
mod chart;
mod cost;
mod embedding;
mod engine;
mod model;
mod options;
mod ours;
mod peer;
mod random;
mod report;
mod samples;
mod scaling;
mod serve;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result};
use clap::ValueEnum;
use trefoil_files::AtomicFile;

use self::ceilings::Roofline;
use self::cost::Cost;
use self::engine::Engine;
use self::options::{Case, Format, Options};
use self::ours::Ours;
use self::peer::Peer;
use self::report::{Ceilings, Report};
use self::samples::Samples;
use self::scaling::Scaling;
use crate::cargo;
use crate::process::{capture, last_lines};

pub(crate) fn run(args: &[OsString]) -> Result<ExitCode> {
    let options = Options::from_args(args).unwrap_or_else(|error| error.exit());
    // Everything that can be wrong with the arguments should show before the long part.
    options.chart.as_ref().map(AtomicFile::create).transpose()?;
    let binary = cargo::trefoil_binary()?;
    if options.embedding.embed {
        write!(io::stdout(), "{}", embedding::measure(&options, &binary)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let model = match &options.model {
        Some(named) => named.clone(),
        None => options.random.for_us().file()?,
    };
    let may_screen = !options.flags.iter().any(|flag| flag == "--exact-head");
    let cost = Cost::of_file(&model, may_screen);
    let (ours, our_samples) = Ours::new(&options, binary, model)?;
    if options.scaling {
        let cost = cost.context("--scaling needs a GGUF file")?;
        let scaling = Scaling::measure(&options, &ours, cost)?;
        match options.format {
            Format::Human => write!(io::stdout(), "{}", scaling.markdown())?,
            Format::Json => writeln!(io::stdout(), "{:#}", scaling.json())?,
        }
    } else {
        compare(&options, &ours, our_samples, cost.ok())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the cases on Trefoil and its peers, and writes the report.
fn compare(options: &Options, ours: &Ours, our_samples: Samples, cost: Option<Cost>) -> Result<()> {
    let mut report = Report {
        options,
        cpu: cpu_name(),
        threads: ours.threads,
        engines: vec![our_samples],
        ceilings: None,
        cost,
        profile: None,
    };
    let mut peers = Vec::new();
    for own in &options.peers {
        let (peer, samples) = Peer::new(options, own, ours.threads)
            .with_context(|| format!("--peer {}", own.bench.display()))?;
        peers.push(peer);
        report.engines.push(samples);
    }

    let mut engines: Vec<&dyn Engine> = vec![ours];
    engines.extend(peers.iter().map(|peer| peer as &dyn Engine));
    let outcome = run_rounds(&engines, &mut report).and_then(|()| {
        report.profile = options.profile.then(|| ours.profile()).transpose()?;
        Ok(())
    });
    if outcome.is_err() && !report.measures().is_empty() {
        eprintln!("\nUnfinished; measured so far:\n\n{}", report.markdown());
    }
    outcome?;

    match options.format {
        Format::Human => write!(io::stdout(), "{}", report.markdown())?,
        Format::Json => writeln!(io::stdout(), "{:#}", report.json())?,
    }
    if let Some(path) = &options.chart {
        trefoil_files::write_atomic(path, chart::svg(&report))?;
    }
    Ok(())
}

fn run_rounds(engines: &[&dyn Engine], report: &mut Report) -> Result<()> {
    let options = report.options;
    let roofline = options.wants_ceilings().then(Roofline::new).flatten();
    for round in 0..options.rounds {
        if let Some(roofline) = &roofline {
            let [gigabytes, gigamacs] = roofline.measure(report.threads);
            let empty = Ceilings { isa: roofline.isa(), gigabytes: vec![], gigamacs: vec![] };
            let ceilings = report.ceilings.get_or_insert(empty);
            ceilings.gigabytes.push(gigabytes);
            ceilings.gigamacs.push(gigamacs);
        }
        for &case in Case::value_variants().iter().filter(|&&case| options.wants(case)) {
            let name = format!("{case:?}").to_lowercase();
            eprintln!("round {} of {}: {name}", round + 1, options.rounds);
            // Each round starts with the next engine, so that none always follows the same one.
            for index in (0..engines.len()).map(|turn| (round + turn) % engines.len()) {
                let samples = &mut report.engines[index];
                let result = engines[index].run(case, samples);
                result.with_context(|| format!("{}, in the {name} case", samples.name))?;
            }
        }
    }
    Ok(())
}

fn cpu_name() -> String {
    let linux = || {
        let info = fs::read_to_string("/proc/cpuinfo").ok()?;
        let line = info.lines().find(|line| line.starts_with("model name"))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    };
    let macos = || {
        let output = capture(Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"]));
        Some(last_lines(&output.ok()?.stdout))
    };
    let windows = || env::var("PROCESSOR_IDENTIFIER").ok();
    linux()
        .or_else(macos)
        .or_else(windows)
        .unwrap_or_else(|| format!("An {} CPU", env::consts::ARCH))
}
