//! The part of release 0.1.0's API that `cargo-semver-checks` cannot see: the types of fields,
//! arguments and results, traits from other crates, and all of the items that other crates define.
//!
//! A break stops this file from compiling. Add to it; to change a line is to break a program.

// Each type is spelled out in full, as a program would see it.
#![allow(clippy::type_complexity)]

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error as StdError;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, Instant};

#[cfg(feature = "async")]
use futures_util::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use trefoil::measure::{self, Bench, Perplexity, Speed};
use trefoil::receipt::{self, Failure, Level, Report, Verifier};
use trefoil::*;
use trefoil_kernels::{LutIndexError, lut_index};

/// Each type has the traits.
macro_rules! traits {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: () = {
            const fn has<T: $($bounds)+>() {}
            $(has::<$type>();)+
        };
    };
}

/// The struct, or that variant of the enum, has these fields, of exactly these types.
macro_rules! fields {
    ($type:ident $(:: $variant:ident)? { $($field:ident: $field_type:ty),+ $(,)? }) => {
        #[allow(irrefutable_let_patterns)]
        const _: fn($type) = |value| {
            if let $type $(:: $variant)? { $(ref $field,)+ .. } = value {
                // Unlike a reference, a pointer is not coerced to one of another type.
                $(let _: *const $field_type = &raw const *$field;)+
            }
        };
    };
}

/// Each expression has the type.
macro_rules! types {
    ($($item:expr => $type:ty;)+) => { $(const _: $type = $item;)+ };
}

// What `trefoil-kernels` and `trefoil-text` define.

