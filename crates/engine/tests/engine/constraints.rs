//! Constrained output, on a model that has never seen JSON.

use serde_json::{Value, json};
use trefoil::{Constraint, Error, FinishReason};

use crate::support::*;

#[test]
fn every_finished_reply_fits_the_schema_with_or_without_the_screen_and_drafts() {
    let model = tiny();
    let exact = load(TINY, |options| options.exact_head = true);
    let schema = json!({
        "type": "object",
        "properties": {
            "mood": { "enum": ["proud", "sensible"] },
            "word": { "type": "string", "maxLength": 12, "pattern": "^[a-z ]*$" },
            "income": { "type": "integer", "minimum": 100, "maximum": 10000 },
        },
        "required": ["mood", "word", "income"],
        "additionalProperties": false,
    });
    let mut guessed = 0;
    for seed in 0..8 {
        let mut request = sampled(&[0], seed, 400);
        request.constraint = Some(Constraint::JsonSchema(schema.clone()));
        let finish = run(&model, request.clone());
        request.speculate = false;
        assert_eq!(
            (finish.reason, &finish.token_ids),
            (FinishReason::Stop, &run(&exact, request).token_ids)
        );
        let reply: Value = serde_json::from_str(&finish.text).unwrap();
        assert_eq!(reply.as_object().unwrap().len(), 3);
        assert!(["proud", "sensible"].contains(&reply["mood"].as_str().unwrap()));
        assert!(reply["word"].as_str().unwrap().len() <= 12);
        assert!((100..=10000).contains(&reply["income"].as_i64().unwrap()));
        guessed += finish.usage.guessed_tokens;
    }
    assert!(guessed > 0);
}

#[test]
fn guessing_at_an_endless_forced_text_neither_fails_nor_stalls_a_reply() {
    let long = json!({ "type": "array", "minItems": 2000, "items": { "const": "x".repeat(2000) } });
    for schema in [json!({ "type": "string", "pattern": "^a{300000}$" }), long] {
        let mut request = sampled(&[0], 1, 30);
        request.constraint = Some(Constraint::JsonSchema(schema));
        let guessing = run(&tiny(), request.clone());
        request.speculate = false;
        assert_eq!(guessing.token_ids, run(&tiny(), request).token_ids);
    }
}

