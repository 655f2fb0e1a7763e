//! Values as JSON, Python and Gemma 4 write them. Templates mix the three.

use serde_json::{Map, Value};

use super::cursor::{Cursor, Fault, Read};
use super::is_of_name;

/// What Gemma 4 puts on both sides of a string. Nothing inside is escaped.
pub(super) const GEMMA_QUOTE: &str = "<|\"|>";
/// Well within what a template takes back.
const MAX_DEPTH: usize = 100;

/// The value that is all of `text`.
pub(super) fn parse(text: &str) -> Option<Value> {
    let mut cursor = Cursor { rest: text, is_last: true };
    cursor.literal(0).ok().filter(|_| cursor.rest.trim().is_empty())
}

impl Cursor<'_> {
    pub(super) fn literal(&mut self, depth: usize) -> Read<Value> {
        if depth > MAX_DEPTH {
            return Err(Fault::Malformed);
        }
        if let Some(text) = self.string(|_| Ok(true))? {
            return Ok(text.into());
        }
        if self.sees("{")? {
            return self.object(depth).map(Value::Object);
        }
        for (start, end) in [("[", "]"), ("(", ")")] {
            if self.eat(start)? {
                return self.list(end, |it| it.literal(depth + 1)).map(Value::Array);
            }
        }
        match self.word(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))? {
            "True" => Ok(true.into()),
            "False" => Ok(false.into()),
            "None" => Ok(Value::Null),
            word => serde_json::from_str(word).map_err(|_| Fault::Malformed),
        }
    }

    /// Its keys need no quotes.
    pub(super) fn object(&mut self, depth: usize) -> Read<Map<String, Value>> {
        self.expect("{")?;
        let members = self.list("}", |it| {
            let key = match it.string(|_| Ok(true))? {
                Some(key) => key,
                None => it.word(|c| is_of_name(c) || c == ' ')?.trim_end().to_owned(),
            };
            it.expect(":")?;
            Ok((key, it.literal(depth + 1)?))
        });
        members.map(Map::from_iter)
    }

    /// A string, if one comes next. It ends at the first quote after which comes what `follows`
    /// looks for, since LFM2's templates escape nothing.
    pub(super) fn string(&mut self, follows: impl Fn(Self) -> Read<bool>) -> Read<Option<String>> {
        if self.eat(GEMMA_QUOTE)? {
            return Ok(Some(self.until(GEMMA_QUOTE)?.to_owned()));
        }
        for quote in ["\"", "'"] {
            if self.eat(quote)? {
                let text = self.rest;
                let body = self.until_followed(quote, |after| {
                    let before = &text[..text.len() - after.rest.len() - quote.len()];
                    let backslashes = before.len() - before.trim_end_matches('\\').len();
                    Ok(backslashes.is_multiple_of(2) && follows(after)?)
                })?;
                return Ok(Some(unescape(body, quote).unwrap_or_else(|| body.to_owned())));
            }
        }
        Ok(None)
    }
}

/// `None` if the body shows that its writer escapes nothing.
fn unescape(body: &str, quote: &str) -> Option<String> {
    // Python's escapes are spelled as JSON's, for serde to undo.
    let mut json = String::from('"');
    let mut chars = body.chars();
    while let Some(c) = chars.next() {
        match c {
            '\n' => return None,
            _ if quote.starts_with(c) => return None,
            '"' => json.push_str("\\\""),
            '\\' => match chars.next()? {
                '\'' => json.push('\''),
                'x' => json.push_str("\\u00"),
                known if "\"\\/bfnrtu".contains(known) => json.extend(['\\', known]),
                other => json.extend(['\\', '\\', other]),
            },
            '\t' => json.push_str("\\t"),
            _ => json.push(c),
        }
    }
    json.push('"');
    serde_json::from_str(&json).ok()
}
