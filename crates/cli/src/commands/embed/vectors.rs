//! Where vectors go, as they come.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use trefoil::Embeddings;

use super::texts::{Text, has_extension};
use crate::output::Output;
use crate::terminal::print;

/// The length of a `.npy` header, which has room for any shape and keeps the values aligned.
const NPY_HEADER_BYTES: usize = 128;

pub(super) enum Sink {
    /// To a file, or else standard output.
    JsonLines(Option<Output>),
    Npy {
        file: Output,
        dimensions: usize,
    },
}

#[derive(Serialize)]
struct Record<'a> {
    line: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Value>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    embedding: &'a [f32],
}

impl Sink {
    pub(super) fn new(
        file: Option<Output>,
        path: Option<&Path>,
        dimensions: usize,
    ) -> Result<Self> {
        match file {
            Some(mut file) if path.is_some_and(|path| has_extension(path, "npy")) => {
                // The count is known only at the end, so a pipe had better fail now.
                file.rewind()?;
                file.write(&npy_header(0, dimensions))?;
                Ok(Self::Npy { file, dimensions })
            }
            file => Ok(Self::JsonLines(file)),
        }
    }

    pub(super) fn is_on_terminal(&self) -> bool {
        matches!(self, Self::JsonLines(None)) && io::stdout().is_terminal()
    }

    pub(super) fn write(&mut self, texts: &[Text], found: &Embeddings) -> Result<()> {
        for (index, (text, embedding)) in texts.iter().zip(&found.vectors).enumerate() {
            match self {
                Self::Npy { file, .. } => {
                    file.write(
                        &embedding.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>(),
                    )?;
                }
                Self::JsonLines(file) => {
                    let truncated = found.truncated.contains(&index);
                    let record =
                        Record { line: text.line, id: text.id.as_ref(), truncated, embedding };
                    let line = serde_json::to_string(&record)? + "\n";
                    file.as_mut()
                        .map_or_else(|| print(&line), |file| file.write(line.as_bytes()))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn finish(self, count: usize) -> Result<()> {
        match self {
            Self::JsonLines(file) => file.map_or(Ok(()), Output::commit),
            Self::Npy { mut file, dimensions } => {
                file.rewind()?;
                file.write(&npy_header(count, dimensions))?;
                file.commit()
            }
        }
    }
}

/// Version 1.0: a signature, the length of the rest, and a Python dictionary that ends in a newline.
fn npy_header(rows: usize, cols: usize) -> Vec<u8> {
    const SIGNATURE: &[u8] = b"\x93NUMPY\x01\x00";
    let len = NPY_HEADER_BYTES - SIGNATURE.len() - size_of::<u16>();
    let fields = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {cols}), }}");
    let padded = format!("{fields:<0$}\n", len - 1);
    [SIGNATURE, &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
}
