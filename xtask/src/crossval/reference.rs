//! The C++ engines, run live through `logits.cpp`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::cpp;
use crate::process::capture;

const SOURCE: &str = include_str!("logits.cpp");

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Engine {
    BitnetCpp,
    LlamaCpp,
}

impl Engine {
    /// As in its flag, and in the names of its recorded logits.
    pub(super) fn slug(self) -> &'static str {
        match self {
            Self::BitnetCpp => "bitnet-cpp",
            Self::LlamaCpp => "llama-cpp",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.slug().replace('-', "."))
    }
}

/// `logits.cpp`, compiled against one engine.
pub(super) struct Program(PathBuf);

impl Program {
    pub(super) fn compile(engine: Engine, home: &Path, scratch: &Path) -> Result<Self> {
        let program = scratch.join(engine.slug());
        let flags: &[&str] = if engine == Engine::BitnetCpp { &["-DBITNET_CPP"] } else { &[] };
        cpp::compile(SOURCE, flags, home, &program)
            .with_context(|| format!("--{} {}", engine.slug(), home.display()))?;
        Ok(Self(program))
    }

    pub(super) fn write_logits(&self, model: &Path, ids: &Path, out: &Path) -> Result<()> {
        let run = capture(Command::new(&self.0).args([model, ids, out]));
        run.map(drop).with_context(|| model.display().to_string())
    }
}
