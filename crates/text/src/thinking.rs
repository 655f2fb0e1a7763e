//! The thought with which a reasoning model may begin its reply.

/// The tag that opens a thought.
pub const THINK: &str = "<think>";
/// The tag that closes it.
pub const THINK_END: &str = "</think>";
/// Defines `thought` for a grammar in llguidance's Lark: any text up to the first closing tag, and
/// the line breaks after that.
pub const THOUGHT_RULES: &str = r#"thought: text_and_think_end /\n{1,2}/?
text_and_think_end[lazy]: /(.|\n)*/ "</think>"
"#;

/// Enough for a tag and its line breaks, at a byte a token.
const TAIL_TOKENS: usize = 16;

/// Whether a reply starts with a thought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thinking {
    /// The template knows no thoughts, or has closed one to turn thinking off.
    Never,
    /// If the reply starts with `<think>`.
    Possible,
    /// The prompt ends with `<think>`, so the reply has only the closing tag.
    Begun,
}

impl Thinking {
    /// How a reply starts after `prompt`, which the source `template` laid out.
    pub fn after<'a>(
        template: Option<&str>,
        prompt: &[u32],
        token_bytes: impl Fn(u32) -> &'a [u8],
    ) -> Self {
        if !template.is_some_and(|source| source.contains("think>")) {
            return Self::Never;
        }
        let tail = &prompt[prompt.len().saturating_sub(TAIL_TOKENS)..];
        let tail: Vec<u8> = tail.iter().flat_map(|&id| token_bytes(id)).copied().collect();
        match tail.trim_ascii_end() {
            tail if tail.ends_with(THINK.as_bytes()) => Self::Begun,
            tail if tail.ends_with(THINK_END.as_bytes()) => Self::Never,
            _ => Self::Possible,
        }
    }
}
