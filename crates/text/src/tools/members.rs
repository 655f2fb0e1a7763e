//! A tool's arguments one by one, for the grammars of forms that are not JSON.

use serde_json::{Map, Value, json};

use super::is_of_name;
use super::types::{allows_type_of, branches, listed_values, resolve};

/// The formats that a grammar enforces. JSON Schema makes any other a mere annotation.
pub const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// Keywords that say nothing of a value.
const ANNOTATIONS: [&str; 6] =
    ["title", "description", "default", "examples", "$schema", "$comment"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
/// Each argument that refers to definitions gets a copy of them, up to this in all.
const MAX_COPIED_BYTES: usize = 64 << 10;

pub(super) struct Member<'a> {
    pub(super) name: &'a str,
    pub(super) is_required: bool,
    /// Its schema, with the definitions that it may refer to.
    pub(super) schema: Value,
    /// `None` if it may be a string under a rule, such as a pattern, that only JSON's grammar knows.
    pub(super) kind: Option<Kind<'a>>,
}

pub(super) enum Kind<'a> {
    /// Never a string. It may be one of these words of Python's, which templates print.
    Json { words: Vec<&'static str> },
    /// Any string.
    Text { or_null: bool },
    /// One of these strings.
    Choice { texts: Vec<&'a str>, or_null: bool },
}

/// `None` if the schema says more than what each argument is, and which are required.
pub(super) fn members(parameters: &Value) -> Option<Vec<Member<'_>>> {
    let known = ["type", "properties", "required", "additionalProperties", "$defs", "definitions"];
    let properties = parameters["properties"].as_object().into_iter().flatten();
    let required = parameters["required"].as_array().map_or(&[][..], Vec::as_slice);
    let is_listed = |name: &Value| name.as_str().and_then(|it| parameters["properties"].get(it));
    let takes_any =
        properties.clone().next().is_none() && parameters["additionalProperties"] != false;
    let is_simple = has_only(parameters, &known)
        && !takes_any
        && required.iter().all(|name| is_listed(name).is_some())
        && can_copy_definitions(parameters);
    if !is_simple {
        return None;
    }
    let mut members = Vec::new();
    for (name, schema) in properties {
        if name.is_empty() || !name.chars().all(is_of_name) {
            return None;
        }
        members.push(Member {
            name,
            is_required: required.iter().any(|it| it == name),
            schema: with_definitions(schema, parameters)?,
            kind: kind(schema, parameters),
        });
    }
    Some(members)
}

/// Whether every reference is to a definition, and the copies of those stay small.
fn can_copy_definitions(parameters: &Value) -> bool {
    let source = parameters.to_string();
    let references = source.matches("\"$ref\":").count();
    let to_definitions =
        DEFINITIONS.map(|it| source.matches(&format!("\"$ref\":\"#/{it}/")).count());
    references == to_definitions.iter().sum::<usize>()
        && references.saturating_mul(source.len()) <= MAX_COPIED_BYTES
}

/// An argument's schema as one that stands alone. `None` if it allows nothing, or is no schema.
fn with_definitions(schema: &Value, parameters: &Value) -> Option<Value> {
    let mut own = schema.as_object().cloned().or((schema == true).then(Map::new))?;
    if schema.to_string().contains("\"$ref\":") {
        let definitions = DEFINITIONS.iter().filter_map(|&it| Some((it, parameters.get(it)?)));
        own.extend(definitions.map(|(key, all)| (key.to_owned(), all.clone())));
    }
    Some(own.into())
}

/// Whether every keyword that restricts a value is among `known`.
fn has_only(schema: &Value, known: &[&str]) -> bool {
    let mut keywords = schema.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
    let is_idle_format =
        |keyword| keyword == "format" && !FORMATS.iter().any(|it| schema[keyword] == *it);
    keywords.all(|it| known.contains(&it) || ANNOTATIONS.contains(&it) || is_idle_format(it))
}

/// Whether its branches' types and listed values are all that a schema says. [`branches`] must
/// have followed it to the end, so that it has no cycle.
fn is_plain(schema: &Value, root: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        has_only(schema, &["$ref"]) && resolve(reference, root).is_some_and(|it| is_plain(it, root))
    } else if let Some(union) = schema["anyOf"].as_array() {
        has_only(schema, &["anyOf"]) && union.iter().all(|it| is_plain(it, root))
    } else {
        has_only(schema, &["type", "enum", "const"])
    }
}

fn kind<'a>(schema: &'a Value, root: &'a Value) -> Option<Kind<'a>> {
    let branches = branches(schema, root)?;
    let allows = |example: Value| branches.iter().any(|it| allows_type_of(it, &example));
    if !allows("".into()) {
        let is_bare = has_only(schema, &["type", "anyOf"])
            && branches.iter().all(|it| has_only(it, &["type"]));
        let words = [("True", json!(true)), ("False", json!(false)), ("None", Value::Null)];
        let words = words.into_iter().filter(|(_, value)| is_bare && allows(value.clone()));
        return Some(Kind::Json { words: words.map(|(word, _)| word).collect() });
    }
    let others = [true.into(), 0.into(), Value::Array(Vec::new()), Map::new().into()];
    if !is_plain(schema, root) || others.into_iter().any(allows) {
        return None;
    }
    let or_null = allows(Value::Null);
    let strings = branches.iter().filter(|branch| allows_type_of(branch, &"".into()));
    let listed: Option<Vec<_>> = strings.map(|branch| listed_values(branch)).collect();
    Some(match listed {
        Some(listed) => Kind::Choice {
            texts: listed.into_iter().flatten().flat_map(Value::as_str).collect(),
            or_null,
        },
        None => Kind::Text { or_null },
    })
}
