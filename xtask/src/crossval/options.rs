//! The command line, and the comparisons and token ids that it asks for.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Parser};

use super::reference::Engine;
use super::tiny::{SIBLINGS, Sibling, fixture};
use crate::process::capture;

const MAX_IDS_BYTES: u64 = 1 << 20;

/// Runs the same token ids through Trefoil and a C++ engine, and compares the logits.
///
/// With no arguments, every format of the tiny models is held to logits recorded from bitnet.cpp
/// and llama.cpp, and nothing needs to be installed. The exit status is 1 if any comparison fails.
#[derive(Parser)]
#[command(name = "cargo xtask crossval", no_binary_name = true)]
#[command(group(ArgGroup::new("live").args(["llama_cpp", "bitnet_cpp"]).multiple(true)))]
pub(super) struct Options {
    /// Run llama.cpp live: its installation prefix, or its source tree with a build/ folder
    #[arg(long, value_name = "DIR")]
    llama_cpp: Option<PathBuf>,
    /// Run bitnet.cpp live: its installation prefix, or its source tree with a build/ folder
    #[arg(long, value_name = "DIR")]
    bitnet_cpp: Option<PathBuf>,
    /// The model that Trefoil runs [default: every format of the tiny models]
    #[arg(long, value_name = "PATH")]
    model: Option<PathBuf>,
    /// The reference's own file of the same weights [default: --model]
    #[arg(long, value_name = "FILE", requires = "model")]
    reference_model: Option<PathBuf>,
    /// The reference's float file of the same model, which sets the bound on KL divergence
    #[arg(long, value_name = "FILE", requires_all = ["model", "live"])]
    pub(super) float_model: Option<PathBuf>,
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
    pub(super) flags: Vec<OsString>,
}

/// One model, and what it is held to.
pub(super) struct Pairing {
    pub(super) model: PathBuf,
    pub(super) tiling: Option<PathBuf>,
    pub(super) engine: Engine,
    /// The model that `engine` runs live, or else its recorded logits.
    pub(super) reference: PathBuf,
    pub(super) tiny: Option<&'static Sibling>,
}

impl Options {
    pub(super) fn live_engines(&self) -> Vec<(Engine, &Path)> {
        let homes = [(Engine::BitnetCpp, &self.bitnet_cpp), (Engine::LlamaCpp, &self.llama_cpp)];
        homes.into_iter().filter_map(|(engine, home)| Some((engine, home.as_deref()?))).collect()
    }

    pub(super) fn pairings(&self) -> Result<Vec<Pairing>> {
        let live: Vec<_> = self.live_engines().into_iter().map(|(engine, _)| engine).collect();
        let Some(model) = &self.model else {
            let mut all = tiny_pairings(!live.is_empty());
            all.retain(|pairing| live.is_empty() || live.contains(&pairing.engine));
            return Ok(all);
        };
        let reference_model = self.reference_model.as_ref().unwrap_or(model);
        for path in [model, reference_model].into_iter().chain(&self.float_model) {
            fs::metadata(path).with_context(|| path.display().to_string())?;
        }
        let tiny = Sibling::of(reference_model).filter(|it| live.is_empty() || !it.live.is_empty());
        ensure!(
            tiny.is_none() || self.float_model.is_none(),
            "--float-model: the tiny model is held to stricter limits, which need none"
        );
        let references: Vec<_> = match tiny {
            Some(tiny) if live.is_empty() => {
                tiny.recorded.iter().map(|&(engine, file)| (engine, fixture(file))).collect()
            }
            _ => live.iter().map(|&engine| (engine, reference_model.clone())).collect(),
        };
        ensure!(
            !references.is_empty(),
            "{}: logits were recorded only for the tiny models; add --llama-cpp or --bitnet-cpp",
            reference_model.display()
        );
        let pairing = |(engine, reference)| Pairing {
            model: model.clone(),
            tiling: None,
            engine,
            reference,
            tiny,
        };
        Ok(references.into_iter().map(pairing).collect())
    }

    pub(super) fn ids(&self, trefoil: &Path, pairing: &Pairing) -> Result<Vec<usize>> {
        const TINY_TOKENS: u16 = 96;
        const TOKENS: u16 = 512;

        let is_tiny = pairing.tiny.is_some();
        let recorded = is_tiny && self.file.is_none() && self.tokens.is_none();
        if let Some(path) = self.ids_file.clone().or(recorded.then(|| fixture("tiny/tokens.txt"))) {
            let text = trefoil_files::read_text(&path, MAX_IDS_BYTES)?;
            return parse_ids(&text).with_context(|| path.display().to_string());
        }
        let file = self.file.clone().unwrap_or_else(|| fixture("tiny/heldout.txt"));
        let mut tokenize = Command::new(trefoil);
        tokenize.args(["tokenize", "--model"]).arg(&pairing.model).arg("--file").arg(&file);
        let ids = parse_ids(&String::from_utf8_lossy(&capture(&mut tokenize)?.stdout));
        let mut ids = ids.with_context(|| file.display().to_string())?;
        ids.truncate(self.tokens.unwrap_or(if is_tiny { TINY_TOKENS } else { TOKENS }).into());
        Ok(ids)
    }
}

fn tiny_pairings(live: bool) -> Vec<Pairing> {
    let mut pairings = Vec::new();
    for sibling in &SIBLINGS {
        let references = if live { sibling.live } else { sibling.recorded };
        for &(model, tiling) in sibling.formats {
            pairings.extend(references.iter().map(|&(engine, file)| Pairing {
                model: fixture(model),
                tiling: tiling.map(fixture),
                engine,
                reference: fixture(file),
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
