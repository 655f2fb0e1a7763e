//! The types that a key's value can have.

use crate::Fault;
use crate::cursor::Cursor;

/// The type of a metadata value, or of an array's items. The numbers are the file's ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum ValueType {
    U8 = 0,
    I8 = 1,
    U16 = 2,
    I16 = 3,
    U32 = 4,
    I32 = 5,
    F32 = 6,
    Bool = 7,
    String = 8,
    Array = 9,
    U64 = 10,
    I64 = 11,
    F64 = 12,
}

impl ValueType {
    pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Self, Fault> {
        use ValueType::*;
        let id = cursor.u32()?;
        let all = [U8, I8, U16, I16, U32, I32, F32, Bool, String, Array, U64, I64, F64];
        let found = all.into_iter().find(|&ty| ty as u32 == id);
        found.ok_or_else(|| Fault::UnknownValueType { inside: cursor.inside(), id })
    }

    /// Such as `u32` or `string`.
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The bytes in one value; for strings and arrays, in an empty one.
    pub(crate) const fn min_size(self) -> u64 {
        match self {
            Self::U8 | Self::I8 | Self::Bool => 1,
            Self::U16 | Self::I16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 | Self::String => 8,
            Self::Array => 12,
        }
    }
}
