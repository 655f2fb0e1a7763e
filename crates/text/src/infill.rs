//! The prompt with which a code model fills in the middle of a text.

use crate::error::Error;
use crate::tokenizer::Tokenizer;

/// Each family's markers before the prefix, the suffix and the middle.
const MARKERS: [[&str; 3]; 6] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<fim-prefix>", "<fim-suffix>", "<fim-middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ["<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"],
    ["▁<PRE>", "▁<SUF>", "▁<MID>"],
];
/// Those before a repository's name, and before each of its files.
const REPOSITORY_MARKERS: [[&str; 2]; 2] =
    [["<|repo_name|>", "<|file_sep|>"], ["<repo_name>", "<file_sep>"]];
/// What else shows that the middle is over.
const ENDS: [&str; 4] = ["<|fim_pad|>", "<fim_pad>", "<|file_separator|>", "▁<EOT>"];

/// A gap in a text. The names of special tokens stay text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Infill {
    /// What comes before the gap.
    pub prefix: String,
    /// What comes after it.
    pub suffix: String,
    /// Other files that may help: each one's name and text.
    pub files: Vec<(String, String)>,
}

impl Infill {
    /// The gap between these.
    pub fn new(prefix: impl Into<String>, suffix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), suffix: suffix.into(), files: Vec::new() }
    }
}

impl Tokenizer {
    fn first_known<const N: usize>(&self, families: &[[&str; N]]) -> Option<[u32; N]> {
        families.iter().find_map(|names| {
            let ids: Option<Vec<_>> = names.iter().map(|name| self.token_id(name)).collect();
            ids?.try_into().ok()
        })
    }

    /// The prompt's ids, without BOS. `None` if the vocabulary has no markers for it.
    pub fn encode_infill(&self, infill: &Infill) -> Result<Option<Vec<u32>>, Error> {
        let Some([prefix, suffix, middle]) = self.first_known(&MARKERS) else { return Ok(None) };
        let repository = self.first_known(&REPOSITORY_MARKERS).filter(|_| !infill.files.is_empty());
        let separator = repository.map(|[_, separator]| separator);
        let mut ids = Vec::new();
        let mut add = |marker: Option<u32>, text: &str| {
            self.encode(text).map(|text| ids.extend(marker.into_iter().chain(text)))
        };
        if let Some([repository, _]) = repository {
            add(Some(repository), "project\n")?;
        }
        for (name, text) in &infill.files {
            add(separator, &format!("{name}\n{text}"))?;
        }
        if separator.is_some() {
            add(separator, "current\n")?;
        }
        add(Some(prefix), &infill.prefix)?;
        add(Some(suffix), &infill.suffix)?;
        add(Some(middle), "")?;
        Ok(Some(ids))
    }

    /// The names of the markers at which a model's middle is over, though its text is not.
    pub fn infill_ends(&self) -> impl Iterator<Item = String> {
        let starts = MARKERS.iter().map(|[prefix, ..]| prefix);
        let names = REPOSITORY_MARKERS.as_flattened().iter().chain(&ENDS).chain(starts);
        let ids = names.filter_map(|name| self.token_id(name));
        ids.map(|id| String::from_utf8_lossy(self.token_bytes(id)).into_owned())
    }
}
