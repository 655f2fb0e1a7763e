//! Arrays in the metadata, such as a vocabulary.

use std::fmt;

use bytes::Bytes;

use crate::cursor::Cursor;
use crate::limits::MAX_ARRAY_ITEMS;
use crate::{Fault, ValueType};

/// An array, kept as the file's own bytes and decoded only when it is iterated.
#[derive(Clone, PartialEq)]
pub struct Array {
    item_type: ValueType,
    len: usize,
    /// Always exactly `len` encoded items.
    bytes: Bytes,
}

impl Array {
    /// The type of every item.
    pub fn item_type(&self) -> ValueType {
        self.item_type
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The items of an array of strings, or the index of the first that is not UTF-8.
    pub(crate) fn strings(&self) -> Result<Strings<'_>, usize> {
        let strings = Strings { rest: &self.bytes, len: self.len };
        match strings.clone().count() {
            valid if valid == self.len => Ok(strings),
            first_invalid => Err(first_invalid),
        }
    }

    /// `bytes` must be exactly `len` encoded items.
    pub(crate) fn new(item_type: ValueType, len: usize, bytes: Bytes) -> Self {
        Self { item_type, len, bytes }
    }

    /// A cursor at the first item.
    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor::new(&self.bytes)
    }

    pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Self, Fault> {
        let item_type = ValueType::read(cursor)?;
        if item_type == ValueType::Array {
            return Err(Fault::NestedArray { inside: cursor.inside() });
        }
        let len = cursor.count(MAX_ARRAY_ITEMS, "items in an array")?;
        let start = cursor.position();
        if item_type == ValueType::String {
            cursor.expect(len * item_type.min_size())?;
            for _ in 0..len {
                cursor.string_bytes()?;
            }
        } else {
            cursor.take(len * item_type.min_size())?;
        }
        Ok(Self { item_type, len: len as usize, bytes: cursor.since(start) })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        out.extend((self.item_type as u32).to_le_bytes());
        out.extend((self.len as u64).to_le_bytes());
        out.extend_from_slice(&self.bytes);
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}; {}]", self.item_type.name(), self.len)
    }
}

/// The strings of an array, borrowed from the file. All are known to be UTF-8.
#[derive(Clone)]
pub struct Strings<'a> {
    rest: &'a [u8],
    len: usize,
}

impl<'a> Iterator for Strings<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let (len, rest) = self.rest.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u64::from_le_bytes(*len) as usize)?;
        self.rest = rest;
        self.len -= 1;
        str::from_utf8(text).ok()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Strings<'_> {}

impl fmt::Debug for Strings<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Strings({})", self.len)
    }
}
