//! Full-size models with random weights, so that a benchmark needs no download.

mod bitnet;
mod bonsai2;
mod experts;
mod vocabulary;
mod weights;

use std::env;
use std::io::BufWriter;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use trefoil_files::AtomicFile;
use trefoil_gguf::{Metadata, TensorInfo, TensorType};

/// Whose shapes and keys a random model has.
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Shape {
    /// BitNet b1.58 2B-4T, in I2_S (1.2 GB)
    Bitnet,
    /// Ternary Bonsai 2 2B, in PQ2_0 (0.5 GB); peers get the same weights in Q2_0
    Bonsai2,
    /// A quarter of Qwen3-30B-A3B, in Q4_K_M (4.7 GB)
    Experts,
}

/// One file of a random model.
pub(super) struct RandomModel {
    /// Raise its number when the contents change, so that an older file is not reused.
    file_name: &'static str,
    metadata: fn() -> Metadata,
    pub(super) tensors: Vec<TensorInfo>,
}

impl Shape {
    pub(super) fn for_us(self) -> RandomModel {
        match self {
            Self::Bitnet => RandomModel {
                file_name: "random-2b4t-1.gguf",
                metadata: bitnet::metadata,
                tensors: bitnet::tensors(),
            },
            Self::Bonsai2 => RandomModel {
                file_name: "random-bonsai2-pq2_0-1.gguf",
                metadata: bonsai2::metadata,
                tensors: bonsai2::tensors(TensorType::PQ2_0),
            },
            Self::Experts => RandomModel {
                file_name: "random-experts-1.gguf",
                metadata: experts::metadata,
                tensors: experts::tensors(),
            },
        }
    }

    pub(super) fn for_peers(self) -> RandomModel {
        match self {
            Self::Bitnet | Self::Experts => self.for_us(),
            // llama.cpp does not read PQ2_0.
            Self::Bonsai2 => RandomModel {
                file_name: "random-bonsai2-q2_0-1.gguf",
                metadata: bonsai2::metadata,
                tensors: bonsai2::tensors(TensorType::Q2_0),
            },
        }
    }
}

impl RandomModel {
    /// Its file in Cargo's target directory, which is written on first use.
    pub(super) fn file(&self) -> Result<PathBuf> {
        let program = env::current_exe()?;
        let target = program.ancestors().nth(2).context("cannot find the target directory")?;
        let path = target.join(self.file_name);
        if !path.exists() {
            eprintln!("writing a random model to {}", path.display());
            let mut file = AtomicFile::create(&path)?;
            weights::write(BufWriter::new(&mut file), &(self.metadata)(), &self.tensors)
                .with_context(|| path.display().to_string())?;
            file.commit()?;
        }
        Ok(path)
    }
}
