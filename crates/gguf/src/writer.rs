//! Writing a file.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Read, Write};

use crate::foreign::MAGIC;
use crate::header::{self, Header};
use crate::quoted::Quoted;
use crate::value::write_string;
use crate::{Fault, Metadata, TensorFault, TensorInfo};

const VERSION: u32 = 3;

/// Why a file could not be written. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum WriteError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The reader would refuse this header.
    #[error(transparent)]
    Invalid(#[from] Fault),
    #[error("tensor {} takes {size} bytes, but was given {given}", Quoted(name))]
    Size { name: String, size: u64, given: u64 },
    #[error("tensor {} was written out of the directory's order", Quoted(.0))]
    OutOfOrder(String),
}

/// Streams a GGUF version 3 file: the header first, then each tensor's bytes in the directory's
/// order, in pieces of any size. It never seeks, and holds no tensor in memory.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    alignment: u64,
    /// The name and size of each tensor still to be finished.
    pending: VecDeque<(String, u64)>,
    /// How much of the first of those has been written.
    written: u64,
}

impl<W: Write> Writer<W> {
    /// Checks and writes the header. `general.alignment` is obeyed if the metadata has it.
    pub fn new(
        mut out: W,
        metadata: &Metadata,
        tensors: &[TensorInfo],
    ) -> Result<Self, WriteError> {
        let alignment = header::alignment(metadata)?;
        let mut bytes = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend((tensors.len() as u64).to_le_bytes());
        bytes.extend((metadata.iter().len() as u64).to_le_bytes());
        for (key, value) in metadata.iter() {
            write_string(key, &mut bytes);
            bytes.extend((value.ty() as u32).to_le_bytes());
            value.write(&mut bytes);
        }
        let pending = write_directory(tensors, alignment, &mut bytes)?;

        // Parse the header back, so that we never write one that the reader would refuse.
        let bytes = bytes.into();
        Header::parse(&bytes, bytes.len() as u64)?;
        out.write_all(&bytes)?;
        pad(&mut out, bytes.len() as u64, alignment)?;
        Ok(Self { out, alignment, pending, written: 0 })
    }

    /// Writes the next piece of the tensor `name`, or all of it.
    pub fn write_tensor(&mut self, name: &str, piece: &[u8]) -> Result<(), WriteError> {
        let size = match self.pending.front() {
            Some((due, size)) if due == name => *size,
            Some(_) if self.written > 0 => return self.check_complete(),
            _ => return Err(WriteError::OutOfOrder(name.to_owned())),
        };
        let given = self.written + piece.len() as u64;
        if given > size {
            return Err(WriteError::Size { name: name.to_owned(), size, given });
        }
        self.out.write_all(piece)?;
        self.written = given;
        if given == size {
            pad(&mut self.out, size, self.alignment)?;
            self.pending.pop_front();
            self.written = 0;
        }
        Ok(())
    }

    /// Checks that every tensor is complete, flushes, and hands the output back.
    pub fn finish(mut self) -> Result<W, WriteError> {
        self.check_complete()?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn check_complete(&self) -> Result<(), WriteError> {
        match self.pending.front().cloned() {
            Some((name, size)) => Err(WriteError::Size { name, size, given: self.written }),
            None => Ok(()),
        }
    }
}

/// Appends the tensors' entries to `out`, and returns their names and sizes.
fn write_directory(
    tensors: &[TensorInfo],
    alignment: u64,
    out: &mut Vec<u8>,
) -> Result<VecDeque<(String, u64)>, Fault> {
    let mut sizes = VecDeque::new();
    let mut names = HashSet::new();
    let mut offset = 0u64;
    for TensorInfo { name, ty, shape } in tensors {
        if !names.insert(name) {
            return Err(TensorFault::Repeated.of(name));
        }
        write_string(name, out);
        out.extend((shape.len() as u32).to_le_bytes());
        out.extend(shape.iter().flat_map(|&n| (n as u64).to_le_bytes()));
        out.extend(ty.id().to_le_bytes());
        out.extend(offset.to_le_bytes());

        let size = ty.byte_size(shape).map_err(|fault| fault.of(name))? as u64;
        let next = offset.checked_add(size).and_then(|end| end.checked_next_multiple_of(alignment));
        offset = next.ok_or_else(|| TensorFault::Overflow.of(name))?;
        sizes.push_back((name.clone(), size));
    }
    Ok(sizes)
}

fn pad(out: &mut impl Write, len: u64, alignment: u64) -> io::Result<()> {
    io::copy(&mut io::repeat(0).take(len.next_multiple_of(alignment) - len), out).map(drop)
}
