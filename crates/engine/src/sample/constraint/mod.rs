//! Output that must match a schema or a grammar, through llguidance.

mod forced;
mod numbers;
mod refusal;
mod source;

use std::sync::{Arc, Mutex};
use std::thread;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{SimpleVob, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};
use serde_json::json;
use trefoil_load::Checkpoint;
use trefoil_text::Tokenizer;

use self::refusal::refused;
use crate::types::sync::lock;
use crate::types::{Constraint, Error, Result};

/// The whitespace allowed between JSON tokens. Without a limit, a model can pad forever.
const JSON_WHITESPACE: &str = r"[\x20\x0A]{1,16}";

/// Constraints that need more stack take turns, so that many at once cannot exhaust memory.
const SMALL_STACK: usize = 32 << 20;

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

/// Compiles constraints for one model's vocabulary.
pub(crate) struct Compiler {
    factory: ParserFactory,
    turn: Mutex<()>,
}

impl Compiler {
    pub(crate) fn new(model: &Checkpoint, stops: &[u32]) -> Result<Self> {
        let tokenizer = &model.text.tokenizer;
        let &first_stop =
            stops.first().ok_or_else(|| refused("the model has no token that ends a reply"))?;
        let spell = |id| {
            let is_control = tokenizer.is_hidden(id) || stops.contains(&id);
            [
                is_control.then_some(TokTrie::SPECIAL_TOKEN_MARKER).as_slice(),
                tokenizer.token_bytes(id),
            ]
            .concat()
        };
        let size = model.vocabulary as u32;
        let words: Vec<_> = (0..size).map(spell).collect();
        // llguidance asserts its limits on a vocabulary, such as the length of a token.
        let trie =
            std::panic::catch_unwind(|| TokTrie::from(&TokRxInfo::new(size, first_stop), &words))
                .map_err(|_| {
                refused("the model's vocabulary is beyond the limits of the grammar engine")
            })?;
        let environment: TokEnv = Arc::new(Vocabulary(trie.with_eos_tokens(stops)));
        let mut factory = ParserFactory::new_simple(&environment).map_err(refused)?;
        factory.quiet();
        Ok(Self { factory, turn: Mutex::new(()) })
    }

    pub(crate) fn compile(&self, constraint: &Constraint) -> Result<Constrainer> {
        let stack = source::check(constraint)?;
        let _turn = (stack > SMALL_STACK).then(|| lock(&self.turn));
        let builder = thread::Builder::new().name("trefoil-grammar".to_owned()).stack_size(stack);
        thread::scope(|scope| {
            let compiling = builder.spawn_scoped(scope, || self.compile_here(constraint));
            compiling.map_err(Error::System)?.join().unwrap_or(Err(Error::Internal))
        })
    }

    fn compile_here(&self, constraint: &Constraint) -> Result<Constrainer> {
        let grammar = match constraint.clone() {
            Constraint::JsonSchema(mut schema) => {
                if let Some(keywords) = schema.as_object_mut() {
                    keywords.insert(
                        "x-guidance".to_owned(),
                        json!({ "whitespace_pattern": JSON_WHITESPACE }),
                    );
                }
                TopLevelGrammar::from_json_schema(schema)
            }
            Constraint::Lark(grammar) => TopLevelGrammar::from_lark(grammar),
        };
        let mut matcher = Matcher::new(self.factory.create_parser(grammar));
        // A warning means that part of the schema would not be enforced.
        match matcher.get_error().or_else(|| matcher.grammar_warnings().pop()) {
            Some(problem) => Err(refused(problem)),
            None => Ok(Constrainer { matcher, scout: None }),
        }
    }
}

/// Follows one reply through its grammar.
pub(crate) struct Constrainer {
    matcher: Matcher,
    /// A twin for guessing. Plain clones share a lexer and its limits, which a guess could use up.
    scout: Option<Matcher>,
}

impl Constrainer {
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
