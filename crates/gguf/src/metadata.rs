//! Keys, and their values as the types that callers want.

use indexmap::IndexMap;

use crate::quoted::Quoted;
use crate::{Array, KeyError, Strings, Value, ValueType};

/// A file's keys and values, in the file's order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Metadata(IndexMap<String, Value>);

impl Metadata {
    /// The value of `key` as a `T`, if the key is there. See [`FromValue`] for the types.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>, KeyError> {
        let converted = self.value(key).map(T::from_value).transpose();
        converted.map_err(|problem| KeyError::Unusable { key: key.to_owned(), problem })
    }

    /// Like [`get`](Self::get), but a missing key is an error.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T, KeyError> {
        self.get(key)?.ok_or_else(|| KeyError::Missing(key.to_owned()))
    }

    /// The value of `key`, whatever its type.
    pub fn value(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Adds a key at the end, or changes it where it stands and returns its old value.
    pub fn set(&mut self, key: impl Into<String>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    /// Removes a key, and keeps the order of the rest.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(key)
    }
}

/// A type that [`Metadata::get`] can return.
///
/// Writers disagree on widths, so an integer type takes any integer that fits it, and a float type
/// takes any number. The others are `bool`, `&str`, [`Strings`], [`&Array`](Array), and a `Vec`
/// of numbers or of `bool`.
pub trait FromValue<'a>: Sized {
    /// Converts, or gives the words that follow "key NAME" in the error.
    fn from_value(value: &'a Value) -> Result<Self, String>;
}

fn mismatch(value: &Value, wanted: &str) -> String {
    match value {
        Value::String(text) => format!("is the string {}, but must be {wanted}", Quoted(text)),
        _ => format!("is the {} {value}, but must be {wanted}", value.ty().name()),
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl FromValue<'_> for $integer {
            fn from_value(value: &Value) -> Result<Self, String> {
                let wide = value.as_integer().ok_or_else(|| mismatch(value, "an integer"))?;
                Self::try_from(wide).map_err(|_| {
                    format!("is {wide}, but must be from {} to {}", Self::MIN, Self::MAX)
                })
            }
        }
    )*};
}

integers!(u8, u16, u32, u64, usize, i8, i16, i32, i64);

impl FromValue<'_> for f64 {
    fn from_value(value: &Value) -> Result<Self, String> {
        match *value {
            Value::F32(x) => Ok(x.into()),
            Value::F64(x) => Ok(x),
            _ => value.as_integer().map(|n| n as f64).ok_or_else(|| mismatch(value, "a number")),
        }
    }
}

impl FromValue<'_> for f32 {
    fn from_value(value: &Value) -> Result<Self, String> {
        f64::from_value(value).map(|x| x as f32)
    }
}

impl FromValue<'_> for bool {
    fn from_value(value: &Value) -> Result<Self, String> {
        match *value {
            Value::Bool(flag) => Ok(flag),
            _ => Err(mismatch(value, "true or false")),
        }
    }
}

impl<'a> FromValue<'a> for &'a str {
    fn from_value(value: &'a Value) -> Result<Self, String> {
        match value {
            Value::String(text) => Ok(text),
            _ => Err(mismatch(value, "a string")),
        }
    }
}

impl<'a> FromValue<'a> for &'a Array {
    fn from_value(value: &'a Value) -> Result<Self, String> {
        match value {
            Value::Array(array) => Ok(array),
            _ => Err(mismatch(value, "an array")),
        }
    }
}

impl<'a> FromValue<'a> for Strings<'a> {
    fn from_value(value: &'a Value) -> Result<Self, String> {
        match value {
            Value::Array(array) if array.item_type() == ValueType::String => {
                array.strings().map_err(|index| format!("has invalid UTF-8 in item {index}"))
            }
            _ => Err(mismatch(value, "an array of strings")),
        }
    }
}

impl<T: for<'item> FromValue<'item>> FromValue<'_> for Vec<T> {
    fn from_value(value: &Value) -> Result<Self, String> {
        let items = <&Array>::from_value(value)?.iter().enumerate();
        let convert = |(index, item)| {
            T::from_value(&item).map_err(|problem| format!("has an item {index} that {problem}"))
        };
        items.map(convert).collect()
    }
}
