//! Turns a wish into a shell command, as JSON: `shell_command MODEL WISH`.
//!
//! The command is printed, never run. The tool knows only its own `Provider` trait, so a hosted
//! model could stand where the local one does.

use std::error::Error;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trefoil::{Constraint, FinishReason, Message, Model, Request};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Anything that answers a conversation with JSON that fits a schema.
trait Provider {
    fn answer(&self, conversation: &[(&str, &str)], schema: Value) -> Result<String>;
}

struct Local(Model);

impl Provider for Local {
    fn answer(&self, conversation: &[(&str, &str)], schema: Value) -> Result<String> {
        let messages: Vec<_> =
            conversation.iter().map(|&(role, text)| Message::new(role, text)).collect();
        let mut request = Request::chat(messages).max_tokens(400);
        request.constraint = Some(Constraint::JsonSchema(schema));
        let finish = self.0.generate(request)?.finish()?;
        match finish.reason {
            FinishReason::Stop => Ok(finish.text),
            _ => Err("the model did not finish its answer".into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Suggestion {
    command: String,
    explanation: String,
}

fn suggest(provider: &dyn Provider, wish: &str) -> Result<Suggestion> {
    let text = json!({ "type": "string", "minLength": 1, "maxLength": 160 });
    let schema = json!({
        "type": "object",
        "properties": { "command": text, "explanation": text },
        "required": ["command", "explanation"],
        "additionalProperties": false,
    });
    let conversation = [
        ("system", "Answer with one POSIX shell command and a short explanation, as JSON."),
        ("user", "show the current folder"),
        ("assistant", r#"{"command": "pwd", "explanation": "Prints the working directory."}"#),
        ("user", wish),
    ];
    Ok(serde_json::from_str(&provider.answer(&conversation, schema)?)?)
}

fn main() -> Result<()> {
    let [_, model, wish] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: shell_command MODEL WISH".into());
    };
    let suggestion = suggest(&Local(Model::load(model)?), wish)?;
    println!("{}", serde_json::to_string_pretty(&suggestion)?);
    Ok(())
}
