//! The same bits on every CPU. These tests also run under emulators, so they are short and read
//! no files.

use std::num::NonZeroUsize;

use sha2::{Digest, Sha256};
use trefoil::{EmbedRequest, Isa, Model, ModelOptions, Prompt, Request};

const TINY: &[u8] = include_bytes!("../../../fixtures/tiny/relu2-i2_s.gguf");
const TINY_IDS: &str = include_str!("../../../fixtures/tiny/tokens.txt");
const QWEN3: &[u8] = include_bytes!("../../../fixtures/random/yarn.gguf");
const QWEN3_IDS: &str = include_str!("../../../fixtures/random/tokens.txt");
const BONSAI: &[u8] = include_bytes!("../../../fixtures/bonsai2/ptq1_0.gguf");
/// Between them: MXFP4, sinks, each kind of routing, the soft cap and the short convolution.
const FAMILIES: [&[u8]; 3] = [
    include_bytes!("../../../fixtures/families/gpt-oss-mxfp4.gguf"),
    include_bytes!("../../../fixtures/families/gemma4-moe.gguf"),
    include_bytes!("../../../fixtures/families/lfm2moe.gguf"),
];
/// Between them: LayerNorm, both GELUs, a window on both sides, and projections after pooling.
const EMBEDDERS: [&[u8]; 2] = [
    include_bytes!("../../../fixtures/retrieval/bert.gguf"),
    include_bytes!("../../../fixtures/retrieval/gemma-embedding.gguf"),
];

fn load(gguf: &'static [u8], isa: Isa) -> Model {
    let mut options = ModelOptions::default();
    options.isa = Some(isa);
    options.threads = NonZeroUsize::new(2);
    options.load_bytes("fixture", gguf).unwrap()
}

fn ids(text: &str, count: usize) -> Vec<u32> {
    text.split_whitespace().take(count).map(|id| id.parse().unwrap()).collect()
}

/// Hashes the logits of a batch and of two single steps after it.
fn digest(model: &Model, ids: &[u32]) -> String {
    let mut sequence = model.sequence();
    let mut hash = Sha256::new();
    let (batch, steps) = ids.split_at(ids.len() - 2);
    for ids in [batch, &steps[..1], &steps[1..]] {
        sequence.append(ids, 0, |_, logits| hash.update(bytemuck::cast_slice(logits))).unwrap();
    }
    hex(hash)
}

fn hex(hash: Sha256) -> String {
    hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn embeddings_have_their_recorded_digests_on_every_isa() {
    let texts = ["Crème brûlée in 東京", "It is a truth universally acknowledged, that"];
    for isa in Isa::supported() {
        let found = EMBEDDERS.map(|file| {
            let vectors = load(file, isa).embed(EmbedRequest::new(texts)).unwrap().vectors;
            hex(Sha256::new_with_prefix(bytemuck::cast_slice(&vectors.concat())))
        });
        assert_eq!(
            found,
            ["b47af74974a1764e8f3d4da2d4160cf4", "ebe4aa9f23cb60410154e6c33dff18a1"],
            "{isa}"
        );
    }
}

/// A change here changes users' results: see `ARITHMETIC_VERSION`.
#[test]
fn logits_have_their_recorded_digests_on_every_isa() {
    for isa in Isa::supported() {
        let found = [
            digest(&load(TINY, isa), &ids(TINY_IDS, 40)),
            digest(&load(QWEN3, isa), &ids(QWEN3_IDS, 40)),
            digest(&load(BONSAI, isa), &ids(TINY_IDS, 20)),
        ];
        assert_eq!(
            found,
            [
                "03630e3df813d9d7cb0b623bca040f9c",
                "9d2e1bb719120855cd4c7c5a99b5a32c",
                "d4236d4999549d3d116bff496b944639"
            ],
            "{isa}"
        );
        let found = FAMILIES.map(|file| digest(&load(file, isa), &ids(QWEN3_IDS, 24)));
        assert_eq!(
            found,
            [
                "7102e9b3cd8426169f143025a06ac30b",
                "d4a94f414b9a4f9fa5febed6b2366c5e",
                "99052cc86e5b5603b07c6f72f1eccc55"
            ],
            "{isa}"
        );
    }
}

#[test]
fn a_seed_draws_its_recorded_tokens_on_every_isa() {
    for isa in Isa::supported() {
        let mut request = Request::new(Prompt::Ids(ids(TINY_IDS, 8))).max_tokens(12);
        request.sampling.temperature = 0.8;
        request.sampling.seed = Some(7);
        let finish = load(TINY, isa).generate(request).unwrap().finish().unwrap();
        assert_eq!(
            finish.token_ids,
            [375, 848, 282, 433, 269, 912, 1030, 284, 458, 16, 1740, 375],
            "{isa}"
        );
        // Only GEMMs multiply matrices.
        let isa = if isa == Isa::NeonI8mm { Isa::NeonDotprod } else { isa };
        assert!(finish.kernels.contains(&format!("i2s_gemv_{isa}")), "{:?}", finish.kernels);
    }
}
