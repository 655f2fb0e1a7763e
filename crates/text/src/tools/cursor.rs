//! Reading text of which more may yet arrive.

use serde_json::{Deserializer, Value};

/// Why a text gave no call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// What follows may still make it one.
    Cut,
    /// Nothing can.
    Malformed,
}

pub(super) type Read<T> = Result<T, Fault>;

/// Every method gives [`Fault::Cut`] if more text could change its answer. So a call is read alike
/// wherever its text was cut into pieces.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub(crate) rest: &'a str,
    /// No more text will come.
    pub(crate) is_last: bool,
}

impl<'a> Cursor<'a> {
    /// Skips whitespace and `tag`, if that comes next.
    pub(super) fn eat(&mut self, tag: &str) -> Read<bool> {
        let text = self.rest.trim_start();
        match text.strip_prefix(tag) {
            Some(rest) => self.rest = rest,
            None if !self.is_last && tag.starts_with(text) => return Err(Fault::Cut),
            None => return Ok(false),
        }
        Ok(true)
    }

    /// Whether `tag` comes next. It works on a copy, and so skips nothing.
    pub(super) fn sees(mut self, tag: &str) -> Read<bool> {
        self.eat(tag)
    }

    pub(super) fn expect(&mut self, tag: &str) -> Read<()> {
        self.eat(tag)?.then_some(()).ok_or(Fault::Malformed)
    }

    /// A call's closing tag, which models leave out at the end of a reply.
    pub(super) fn close(&mut self, tag: &str) -> Read<()> {
        if self.is_last && self.rest.trim().is_empty() { Ok(()) } else { self.expect(tag) }
    }

    /// After any whitespace, one or more characters of a kind.
    pub(super) fn word(&mut self, belongs: impl Fn(char) -> bool) -> Read<&'a str> {
        let text = self.rest.trim_start();
        let len = text.find(|c| !belongs(c)).or(self.is_last.then_some(text.len()));
        let (word, rest) = text.split_at(len.ok_or(Fault::Cut)?);
        self.rest = rest;
        if word.is_empty() { Err(Fault::Malformed) } else { Ok(word) }
    }

    /// The text before the next `tag`, which is skipped.
    pub(super) fn until(&mut self, tag: &str) -> Read<&'a str> {
        self.until_followed(tag, |_| Ok(true))
    }

    /// The same, for the first `tag` after which comes what `follows` looks for.
    pub(super) fn until_followed(
        &mut self,
        tag: &str,
        follows: impl Fn(Self) -> Read<bool>,
    ) -> Read<&'a str> {
        let text = self.rest;
        for (at, _) in text.match_indices(tag) {
            self.rest = &text[at + tag.len()..];
            if follows(*self)? {
                return Ok(&text[..at]);
            }
        }
        Err(Fault::Cut)
    }

    /// A JSON object or list.
    pub(super) fn json(&mut self) -> Read<Value> {
        if !(self.sees("{")? || self.sees("[")?) {
            return Err(Fault::Malformed);
        }
        let mut values = Deserializer::from_str(self.rest).into_iter();
        let value = values.next().ok_or(Fault::Cut)?;
        let value = value.map_err(|it| if it.is_eof() { Fault::Cut } else { Fault::Malformed })?;
        self.rest = &self.rest[values.byte_offset()..];
        Ok(value)
    }

    /// Items with commas between them, and then `end`.
    pub(super) fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Read<T>,
    ) -> Read<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end)? {
            items.push(item(self)?);
            if !self.sees(end)? {
                self.expect(",")?;
            }
        }
        Ok(items)
    }
}
