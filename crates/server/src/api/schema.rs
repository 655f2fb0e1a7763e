//! The field `response_format`, and the limit on schemas that it shares with `tools`.

use serde::Deserialize;
use serde_json::{Value, json};
use trefoil::Constraint;

use super::json::{self, Object, items_in};
use crate::error::{ApiError, ApiResult};

/// Each of a request's replies gets a copy.
const MAX_SCHEMA_ITEMS: usize = 1 << 15;

#[derive(Deserialize)]
struct ResponseFormat {
    r#type: String,
    json_schema: Option<Value>,
    /// Where llama.cpp's clients put the schema of a `json_object`.
    schema: Option<Value>,
}

#[derive(Deserialize)]
struct JsonSchema {
    schema: Object,
}

/// The schema that the reply must fit, if any.
pub(super) fn read(body: &Object) -> ApiResult<Option<Value>> {
    check_size(body, "response_format")?;
    let format = body.get("response_format").filter(|format| !format.is_null());
    format.map_or(Ok(None), |format| json::nested("response_format", format.clone(), schema_of))
}

fn schema_of(format: ResponseFormat) -> ApiResult<Option<Value>> {
    match format.r#type.as_str() {
        "text" => Ok(None),
        "json_object" => Ok(format.schema.or(Some(json!({ "type": "object" })))),
        "json_schema" => {
            let wrapper = format.json_schema.ok_or_else(|| ApiError::missing("json_schema"))?;
            json::nested("json_schema", wrapper, |it: JsonSchema| Ok(Some(it.schema.into())))
        }
        other => {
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
