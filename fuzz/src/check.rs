//! Runs whatever loads. Any panic, on any thread, is a finding.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use fastrand::Rng;
use libfuzzer_sys::Corpus;
use trefoil::receipt::{Level, Verifier};
use trefoil::{
    EmbedRequest, Error, Isa, Message, Model, ModelOptions, Prompt, Request, RerankRequest,
    TernaryKernel,
};
use trefoil_convert::{Conversion, Target};
use trefoil_load::{LoadOptions, Source};

use crate::{one_in, pick};

/// The longest refusal that is still a message, and not a copy of the file.
const MAX_MESSAGE_BYTES: usize = 2000;
/// Room for the longest prompt here, and for more than a page of the cache.
const MAX_CONTEXT: usize = 256;
const MAX_KEPT_TIME: Duration = Duration::from_millis(400);

/// The source of all choices that an input leaves open, so that a finding repeats.
pub fn choices(input: &[u8]) -> Rng {
    let fnv = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Rng::with_seed(input.iter().step_by(3).fold(input.len() as u64, fnv))
}

/// A refusal is one or two short lines, and cannot steer a terminal.
pub fn refusal(error: impl Display) {
    let message = error.to_string();
    let steers = message.contains(|c: char| c.is_control() && c != '\n');
    let is_short = message.lines().count() <= 2 && message.len() <= MAX_MESSAGE_BYTES;
    assert!(is_short && !steers, "unfit for a terminal: {message:?}");
}

/// The value, or `None` after a proper refusal.
pub fn outcome<T>(result: trefoil::Result<T>) -> Option<T> {
    assert!(!matches!(result, Err(Error::Internal)));
    result.map_err(refusal).ok()
}

/// One thread, and any instruction set and batch.
pub fn options(rng: &mut Rng) -> ModelOptions {
    let mut options = ModelOptions::default();
    options.threads = Some(NonZeroUsize::MIN);
    options.isa = Some(pick(rng, &Isa::supported().collect::<Vec<_>>()));
    options.batch = NonZeroUsize::new(pick(rng, &[3, 16, 256])).unwrap();
    options.cache_bytes = Some(64 << 20);
    options
}

/// Token ids: usually a few, and now and then enough for the kernels that take large batches.
pub fn ids(rng: &mut Rng, model: &Model) -> Vec<u32> {
    let most = if one_in(rng, 8) { MAX_CONTEXT / 2 + 8 } else { 6 };
    let vocabulary = model.info().shape.vocabulary as u32;
    (0..rng.usize(1..=most.min(model.context()))).map(|_| rng.u32(..vocabulary)).collect()
}

/// Loads a model, and makes it reply. The reply's receipt must replay, even on another instruction
/// set, and a conversion of the model must load.
///
/// An input that is slow, such as a template that runs out of fuel, is not kept for more edits.
pub fn model(rng: &mut Rng, source: &Source) -> Corpus {
    let start = Instant::now();
    load_and_run(rng, source);
    if start.elapsed() < MAX_KEPT_TIME { Corpus::Keep } else { Corpus::Reject }
}

fn load_and_run(rng: &mut Rng, source: &Source) {
    let load = |options: ModelOptions| match source {
        Source::Path(path) => options.load(path),
        Source::Bytes { name, bytes } => options.load_bytes(name, bytes.clone()),
    };
    let mut first = options(rng);
    if one_in(rng, 12) {
        first.kernel = pick(rng, &[TernaryKernel::I2s, TernaryKernel::Tl1, TernaryKernel::Tl2]);
    }
    let kernel = first.kernel;
    let model = outcome(load(first));
    if one_in(rng, 6) {
        convert(source, pick(rng, &Target::ALL), model.is_some());
    }
    let Some(model) = model else { return };

    let ids = ids(rng, &model);
    if let Some(logits) = outcome(model.sequence().prefill(&ids).map(<[f32]>::to_vec)) {
        assert!(logits.iter().all(|logit| logit.is_finite()));
    }
    let Some(receipt) = reply(rng, &model).or_else(|| retrieve(&model)) else { return };
    let mut second = options(rng);
    second.kernel = kernel;
    let other = if one_in(rng, 4) { load(second).unwrap() } else { model };
    let report = Verifier::default().allow_float(true).replay_with(&other).verify(&receipt);
    if let Some(report) = outcome(report) {
        assert_eq!(report.level, Some(Level::Replay), "{report:?}");
    }
}

/// Returns the receipt, if there was a reply.
fn reply(rng: &mut Rng, model: &Model) -> Option<String> {
    let prompt = match model.chat_template().is_some() && rng.bool() {
        true => Prompt::Chat(vec![Message::new("system", "a"), Message::new("user", "the")].into()),
        false => Prompt::Text(pick(rng, &["", "the hat the", " 12 é\n</s>"]).to_owned()),
    };
    // A template may write any amount, and a model may claim any context.
    outcome(model.encode(&prompt)).filter(|ids| ids.len() <= MAX_CONTEXT)?;
    let mut request = Request::new(prompt).max_tokens(3);
    request.sampling = model.recommended_sampling();
    request.sampling.seed = Some(rng.u64(..));
    request.receipt = true;
    request.logprobs = one_in(rng, 4).then_some(2);
    let finish = outcome(outcome(model.generate(request))?.finish())?;
    Some(finish.receipt()?.to_json())
}

/// The same, for an embedder or a reranker.
fn retrieve(model: &Model) -> Option<String> {
    let mut texts = EmbedRequest::new(["the hat"]);
    let mut pairs = RerankRequest::new("the", ["hat"]);
    texts.receipt = true;
    pairs.receipt = true;
    let embedded = outcome(model.embed(texts)).and_then(|it| it.receipt());
    Some(embedded.or_else(|| outcome(model.rerank(pairs))?.receipt())?.to_json())
}

fn convert(source: &Source, target: Target, loads: bool) {
    let options = LoadOptions::default();
    let mut file = Vec::new();
    match Conversion::new(source, &options, target).and_then(|it| it.write(&mut file, |_| {})) {
        Ok(_) if loads => {
            let converted = Source::Bytes { name: "converted".into(), bytes: file.into() };
            trefoil_load::load(&converted, &options).expect("a converted model loads");
        }
        Ok(_) => {}
        Err(error) => refusal(error),
    }
}
