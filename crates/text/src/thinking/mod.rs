//! The thought with which a reasoning model may begin its reply.

mod splitter;

pub use self::splitter::{Said, ThoughtSplitter};

/// Enough for a tag and its line breaks, at a byte a token.
const TAIL_TOKENS: usize = 32;

/// How a model marks its thoughts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `<think>…</think>`
    Think,
    /// `[THINK]…[/THINK]`
    Mistral,
    /// `<|channel>thought\n…<channel|>`
    Gemma,
    /// gpt-oss's messages, each with a header that names its channel. Thoughts are `analysis`.
    Harmony,
}

impl Style {
    /// The tags that open and close a thought.
    pub fn tags(self) -> [&'static str; 2] {
        match self {
            Self::Think => ["<think>", "</think>"],
            Self::Mistral => ["[THINK]", "[/THINK]"],
            Self::Gemma => ["<|channel>thought", "<channel|>"],
            Self::Harmony => ["<|channel|>analysis<|message|>", "<|end|>"],
        }
    }

    fn of_template(source: &str) -> Option<Self> {
        let signs = [
            ("<|channel|>", Self::Harmony),
            ("<channel|>", Self::Gemma),
            ("[THINK]", Self::Mistral),
            ("think>", Self::Think),
        ];
        signs.into_iter().find(|(sign, _)| source.contains(sign)).map(|(_, style)| style)
    }
}

/// Whether a reply starts with a thought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Thinking {
    /// The template knows no thoughts, or has closed one to turn thinking off.
    Never,
    /// If the reply starts with the opening tag.
    Possible(Style),
    /// The prompt ends with the opening tag, so the reply has only the closing one.
    Begun(Style),
}

impl Thinking {
    /// How a reply starts after `prompt`, which the source `template` laid out.
    pub fn after<'a>(
        template: Option<&str>,
        prompt: &[u32],
        token_bytes: impl Fn(u32) -> &'a [u8],
    ) -> Self {
        let Some(style) = template.and_then(Style::of_template) else { return Self::Never };
        let tail = &prompt[prompt.len().saturating_sub(TAIL_TOKENS)..];
        let tail: Vec<u8> = tail.iter().flat_map(|&id| token_bytes(id)).copied().collect();
        let ends_with = |tag: &str| tail.trim_ascii_end().ends_with(tag.as_bytes());
        let [open, close] = style.tags();
        let before_answer = if style == Style::Harmony { "<|message|>" } else { close };
        if ends_with(open) {
            Self::Begun(style)
        } else if ends_with(before_answer) {
            Self::Never
        } else {
            Self::Possible(style)
        }
    }

    /// How a reply starts that goes on from `text`, the start of the assistant's turn.
    pub fn within(template: Option<&str>, text: &str) -> Self {
        let style = template.and_then(Style::of_template).filter(|style| {
            let [open, close] = style.tags();
            text.rsplit_once(open).is_some_and(|(_, thought)| !thought.contains(close))
        });
        style.map_or(Self::Never, Self::Begun)
    }

    /// The style of a thought, if there can be one.
    pub fn style(self) -> Option<Style> {
        match self {
            Self::Never => None,
            Self::Possible(style) | Self::Begun(style) => Some(style),
        }
    }

    /// For a grammar in llguidance's Lark: an expression for the thought, and the rules that it
    /// needs. A thought is any text up to the first closing tag.
    pub fn grammar(self) -> (String, String) {
        let Some(style) = self.style() else { return Default::default() };
        let [open, close] = style.tags();
        let after_thought = match style {
            Style::Harmony => r#""<|start|>assistant""#,
            _ => r"/\n{1,2}/?",
        };
        let expression = match self {
            Self::Begun(_) => "thought".to_owned(),
            _ => format!(r#"("{open}" thought)?"#),
        };
        let rules = format!(
            "thought: text_and_think_end {after_thought}\n\
             text_and_think_end[lazy]: /(.|\\n)*/ \"{close}\"\n"
        );
        (expression, rules)
    }

    /// For such a grammar: what comes between the thought and an answer.
    pub fn before_answer(self) -> &'static str {
        if self.style() == Some(Style::Harmony) { r#""<|channel|>final<|message|>""# } else { "" }
    }
}
