use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use trefoil::{Finish, Model, ModelOptions, Prompt, Request};
use trefoil_gguf::{Draft, Gguf};

pub(crate) const TINY: &str = "tiny/relu2-i2_s.gguf";
/// Six of its seven layers have a window of 21 positions.
pub(crate) const GEMMA: &str = "windowed/gemma3.gguf";
/// Six of its eight layers are recurrent.
pub(crate) const QWEN35: &str = "hybrid/qwen35.gguf";
pub(crate) const BONSAI: &str = "bonsai2/pq2_0.gguf";
pub(crate) const OPENING: &str = "It is a truth universally acknowledged, that";

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

pub(crate) fn options(change: impl FnOnce(&mut ModelOptions)) -> ModelOptions {
    let mut options = ModelOptions::default();
    change(&mut options);
    options
}

pub(crate) fn load(name: &str, change: impl FnOnce(&mut ModelOptions)) -> Model {
    options(change).load(fixture(name)).unwrap()
}

pub(crate) fn tiny() -> Model {
    load(TINY, |_| {})
}

/// A copy of a GGUF fixture with something changed.
pub(crate) fn edited(name: &str, change: impl FnOnce(&mut Draft)) -> Vec<u8> {
    let mut draft = Draft::from(&Gguf::open(fixture(name)).unwrap());
    change(&mut draft);
    draft.to_bytes().unwrap().to_vec()
}

pub(crate) fn non_zero(count: usize) -> NonZeroUsize {
    NonZeroUsize::new(count).unwrap()
}

pub(crate) fn read_ids(name: &str) -> Vec<u32> {
    std::fs::read_to_string(fixture(name))
        .unwrap()
        .split_whitespace()
        .map(|id| id.parse().unwrap())
        .collect()
}

pub(crate) fn heldout() -> String {
    std::fs::read_to_string(fixture("tiny/heldout.txt")).unwrap()
}

/// Every position's logits, one after another.
pub(crate) fn logits(model: &Model, ids: &[u32]) -> Vec<f32> {
    let mut all = Vec::new();
    model.sequence().append(ids, 0, |_, row| all.extend_from_slice(row)).unwrap();
    all
}

pub(crate) fn bits(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

pub(crate) fn sampled(ids: &[u32], seed: u64, tokens: usize) -> Request {
    let mut request = Request::new(Prompt::Ids(ids.to_vec())).max_tokens(tokens);
    request.sampling.temperature = 0.8;
    request.sampling.seed = Some(seed);
    request
}

pub(crate) fn run(model: &Model, request: Request) -> Finish {
    model.generate(request).unwrap().finish().unwrap()
}

pub(crate) const EMBEDDERS: [&str; 7] = [
    "bert",
    "bert-cls",
    "nomic-bert",
    "qwen3-embedding",
    "gemma-embedding",
    "bitnet-qwen3",
    "bitnet-gemma3",
];
pub(crate) const RERANKERS: [&str; 2] = ["bert-reranker", "qwen3-reranker"];

/// The folder of an embedder or a reranker.
pub(crate) fn retriever(name: &str, change: impl FnOnce(&mut ModelOptions)) -> Model {
    load(&format!("retrieval/{name}-hf"), change)
}

/// Texts in several scripts. The last takes more than one page.
pub(crate) fn texts() -> Vec<String> {
    serde_json::from_slice(&std::fs::read(fixture("retrieval/texts.json")).unwrap()).unwrap()
}
