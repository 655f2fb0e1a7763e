//! A random model with the shape of BitNet b1.58 2B-4T.

use std::env;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use half::f16;
use trefoil_files::AtomicFile;
use trefoil_gguf::{Metadata, TensorInfo, TensorType, Writer};

use super::random::Random;

/// Raise the number when the contents change, so that an older file is not reused.
const FILE_NAME: &str = "random-2b4t-1.gguf";
const ARCHITECTURE: &str = "bitnet-b1.58";

const LAYERS: usize = 30;
const WIDTH: usize = 2560;
const FFN: usize = 6912;
const HEADS: usize = 20;
const KV_HEADS: usize = 5;
const CONTEXT: usize = 4096;
const PLAIN_TOKENS: usize = 128_000;
const VOCABULARY: usize = 128_256;
/// The real model's share of zero weights.
const ZEROS: f64 = 0.42;
const EMBEDDING_DEVIATION: f64 = 0.05;

/// The random model in Cargo's target directory, which is written on first use.
pub(super) fn random_model() -> Result<PathBuf> {
    let program = env::current_exe()?;
    let target = program.ancestors().nth(2).context("cannot find the target directory")?;
    let path = target.join(FILE_NAME);
    if !path.exists() {
        eprintln!("writing a random model of 1.2 GB to {}", path.display());
        let mut file = AtomicFile::create(&path)?;
        write(BufWriter::new(&mut file)).with_context(|| path.display().to_string())?;
        file.commit()?;
    }
    Ok(path)
}

pub(super) fn directory() -> Vec<TensorInfo> {
    const KV: usize = WIDTH / HEADS * KV_HEADS;
    let layer: [(&str, &[usize]); 11] = [
        ("attn_norm", &[WIDTH]),
        ("attn_q", &[WIDTH, WIDTH]),
        ("attn_k", &[WIDTH, KV]),
        ("attn_v", &[WIDTH, KV]),
        ("attn_sub_norm", &[WIDTH]),
        ("attn_output", &[WIDTH, WIDTH]),
        ("ffn_norm", &[WIDTH]),
        ("ffn_gate", &[WIDTH, FFN]),
        ("ffn_up", &[WIDTH, FFN]),
        ("ffn_sub_norm", &[FFN]),
        ("ffn_down", &[FFN, WIDTH]),
    ];
    let mut tensors =
        vec![TensorInfo::new("token_embd.weight", TensorType::F16, [WIDTH, VOCABULARY])];
    for index in 0..LAYERS {
        tensors.extend(layer.map(|(name, shape)| {
            let ty = if shape.len() == 1 { TensorType::F32 } else { TensorType::I2_S };
            TensorInfo::new(format!("blk.{index}.{name}.weight"), ty, shape)
        }));
    }
    tensors.push(TensorInfo::new("output_norm.weight", TensorType::F32, [WIDTH]));
    tensors
}

/// The tokens and merges of a byte-level vocabulary: the bytes, then words by length.
fn vocabulary() -> (Vec<String>, Vec<String>) {
    // Byte-level BPE spells the bytes that do not print as the characters from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let glyph = |byte: u8| match byte {
        33..=126 | 161..=172 | 174.. => Some(char::from(byte)),
        _ => stand_ins.next(),
    };
    let mut tokens: Vec<_> = (0..=u8::MAX).filter_map(glyph).map(String::from).collect();
    let mut merges = Vec::new();
    let stems = [usize::from(b' ')].into_iter().chain(tokens.len()..);
    let words = stems.flat_map(|stem| ('a'..='z').map(move |letter| (stem, letter)));
    for (stem, letter) in words.take(PLAIN_TOKENS - tokens.len()) {
        merges.push(format!("{} {letter}", tokens[stem]));
        tokens.push(format!("{}{letter}", tokens[stem]));
    }
    tokens.extend(["<|begin_of_text|>", "<|end_of_text|>"].map(String::from));
    tokens.extend((tokens.len()..VOCABULARY).map(|id| format!("<|reserved_{id}|>")));
    (tokens, merges)
}

