//! A request's JSON, field by field.

use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{ApiError, ApiResult};

/// Two bytes of JSON can take two hundred once they are parsed, so bytes are too loose a limit.
const MAX_ITEMS: usize = 1 << 18;

/// The items in all of a JSON text's arrays and objects, without parsing it.
pub(super) fn items_in(json: &[u8]) -> usize {
    let mut bytes = json.iter();
    let mut in_string = false;
    let mut items = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' | b',' if !in_string => items += 1,
            _ => {}
        }
    }
    items
}

/// Keeps the texts that are about to be parsed within one limit.
#[derive(Default)]
pub(super) struct ItemCount(usize);

impl ItemCount {
    pub(super) fn add(&mut self, json: &[u8]) -> ApiResult<()> {
        self.0 += items_in(json);
        match self.0 {
            ..=MAX_ITEMS => Ok(()),
            items => Err(ApiError::too_large(format!(
                "the JSON has {items} items in its arrays and objects; the limit is {MAX_ITEMS}"
            ))),
        }
    }
}

pub(super) fn not_json(cause: impl Display) -> ApiError {
    let message = format!("the body is not a JSON object: {cause}");
    ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", message)
}

/// A JSON object whose fields are taken out one by one, so that each error can name its field.
/// A null field counts as absent.
pub(crate) struct Fields {
    /// Such as `messages[2].`.
    prefix: String,
    map: Map<String, Value>,
}

impl Fields {
    pub(super) fn parse(body: &[u8]) -> ApiResult<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        ItemCount::default().add(body)?;
        Ok(Self { prefix: String::new(), map: serde_json::from_slice(body).map_err(not_json)? })
    }

    fn nested(path: &str, value: Value) -> ApiResult<Self> {
        Ok(Self { prefix: format!("{path}."), map: convert(path, value)? })
    }

    pub(super) fn path(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(super) fn optional<T: DeserializeOwned>(&mut self, name: &str) -> ApiResult<Option<T>> {
        let value = self.map.remove(name).filter(|value| !value.is_null());
        value.map(|value| convert(&self.path(name), value)).transpose()
    }

    pub(super) fn required<T: DeserializeOwned>(&mut self, name: &str) -> ApiResult<T> {
        self.optional(name)?.ok_or_else(|| {
            ApiError::field("missing_required_parameter", &self.path(name), "is required")
        })
    }

    pub(super) fn flag(&mut self, name: &str) -> ApiResult<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    pub(super) fn within<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> ApiResult<Option<T>> {
        match self.optional(name)? {
            Some(value) if !range.contains(&value) => Err(ApiError::invalid(
                &self.path(name),
                format!("must be from {} to {}, not {value}", range.start(), range.end()),
            )),
            value => Ok(value),
        }
    }

    /// A required object.
    pub(super) fn object(&mut self, name: &str) -> ApiResult<Self> {
        Self::nested(&self.path(name), self.required(name)?)
    }

    /// A list of objects, empty if it is absent.
    pub(super) fn objects(&mut self, name: &str) -> ApiResult<Vec<Self>> {
        let (items, path): (Vec<Value>, _) =
            (self.optional(name)?.unwrap_or_default(), self.path(name));
        let nest = |(index, item)| Self::nested(&format!("{path}[{index}]"), item);
        items.into_iter().enumerate().map(nest).collect()
    }

    pub(super) fn peek(&self, name: &str) -> Option<&Value> {
        self.map.get(name).filter(|value| !value.is_null())
    }

    pub(super) fn to_json(&self) -> Value {
        Value::Object(self.map.clone())
    }
}

pub(super) fn convert<T: DeserializeOwned>(path: &str, value: Value) -> ApiResult<T> {
    serde_json::from_value(value)
        .map_err(|error| ApiError::field("invalid_type", path, &format!("has an {error}")))
}
