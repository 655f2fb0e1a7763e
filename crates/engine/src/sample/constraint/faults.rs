//! Finding the parts of a schema that cannot be enforced, by trying each on its own.

use std::fmt;
use std::panic::AssertUnwindSafe;

use llguidance::api::ParserLimits;
use llguidance::{GrammarBuilder, JsonCompileOptions, panic_utils};
use serde_json::{Map, Value, json};

use super::refusal::first_line;
use super::{numbers, schema};

/// Trying a `oneOf` costs as much as trying the whole schema. Further ones are taken on trust.
const MAX_UNIONS_TRIED: usize = 32;

/// A part of a schema that cannot be enforced.
pub(crate) struct Fault {
    /// Such as `properties.tags.uniqueItems`.
    path: String,
    problem: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.as_str() {
            "" => write!(f, "the schema {}", self.problem),
            path => write!(f, "in the schema, `{path}` {}", self.problem),
        }
    }
}

/// The schema without such parts, and the first of them.
pub(super) fn loosen(mut schema: Value) -> (Value, Option<Fault>) {
    schema::tidy(&mut schema);
    let mut search = Search { root: schema.clone(), first: None, unions_tried: 0 };
    search.visit(&mut schema, "", Search::try_keywords);
    search.root = schema.clone();
    search.visit(&mut schema, "", Search::try_union);
    (schema, search.first)
}

struct Search {
    root: Value,
    first: Option<Fault>,
    unions_tried: usize,
}

impl Search {
    fn visit(
        &mut self,
        schema: &mut Value,
        path: &str,
        test: fn(&mut Self, &mut Map<String, Value>, &str),
    ) {
        match schema {
            Value::Object(keywords) => {
                for (step, inner) in schema::subschemas(keywords) {
                    self.visit(inner, &joined(path, &step), test);
                }
                test(self, keywords, path);
            }
            Value::Bool(_) => {}
            other => {
                self.note(path.to_owned(), "must be an object, true or false".to_owned());
                *other = true.into();
            }
        }
    }

    fn note(&mut self, path: String, problem: String) {
        self.first.get_or_insert(Fault { path, problem });
    }

    fn try_keywords(&mut self, keywords: &mut Map<String, Value>, path: &str) {
        let target = keywords.get("$ref").map(|it| it.as_str().unwrap_or("?"));
        // Anchors and escapes are left to llguidance.
        let is_lost = |target: &str| match target.strip_prefix('#') {
            Some(pointer) if pointer.starts_with('/') && !pointer.contains('%') => {
                self.root.pointer(pointer).is_none()
            }
            own => own.is_none(),
        };
        if target.is_some_and(is_lost) {
            self.note(joined(path, "$ref"), "names nothing within this schema".to_owned());
            keywords.shift_remove("$ref");
        }
        let mut own = shallow(keywords);
        if attempt(own.clone()).is_ok() {
            return;
        }
        for (keyword, value) in own.clone() {
            let kind = own.get_key_value("type").map(|(key, it)| (key.clone(), it.clone()));
            let alone = Map::from_iter([(keyword.clone(), value)]);
            let with_type = alone.clone().into_iter().chain(kind).collect();
            if let (Err(cause), Err(_)) = (attempt(alone), attempt(with_type)) {
                self.note(joined(path, &keyword), in_users_words(&cause));
                keywords.shift_remove(&keyword);
                own.shift_remove(&keyword);
            }
        }
        if let Err(cause) = attempt(own) {
            self.note(path.to_owned(), in_users_words(&cause));
            keywords.retain(|keyword, _| matches!(&**keyword, "type" | "$defs" | "definitions"));
        }
    }

    fn try_union(&mut self, keywords: &mut Map<String, Value>, path: &str) {
        if !keywords.contains_key("oneOf") || self.unions_tried == MAX_UNIONS_TRIED {
            return;
        }
        self.unions_tried += 1;
        let mut whole = keywords.clone();
        for key in ["$defs", "definitions"] {
            whole.extend(self.root.get(key).map(|all| (key.to_owned(), all.clone())));
        }
        if attempt(whole).is_err_and(|cause| cause.starts_with("oneOf")) {
            let problem = "has branches that one value could both fit; use anyOf";
            self.note(joined(path, "oneOf"), problem.to_owned());
            schema::allow_several_branches(keywords);
        }
    }
}

fn joined(path: &str, step: &str) -> String {
    if path.is_empty() { step.to_owned() } else { format!("{path}.{step}") }
}

/// A schema's own keywords, without what the schemas inside it say.
fn shallow(keywords: &Map<String, Value>) -> Map<String, Value> {
    let mut own = keywords.clone();
    own.retain(|keyword, _| !matches!(&**keyword, "$ref" | "oneOf" | "x-guidance"));
    schema::subschemas(&mut own).into_iter().for_each(|(_, inner)| *inner = json!(true));
    own
}

/// Turns a schema into a grammar, which is quick, but builds no lexer for it.
fn attempt(keywords: Map<String, Value>) -> Result<(), String> {
    let schema = Value::Object(keywords);
    numbers::check(&schema)?;
    let builder = GrammarBuilder::new(None, ParserLimits::default());
    let build = || JsonCompileOptions::default().json_to_llg(builder, schema).map(drop);
    panic_utils::catch_unwind(AssertUnwindSafe(build)).map_err(first_line)
}

fn in_users_words(cause: &str) -> String {
    if cause.starts_with("Unimplemented keys") {
        "cannot be enforced; leave it out".to_owned()
    } else if let Some(why) = cause.strip_prefix("Unsatisfiable schema: ") {
        format!("allows no value: {why}")
    } else {
        format!("cannot be enforced: {}", cause.replace("regex parse error: ", ""))
    }
}
