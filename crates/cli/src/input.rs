//! The files that users type or save, and their limits.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::IgnoredAny;
use serde_json::Value;
use trefoil::Template;
use trefoil_files::{Lines, read_clean_text, read_text};
use trefoil_text::ChatTemplate;

use crate::error::usage;

/// The largest prompt, text, list of ids, receipt or saved chat.
pub(crate) const MAX_INPUT_BYTES: u64 = 16 << 20;
/// The largest schema or template. Parsed, either can take a hundred times its size.
const MAX_SOURCE_BYTES: u64 = 1 << 20;
/// The most characters of a bad word that a message repeats.
const MAX_QUOTED_CHARS: usize = 40;

static IS_STDIN_TAKEN: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_standard_input(path: &Path) -> bool {
    ["-", "/dev/stdin", "/dev/fd/0"].iter().any(|name| path.as_os_str() == *name)
}

/// Gives standard input to one reader. A second would find it empty, and not know why.
fn claim(path: &Path) -> Result<&Path> {
    match is_standard_input(path) && IS_STDIN_TAKEN.swap(true, Relaxed) {
        true => Err(usage("another flag reads standard input already; give one of them a file")),
        false => Ok(path),
    }
}

/// A text with its line ends as they are.
pub(crate) fn exact_text(path: &Path) -> Result<String> {
    Ok(read_text(claim(path)?, MAX_INPUT_BYTES)?)
}

/// A text without what editors add.
pub(crate) fn clean_text(path: &Path) -> Result<String> {
    clean_text_within(path, MAX_INPUT_BYTES)
}

pub(crate) fn clean_text_within(path: &Path, max_bytes: u64) -> Result<String> {
    Ok(read_clean_text(claim(path)?, max_bytes)?)
}

/// A text to put before a message. CR alone ends a line too, which `--prompt-file` keeps as it is.
pub(crate) fn attachment(path: &Path) -> Result<String> {
    Ok(trefoil_files::clean_text(&exact_text(path)?.replace("\r\n", "\n").replace('\r', "\n")))
}

/// What is piped in, unless that is nothing, or a flag has read it.
pub(crate) fn piped_text() -> Result<Option<String>> {
    let text = (!IS_STDIN_TAKEN.load(Relaxed)).then(|| attachment(Path::new("-"))).transpose()?;
    Ok(text.filter(|text| !text.is_empty()))
}

/// `None` for a pipe.
pub(crate) fn size(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(|about| about.is_file()).map(|about| about.len())
}

pub(crate) fn lines(path: &Path, max_bytes: usize) -> Result<Lines> {
    Ok(Lines::open(claim(path)?, max_bytes)?)
}

/// Several texts as one message, with a blank line between them.
pub(crate) fn joined(texts: impl IntoIterator<Item = String>) -> Option<String> {
    texts.into_iter().reduce(|all, text| {
        let gap = if all.is_empty() || text.is_empty() { "" } else { "\n\n" };
        all + gap + &text
    })
}

/// Token ids, separated by white space or commas, in any brackets.
pub(crate) fn ids(path: &Path) -> Result<Vec<u32>> {
    let separates = |character: char| character.is_whitespace() || ",[]()".contains(character);
    let mut ids = Vec::new();
    for (line, number) in clean_text(path)?.lines().zip(1..) {
        for word in line.split(separates).filter(|word| !word.is_empty()) {
            ids.push(word.parse().map_err(|_| {
                let word: String = word.chars().take(MAX_QUOTED_CHARS).collect();
                anyhow!(
                    "{}: line {number}: {word:?} is not a token id; give whole numbers, separated \
                     by spaces or commas",
                    path.display()
                )
            })?);
        }
    }
    if ids.is_empty() {
        bail!("{}: holds no token ids", path.display());
    }
    Ok(ids)
}

/// What `--template` names.
pub(crate) fn template(choice: &Path) -> Result<Template> {
    let name = choice.display();
    let source = match choice.to_str() {
        Some("auto") => return Ok(Template::Auto),
        Some("raw") => return Ok(Template::Raw),
        Some("llama3-chat") => return Ok(Template::Llama3),
        _ if choice.exists() || choice.as_os_str() == "-" => {
            read_clean_text(claim(choice)?, MAX_SOURCE_BYTES)?
        }
        _ => return Err(usage(format!("{name} is not auto, raw, llama3-chat or a file"))),
    };
    ensure!(
        serde_json::from_str::<IgnoredAny>(&source).is_err(),
        "{name}: is JSON, not Jinja; save the text of its \"chat_template\" to a file of its own"
    );
    ChatTemplate::new(&source, "", "").with_context(|| name.to_string())?;
    // Any text is valid Jinja, and the wrong file would silently take the prompt's place.
    ensure!(
        source.contains("messages") && (source.contains("{{") || source.contains("{%")),
        "{name}: is not a chat template: it must be Jinja that lays out `messages`"
    );
    Ok(Template::Jinja(source))
}

/// A JSON Schema: in a file or, if it starts with a brace, in the flag itself.
pub(crate) fn schema(path: &Path) -> Result<Value> {
    let text = match path.to_str().filter(|it| it.trim_start().starts_with('{') && !path.exists()) {
        Some(inline) => inline.to_owned(),
        None => read_clean_text(claim(path)?, MAX_SOURCE_BYTES)?,
    };
    let schema: Value = serde_json::from_str(&text)
        .with_context(|| format!("{}: is not valid JSON", path.display()))?;
    ensure!(
        schema.is_object() || schema.is_boolean(),
        "{}: is not a JSON Schema, which is an object such as {{\"type\": \"string\"}}",
        path.display()
    );
    Ok(schema)
}
