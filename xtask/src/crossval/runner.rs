//! Running both sides of a comparison.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::limits::Limits;
use super::metrics::{Comparison, Logits};
use super::options::{Options, Pairing};
use super::reference::{Engine, Program};
use super::report::Row;
use super::tiny::fixture;
use crate::process::capture;

/// Gets each engine's logits for one list of ids.
pub(super) struct Runner<'a> {
    pub(super) options: &'a Options,
    pub(super) trefoil: PathBuf,
    pub(super) programs: HashMap<Engine, Program>,
    pub(super) ids: Vec<usize>,
    pub(super) ids_file: PathBuf,
    pub(super) out: PathBuf,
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

    /// If Trefoil fails, the row fails. If the reference fails, there is no row, and this is an error.
    pub(super) fn compare(&self, pairing: &Pairing) -> Result<Row> {
        let &Pairing { engine, tiny, .. } = pairing;
        let theirs = match self.programs.is_empty() {
            true => Logits::read(&pairing.reference, self.ids.len())?,
            false => self.live(engine, &pairing.reference)?,
        };
        let limits = match (tiny, &self.options.float_model) {
            (Some(tiny), _) => tiny.limits,
            (None, None) => Limits::General { divergence: None },
            (None, Some(float)) => {
                let own = Comparison::new(&theirs, &self.live(engine, float)?, &self.ids);
                Limits::General {
                    divergence: Some(own.context("--float-model")?.mean_divergence()),
                }
            }
        };
        Ok(Row {
            model: name(&pairing.model),
            reference: format!("{engine}, {}", name(&pairing.reference)),
            limits,
            found: self.ours(pairing).and_then(|ours| Comparison::new(&ours, &theirs, &self.ids)),
        })
    }
}

/// A file's name, with its folder if it is a fixture.
fn name(path: &Path) -> String {
    let bare = path.file_name().map_or(path, Path::new);
    path.strip_prefix(fixture("")).unwrap_or(bare).display().to_string()
}
