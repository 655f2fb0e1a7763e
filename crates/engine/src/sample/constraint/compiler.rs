//! Compiling constraints, of which one can take a second and hundreds of megabytes.

use std::sync::{Arc, Mutex};
use std::thread;

use flume::RecvTimeoutError;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};
use trefoil_load::Checkpoint;

use super::faults::{self, Fault};
use super::refusal::refused;
use super::{Constrainer, Vocabulary, source};
use crate::types::permits::{Interruption, POLL, Permit, Permits};
use crate::types::sync::lock;
use crate::types::{Constraint, Error, Result};

/// The whitespace allowed between JSON tokens. Without a limit, a model can pad forever.
const JSON_WHITESPACE: &str = r"[\x20\x0A]{1,16}";
/// A constraint that needs more stack is a large one.
const SMALL_STACK: usize = 32 << 20;

/// Compiles constraints for one model's vocabulary.
pub(crate) struct Compiler {
    factory: Arc<ParserFactory>,
    /// For small constraints and for large ones, so that the small never wait long.
    lanes: [Arc<Lane>; 2],
}

/// Compiles one constraint at a time.
struct Lane {
    turn: Permits,
    /// An agent sends the same tools with every request.
    latest: Mutex<Option<(Constraint, Matcher)>>,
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
        let lane = || Arc::new(Lane { turn: Permits::new(1), latest: Mutex::default() });
        Ok(Self { factory: Arc::new(factory), lanes: [lane(), lane()] })
    }

    fn lane(&self, stack: usize) -> &Arc<Lane> {
        &self.lanes[usize::from(stack > SMALL_STACK)]
    }

    pub(crate) fn compile(
        &self,
        constraint: &Constraint,
        interruption: Interruption,
    ) -> Result<Constrainer> {
        let stack = source::stack_for(constraint)?;
        let lane = Arc::clone(self.lane(stack));
        if let Some(known) = lane.known(constraint) {
            return Ok(known);
        }
        let turn = lane.turn.take(interruption)?;
        let factory = Arc::clone(&self.factory);
        let constraint = constraint.clone();
        on_own_thread(stack, turn, interruption, move || {
            if let Some(known) = lane.known(&constraint) {
                return Ok(known);
            }
            let matcher =
                compile(&factory, &constraint).map_err(|it| explained(it, &constraint))?;
            *lock(&lane.latest) = Some((constraint, matcher.deep_clone()));
            Ok(Constrainer::new(matcher))
        })?
    }

    /// Each schema without what cannot be enforced, and the first such thing in it.
    pub(crate) fn loosen(
        &self,
        schemas: Vec<Value>,
        interruption: Interruption,
    ) -> Result<Vec<(Value, Option<Fault>)>> {
        let stack = source::stack_for(&Constraint::JsonSchema(schemas.clone().into()))?;
        let turn = self.lane(stack).turn.take(interruption)?;
        on_own_thread(stack, turn, interruption, || {
            schemas.into_iter().map(faults::loosen).collect()
        })
    }
}

impl Lane {
    fn known(&self, constraint: &Constraint) -> Option<Constrainer> {
        let latest = lock(&self.latest);
        let (_, matcher) = latest.as_ref().filter(|(known, _)| known == constraint)?;
        Some(Constrainer::new(matcher.deep_clone()))
    }
}

/// llguidance cannot be stopped. After an interruption the work ends by itself, and keeps its turn
/// until then, so abandoned requests never pile up threads.
fn on_own_thread<T: Send + 'static>(
    stack: usize,
    turn: Permit,
    interruption: Interruption,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, result) = flume::bounded(1);
    let builder = thread::Builder::new().name("trefoil-grammar".to_owned()).stack_size(stack);
    let spawned = builder.spawn(move || {
        let _turn = turn;
        let _ = sender.send(work());
    });
    spawned.map_err(Error::System)?;
    loop {
        match (result.recv_timeout(POLL), interruption()) {
            (Ok(result), _) => return Ok(result),
            (Err(RecvTimeoutError::Disconnected), _) => return Err(Error::Internal),
            (_, Some(reason)) => return Err(Error::Interrupted(reason)),
            (_, None) => {}
        }
    }
}

fn compile(factory: &ParserFactory, constraint: &Constraint) -> Result<Matcher> {
    let grammar = match source::tidied(constraint)? {
        Constraint::JsonSchema(mut schema) => {
            if let Some(keywords) = schema.as_object_mut() {
                let style = json!({ "whitespace_pattern": JSON_WHITESPACE });
                keywords.insert("x-guidance".to_owned(), style);
            }
            TopLevelGrammar::from_json_schema(schema)
        }
        Constraint::Lark(grammar) => TopLevelGrammar::from_lark(grammar),
    };
    let mut matcher = Matcher::new(factory.create_parser(grammar));
    // A warning means that part of the schema would not be enforced.
    match matcher.get_error().or_else(|| matcher.grammar_warnings().pop()) {
        Some(problem) => Err(refused(problem)),
        None => Ok(matcher),
    }
}

/// llguidance does not say where in a schema it gave up.
fn explained(error: Error, constraint: &Constraint) -> Error {
    let fault = source::schemas(constraint).into_iter().find_map(|it| faults::loosen(it).1);
    fault.map_or(error, refused)
}
