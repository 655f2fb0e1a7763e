//! The values that a key can have.

use std::fmt;

use crate::cursor::Cursor;
use crate::{Array, Fault, ValueType};

/// Declares all that differs between the number types, from one line for each.
macro_rules! value_types {
    ($($variant:ident($number:ident),)*) => {
        /// A metadata value. Make one with `From`: numbers, `bool`, strings, and vectors of those.
        #[derive(Debug, Clone, PartialEq)]
        #[allow(missing_docs, reason = "the names say it all")]
        pub enum Value {
            $($variant($number),)*
            Bool(bool),
            String(String),
            Array(Array),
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
    U8(u8),
    I8(i8),
    U16(u16),
    I16(i16),
    U32(u32),
    I32(i32),
    F32(f32),
    U64(u64),
    I64(i64),
    F64(f64),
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

impl Array {
    /// Decodes the items one by one, for display: invalid UTF-8 becomes U+FFFD. To use strings,
    /// ask the [`Metadata`](crate::Metadata) for [`Strings`](crate::Strings), which
    /// neither copies nor replaces.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        let mut cursor = self.cursor();
        (0..self.len()).map_while(move |_| match self.item_type() {
            ValueType::String => {
                Some(String::from_utf8_lossy(cursor.string_bytes().ok()?).into_owned().into())
            }
            ty => Value::read(&mut cursor, ty).ok(),
        })
    }

    fn encode(item_type: ValueType, items: impl ExactSizeIterator<Item = Value>) -> Self {
        let len = items.len();
        let mut bytes = Vec::new();
        items.for_each(|item| item.write(&mut bytes));
        Self::new(item_type, len, bytes.into())
    }
}

pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}
