//! A request's body: within its limits, as JSON, and then field by field.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{ApiError, ApiResult};

const MAX_BODY_BYTES: usize = 8 << 20;
/// Most clients read no answer until they have sent everything, so this much is read and dropped.
const MAX_DRAINED_BYTES: usize = 128 << 20;

/// The content type is not looked at: `curl -d` calls everything a form.
pub(crate) async fn read_body(request: Request, timeout: Duration) -> ApiResult<Vec<u8>> {
    let too_large = || {
        let message = format!("the body is over the limit of {} MiB", MAX_BODY_BYTES >> 20);
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    };
    let asks_first = request.headers().contains_key(header::EXPECT);
    let worth_reading = if asks_first { MAX_BODY_BYTES } else { MAX_DRAINED_BYTES };
    if request.body().size_hint().lower() > worth_reading as u64 {
        return Err(too_large());
    }
    let read = async {
        let (mut chunks, mut body, mut len) = (request.into_body().into_data_stream(), vec![], 0);
        while len <= MAX_DRAINED_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|error| not_json(format!("it broke off ({error})")))?;
            len += chunk.len();
            if len <= MAX_BODY_BYTES {
                body.extend_from_slice(&chunk);
            }
        }
        if len <= MAX_BODY_BYTES { Ok(body) } else { Err(too_large()) }
    };
    tokio::time::timeout(timeout, read).await.unwrap_or_else(|_| {
        let message = format!("the body did not arrive within {timeout:?}");
        Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message))
    })
}

fn not_json(cause: impl Display) -> ApiError {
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
    pub(crate) fn parse(body: &[u8]) -> ApiResult<Self> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        Ok(Self { prefix: String::new(), map: serde_json::from_slice(body).map_err(not_json)? })
    }

    pub(super) fn nested(path: &str, value: Value) -> ApiResult<Self> {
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
