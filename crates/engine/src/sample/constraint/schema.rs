//! Schemas as generators write them, in the form that llguidance takes.

use serde_json::{Map, Value};
use trefoil_text::FORMATS;

use super::numbers;

const ANNOTATIONS: [&str; 5] = ["title", "description", "default", "examples", "$comment"];
/// Java's and C#'s way to say that there is no limit on a length. No reply gets near it.
const ENDLESS: f64 = i32::MAX as f64;

/// The schemas directly inside this one, each with the path to it.
pub(super) fn subschemas(keywords: &mut Map<String, Value>) -> Vec<(String, &mut Value)> {
    let mut found = Vec::new();
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions",
                Value::Object(named),
            ) => {
                found.extend(named.iter_mut().map(|(name, it)| (format!("{keyword}.{name}"), it)));
            }
            ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(listed)) => {
                found.extend(
                    listed.iter_mut().zip(0..).map(|(it, n)| (format!("{keyword}[{n}]"), it)),
                );
            }
            ("items" | "additionalItems" | "additionalProperties", one) => {
                found.push((keyword.clone(), one));
            }
            _ => {}
        }
    }
    found
}

/// Removes what restricts nothing. The schema then allows no value that it did not allow before.
pub(super) fn tidy(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if keywords.get("not").is_some_and(|inner| allows_all(inner, None)) {
        *schema = false.into();
        return;
    }
    let idle: Vec<_> = keywords.keys().filter(|it| is_idle(it, keywords)).cloned().collect();
    idle.iter().for_each(|keyword| _ = keywords.shift_remove(keyword));
    numbers::narrow_bounds(keywords);
    // OpenAPI's promise that no value fits two branches, which llguidance cannot see through `$ref`.
    if keywords.contains_key("discriminator") {
        allow_several_branches(keywords);
    }
    subschemas(keywords).into_iter().for_each(|(_, inner)| tidy(inner));
}

/// Makes `oneOf` an `anyOf`, unless there is one.
pub(super) fn allow_several_branches(keywords: &mut Map<String, Value>) {
    if !keywords.contains_key("anyOf") {
        let renamed = |(key, value)| (if key == "oneOf" { "anyOf".to_owned() } else { key }, value);
        *keywords = std::mem::take(keywords).into_iter().map(renamed).collect();
    }
}

fn is_idle(keyword: &str, keywords: &Map<String, Value>) -> bool {
    let value = &keywords[keyword];
    let has = |other| keywords.contains_key(other);
    match keyword {
        "deprecated" | "contentSchema" | "$vocabulary" => true,
        "format" => value.as_str().is_some_and(|format| !FORMATS.contains(&format)),
        "not" | "uniqueItems" => value == false,
        "propertyNames" => allows_all(value, Some("string")),
        "unevaluatedProperties" | "unevaluatedItems" => allows_all(value, None),
        "dependencies" | "dependentRequired" | "dependentSchemas" => {
            value.as_object().is_some_and(Map::is_empty)
        }
        "if" => !has("then") && !has("else"),
        "then" | "else" => !has("if"),
        "minContains" | "maxContains" => !has("contains"),
        "maxLength" | "maxItems" | "maxProperties" => value.as_f64() >= Some(ENDLESS),
        _ => false,
    }
}

/// Whether a schema allows every value, or every one of a type.
fn allows_all(schema: &Value, of_type: Option<&str>) -> bool {
    let says_nothing = |(keyword, value): (&String, &Value)| {
        ANNOTATIONS.contains(&keyword.as_str())
            || keyword == "type" && of_type.is_some_and(|name| value == name)
    };
    schema == true || schema.as_object().is_some_and(|keywords| keywords.iter().all(says_nothing))
}
