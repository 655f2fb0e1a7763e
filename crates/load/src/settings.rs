//! The keys of a GGUF file or a JSON file, from which a reader takes what it uses.

use std::path::Path;

use serde_json::{Map, Value};
use trefoil_gguf::KeyError;

use crate::error::{At, printable};
use crate::limits::{MAX_CONFIG_BYTES, MAX_CONFIG_VALUES, MAX_DIMENSION};
use crate::{LoadError, Problem, files};

/// The keys that nobody has taken yet. A null counts as absent.
#[derive(Default)]
pub(crate) struct Settings {
    /// What precedes a key in its full name.
    prefix: String,
    values: Map<String, Value>,
}

impl Settings {
    pub(crate) fn new(values: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self { prefix: String::new(), values: values.into_iter().collect() }
    }

    /// Reads a file that holds a JSON object.
    pub(crate) fn read(path: &Path) -> Result<Self, LoadError> {
        let text = trefoil_files::read_text(files::regular(path)?, MAX_CONFIG_BYTES)?;
        files::limit_values(text.as_bytes(), MAX_CONFIG_VALUES).at(path)?;
        let values = serde_json::from_str(&text).map_err(|cause| {
            files::failed_download(&text)
                .unwrap_or_else(|| Problem::Malformed { format: "JSON", cause: cause.to_string() })
        });
        Ok(Self { prefix: String::new(), values: values.at(path)? })
    }

    /// As [`Self::read`], for a file that need not exist.
    pub(crate) fn read_optional(path: &Path) -> Result<Self, LoadError> {
        if files::is_listed(path) { Self::read(path) } else { Ok(Self::default()) }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter()
    }

    pub(crate) fn full_name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    pub(crate) fn missing(&self, key: &str) -> Problem {
        KeyError::Missing(self.full_name(key)).into()
    }

    pub(crate) fn unusable(&self, key: &str, value: &Value, wanted: &str) -> Problem {
        let problem = format!("is {}, but must be {wanted}", printable(&value.to_string()));
        KeyError::Unusable { key: self.full_name(key), problem }.into()
    }

    pub(crate) fn take(&mut self, key: &str) -> Option<Value> {
        self.values.shift_remove(key).filter(|value| !value.is_null())
    }

    /// Takes a key that must be `wanted`, which is whatever `convert` accepts.
    pub(crate) fn take_as<T>(
        &mut self,
        key: &str,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let Some(value) = self.take(key) else { return Ok(None) };
        convert(&value).map(Some).ok_or_else(|| self.unusable(key, &value, wanted))
    }

    pub(crate) fn string(&mut self, key: &str) -> Result<Option<String>, Problem> {
        self.take_as(key, "a string", |value| value.as_str().map(str::to_owned))
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<Option<bool>, Problem> {
        self.take_as(key, "true or false", Value::as_bool)
    }

    /// A number above zero that an `f32` can hold.
    pub(crate) fn positive(&mut self, key: &str) -> Result<Option<f64>, Problem> {
        self.take_as(key, "a finite number above 0", |value| {
            value.as_f64().filter(|&x| x > 0.0 && (x as f32).is_normal())
        })
    }

    pub(crate) fn count(&mut self, key: &str) -> Result<Option<usize>, Problem> {
        self.take_as(key, &format!("a whole number from 1 to {MAX_DIMENSION}"), |value| {
            let count = usize::try_from(value.as_u64()?).ok()?;
            (1..=MAX_DIMENSION).contains(&count).then_some(count)
        })
    }

    /// One token id or a list of them.
    pub(crate) fn ids(&mut self, key: &str) -> Result<Vec<u32>, Problem> {
        let id = |value: &Value| u32::try_from(value.as_u64()?).ok();
        let ids = self.take_as(key, "a token id", |value| match value {
            Value::Array(items) => items.iter().map(id).collect(),
            single => id(single).map(|id| vec![id]),
        });
        Ok(ids?.unwrap_or_default())
    }

    /// Takes a key that must be there, with one of the methods above.
    pub(crate) fn require<T>(
        &mut self,
        key: &str,
        read: fn(&mut Self, &str) -> Result<Option<T>, Problem>,
    ) -> Result<T, Problem> {
        read(self, key)?.ok_or_else(|| self.missing(key))
    }

    /// Takes a JSON object.
    pub(crate) fn object(&mut self, key: &str) -> Result<Option<Self>, Problem> {
        match self.take(key) {
            Some(Value::Object(values)) => {
                Ok(Some(Self { prefix: self.full_name(key) + ".", values }))
            }
            Some(other) => Err(self.unusable(key, &other, "an object")),
            None => Ok(None),
        }
    }

    /// Takes all the keys that start with `prefix`.
    pub(crate) fn section(&mut self, prefix: &str) -> Self {
        let mut section = Self { prefix: self.full_name(prefix), values: Map::new() };
        for (key, value) in std::mem::take(&mut self.values) {
            match key.strip_prefix(prefix) {
                Some(rest) => section.values.insert(rest.to_owned(), value),
                None => self.values.insert(key, value),
            };
        }
        section
    }

    /// Refuses the first of the remaining keys that is not `harmless`.
    pub(crate) fn finish(&self, harmless: impl Fn(&str, &Value) -> bool) -> Result<(), Problem> {
        match self.values.iter().find(|(key, value)| !value.is_null() && !harmless(key, value)) {
            Some((key, value)) => {
                Err(Problem::UnusedKey { key: self.full_name(key), value: value.to_string() })
            }
            None => Ok(()),
        }
    }
}

/// Whether `value` is this number, however it is written. False is 0 and true is 1.
pub(crate) fn equals(value: &Value, number: f64) -> bool {
    value.as_f64().or(value.as_bool().map(f64::from)) == Some(number)
}

/// Whether a sliding window of this size hides nothing within the context.
pub(crate) fn window_is_open(window: &Value, context: usize) -> bool {
    window.as_u64().is_some_and(|window| window == 0 || window >= context as u64)
}
