//! Keys that sort a model's layers into two kinds.

use serde_json::Value;

/// A flag for each of `count` layers: true, but for the last of each period.
pub(crate) fn all_but_every(period: usize, count: usize) -> Vec<bool> {
    (1..=count).map(|number| !number.is_multiple_of(period)).collect()
}

/// The flags of a list that has one item for each of `count` layers.
pub(crate) fn each_layer(
    list: &Value,
    count: usize,
    flag: fn(&Value) -> Option<bool>,
) -> Option<Vec<bool>> {
    list.as_array().filter(|items| items.len() == count)?.iter().map(flag).collect()
}

/// GGUF's lists of flags may hold numbers.
pub(crate) fn as_flag(item: &Value) -> Option<bool> {
    item.as_bool().or(item.as_u64().map(|number| number != 0))
}
