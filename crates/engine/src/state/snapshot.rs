//! A state as bytes, so that another process can go on from it.
//!
//! A snapshot is a cache, not a format: [`MAGIC`], the state's numbers and blocks as they are in
//! memory, and a SHA-256 of those and of a key. So one hash finds both damage and another model.

use std::io::{self, Write};
use std::sync::Arc;

use memmap2::MmapMut;
use sha2::{Digest, Sha256};

use super::{MAX_REWIND_POINTS, SequenceState};
use crate::exec::memory;

/// Its number must change with the layout of any block.
pub(crate) const MAGIC: &[u8] = b"trefoil-cache 1\n";

pub(super) struct Writer<'a> {
    out: &'a mut dyn Write,
    hash: Sha256,
}

impl Writer<'_> {
    pub(super) fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.out.write_all(bytes)
    }

    pub(super) fn number(&mut self, number: usize) -> io::Result<()> {
        self.bytes(&(number as u64).to_le_bytes())
    }

    fn list(&mut self, mut numbers: impl ExactSizeIterator<Item = usize>) -> io::Result<()> {
        self.number(numbers.len())?;
        numbers.try_for_each(|number| self.number(number))
    }
}

/// Nothing is allocated for bytes that are not there.
pub(super) struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    pub(super) fn number(&mut self) -> Option<usize> {
        let bytes = self.0.split_off(..size_of::<u64>())?;
        u64::from_le_bytes(bytes.try_into().ok()?).try_into().ok()
    }

    fn list(&mut self) -> Option<Vec<usize>> {
        (0..self.number()?).map(|_| self.number()).collect()
    }

    pub(super) fn block(&mut self, len: usize) -> Option<Arc<MmapMut>> {
        let bytes = self.0.split_off(..len)?;
        let mut block = memory::fresh(len).ok()?;
        block.copy_from_slice(bytes);
        Some(Arc::new(block))
    }
}

impl SequenceState {
    /// `ids` are the state's tokens, and any that are still to be fed. `key` says all else that
    /// decided its bits.
    pub(crate) fn write_snapshot(
        &self,
        ids: &[u32],
        key: &str,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut writer = Writer { out, hash: Sha256::new_with_prefix(key) };
        writer.bytes(MAGIC)?;
        writer.list(ids.iter().map(|&id| id as usize))?;
        writer.number(self.len())?;
        writer.list(self.rewind_points.iter().copied())?;
        self.kv.write(self.len(), &mut writer)?;
        self.recurrent.write(&mut writer)?;
        writer.out.write_all(&writer.hash.finalize())
    }

    /// Fills a new state, and also returns the `ids`. `None` unless the snapshot is whole, and was
    /// written under `key`.
    pub(crate) fn read_snapshot(mut self, key: &str, snapshot: &[u8]) -> Option<(Self, Vec<u32>)> {
        let (body, hash) = snapshot.split_last_chunk::<32>()?;
        let mut reader = Reader(body.strip_prefix(MAGIC)?);
        if Sha256::new_with_prefix(key).chain_update(body).finalize()[..] != hash[..] {
            return None;
        }
        let ids = reader.list()?.into_iter().map(|id| id.try_into().ok());
        let ids: Vec<u32> = ids.collect::<Option<_>>()?;
        self.ids = ids.get(..reader.number()?)?.to_vec();
        self.rewind_points = reader.list()?;
        let len = self.len();
        self.rewind_points.retain(|&point| point <= len);
        self.kv.read(len, &mut reader)?;
        self.recurrent.read(len, &mut reader)?;
        let points = &self.rewind_points;
        let is_sound = points.is_sorted() && points.len() <= MAX_REWIND_POINTS;
        (is_sound && reader.0.is_empty() && self.resume_point(len) == len).then_some((self, ids))
    }
}
