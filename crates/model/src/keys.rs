//! The keys of a GGUF file or a JSON file, from which a reader takes what it uses.

use serde_json::{Map, Value};
use trefoil_gguf::KeyError;

use crate::error::{SpecError, printable};

/// The largest count of heads or positions, or width, that a key may give.
pub const MAX_DIMENSION: usize = 1 << 24;

/// The keys that nobody has taken yet. A null counts as absent.
#[derive(Clone, Default)]
pub struct Keys {
    /// What precedes a key in its full name.
    prefix: String,
    values: Map<String, Value>,
}

impl Keys {
    /// All of these keys, none of them taken.
    pub fn new(values: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self { prefix: String::new(), values: values.into_iter().collect() }
    }

    /// The keys that are left.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.values.iter()
    }

    /// What messages call a key.
    pub fn full_name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    /// The error for a key that must be there.
    pub fn missing(&self, key: &str) -> SpecError {
        KeyError::Missing(self.full_name(key)).into()
    }

    /// The error for a key that is not `wanted`.
    pub fn unusable(&self, key: &str, value: &Value, wanted: &str) -> SpecError {
        let problem = format!("is {}, but must be {wanted}", printable(&value.to_string()));
        KeyError::Unusable { key: self.full_name(key), problem }.into()
    }

    /// Gives a key this value if it is absent. Here a null is a value: it turns a feature off.
    pub fn default_to(&mut self, key: &str, value: impl Into<Value>) {
        self.values.entry(key).or_insert_with(|| value.into());
    }

    /// Looks at a key without taking it.
    pub fn peek(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    /// Takes a key of any type.
    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.values.shift_remove(key).filter(|value| !value.is_null())
    }

    /// Takes a key that must be `wanted`, which is whatever `parse` accepts.
    pub fn take_as<T>(
        &mut self,
        key: &str,
        wanted: &str,
        parse: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<Option<T>, SpecError> {
        let Some(value) = self.take(key) else { return Ok(None) };
        parse(&value).map(Some).ok_or_else(|| self.unusable(key, &value, wanted))
    }

    /// Takes a string.
    pub fn string(&mut self, key: &str) -> Result<Option<String>, SpecError> {
        self.take_as(key, "a string", |value| value.as_str().map(str::to_owned))
    }

    /// Takes true or false.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>, SpecError> {
        self.take_as(key, "true or false", Value::as_bool)
    }

    /// Takes a number above zero that an `f32` can hold.
    pub fn positive(&mut self, key: &str) -> Result<Option<f64>, SpecError> {
        self.take_as(key, "a finite number above 0", |value| {
            value.as_f64().filter(|&x| x > 0.0 && (x as f32).is_normal())
        })
    }

    /// Takes such a number, for which 0 means that there is none.
    pub(crate) fn positive_or_zero(&mut self, key: &str) -> Result<Option<f64>, SpecError> {
        self.drop_zero(key);
        self.positive(key)
    }

    /// Takes a key that we support only with this value, or as a list of this value.
    pub fn only(&mut self, key: &str, number: f64) -> Result<(), SpecError> {
        let holds = |value: &Value| match value.as_array() {
            Some(items) => items.iter().all(|item| equals(item, number)),
            None => equals(value, number),
        };
        self.take_as(key, &number.to_string(), |value| holds(value).then_some(())).map(drop)
    }

    /// Takes a size or a count.
    pub fn count(&mut self, key: &str) -> Result<Option<usize>, SpecError> {
        self.take_as(key, &format!("a whole number from 1 to {MAX_DIMENSION}"), |value| {
            let count = usize::try_from(value.as_u64()?).ok()?;
            (1..=MAX_DIMENSION).contains(&count).then_some(count)
        })
    }

    /// Takes a count for which 0 means that there is none.
    pub(crate) fn count_or_zero(&mut self, key: &str) -> Result<Option<usize>, SpecError> {
        self.drop_zero(key);
        self.count(key)
    }

    fn drop_zero(&mut self, key: &str) {
        if self.peek(key).is_some_and(|value| equals(value, 0.0)) {
            self.take(key);
        }
    }

    /// Takes one token id or a list of them. -1 stands for none.
    pub fn ids(&mut self, key: &str) -> Result<Vec<u32>, SpecError> {
        let ids = self.take_as(key, "a token id", |value| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            items.iter().filter(|&id| id != -1).map(|id| id.as_u64()?.try_into().ok()).collect()
        });
        Ok(ids?.unwrap_or_default())
    }

    /// Takes a key that must be there, with one of the methods above.
    pub fn require<T>(
        &mut self,
        key: &str,
        read: fn(&mut Self, &str) -> Result<Option<T>, SpecError>,
    ) -> Result<T, SpecError> {
        read(self, key)?.ok_or_else(|| self.missing(key))
    }

    /// Takes a JSON object.
    pub fn object(&mut self, key: &str) -> Result<Option<Self>, SpecError> {
        match self.take(key) {
            Some(Value::Object(values)) => {
                Ok(Some(Self { prefix: self.full_name(key) + ".", values }))
            }
            Some(other) => Err(self.unusable(key, &other, "an object")),
            None => Ok(None),
        }
    }

    /// Takes all the keys that start with `prefix`.
    pub fn section(&mut self, prefix: &str) -> Self {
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
    pub fn finish(&self, harmless: impl Fn(&str, &Value) -> bool) -> Result<(), SpecError> {
        match self.values.iter().find(|(key, value)| !value.is_null() && !harmless(key, value)) {
            Some((key, value)) => {
                Err(SpecError::UnusedKey { key: self.full_name(key), value: value.to_string() })
            }
            None => Ok(()),
        }
    }
}

/// Whether `value` is this number, however it is written. False is 0 and true is 1.
pub fn equals(value: &Value, number: f64) -> bool {
    value.as_f64().or(value.as_bool().map(f64::from)) == Some(number)
}

/// Whether `value` is a list of strings, for each of which `holds` does.
pub fn all_strings(value: &Value, holds: fn(&str) -> bool) -> bool {
    value.as_array().is_some_and(|items| items.iter().all(|item| item.as_str().is_some_and(holds)))
}
