//! Chat templates, rendered as `transformers` renders them.

mod builtin;
mod mask;
mod message;
mod tojson;

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use regex_automata::meta::Regex;
use serde_json::{Map, Value};

pub use self::builtin::{BITNET_TEMPLATE, LLAMA3_TEMPLATE, is_broken_bitnet_template};
use self::mask::Mask;
pub use self::message::{Chat, Message};
use crate::{Error, Tokenizer};

/// The longest text that a template may produce.
pub const MAX_RENDERED_BYTES: usize = 32 << 20;
/// The most steps that a template may take. A step is an instruction, or 64 bytes of data made,
/// so this bounds its memory too.
const FUEL: u64 = 5_000_000;
/// The deepest that a template may recurse, in minijinja's units; a macro call costs several.
const MAX_RECURSION: usize = 200;
/// Without an extension, so that minijinja escapes nothing.
const NAME: &str = "template";

/// A compiled Jinja chat template.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    environment: Environment<'static>,
    source: String,
    bos_token: String,
    eos_token: String,
}

impl ChatTemplate {
    /// Compiles a template. `bos_token` and `eos_token` are those tokens' names, or empty.
    pub fn new(source: &str, bos_token: &str, eos_token: &str) -> Result<Self, Error> {
        let invalid = |error| Error::InvalidTemplate(describe(&error));
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build();
        let mut environment = Environment::new();
        environment.set_syntax(syntax.map_err(invalid)?);
        environment.set_debug(false);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(MAX_RECURSION);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson::tojson);
        environment.add_test("iterable", is_iterable);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_template_owned(NAME, plain_jinja(source)).map_err(invalid)?;
        Ok(Self {
            environment,
            source: source.to_owned(),
            bos_token: bos_token.to_owned(),
            eos_token: eos_token.to_owned(),
        })
    }

    /// The template's text, as it was given.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt as text, to show or to measure. Use [`Self::encode`] for its ids:
    /// in a string, a template's markers look just like a user's.
    pub fn render(&self, chat: &Chat) -> Result<String, Error> {
        self.run(chat.to_variables())
    }

    /// The prompt's ids, in which only the template's own markers are control tokens.
    ///
    /// As in `transformers`, they start with BOS only if the template writes it.
    pub fn encode(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<Vec<u32>, Error> {
        let variables = chat.to_variables();
        let masked = Mask::new(tokenizer, &self.source).variables(&variables);
        let is_innocent = masked == variables;
        let text = self.run(variables)?;
        let controls = if is_innocent {
            tokenizer.find_controls(&text)
        } else {
            mask::template_controls(tokenizer, &text, &self.run(masked)?)?
        };
        tokenizer.encode_with_controls(&text, controls)
    }

    fn run(&self, mut variables: Map<String, Value>) -> Result<String, Error> {
        variables.insert("bos_token".into(), self.bos_token.as_str().into());
        variables.insert("eos_token".into(), self.eos_token.as_str().into());
        let mut output = BoundedOutput(Vec::new());
        self.environment
            .get_template(NAME)
            .and_then(|template| template.render_captured_to(Serde(&variables), &mut output))
            .map_err(|error| Error::Render(describe(&error)))?;
        String::from_utf8(output.0).map_err(|error| Error::Render(error.to_string()))
    }
}

/// Reads line ends as Python's Jinja does, and turns `{% generation %}`, which only marks the
/// assistant's text for training, into a block that always runs.
fn plain_jinja(source: &str) -> String {
    let source = source.trim_start_matches('\u{FEFF}');
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tags = Regex::new(r"\{%[-+]?[ \t\n]*(end)?generation[ \t\n]*[-+]?%\}");
    let (mut plain, mut copied) = (String::new(), 0);
    for tag in tags.expect("the pattern is valid").find_iter(&source) {
        plain.push_str(&source[copied..tag.start()]);
        let closed = source[tag.range()].replace("endgeneration", "endif");
        plain.push_str(&closed.replace("generation", "if true"));
        copied = tag.end();
    }
    plain + &source[copied..]
}

/// The innermost error, in one line.
fn describe(mut error: &minijinja::Error) -> String {
    while let Some(inner) = std::error::Error::source(error).and_then(|e| e.downcast_ref()) {
        error = inner;
    }
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("it ran for more than {FUEL} steps"),
        (ErrorKind::WriteFailure, _) => format!("it wrote more than {MAX_RENDERED_BYTES} bytes"),
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    };
    match error.line() {
        Some(line) => format!("{cause} (line {line})"),
        None => cause,
    }
}

/// minijinja can iterate over `none` and Python cannot, which templates rely on for `tools`.
fn is_iterable(value: &minijinja::Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn raise_exception(message: String) -> Result<String, minijinja::Error> {
    Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now())
        .or_else(|error| raise_exception(format!("strftime_now: {error}")))
}

struct BoundedOutput(Vec<u8>);

impl io::Write for BoundedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_RENDERED_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
