//! Telling a template's control tokens from those that users' text spells.
//!
//! Cleaning the messages beforehand is not enough: a template trims, cuts and joins them, which
//! can assemble a marker from harmless parts. So a conversation is rendered twice: as it is, and
//! with the punctuation of markers (`<`, `|`, `>`) masked in all users' text, byte for byte.
//! The first rendering gives the text. The markers that survive in the second are the template's.

use ahash::AHashSet;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::tokenizer::{Occurrence, Tokenizer};

/// Roles from which a template may build a marker, as in `'<|' + role + '|>'`.
const STANDARD_ROLES: [&str; 6] = ["system", "developer", "user", "assistant", "tool", "ipython"];
/// The longest tag that is kept for a template to look for.
const MAX_TAG_BYTES: usize = 64;

pub(super) struct Mask<'a> {
    /// The names of all control tokens, in lower case, one on each line.
    markers: String,
    /// The characters that are masked. Every marker has at least one.
    punctuation: AHashSet<char>,
    /// Tags such as `</think>` that the template may look for in a message, and no marker holds.
    tags: AHashSet<&'a str>,
    /// What replaces a character of 1, 2, 3 or 4 bytes.
    stand_ins: [char; 4],
}

impl<'a> Mask<'a> {
    pub(super) fn new(tokenizer: &'a Tokenizer, source: &'a str) -> Self {
        let markers: Vec<_> = tokenizer.control_names().collect();
        let mut punctuation = AHashSet::new();
        for marker in &markers {
            // `_-/ ` stay unmasked: templates look for keys and commands such as `/no_think`.
            let is_wordlike = |c: &char| c.is_alphanumeric() || "_-/ ".contains(*c);
            let mut own = marker.chars().filter(|c| !is_wordlike(c));
            punctuation.extend(own.next().or(marker.chars().next()));
            punctuation.extend(own);
        }
        let mut tags: AHashSet<_> = tags_in(source).collect();
        tags.retain(|tag| tokenizer.find_controls(tag).is_empty());
        for tag in markers.iter().flat_map(|marker| tags_in(marker)) {
            tags.remove(tag);
        }
        let stand_ins = ["~^`#", "¬¦¤¶", "∎∴∵∷", "🂠🂡🂢🂣"].map(|choices| {
            let free = choices.chars().find(|c| !punctuation.contains(c));
            free.unwrap_or('\0')
        });
        Self { markers: markers.join("\n").to_lowercase(), punctuation, tags, stand_ins }
    }

    /// Their names stay, since a template can only look those up.
    pub(super) fn variables(&self, variables: &Map<String, Value>) -> Map<String, Value> {
        variables.iter().map(|(name, it)| (name.clone(), self.field(name, it))).collect()
    }

    fn field(&self, key: &str, value: &Value) -> Value {
        match value.as_str() {
            Some(role) if key == "role" => self.role(role).into(),
            _ => self.value(value),
        }
    }

    fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, it)| (self.text(key), self.field(key, it))).collect()
            }
            other => other.clone(),
        }
    }

    /// A template may put `<|` and `|>` around a role, so one such as `eot_id` is masked whole.
    fn role(&self, role: &str) -> String {
        if STANDARD_ROLES.contains(&role) || !self.markers.contains(&role.trim().to_lowercase()) {
            return self.text(role);
        }
        role.chars().map(|c| self.stand_in(c)).collect()
    }

    fn text(&self, mut text: &str) -> String {
        let mut masked = String::with_capacity(text.len());
        while let Some(c) = text.chars().next() {
            let len = if let Some(tag) = leading_tag(text).filter(|tag| self.tags.contains(tag)) {
                masked.push_str(tag);
                tag.len()
            } else {
                let is_punctuation = self.punctuation.contains(&c);
                masked.push(if is_punctuation { self.stand_in(c) } else { c });
                c.len_utf8()
            };
            text = &text[len..];
        }
        masked
    }

    fn stand_in(&self, c: char) -> char {
        self.stand_ins[c.len_utf8() - 1]
    }
}

pub(super) fn tags_in(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(['<', '[']).filter_map(|(at, _)| leading_tag(&text[at..]))
}

/// The `<tag>` or `[tag]` with which a text starts.
pub(super) fn leading_tag(text: &str) -> Option<&str> {
    if !text.starts_with(['<', '[']) {
        return None;
    }
    let mut inner = text.bytes().take(MAX_TAG_BYTES).skip(1);
    let end = 1 + inner.position(|byte| b"<>[]".contains(&byte))?;
    text[end..].starts_with(['>', ']']).then(|| &text[..=end])
}

/// The control tokens in `text` that the template wrote, given the masked rendering.
pub(super) fn template_controls(
    tokenizer: &Tokenizer,
    text: &str,
    masked: &str,
) -> Result<Vec<Occurrence>, Error> {
    let own = tokenizer.find_controls(masked);
    let is_in_place = |c: &Occurrence| text.get(c.range.clone()) == masked.get(c.range.clone());
    if text.len() == masked.len() && own.iter().all(is_in_place) {
        return Ok(own);
    }
    // The template acted on masked punctuation, and the renderings differ in layout.
    // That is harmless if the real one has no marker beyond the template's.
    let all = tokenizer.find_controls(text);
    if all.iter().map(|c| c.id).eq(own.iter().map(|c| c.id)) {
        return Ok(all);
    }
    Err(Error::Render(
        "it rewrites messages so that its control tokens cannot be told from their text; \
         remove the names of control tokens from the messages"
            .into(),
    ))
}
