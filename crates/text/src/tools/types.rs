//! The types that a schema allows. XML does not say whether `1` is a number or a string.

use serde_json::Value;

use super::literal;

/// The most schemas that one argument's references and unions are followed through.
const MAX_BRANCHES: usize = 64;

/// The schemas of which a value must fit one, without references or unions.
pub(super) fn branches<'a>(schema: &'a Value, root: &'a Value) -> Option<Vec<&'a Value>> {
    let mut pending = vec![schema];
    let mut found = Vec::new();
    for _ in 0..MAX_BRANCHES {
        let Some(schema) = pending.pop() else { return Some(found) };
        let union = ["anyOf", "oneOf", "allOf"].iter().find_map(|it| schema[it].as_array());
        match (schema["$ref"].as_str(), union) {
            // It narrows whatever it refers to.
            _ if schema.get("type").is_some() || listed_values(schema).is_some() => {
                found.push(schema)
            }
            (Some(target), _) => pending.push(resolve(target, root)?),
            (None, Some(union)) => pending.extend(union),
            (None, None) => found.push(schema),
        }
    }
    None
}

/// What a local `$ref` refers to.
pub(super) fn resolve<'a>(reference: &str, root: &'a Value) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}

/// The only values that a branch allows, if it lists them.
pub(super) fn listed_values(branch: &Value) -> Option<&[Value]> {
    let only = branch.get("const").map(std::slice::from_ref);
    only.or(branch["enum"].as_array().map(Vec::as_slice))
}

/// Whether a branch allows a value of the same type as `example`.
pub(super) fn allows_type_of(branch: &Value, example: &Value) -> bool {
    if listed_values(branch).is_some_and(|all| all.iter().all(|it| type_of(it) != type_of(example)))
    {
        return false;
    }
    let fits = |name: &Value| name == type_of(example) || name == "integer" && example.is_number();
    match &branch["type"] {
        Value::Null => true,
        Value::Array(names) => names.iter().any(fits),
        name => fits(name),
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// The argument `name` of a tool with these `parameters`, from its bare text.
pub(super) fn argument(parameters: &Value, name: &str, text: &str) -> Value {
    let branches = branches(&parameters["properties"][name], parameters).unwrap_or_default();
    let allows = |value: &Value| branches.iter().any(|branch| allows_type_of(branch, value));
    let as_text = Value::from(text);
    let is_listed =
        branches.iter().flat_map(|it| listed_values(it)).any(|all| all.contains(&as_text));
    match literal::parse(text).filter(|_| !is_listed) {
        Some(value) if !allows(&as_text) => value,
        Some(value) if !value.is_string() && allows(&value) => value,
        _ => as_text,
    }
}
