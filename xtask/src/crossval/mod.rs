//! `cargo xtask crossval`: the same token ids through Trefoil and through a C++ engine.

mod limits;
mod metrics;
mod reference;
mod report;
mod tiny;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser};
use tempfile::TempDir;

use self::limits::Limits;
use self::metrics::{Comparison, Logits};
use self::reference::{Engine, Program};
use self::report::Row;
use self::tiny::{SIBLINGS, Sibling, fixture};
use crate::cargo;
use crate::process::capture;

const MAX_IDS_BYTES: u64 = 1 << 20;

/// Runs the same token ids through Trefoil and a C++ engine, and compares the logits.
///
/// With no arguments, every format of the tiny model is held to logits recorded from bitnet.cpp
/// and llama.cpp, and nothing needs to be installed. The exit status is 1 if any comparison fails.
#[derive(Parser)]
#[command(name = "cargo xtask crossval", no_binary_name = true)]
#[command(group(ArgGroup::new("live").args(["llama_cpp", "bitnet_cpp"]).multiple(true)))]
struct Options {
    /// Run llama.cpp live: its installation prefix, or its source tree with a build/ folder
    #[arg(long, value_name = "DIR")]
    llama_cpp: Option<PathBuf>,
    /// Run bitnet.cpp live: its installation prefix, or its source tree with a build/ folder
    #[arg(long, value_name = "DIR")]
    bitnet_cpp: Option<PathBuf>,
    /// The model that Trefoil runs [default: every format of the tiny model]
    #[arg(long, value_name = "PATH")]
    model: Option<PathBuf>,
    /// The reference's own file of the same weights [default: --model]
    #[arg(long, value_name = "FILE", requires = "model")]
    reference_model: Option<PathBuf>,
    /// The reference's float file of the same model, which sets the bound on KL divergence
    #[arg(long, value_name = "FILE", requires_all = ["model", "live"])]
    float_model: Option<PathBuf>,
    /// Token ids separated by spaces, used as they are
    #[arg(long, value_name = "FILE", requires = "live", conflicts_with_all = ["file", "tokens"])]
    ids_file: Option<PathBuf>,
    /// A text, which Trefoil tokenizes [default: the tiny model's held-out text]
    #[arg(long, value_name = "FILE", requires = "live")]
    file: Option<PathBuf>,
    /// How many of the text's first tokens to use [default: 96 for the tiny model, else 512]
    #[arg(long, value_name = "N", requires = "live", value_parser = clap::value_parser!(u16).range(2..))]
    tokens: Option<u16>,
    /// Passed on to `trefoil logits`, such as --isa or --kernel
    #[arg(last = true, value_name = "TREFOIL FLAGS")]
    flags: Vec<OsString>,
}

/// One model, and what it is held to.
struct Pairing {
    model: PathBuf,
    tiling: Option<PathBuf>,
    engine: Engine,
    reference_model: PathBuf,
    tiny: Option<&'static Sibling>,
}

impl Options {
    fn live_engines(&self) -> Vec<(Engine, &Path)> {
        let homes = [(Engine::BitnetCpp, &self.bitnet_cpp), (Engine::LlamaCpp, &self.llama_cpp)];
        homes.into_iter().filter_map(|(engine, home)| Some((engine, home.as_deref()?))).collect()
    }

    fn pairings(&self) -> Result<Vec<Pairing>> {
        let live: Vec<_> = self.live_engines().into_iter().map(|(engine, _)| engine).collect();
        let Some(model) = &self.model else {
            let mut all = tiny_pairings();
            all.retain(|pairing| live.is_empty() || live.contains(&pairing.engine));
            return Ok(all);
        };
        let reference_model = self.reference_model.as_ref().unwrap_or(model);
        for path in [model, reference_model].into_iter().chain(&self.float_model) {
            fs::metadata(path).with_context(|| path.display().to_string())?;
        }
        let tiny = Sibling::of(reference_model);
        ensure!(
            tiny.is_none() || self.float_model.is_none(),
            "--float-model: the tiny model is held to stricter limits, which need none"
        );
        let references: Vec<_> = match tiny {
            Some(tiny) if live.is_empty() => {
                tiny.references.iter().map(|&(engine, file)| (engine, fixture(file))).collect()
            }
            _ => live.iter().map(|&engine| (engine, reference_model.clone())).collect(),
        };
        ensure!(
            !references.is_empty(),
            "{}: logits were recorded only for the tiny model; add --llama-cpp or --bitnet-cpp",
            reference_model.display()
        );
        let pairing = |(engine, reference_model)| Pairing {
            model: model.clone(),
            tiling: None,
            engine,
            reference_model,
            tiny,
        };
        Ok(references.into_iter().map(pairing).collect())
    }

