//! A real model, from the folder that `TREFOIL_SMOLLM2` names.

use std::io::Write;

use serde_json::{Value, json};
use trefoil::{Constraint, FinishReason, Message, Model, Request};

use crate::support::*;

fn smollm2() -> Option<Model> {
    let folder = std::env::var_os("TREFOIL_SMOLLM2");
    if folder.is_none() {
        _ = writeln!(std::io::stderr(), "skipped: TREFOIL_SMOLLM2 is not set");
    }
    folder.map(|folder| Model::load(folder).unwrap())
}

#[test]
fn it_answers_through_its_template_and_ends_its_turn() {
    let Some(model) = smollm2() else { return };
    let finish =
        run(&model, Request::chat(vec![Message::new("user", "What is the capital of France?")]));
    assert_eq!(
        (&*finish.text, finish.reason),
        ("The capital of France is Paris.", FinishReason::Stop)
    );
}

#[test]
fn a_reply_that_repeats_its_prompt_is_mostly_guessed_and_unchanged() {
    let Some(model) = smollm2() else { return };
    let passage: String = heldout().chars().take(400).collect();
    let opening: String = passage.chars().take(60).collect();
    let mut request =
        Request::text(format!("{passage}\n\n{passage}\n\n{}", opening.rsplit_once(' ').unwrap().0))
            .max_tokens(64);
    let fast = run(&model, request.clone());
    request.speculate = false;
    assert_eq!(fast.token_ids, run(&model, request).token_ids);
    assert!(fast.usage.guessed_tokens > 40, "{:?}", fast.usage);
}

#[test]
fn a_schemas_keys_are_guessed_and_the_record_is_unchanged() {
    let Some(model) = smollm2() else { return };
    let keys = ["first_name", "last_name", "home_town", "occupation"];
    let properties: Value = keys.iter().map(|&key| (key, json!({ "type": "string" }))).collect();
    let schema = json!({ "properties": properties, "type": "object", "required": keys, "additionalProperties": false });
    let text = "As JSON: Ada Byron is a mathematician from London.";
    let mut request = Request::chat(vec![Message::new("user", text)]).max_tokens(80);
    request.constraint = Some(Constraint::JsonSchema(schema));
    let fast = run(&model, request.clone());
    request.speculate = false;
    assert_eq!(fast.token_ids, run(&model, request).token_ids);
    assert!(2 * fast.usage.guessed_tokens > fast.token_ids.len(), "{:?} {}", fast.usage, fast.text);
}
