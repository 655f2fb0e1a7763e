//! Reading a header's fields in turn.

use bytes::Bytes;

use crate::Fault;
use crate::limits::MAX_STRING_BYTES;
use crate::quoted::Quoted;

/// What is being read, for error messages.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    Section(&'static str),
    Key(&'a str),
    Tensor(&'a str),
}

/// Reads little-endian fields, and never past the end of the file.
pub(crate) struct Cursor<'a> {
    file: &'a Bytes,
    rest: &'a [u8],
    pub place: Place<'a>,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(file: &'a Bytes) -> Self {
        Self { file, rest: file, place: Place::Section("the header") }
    }

    pub(crate) fn position(&self) -> usize {
        self.file.len() - self.rest.len()
    }

    /// What was read since `start`, sharing the file's memory.
    pub(crate) fn since(&self, start: usize) -> Bytes {
        self.file.slice(start..self.position())
    }

    #[cold]
    pub(crate) fn inside(&self) -> String {
        match self.place {
            Place::Section(name) => name.to_owned(),
            Place::Key(key) => format!("key {}", Quoted(key)),
            Place::Tensor(name) => format!("tensor {}", Quoted(name)),
        }
    }

    #[cold]
    fn truncated(&self, wanted: u64) -> Fault {
        let needed = self.position() as u64 + wanted;
        let found = self.file.len() as u64;
        Fault::Truncated { inside: self.inside(), needed, found }
    }

    /// Checks that `len` more bytes remain.
    pub(crate) fn expect(&self, len: u64) -> Result<(), Fault> {
        if len > self.rest.len() as u64 {
            return Err(self.truncated(len));
        }
        Ok(())
    }

    pub(crate) fn take(&mut self, len: u64) -> Result<&'a [u8], Fault> {
        self.expect(len)?;
        let (taken, rest) = self.rest.split_at(len as usize);
        self.rest = rest;
        Ok(taken)
    }

    pub(crate) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (taken, rest) =
            self.rest.split_first_chunk().ok_or_else(|| self.truncated(N as u64))?;
        self.rest = rest;
        Ok(*taken)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Fault> {
        self.fixed().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, Fault> {
        self.fixed().map(u64::from_le_bytes)
    }

    /// Passes on a count of `what` that is within its limit.
    pub(crate) fn limit(&self, found: u64, limit: u64, what: &'static str) -> Result<u64, Fault> {
        if found > limit {
            return Err(Fault::OverLimit { inside: self.inside(), what, found, limit });
        }
        Ok(found)
    }

    /// Reads a 64-bit count of `what`.
    pub(crate) fn count(&mut self, limit: u64, what: &'static str) -> Result<u64, Fault> {
        let found = self.u64()?;
        self.limit(found, limit, what)
    }

    pub(crate) fn string_bytes(&mut self) -> Result<&'a [u8], Fault> {
        let len = self.count(MAX_STRING_BYTES, "bytes in a string")?;
        self.take(len)
    }

    pub(crate) fn string(&mut self) -> Result<&'a str, Fault> {
        let bytes = self.string_bytes()?;
        str::from_utf8(bytes).map_err(|error| Fault::NotUtf8 {
            inside: self.inside(),
            offset: self.position() - bytes.len() + error.valid_up_to(),
        })
    }
}