fn metadata() -> Metadata {
    const NORMAL: i32 = 1;
    const CONTROL: i32 = 3;

    let mut metadata = Metadata::default();
    metadata.set("general.architecture", ARCHITECTURE);
    metadata.set("general.name", "random weights in the shape of BitNet b1.58 2B-4T");
    for (key, value) in [
        ("vocab_size", VOCABULARY),
        ("context_length", CONTEXT),
        ("embedding_length", WIDTH),
        ("block_count", LAYERS),
        ("feed_forward_length", FFN),
        ("rope.dimension_count", WIDTH / HEADS),
        ("attention.head_count", HEADS),
        ("attention.head_count_kv", KV_HEADS),
    ] {
        metadata.set(format!("{ARCHITECTURE}.{key}"), value as u32);
    }
    metadata.set(format!("{ARCHITECTURE}.attention.layer_norm_rms_epsilon"), 1e-5f32);
    metadata.set(format!("{ARCHITECTURE}.rope.freq_base"), 500_000f32);
    metadata.set(format!("{ARCHITECTURE}.hidden_activation"), "relu2");

    let (tokens, merges) = vocabulary();
    let types = (0..VOCABULARY).map(|id| if id < PLAIN_TOKENS { NORMAL } else { CONTROL });
    metadata.set("tokenizer.ggml.model", "gpt2");
    metadata.set("tokenizer.ggml.pre", "llama-bpe");
    metadata.set("tokenizer.ggml.tokens", tokens);
    metadata.set("tokenizer.ggml.token_type", types.collect::<Vec<_>>());
    metadata.set("tokenizer.ggml.merges", merges);
    metadata.set("tokenizer.ggml.add_bos_token", true);
    metadata.set("tokenizer.ggml.bos_token_id", PLAIN_TOKENS as u32);
    metadata.set("tokenizer.ggml.eos_token_id", PLAIN_TOKENS as u32 + 1);
    metadata
}

/// 65,536 samples of a distribution of byte pairs, from which a gigabyte is drawn quickly.
struct Pool(Vec<[u8; 2]>);

impl Pool {
    fn new(mut sample: impl FnMut() -> u16) -> Self {
        Self((0..=u16::MAX).map(|_| sample().to_le_bytes()).collect())
    }

    /// `len` is a multiple of 8.
    fn draw(&self, len: usize, random: &mut Random) -> Vec<u8> {
        let mut bytes = vec![0; len];
        for word in bytes.as_chunks_mut::<8>().0 {
            let mut bits = random.bits();
            for pair in word.as_chunks_mut().0 {
                *pair = self.0[usize::from(bits as u16)];
                bits >>= 16;
            }
        }
        bytes
    }
}

fn write(out: impl Write) -> Result<()> {
    let mut random = Random(0);
    let gaussians = Pool::new(|| f16::from_f64(random.gaussian() * EMBEDDING_DEVIATION).to_bits());
    // I2_S codes are trit + 1. The weights are independent, so their order does not matter.
    let mut code = || if random.unit() < ZEROS { 1 } else { random.bits() as u16 & 2 };
    let codes = Pool::new(|| (0..8).fold(0, |codes, _| codes << 2 | code()));

    let tensors = directory();
    let mut writer = Writer::new(out, &metadata(), &tensors)?;
    for TensorInfo { name, ty, shape } in &tensors {
        let cols = shape[0];
        for _ in 0..shape.get(1).copied().unwrap_or(1) {
            let row = match ty {
                TensorType::F16 => gaussians.draw(cols * 2, &mut random),
                TensorType::I2_S => codes.draw(cols / 4, &mut random),
                _ => (0..cols).flat_map(|_| (0.5 + random.unit() as f32).to_le_bytes()).collect(),
            };
            writer.write_tensor(name, &row)?;
        }
        if *ty == TensorType::I2_S {
            let mut trailer = [0; 32];
            trailer[..4].copy_from_slice(&(1.2 / (cols as f32).sqrt()).to_le_bytes());
            writer.write_tensor(name, &trailer)?;
        }
    }
    writer.finish()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn tokens_are_distinct_and_each_merge_joins_two_into_a_third() {
        let (tokens, merges) = vocabulary();
        let known: HashSet<_> = tokens.iter().map(String::as_str).collect();
        assert_eq!((tokens.len(), known.len()), (128_256, 128_256));
        assert_eq!([&tokens[10], &tokens[32], &tokens[256]], ["Ċ", "Ġ", "Ġa"]);
        for merge in &merges {
            let (left, right) = merge.split_once(' ').unwrap();
            assert!([left, right, &merge.replace(' ', "")].iter().all(|it| known.contains(it)));
        }
    }
}
