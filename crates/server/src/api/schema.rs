//! An answer's format, and the limit on schemas that it shares with `tools`.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::Constraint;

use super::json::{self, Object, items_in};
use crate::error::{ApiError, ApiResult};

/// Each of a request's replies gets a copy.
const MAX_SCHEMA_ITEMS: usize = 1 << 15;

#[derive(Deserialize)]
struct Format {
    r#type: String,
    json_schema: Option<Value>,
    /// Where the newer APIs put the schema, as llama.cpp's clients do for a `json_object`.
    schema: Option<Value>,
}

#[derive(Deserialize)]
struct JsonSchema {
    schema: Object,
}

/// The schema that an answer must fit, if `response_format` gives one.
pub(super) fn of_response_format(body: &Object) -> ApiResult<Option<Value>> {
    check_size(body, "response_format")?;
    of_format("response_format", json::given(body, "response_format").cloned())
}

/// The same for any API's format, from the field `name`.
pub(super) fn of_format(name: &str, format: Option<Value>) -> ApiResult<Option<Value>> {
    format.map_or(Ok(None), |format| json::nested(name, format, schema_of))
}

fn schema_of(format: Format) -> ApiResult<Option<Value>> {
    match (format.r#type.as_str(), format.json_schema, format.schema) {
        ("text", ..) => Ok(None),
        ("json_object", _, schema) => Ok(schema.or(Some(json!({ "type": "object" })))),
        ("json_schema", Some(wrapper), _) => {
            json::nested("json_schema", wrapper, |it: JsonSchema| Ok(Some(it.schema.into())))
        }
        ("json_schema", None, None) => Err(ApiError::missing("json_schema")),
        ("json_schema", None, schema) => Ok(schema),
        (other, ..) => {
            let problem = format!("must be text, json_object or json_schema, not {other:?}");
            Err(ApiError::invalid("type", problem))
        }
    }
}

pub(super) fn check_size(body: &Object, name: &str) -> ApiResult<()> {
    let json = body.get(name).map(Value::to_string).unwrap_or_default();
    let bytes = json.len();
    let items = items_in(json.as_bytes());
    if bytes <= Constraint::MAX_BYTES && items <= MAX_SCHEMA_ITEMS {
        return Ok(());
    }
    let limits = format!("{} and {MAX_SCHEMA_ITEMS}", Constraint::MAX_BYTES);
    Err(ApiError::invalid(
        name,
        format!("has {bytes} bytes and {items} items; the limits are {limits}"),
    ))
}