traits!(Isa, UnknownIsa, LutIndexError, Message => Clone + Debug + PartialEq + Send + Sync);
traits!(Isa, UnknownIsa, LutIndexError, Message => Unpin + UnwindSafe + RefUnwindSafe + 'static);
traits!(Isa => Copy + Ord + Hash + Display + FromStr<Err = UnknownIsa>);
traits!(UnknownIsa => Eq + StdError);
traits!(LutIndexError => Copy + Eq + StdError);
traits!(Message => Default + Serialize + DeserializeOwned);

types! {
    lut_index => fn(usize, usize, usize, usize) -> Result<usize, LutIndexError>;
    LutIndexError::ZeroSized { block_bytes: 0_usize, elems_per_block: 0_usize } => LutIndexError;
    LutIndexError::OutsideBlock { elem_in_block: 0_usize, elems_per_block: 0_usize }
        => LutIndexError;
    LutIndexError::Overflow { block_idx: 0_usize, block_bytes: 0_usize } => LutIndexError;
    LutIndexError::PastTable { elem_in_block: 0_usize, block_bytes: 0_usize } => LutIndexError;

    Isa::Scalar.name() => &'static str;
    Isa::is_supported => fn(Isa) -> bool;
    Isa::best => fn() -> Isa;
    Isa::has_fma => fn() -> bool;
    || Isa::all().chain(Isa::supported()).collect() => fn() -> Vec<Isa>;

    Message::new => fn(&'static str, String) -> Message;
    Message::new => fn(String, &'static str) -> Message;
    [Message::system, Message::user, Message::assistant] => [fn(&'static str) -> Message; 3];
    [Message::system, Message::user, Message::assistant] => [fn(String) -> Message; 3];
}

fields!(Message {
    role: String,
    content: String,
    tool_calls: Option<Vec<Value>>,
    tool_call_id: Option<String>,
    name: Option<String>,
    reasoning_content: Option<String>,
});

#[test]
fn instruction_sets_keep_their_names_and_order() {
    let released = [
        (Isa::Scalar, "scalar"),
        (Isa::Avx2, "avx2"),
        (Isa::AvxVnni, "avxvnni"),
        (Isa::Avx512, "avx512"),
        (Isa::Avx512Vnni, "avx512vnni"),
        (Isa::Neon, "neon"),
        (Isa::NeonDotprod, "neon-dotprod"),
    ];
    assert!(released.is_sorted());
    for (isa, name) in released {
        assert_eq!((isa.name(), isa.to_string(), name.parse()), (name, name.to_owned(), Ok(isa)));
    }
}

#[test]
fn a_message_keeps_its_json() {
    let short = json!({"role": "user", "content": "Hello"});
    assert_eq!(serde_json::to_value(Message::user("Hello")).unwrap(), short);
    let full = json!({
        "role": "tool",
        "content": "Sunny",
        "tool_calls": [{"type": "function"}],
        "tool_call_id": "call_1",
        "name": "weather",
        "reasoning_content": "Look outside",
    });
    let message: Message = serde_json::from_value(full.clone()).unwrap();
    assert_eq!(serde_json::to_value(message).unwrap(), full);
}

// What `trefoil` defines.

traits!(Error => StdError);
traits!(Level, Failure => Display);
traits!(Generation => Iterator<Item = Result<Event, Error>>);
traits!(Conversation => From<Vec<Message>>);
traits!(Constraint, FinishReason, Sampling, Shape => Serialize + DeserializeOwned);
traits!(Info, TensorInfo, Receipt, Level, Failure, Report => Serialize);

types! {
    available_memory => fn() -> Option<usize>;
    receipt::ARITHMETIC_VERSION => u32;
    Constraint::MAX_BYTES => usize;
    ModelOptions::MAX_THREADS => usize;

    Model::load => fn(&'static str) -> Result<Model>;
    Model::load => fn(PathBuf) -> Result<Model>;
    Model::generate => fn(&Model, Request) -> Result<Generation>;
    Model::sequence => fn(&Model) -> Sequence;
    Model::warm_up => fn(&Model) -> Result<()>;
    Model::encode => fn(&Model, &Prompt) -> Result<Vec<u32>>;
    Model::tokenize => fn(&Model, &str) -> Result<Vec<u32>>;
    Model::detokenize => fn(&Model, &[u32]) -> String;
    Model::token_bytes => fn(&Model, u32) -> &[u8];
    Model::bos => fn(&Model) -> Option<u32>;
    Model::chat_template => fn(&Model) -> Option<&str>;
    Model::recommended_sampling => fn(&Model) -> Sampling;
    Model::context => fn(&Model) -> usize;
    Model::info => fn(&Model) -> Info;
    Model::sha256 => fn(&Model) -> &str;
    Model::stats => fn(&Model) -> Stats;
    LazyModel::get => fn(&LazyModel) -> Result<Model>;
    ModelOptions::load => fn(&ModelOptions, &'static Path) -> Result<Model>;
    ModelOptions::load => fn(&ModelOptions, String) -> Result<Model>;
    ModelOptions::load_bytes => fn(&ModelOptions, &str, Vec<u8>) -> Result<Model>;
    ModelOptions::load_bytes => fn(&ModelOptions, &str, &'static [u8; 4]) -> Result<Model>;
    ModelOptions::load_lazily => fn(&ModelOptions, &'static str) -> LazyModel;

    Request::new => fn(Prompt) -> Request;
    Request::text => fn(&'static str) -> Request;
    Request::text => fn(String) -> Request;
    Request::chat => fn(Vec<Message>) -> Request;
    Request::chat => fn(Conversation) -> Request;
    Request::max_tokens => fn(Request, usize) -> Request;
    Sampling::check => fn(&Sampling) -> Result<()>;
    Canceller::cancel => fn(&Canceller);
    Canceller::cancel_at => fn(&Canceller, Instant);
    Generation::canceller => fn(&Generation) -> Canceller;
    Generation::finish => fn(Generation) -> Result<Finish>;
    |reply| Box::new(reply.text())
        => fn(Generation) -> Box<dyn Iterator<Item = Result<String>> + Send>;
    FinishReason::name => fn(FinishReason) -> &'static str;
    Finish::receipt => fn(&Finish) -> Option<Receipt>;

    Sequence::ids => fn(&Sequence) -> &[u32];
    Sequence::logits => fn(&Sequence) -> Option<&[f32]>;
    Sequence::prefill => for<'a> fn(&'a mut Sequence, &[u32]) -> Result<&'a [f32]>;
    Sequence::step => fn(&mut Sequence, u32) -> Result<&[f32]>;
    Sequence::truncate => fn(&mut Sequence, usize);
    |sequence, ids, first, visit| sequence.append(ids, first, visit)
        => fn(&mut Sequence, &[u32], usize, &mut dyn FnMut(usize, &[f32])) -> Result<()>;
    |sequence, request, on_event| sequence.generate(request, on_event)
        => fn(&mut Sequence, Request, &mut dyn FnMut(Event)) -> Result<Finish>;

    Receipt::to_json => fn(&Receipt) -> String;
    |verifier, allow| verifier.allow_float(allow) => fn(Verifier, bool) -> Verifier;
    |verifier, model| verifier.replay_with(model)
        => for<'a> fn(Verifier<'a>, &'a Model) -> Verifier<'a>;
    |verifier, json| verifier.verify(json) => fn(&Verifier, &str) -> Result<Report>;

    |model, sequences, depth| Bench::new(model, sequences, depth)
        => fn(&Model, usize, usize) -> Result<Bench>;
    |bench, tokens| bench.prefill(tokens) => fn(&mut Bench, usize) -> Result<Speed>;
    |bench, tokens| bench.decode(tokens) => fn(&mut Bench, usize) -> Result<Speed>;
    |model, text, context, progress| measure::perplexity(model, text, context, progress)
        => fn(&Model, &str, usize, &mut dyn FnMut(Perplexity)) -> Result<Perplexity>;

    Constraint::JsonSchema => fn(Value) -> Constraint;
    Constraint::Lark => fn(String) -> Constraint;
    Template::Jinja => fn(String) -> Template;
    Prompt::Text => fn(String) -> Prompt;
    Prompt::Chat => fn(Conversation) -> Prompt;
    Prompt::Ids => fn(Vec<u32>) -> Prompt;
    Event::Text => fn(String) -> Event;
    Event::Logprobs => fn(Logprobs) -> Event;
    Event::Finish => fn(Box<Finish>) -> Event;
    [Error::Load, Error::Download, Error::Text]
        => [fn(Box<dyn StdError + Send + Sync>) -> Error; 3];
    Error::Constraint => fn(String) -> Error;
    Error::UnsupportedIsa => fn(Isa) -> Error;
    Error::System => fn(std::io::Error) -> Error;
}

#[cfg(feature = "async")]
types! {
    |model, request| Box::new(model.stream(request))
        => fn(&Model, Request) -> Box<dyn Stream<Item = Result<Event>> + Send + Unpin>;
}

fields!(Usage {
    prompt_tokens: usize,
    cached_tokens: usize,
    generated_tokens: usize,
    guessed_tokens: usize,
});
fields!(Timing {
    total: Duration,
    first_token: Duration,
    prefill_tokens_per_second: f64,
    tokens_per_second: f64,
});
fields!(Finish {
    reason: FinishReason,
    text: String,
    prompt_ids: Vec<u32>,
    token_ids: Vec<u32>,
    seed: u64,
    kernels: Vec<String>,
    usage: Usage,
    timing: Timing,
});
fields!(Request {
    prompt: Prompt,
    sampling: Sampling,
    max_tokens: Option<usize>,
    stop: Vec<String>,
    constraint: Option<Constraint>,
    logprobs: Option<usize>,
    receipt: bool,
    speculate: bool,
    deadline: Option<Instant>,
    canceller: Canceller,
});
fields!(Stats {
    running: usize,
    waiting: usize,
    cache_bytes: usize,
    prompt_tokens: u64,
    cached_tokens: u64,
    generated_tokens: u64,
    kernel_calls: Vec<(String, u64)>,
});
fields!(Shape {
    layers: usize,
    width: usize,
    ffn_width: usize,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    vocabulary: usize,
});
fields!(Info {
    path: String,
    architecture: String,
    shape: Shape,
    trained_context: usize,
    context: usize,
    repairs: Vec<String>,
    isa: String,
    threads: usize,
    kernels: Vec<String>,
    weight_bytes: usize,
    cache_bytes: usize,
    cache_budget_bytes: usize,
    metadata: Map<String, Value>,
    tensors: Vec<TensorInfo>,
});
fields!(TensorInfo { name: String, type_name: String, shape: Vec<usize>, bytes: usize });
fields!(Logprobs { id: u32, logprob: f32, top: Vec<(u32, f32)> });
fields!(Speed {
    tokens_per_second: f64,
    stages: Vec<(&'static str, Duration)>,
    kernels: BTreeSet<String>,
});
fields!(Perplexity { value: f64, tokens: usize, chunks_done: usize, chunks: usize });
fields!(ModelOptions {
    threads: Option<NonZeroUsize>,
    context: Option<usize>,
    isa: Option<Isa>,
    kernel: TernaryKernel,
    batch: NonZeroUsize,
    parallel: NonZeroUsize,
    max_waiting: usize,
    cache_bytes: Option<usize>,
    exact_head: bool,
    strict: bool,
    template: Template,
    tokenizer: Option<PathBuf>,
    kernel_config: Option<PathBuf>,
});
fields!(Conversation { messages: Vec<Message>, tools: Vec<Value>, variables: Map<String, Value> });
fields!(Failure { rule: &'static str, message: String });
fields!(Report {
    level: Option<Level>,
    failure: Option<Failure>,
    skipped: Option<String>,
    screen_misses: Vec<usize>,
});
fields!(Sampling {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repeat_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    logit_bias: BTreeMap<u32, f32>,
    seed: Option<u64>,
    choice: u32,
});
fields!(Event::Prefill { done: usize, total: usize });
fields!(Error::Invalid { name: &'static str, problem: String });
fields!(Error::NotQuantized { layer: usize, layout: &'static str });
fields!(Error::OutOfMemory {
    needed: usize,
    available: usize,
    context: usize,
    fitting_context: usize,
});
fields!(Error::PromptTooLong { tokens: usize, at_least: bool, context: usize });
fields!(Error::UnknownToken { id: u32, vocabulary: usize });
fields!(Error::NotFinite { place: String });
fields!(Error::Busy { waiting: usize });
