//! Output that must match a schema or a grammar, through llguidance.

mod compiler;
mod faults;
mod forced;
mod numbers;
mod refusal;
mod schema;
mod source;

use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokTrie, TokenizerEnv};
use trefoil_text::Tokenizer;

pub(crate) use self::compiler::Compiler;
use self::refusal::refused;
use crate::types::Result;

/// How many of a reply's last tokens show how it spaces its JSON.
const STYLE_TOKENS: usize = 128;

struct Vocabulary(TokTrie);

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.0
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.0.greedy_tokenize(bytes)
    }

    /// Keeps llguidance from forcing tokens: the model chooses among all that fit.
    fn tokenize_is_canonical(&self) -> bool {
        false
    }
}

/// Follows one reply through its grammar.
pub(crate) struct Constrainer {
    matcher: Matcher,
    /// A twin for guessing. Plain clones share a lexer and its limits, which a guess could use up.
    scout: Option<Matcher>,
}

impl Clone for Constrainer {
    fn clone(&self) -> Self {
        Self::new(self.matcher.deep_clone())
    }
}

impl Constrainer {
    fn new(matcher: Matcher) -> Self {
        Self { matcher, scout: None }
    }

    /// The tokens that may come next, and are not `suppressed`.
    pub(crate) fn mask(&mut self, suppressed: &[u32]) -> Result<SimpleVob> {
        let mut mask = self.matcher.compute_mask_or_eos().map_err(refused)?;
        let len = mask.len();
        suppressed
            .iter()
            .filter(|&&id| (id as usize) < len)
            .for_each(|&id| mask.disallow_token(id));
        if mask.is_zero() {
            Err(refused("no token of this model fits the grammar"))
        } else {
            Ok(mask)
        }
    }

    /// The tokens that are all but certain to follow the `reply` so far.
    pub(crate) fn forced_tokens(&mut self, tokenizer: &Tokenizer, reply: &[u32]) -> Vec<u32> {
        let recent = tokenizer.decode(&reply[reply.len().saturating_sub(STYLE_TOKENS)..]);
        let scout = self.scout.get_or_insert_with(|| self.matcher.deep_clone());
        let text = forced::forced_text(scout, &recent);
        if text.is_empty() {
            return Vec::new();
        }
        // A digit takes whatever a tokenizer puts before a text, and joins no word.
        let ids = tokenizer.encode(&format!("0{text}")).unwrap_or_default();
        let len =
            |ids: &[u32]| ids.iter().map(|&id| tokenizer.token_bytes(id).len()).sum::<usize>();
        let mut endings = (1..ids.len()).map(|first| &ids[first..]);
        endings.find(|ids| len(ids) == text.len()).unwrap_or_default().to_vec()
    }

    pub(crate) fn accept(&mut self, id: u32) -> Result<()> {
        if let Some(scout) = &mut self.scout {
            // After an error it guesses nothing.
            let _ = scout.consume_token(id);
        }
        self.matcher.consume_token(id).map_err(refused)
    }
}