    fn ids(&self, trefoil: &Path, pairing: &Pairing) -> Result<Vec<usize>> {
        const TINY_TOKENS: u16 = 96;
        const TOKENS: u16 = 512;

        let is_tiny = pairing.tiny.is_some();
        let recorded = is_tiny && self.file.is_none() && self.tokens.is_none();
        if let Some(path) = self.ids_file.clone().or(recorded.then(|| fixture("tokens.txt"))) {
            let text = trefoil_files::read_text(&path, MAX_IDS_BYTES)?;
            return parse_ids(&text).with_context(|| path.display().to_string());
        }
        let file = self.file.clone().unwrap_or_else(|| fixture("heldout.txt"));
        let mut tokenize = Command::new(trefoil);
        tokenize.args(["tokenize", "--model"]).arg(&pairing.model).arg("--file").arg(&file);
        let ids = parse_ids(&String::from_utf8_lossy(&capture(&mut tokenize)?.stdout));
        let mut ids = ids.with_context(|| file.display().to_string())?;
        ids.truncate(self.tokens.unwrap_or(if is_tiny { TINY_TOKENS } else { TOKENS }).into());
        Ok(ids)
    }
}

fn tiny_pairings() -> Vec<Pairing> {
    let mut pairings = Vec::new();
    for sibling in &SIBLINGS {
        for &(model, tiling) in sibling.formats {
            pairings.extend(sibling.references.iter().map(|&(engine, file)| Pairing {
                model: fixture(model),
                tiling: tiling.map(fixture),
                engine,
                reference_model: fixture(file),
                tiny: Some(sibling),
            }));
        }
    }
    pairings
}

fn parse_ids(text: &str) -> Result<Vec<usize>> {
    let parse = |word: &str| word.parse().with_context(|| format!("{word:.20?} is not a token id"));
    let ids: Vec<_> = text.split_whitespace().map(parse).collect::<Result<_>>()?;
    ensure!(ids.len() >= 2, "a perplexity takes at least 2 tokens, and this has {}", ids.len());
    Ok(ids)
}

/// Gets each engine's logits for one list of ids.
struct Runner<'a> {
    options: &'a Options,
    trefoil: PathBuf,
    programs: HashMap<Engine, Program>,
    ids: Vec<usize>,
    ids_file: PathBuf,
    out: PathBuf,
}

impl Runner<'_> {
    fn ours(&self, pairing: &Pairing) -> Result<Logits> {
        let mut command = Command::new(&self.trefoil);
        command.args(["logits", "--model"]).arg(&pairing.model);
        command.arg("--ids-file").arg(&self.ids_file).arg("--out").arg(&self.out);
        if let Some(tiling) = &pairing.tiling {
            command.arg("--kernel-config").arg(tiling);
        }
        capture(command.args(&self.options.flags))?;
        self.take_logits()
    }

    fn live(&self, engine: Engine, model: &Path) -> Result<Logits> {
        self.programs[&engine].write_logits(model, &self.ids_file, &self.out)?;
        self.take_logits().with_context(|| format!("{engine} on {}", model.display()))
    }

    /// Removes the file, so that one engine's output can never pass for the next one's.
    fn take_logits(&self) -> Result<Logits> {
        ensure!(self.out.exists(), "no logits were written");
        let logits = Logits::read(&self.out, self.ids.len());
        fs::remove_file(&self.out)?;
        logits
    }

    /// A fault of ours fails the row. A fault of the reference leaves nothing to judge by.
    fn compare(&self, pairing: &Pairing) -> Result<Row> {
        let &Pairing { engine, tiny, .. } = pairing;
        let theirs = match tiny {
            Some(tiny) if self.programs.is_empty() => {
                Logits::read(&tiny.recorded(engine), self.ids.len())?
            }
            _ => self.live(engine, &pairing.reference_model)?,
        };
        let limits = match (tiny, &self.options.float_model) {
            (Some(_), _) => Limits::Tiny,
            (None, None) => Limits::General { divergence: None },
            (None, Some(float)) => {
                let own = Comparison::new(&theirs, &self.live(engine, float)?, &self.ids);
                Limits::General {
                    divergence: Some(own.context("--float-model")?.mean_divergence()),
                }
            }
        };
        let name = |path: &Path| path.file_name().unwrap_or(path.as_os_str()).display().to_string();
        Ok(Row {
            model: name(&pairing.model),
            reference: format!("{engine}, {}", name(&pairing.reference_model)),
            limits,
            found: self.ours(pairing).and_then(|ours| Comparison::new(&ours, &theirs, &self.ids)),
        })
    }
}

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
    let (ids_file, out) = (scratch.path().join("ids.txt"), scratch.path().join("logits.f32"));
    fs::write(&ids_file, ids.iter().map(usize::to_string).collect::<Vec<_>>().join(" "))?;

    let runner = Runner { options: &options, trefoil, programs, ids, ids_file, out };
    let rows: Vec<_> = pairings.iter().map(|it| runner.compare(it)).collect::<Result<_>>()?;
    let report = report::render(&rows, runner.ids.len(), !runner.programs.is_empty());
    io::stdout().write_all(report.as_bytes())?;
    let passed = rows.iter().all(|row| row.faults().is_empty());
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
