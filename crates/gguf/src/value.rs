use std::fmt;

use bytes::Bytes;

use crate::Fault;
use crate::cursor::Cursor;
use crate::limits::MAX_ARRAY_ITEMS;

/// Declares all that differs between the number types, from one line for each.
macro_rules! value_types {
    ($($id:literal => $variant:ident($number:ident),)*) => {
        /// The type of a metadata value, or of an array's items.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the names say it all")]
        pub enum ValueType {
            $($variant = $id,)*
            Bool = 7,
            String = 8,
            Array = 9,
        }

        /// A metadata value. Make one with `From`: numbers, `bool`, strings, and vectors of those.
        #[derive(Debug, Clone, PartialEq)]
        #[allow(missing_docs, reason = "the names say it all")]
        pub enum Value {
            $($variant($number),)*
            Bool(bool),
            String(String),
            Array(Array),
        }

        impl ValueType {
            pub(crate) fn read(cursor: &mut Cursor<'_>) -> Result<Self, Fault> {
                match cursor.u32()? {
                    $($id => Ok(Self::$variant),)*
                    7 => Ok(Self::Bool),
                    8 => Ok(Self::String),
                    9 => Ok(Self::Array),
                    id => Err(Fault::UnknownValueType { inside: cursor.inside(), id }),
                }
            }

            /// Such as `u32` or `string`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($number),)*
                    Self::Bool => "bool",
                    Self::String => "string",
                    Self::Array => "array",
                }
            }

            /// The bytes in one value; for strings and arrays, in an empty one.
            const fn min_size(self) -> u64 {
                match self {
                    $(Self::$variant => size_of::<$number>() as u64,)*
                    Self::Bool => 1,
                    Self::String => 8,
                    Self::Array => 12,
                }
            }
        }

        impl Value {
            /// The type that the file gives it.
            pub const fn ty(&self) -> ValueType {
                match self {
                    $(Self::$variant(_) => ValueType::$variant,)*
                    Self::Bool(_) => ValueType::Bool,
                    Self::String(_) => ValueType::String,
                    Self::Array(_) => ValueType::Array,
                }
            }

            pub(crate) fn read(cursor: &mut Cursor<'_>, ty: ValueType) -> Result<Self, Fault> {
                Ok(match ty {
                    $(ValueType::$variant => $number::from_le_bytes(cursor.fixed()?).into(),)*
                    ValueType::Bool => Self::Bool(cursor.fixed()? != [0]),
                    ValueType::String => cursor.string()?.into(),
                    ValueType::Array => Self::Array(Array::read(cursor)?),
                })
            }

            pub(crate) fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(number) => out.extend(number.to_le_bytes()),)*
                    Self::Bool(flag) => out.push(u8::from(*flag)),
                    Self::String(text) => write_string(text, out),
                    Self::Array(array) => array.write(out),
                }
            }
        }

        /// Numbers and strings print as they are, control characters included; an array prints
        /// as its length and type.
        impl fmt::Display for Value {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(number) => number.fmt(f),)*
                    Self::Bool(flag) => flag.fmt(f),
                    Self::String(text) => text.fmt(f),
                    Self::Array(array) => write!(f, "{array:?}"),
                }
            }
        }

        conversions!($($variant($number),)* Bool(bool), String(String), String(&str),);
    };
}

macro_rules! conversions {
    ($($variant:ident($source:ty),)*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }

        impl From<Vec<$source>> for Value {
            fn from(items: Vec<$source>) -> Self {
                Self::Array(Array::encode(ValueType::$variant, items.into_iter().map(Self::from)))
            }
        }
    )*};
}

value_types! {
    0 => U8(u8),
    1 => I8(i8),
    2 => U16(u16),
    3 => I16(i16),
    4 => U32(u32),
    5 => I32(i32),
    6 => F32(f32),
    10 => U64(u64),
    11 => I64(i64),
    12 => F64(f64),
}

impl Value {
    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i128> {
        match *self {
            Self::U8(n) => Some(n.into()),
            Self::I8(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U64(n) => Some(n.into()),
            Self::I64(n) => Some(n.into()),
            _ => None,
        }
    }
}

pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}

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

    /// Decodes the items one by one, for display: invalid UTF-8 becomes U+FFFD. To use strings,
    /// ask the [`Metadata`](crate::Metadata) for [`Strings`], which neither copies nor replaces.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        let mut cursor = Cursor::new(&self.bytes);
        (0..self.len).map_while(move |_| match self.item_type {
            ValueType::String => {
                Some(String::from_utf8_lossy(cursor.string_bytes().ok()?).into_owned().into())
            }
            ty => Value::read(&mut cursor, ty).ok(),
        })
    }

    /// The items of an array of strings, or the index of the first that is not UTF-8.
    pub(crate) fn strings(&self) -> Result<Strings<'_>, usize> {
        let strings = Strings { rest: &self.bytes, len: self.len };
        match strings.clone().count() {
            valid if valid == self.len => Ok(strings),
            first_invalid => Err(first_invalid),
        }
    }

    fn encode(item_type: ValueType, items: impl ExactSizeIterator<Item = Value>) -> Self {
        let (len, mut bytes) = (items.len(), Vec::new());
        items.for_each(|item| item.write(&mut bytes));
        Self { item_type, len, bytes: bytes.into() }
    }

    fn read(cursor: &mut Cursor<'_>) -> Result<Self, Fault> {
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

    fn write(&self, out: &mut Vec<u8>) {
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
        (self.rest, self.len) = (rest, self.len - 1);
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
