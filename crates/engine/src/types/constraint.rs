//! Forms that a reply can be held to.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A form that a reply must have. One that the model ends always matches it; a stop string or a
/// limit can still cut it short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Constraint {
    /// JSON that is valid under this schema. A keyword that cannot be enforced is an error.
    JsonSchema(Value),
    /// Text in this grammar, written in llguidance's dialect of Lark.
    Lark(String),
}

impl Constraint {
    /// The longest grammar, or schema as compact JSON.
    pub const MAX_BYTES: usize = 512 << 10;
}
