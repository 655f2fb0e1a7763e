//! From a body's bytes to structs that derive `Deserialize`, with errors that name their field.

use std::borrow::Borrow;
use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::value::MapDeserializer;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_json::{Map, Value};

use crate::error::{ApiError, ApiResult};

pub(crate) type Object = Map<String, Value>;

/// Two bytes of JSON can take two hundred once they are parsed, so bytes are too loose a limit.
const MAX_ITEMS: usize = 1 << 18;
/// Tokenizing takes about a hundred times a text's size in memory.
const MAX_TEXT_BYTES: usize = 1 << 20;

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

/// Parsing to a map first lets the last of two equal keys count, and lets several structs each
/// [`read`] their own fields from one body.
pub(super) fn parse(body: &[u8]) -> ApiResult<Object> {
    let text = trefoil_files::decode_text(body).map_err(|cause| not_json(format!("it {cause}")))?;
    ItemCount::default().add(text.as_bytes())?;
    serde_json::from_str(&text).map_err(not_json)
}

/// The field `name`, unless it is absent or null.
pub(super) fn given<'a>(body: &'a Object, name: &str) -> Option<&'a Value> {
    body.get(name).filter(|value| !value.is_null())
}

/// Reads the fields that `T` has from an [`Object`], or from a reference to one. A null field
/// counts as absent.
pub(super) fn read<'de, T, V>(
    object: impl IntoIterator<Item = (impl Into<String>, V)>,
) -> ApiResult<T>
where
    T: Deserialize<'de>,
    V: Borrow<Value> + IntoDeserializer<'de, serde_json::Error>,
{
    let present = object.into_iter().filter(|(_, value)| !value.borrow().is_null());
    let fields = MapDeserializer::new(present.map(|(name, value)| (name.into(), value)));
    serde_path_to_error::deserialize(fields).map_err(|error| {
        let cause = error.inner().to_string();
        // Only serde's message tells these cases apart, and names their field.
        if let Some(name) = cause.strip_prefix("missing field `") {
            ApiError::missing(name.trim_end_matches('`'))
        } else if let Some(name) = cause.strip_prefix("duplicate field `") {
            ApiError::invalid(name.trim_end_matches('`'), "is given under two names; leave one out")
        } else {
            ApiError::wrong_type(&error.path().to_string(), format!("has an {cause}"))
        }
    })
}

/// [`read`]s the object in the field `name`, and converts it. Any error gets `name` before its path.
pub(super) fn nested<T: DeserializeOwned, U>(
    name: &str,
    value: Value,
    convert: impl FnOnce(T) -> ApiResult<U>,
) -> ApiResult<U> {
    match value {
        Value::Object(object) => read(object).and_then(convert).map_err(|error| error.inside(name)),
        _ => Err(ApiError::wrong_type(name, "must be an object")),
    }
}

/// [`nested`], for an object whose absence means its default.
pub(super) fn optional<T: DeserializeOwned + Default>(
    name: &str,
    value: Option<Value>,
) -> ApiResult<T> {
    value.map_or_else(|| Ok(T::default()), |value| nested(name, value, Ok))
}

/// [`nested`], for each object in the list `name`.
pub(super) fn each<T: DeserializeOwned, U>(
    name: &str,
    list: Vec<Value>,
    mut convert: impl FnMut(T) -> ApiResult<U>,
) -> ApiResult<Vec<U>> {
    let item = |(index, value)| nested(&format!("{name}[{index}]"), value, &mut convert);
    list.into_iter().enumerate().map(item).collect()
}

/// Checks the field `name`, if it was given.
pub(super) fn check_range<T: PartialOrd + Display>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> ApiResult<()> {
    let Some(value) = value.filter(|value| !range.contains(value)) else { return Ok(()) };
    let problem = format!("must be from {} to {}, not {value}", range.start(), range.end());
    Err(ApiError::invalid(name, problem))
}

/// Refuses a text, in the field `name`, that is too large to tokenize.
pub(super) fn check_text_size(name: &str, text: &str) -> ApiResult<()> {
    if text.len() > MAX_TEXT_BYTES {
        let problem = format!("has {} bytes; the limit is {MAX_TEXT_BYTES}", text.len());
        return Err(ApiError::invalid(name, problem));
    }
    Ok(())
}
