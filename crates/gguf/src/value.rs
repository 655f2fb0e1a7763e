//! The values that a key can have.

use std::fmt;

use crate::cursor::Cursor;
use crate::{Array, Fault};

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
            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($number),)*
                    Self::Bool => "bool",
                    Self::String => "string",
                    Self::Array => "array",
                }
            }

            /// The bytes in one value; for strings and arrays, in an empty one.
            pub(crate) const fn min_size(self) -> u64 {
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
            pub(crate) const fn ty(&self) -> ValueType {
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
