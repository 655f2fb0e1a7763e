//! The tokens and merges of a `tokenizer.json`, read without copying them.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::error::Error;
use crate::tokenizer::model::{Merge, parse_merge};

/// A string that is borrowed from the file unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

/// `"left right"` in older files, `["left", "right"]` in newer ones.
pub(super) enum MergeJson<'a> {
    Joined(Cow<'a, str>),
    Pair(Cow<'a, str>, Cow<'a, str>),
}

impl MergeJson<'_> {
    pub(super) fn parts(&self) -> Result<Merge<'_>, Error> {
        match self {
            Self::Joined(both) => parse_merge(both),
            Self::Pair(left, right) => Ok((left, right)),
        }
    }
}

// Derived as `untagged`, this would format an error for each merge of the second form.
impl<'de: 'a, 'a> Deserialize<'de> for MergeJson<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = MergeJson<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a merge: a string or a pair of strings")
    }

    fn visit_borrowed_str<E>(self, both: &'de str) -> Result<Self::Value, E> {
        Ok(MergeJson::Joined(both.into()))
    }

    fn visit_str<E>(self, both: &str) -> Result<Self::Value, E> {
        Ok(MergeJson::Joined(both.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Self::Value, A::Error> {
        let (Text(left), Text(right)) = Deserialize::deserialize(SeqAccessDeserializer::new(pair))?;
        Ok(MergeJson::Pair(left, right))
    }
}
