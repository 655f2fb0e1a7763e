//! Reads requests to `/infill`, in llama.cpp's form.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use trefoil::{Infill, Prompt};

use super::ask::{Ask, Input, Stops};
use super::json::{self, Object};
use super::unsupported;
use crate::error::{ApiError, ApiResult};
use crate::reply::{Api, Cutoff};

/// What editors list in `samplers`. Ours run in their one order, and `infill` is none of them.
const SAMPLERS: [&str; 6] = ["penalties", "top_k", "top_p", "min_p", "temperature", "infill"];

#[derive(Deserialize)]
struct Fields {
    input_prefix: String,
    input_suffix: String,
    #[serde(default)]
    input_extra: Vec<Value>,
    /// The start of the cursor's line.
    #[serde(default)]
    prompt: String,
    n_predict: Option<i64>,
    max_tokens: Option<i64>,
    stop: Option<Stops>,
    #[serde(default)]
    samplers: Vec<String>,
    #[serde(default)]
    n_indent: usize,
    t_max_predict_ms: Option<i64>,
    #[serde(default)]
    response_fields: Vec<String>,
}

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    filename: String,
    text: String,
}

pub(crate) fn read(body: &Object) -> ApiResult<Ask> {
    unsupported::refuse_elsewhere(
        body,
        &["max_tokens", "stop", "n_indent", "n_predict", "samplers", "t_max_predict_ms"],
    )?;
    let fields: Fields = json::read(body)?;
    if let Some(unknown) = fields.samplers.iter().find(|it| !SAMPLERS.contains(&it.as_str())) {
        return Err(ApiError::unsupported(
            "samplers",
            format!("names {unknown:?}, which is not supported"),
        ));
    }
    let mut infill = Infill::new(fields.input_prefix + &fields.prompt, fields.input_suffix);
    infill.files =
        json::each("input_extra", fields.input_extra, |it: File| Ok((it.filename, it.text)))?;
    let input =
        Input::Prompts { prompts: vec![Prompt::Infill(infill)], schema: None, echoes: false };
    let mut ask = Ask::new(body, Api::Infill { fields: fields.response_fields }, input)?;
    ask.set_max_tokens("max_tokens", fields.max_tokens)?;
    ask.set_max_tokens("n_predict", fields.n_predict)?;
    ask.set_stops("stop", fields.stop)?;
    let patience = fields.t_max_predict_ms.filter(|&it| it > 0).map(i64::unsigned_abs);
    ask.cutoff = Some(Cutoff::new(fields.n_indent, patience.map(Duration::from_millis)));
    Ok(ask)
}
