//! Parsing one file's header, and placing its tensors.

use bytes::Bytes;

use crate::clash::TypeResolver;
use crate::cursor::{Cursor, Place};
use crate::entry::Entry;
use crate::foreign::MAGIC;
use crate::limits::{MAX_KEYS, MAX_RANK, MAX_TENSORS};
use crate::quoted::{Quoted, shortened};
use crate::{Fault, Metadata, Tensor, TensorFault, TensorType, Value, ValueType, recognize};

const DEFAULT_ALIGNMENT: u32 = 32;
/// An empty name, a type and a one-byte value.
const MIN_KEY_BYTES: u64 = 8 + 4 + 1;
/// An empty name, a rank of zero, a type and an offset.
const MIN_ENTRY_BYTES: u64 = 8 + 4 + 4 + 8;

pub(crate) struct Header {
    pub metadata: Metadata,
    pub entries: Vec<Entry>,
    /// Indices into `entries`, in the order of the tensors' bytes.
    by_offset: Vec<usize>,
    pub alignment: u64,
}

impl Header {
    /// `file` may be only the start of one that has `len` bytes.
    pub(crate) fn parse(file: &Bytes, len: u64) -> Result<Self, Fault> {
        if let Some(foreign) = recognize(file) {
            return Err(foreign.into());
        }
        let start = &file[..file.len().min(MAGIC.len())];
        if !MAGIC.starts_with(start) {
            return Err(Fault::NotGguf(start.to_vec()));
        }
        let mut cursor = Cursor::new(file);
        cursor.take(MAGIC.len() as u64)?;
        let version = cursor.u32()?;
        if !(2..=3).contains(&version) {
            return Err(Fault::Version(version));
        }
        let tensors = cursor.count(MAX_TENSORS, "tensors")?;
        let keys = cursor.count(MAX_KEYS, "keys")?;
        cursor.expect(keys * MIN_KEY_BYTES + tensors * MIN_ENTRY_BYTES)?;

        let metadata = read_metadata(&mut cursor, keys)?;
        let alignment = alignment(&metadata)?;
        let entries = (0..tensors).map(|_| read_entry(&mut cursor, alignment));
        let mut entries = entries.collect::<Result<Vec<_>, _>>()?;
        let data_start = (cursor.position() as u64).next_multiple_of(alignment);
        let by_offset = measure_spans(&mut entries, data_start, len)?;
        Ok(Self { metadata, entries, by_offset, alignment })
    }

    /// Gives each tensor its type, and checks that it lies within the file and apart from the rest.
    pub(crate) fn into_tensors(
        self,
        file: &Bytes,
        resolver: &TypeResolver,
    ) -> Result<impl Iterator<Item = Tensor>, Fault> {
        let placed = self.entries.iter().map(|entry| {
            let ty = resolver.resolve(entry, self.alignment);
            ty.and_then(|ty| Ok((ty, entry.end(ty)?))).map_err(|fault| fault.of(&entry.name))
        });
        let (types, ends): (Vec<TensorType>, Vec<u64>) = placed.collect::<Result<_, _>>()?;

        for pair in self.by_offset.windows(2) {
            let entry = &self.entries[pair[0]];
            let next = &self.entries[pair[1]];
            let size = ends[pair[0]] - entry.offset;
            let span = entry.span;
            if size > span {
                let next = shortened(&next.name);
                return Err(TensorFault::Overlaps { next, size, span }.of(&entry.name));
            }
        }
        let found = file.len() as u64;
        if let Some(&cut) = self.by_offset.iter().find(|&&index| ends[index] > found) {
            let inside = format!("tensor {}", Quoted(&self.entries[cut].name));
            let needed = ends.into_iter().fold(0, u64::max);
            return Err(Fault::Truncated { inside, needed, found });
        }
        Ok(self.entries.into_iter().zip(types).zip(ends).map(|((entry, ty), end)| {
            Tensor::new(
                entry.name,
                ty,
                entry.shape,
                file.slice(entry.offset as usize..end as usize),
            )
        }))
    }
}

/// The multiple at which the data, and every tensor in it, starts.
pub(crate) fn alignment(metadata: &Metadata) -> Result<u64, Fault> {
    match metadata.get("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT) {
        alignment if alignment >= 8 && alignment.is_power_of_two() => Ok(alignment.into()),
        alignment => Err(Fault::Alignment(alignment)),
    }
}

fn read_metadata(cursor: &mut Cursor<'_>, keys: u64) -> Result<Metadata, Fault> {
    let mut metadata = Metadata::default();
    for _ in 0..keys {
        cursor.place = Place::Section("the metadata");
        let key = cursor.string()?;
        cursor.place = Place::Key(key);
        let ty = ValueType::read(cursor)?;
        if metadata.set(key, Value::read(cursor, ty)?).is_some() {
            return Err(Fault::RepeatedKey(shortened(key)));
        }
    }
    Ok(metadata)
}

fn read_entry(cursor: &mut Cursor<'_>, alignment: u64) -> Result<Entry, Fault> {
    cursor.place = Place::Section("the list of tensors");
    let name = cursor.string()?;
    cursor.place = Place::Tensor(name);
    let rank = cursor.u32()?;
    let rank = cursor.limit(rank.into(), MAX_RANK, "dimensions")?;
    let dimension = |_| usize::try_from(cursor.u64()?).map_err(|_| TensorFault::Overflow.of(name));
    let shape = (0..rank).map(dimension).collect::<Result<_, _>>()?;
    let type_id = cursor.u32()?;
    let offset = cursor.u64()?;
    if !offset.is_multiple_of(alignment) {
        return Err(TensorFault::Misaligned { offset, alignment }.of(name));
    }
    Ok(Entry { name: name.to_owned(), shape, type_id, offset, span: 0, is_last: false })
}

/// Makes offsets absolute and sets the spans. Returns the entries' indices in order of offset.
fn measure_spans(entries: &mut [Entry], data_start: u64, len: u64) -> Result<Vec<usize>, Fault> {
    let mut by_offset: Vec<usize> = (0..entries.len()).collect();
    by_offset.sort_by_key(|&index| entries[index].offset);
    let mut next_offset = None;
    for &index in by_offset.iter().rev() {
        let entry = &mut entries[index];
        let offset = data_start.checked_add(entry.offset);
        entry.offset = offset.ok_or_else(|| TensorFault::Overflow.of(&entry.name))?;
        entry.span = next_offset.unwrap_or(len).saturating_sub(entry.offset);
        entry.is_last = next_offset.is_none();
        next_offset = Some(entry.offset);
    }
    Ok(by_offset)
}
