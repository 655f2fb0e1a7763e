//! Keys that sort a model's layers into two kinds.

use serde_json::Value;

use crate::error::SpecError;
use crate::keys::Keys;

/// A flag for each of `count` layers: true, but for the last of each period.
pub(crate) fn all_but_every(period: usize, count: usize) -> Vec<bool> {
    (1..=count).map(|number| !number.is_multiple_of(period)).collect()
}

/// The items of a list that has one for each of `count` layers.
pub(crate) fn each_layer<T>(
    list: &Value,
    count: usize,
    item: impl Fn(&Value) -> Option<T>,
) -> Option<Vec<T>> {
    list.as_array().filter(|items| items.len() == count)?.iter().map(item).collect()
}

/// Takes `layer_types`, and flags the layers of this `kind`. The others must have full attention.
pub(crate) fn layers_of_kind(
    keys: &mut Keys,
    kind: &str,
    count: usize,
) -> Result<Option<Vec<bool>>, SpecError> {
    let wanted = format!("a list of {count}, each {kind} or full_attention");
    keys.take_as("layer_types", &wanted, |value| {
        each_layer(value, count, |found| match found.as_str()? {
            "full_attention" | "attention" => Some(false),
            found => (found == kind).then_some(true),
        })
    })
}

/// Takes GGUF's key that flags the layers with a window.
pub(crate) fn sliding_layers(
    keys: &mut Keys,
    count: usize,
) -> Result<Option<Vec<bool>>, SpecError> {
    let wanted = format!("a period, or a list of {count} flags");
    keys.take_as("attention.sliding_window_pattern", &wanted, |value| match value.as_u64() {
        Some(period) => Some(all_but_every(period.try_into().ok()?, count)),
        None => each_layer(value, count, as_flag),
    })
}

/// GGUF's lists of flags may hold numbers.
pub(crate) fn as_flag(item: &Value) -> Option<bool> {
    item.as_bool().or(item.as_u64().map(|number| number != 0))
}