#[test]
fn a_grammar_is_followed() {
    let mut request = sampled(&[0], 1, 50);
    request.constraint = Some(Constraint::Lark(r#"start: "Answer: " ("yes" | "no")"#.to_owned()));
    assert!(["Answer: yes", "Answer: no"].contains(&&*run(&tiny(), request).text));
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused() {
    for schema in [
        json!({ "type": "array", "uniqueItems": true }),
        json!({ "type": "array", "uniqueItems": true, "x-guidance": { "lenient": true } }),
        json!({ "type": "integer", "minimum": 2, "maximum": 1 }),
        json!({ "$ref": "#/missing" }),
        json!("text"),
    ] {
        let mut request = sampled(&[0], 1, 50);
        request.constraint = Some(Constraint::JsonSchema(schema.clone()));
        assert!(matches!(tiny().generate(request), Err(Error::Constraint(_))), "{schema}");
    }
}

fn constrained(constraint: Constraint) -> Result<String, Error> {
    let mut request = sampled(&[0], 1, 12);
    request.constraint = Some(constraint);
    Ok(tiny().generate(request)?.finish()?.text)
}

/// A schema for `null`, which is reached through `links` definitions.
fn chain(links: usize) -> Constraint {
    let link = |n: usize| json!({ "$ref": format!("#/$defs/{n}") });
    let mut definitions: Value = (0..links).map(|n| (n.to_string(), link(n + 1))).collect();
    definitions[links.to_string()] = json!({ "type": "null" });
    Constraint::JsonSchema(json!({ "$ref": "#/$defs/0", "$defs": definitions }))
}

#[test]
fn the_longest_chains_of_references_overflow_no_stack() {
    assert_eq!(constrained(chain(16_000)).unwrap(), "null");

    let rules: String = (0..4000).map(|n| format!("r{n}: r{}\n", n + 1)).collect();
    let grammar = format!("start: r0\n{rules}r4000: \"end\"");
    assert_eq!(constrained(Constraint::Lark(grammar)).unwrap(), "end");
}

#[test]
fn a_refusal_is_one_short_line_with_its_cause() {
    let schema = Constraint::JsonSchema;
    for (constraint, cause) in [
        (chain(20_000), "bytes, over the limit of 524288"),
        (schema(json!({ "$ref": "#" })), "no text of this model's tokens fits it"),
        (schema(json!({ "type": "string", "pattern": "(a" })), "unclosed group"),
        (schema(json!({ "$ref": "x".repeat(9000) })), "`$ref` names nothing"),
        (
            schema(
                json!({ "$defs": { "a": { "anyOf": [{ "not": { "const": 1 } }] } }, "$ref": "#/$defs/a" }),
            ),
            "`$defs.a.anyOf[0].not`",
        ),
        (
            schema(json!({ "type": "integer", "minimum": 2, "maximum": 1 })),
            "the schema allows no value",
        ),
        (Constraint::Lark(format!("start: {}", "(".repeat(10_000))), "nest"),
    ] {
        let message = constrained(constraint).unwrap_err().to_string();
        assert!(message.contains(cause) && message.len() < 400, "{message}");
        assert_eq!(message.lines().count(), 1);
    }
}

#[test]
fn a_number_that_would_be_rounded_is_refused_and_not_changed() {
    let odd = (1u64 << 53) + 1;
    for schema in [
        json!({ "const": odd }),
        json!({ "properties": { "id": { "enum": [1, { "inner": [odd] }] } } }),
        json!({ "type": "integer", "minimum": u64::MAX }),
        json!({ "type": "integer", "multipleOf": 4_000_000_007u64 }),
        json!({ "type": "number", "multipleOf": 1e-9 }),
    ] {
        let grammar = Constraint::Lark(format!("start: json\njson: %json {schema}\n"));
        for constraint in [grammar, Constraint::JsonSchema(schema)] {
            let message = constrained(constraint).unwrap_err().to_string();
            assert!(message.contains("has too many digits"), "{message}");
        }
    }
    for schema in [
        json!({ "const": odd - 1, "examples": [odd] }),
        json!({ "type": "integer", "minimum": 0, "maximum": u64::MAX }),
        json!({ "type": "number", "multipleOf": 0.01 }),
    ] {
        constrained(Constraint::JsonSchema(schema)).unwrap();
    }
}

/// A reply of at most 60 tokens under `schema`.
fn value_under(schema: &Value, seed: u64) -> Value {
    let mut request = sampled(&[0], seed, 60);
    request.constraint = Some(Constraint::JsonSchema(schema.clone()));
    run(&tiny(), request).text.parse().unwrap_or_else(|error| panic!("{schema}: {error}"))
}

#[test]
fn what_restricts_nothing_is_accepted() {
    let pet = |kind| json!({ "properties": { "kind": { "const": kind } }, "required": ["kind"], "additionalProperties": false, "type": "object" });
    let pets = json!([{ "$ref": "#/$defs/cat" }, { "$ref": "#/$defs/dog" }]);
    for (schema, values) in [
        (
            json!({ "const": {}, "propertyNames": { "type": "string" }, "deprecated": true }),
            json!([{}]),
        ),
        (json!({ "anyOf": [{ "anyOf": [{ "not": {} }, { "const": 1 }] }] }), json!([1])),
        (json!({ "const": "a", "format": "cuid2", "maxLength": u64::MAX }), json!(["a"])),
        (json!({ "const": [], "uniqueItems": false, "if": true }), json!([[]])),
        // Here `format` and `not` are names, not keywords.
        (json!({ "const": { "format": "x", "not": {} } }), json!([{ "format": "x", "not": {} }])),
        (
            json!({ "oneOf": pets, "discriminator": {}, "$defs": { "cat": pet("cat"), "dog": pet("dog") } }),
            json!([{ "kind": "cat" }, { "kind": "dog" }]),
        ),
    ] {
        assert!(values.as_array().unwrap().contains(&value_under(&schema, 1)), "{schema}");
    }
}

#[test]
fn large_bounds_are_accepted_and_never_exceeded() {
    let odd = (1i64 << 53) + 1;
    for (low, high) in
        [(i64::MIN, i64::MAX), (-i64::MAX, -odd), (odd, odd + 10), (i64::MIN, i64::MIN + 9000)]
    {
        for seed in 0..4 {
            let closed = json!({ "type": "integer", "minimum": low, "maximum": high });
            assert!((low..=high).contains(&value_under(&closed, seed).as_i64().unwrap()));
            let open =
                json!({ "type": "integer", "exclusiveMinimum": low, "exclusiveMaximum": high });
            assert!((low + 1..high).contains(&value_under(&open, seed).as_i64().unwrap()));
        }
    }
    constrained(Constraint::JsonSchema(
        json!({ "type": "number", "minimum": f64::MIN, "maximum": f64::MAX }),
    ))
    .unwrap();
}

#[test]
fn a_request_that_has_ended_compiles_nothing() {
    let mut request = sampled(&[0], 1, 5);
    request.constraint = Some(Constraint::Lark("not a grammar".to_owned()));
    request.canceller.cancel();
    assert_eq!(run(&tiny(), request).reason, FinishReason::Cancelled);
}
