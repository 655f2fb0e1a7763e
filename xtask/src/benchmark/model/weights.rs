//! Random weights, of sizes that keep a deep model's activations finite.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use half::f16;
use trefoil_gguf::{Metadata, TensorInfo, TensorType, Writer};

use crate::benchmark::random::Random;

/// BitNet 2B-4T's share of zero weights.
const ZEROS: f64 = 0.42;
const EMBEDDING_DEVIATION: f64 = 0.05;
/// The bytes of the 128 two-bit codes that share a scale in Bonsai.
const GROUP_BYTES: usize = 32;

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

/// Writes a GGUF file. A tensor gets the same weights in Q2_0 as in PQ2_0.
pub(super) fn write(out: impl Write, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<()> {
    let mut random = Random(0);
    let gaussians = Pool::new(|| f16::from_f64(random.gaussian() * EMBEDDING_DEVIATION).to_bits());
    // A code is its trit + 1. The weights are independent, so their order does not matter.
    let mut code = || if random.unit() < ZEROS { 1 } else { random.bits() as u16 & 2 };
    let codes = Pool::new(|| (0..8).fold(0, |codes, _| codes << 2 | code()));

    let mut writer = Writer::new(out, metadata, tensors)?;
    for TensorInfo { name, ty, shape } in tensors {
        let cols = shape[0];
        let scale = 1.2 / (cols as f32).sqrt();
        for _ in 0..shape[1..].iter().product() {
            let row = match ty {
                TensorType::F16 => gaussians.draw(cols * 2, &mut random),
                TensorType::I2_S => codes.draw(cols / 4, &mut random),
                TensorType::Q2_0 | TensorType::PQ2_0 => {
                    scaled_blocks(*ty, &codes.draw(cols / 4, &mut random), scale, &mut random)
                }
                TensorType::Q4_K | TensorType::Q6_K => {
                    // Large embeddings keep tokens apart, so that they choose different experts.
                    let deviation = if name == "token_embd.weight" { 4.0 } else { scale };
                    (0..cols / 256).flat_map(|_| k_block(*ty, deviation, &mut random)).collect()
                }
                _ => {
                    let range = float_range(name, scale);
                    (0..cols).flat_map(|_| random.within(&range).to_le_bytes()).collect()
                }
            };
            writer.write_tensor(name, &row)?;
        }
        if *ty == TensorType::I2_S {
            let mut trailer = [0; 32];
            trailer[..4].copy_from_slice(&scale.to_le_bytes());
            writer.write_tensor(name, &trailer)?;
        }
    }
    writer.finish()?;
    Ok(())
}

/// Gives each group of codes a scale near `scale`. Q2_0 has two blocks a group, and repeats it.
fn scaled_blocks(ty: TensorType, codes: &[u8], scale: f32, random: &mut Random) -> Vec<u8> {
    let block_bytes = if ty == TensorType::Q2_0 { GROUP_BYTES / 2 } else { GROUP_BYTES };
    let mut row = Vec::with_capacity(2 * codes.len());
    for group in codes.chunks(GROUP_BYTES) {
        let scale = f16::from_f32(scale * random.within(&(0.6..1.4)));
        for block in group.chunks(block_bytes) {
            row.extend_from_slice(&scale.to_le_bytes());
            row.extend_from_slice(block);
        }
    }
    row
}

/// A block of Q4_K or Q6_K, whose weights have a mean near 0 and about this deviation.
fn k_block(ty: TensorType, deviation: f32, random: &mut Random) -> Vec<u8> {
    let (_, len) = ty.block().expect("a K-quant has blocks");
    let mut block = Vec::with_capacity(len + 8);
    while block.len() < len {
        block.extend(random.bits().to_le_bytes());
    }
    block.truncate(len);
    let bytes_of = |value: f32| f16::from_f32(value).to_le_bytes();
    if ty == TensorType::Q4_K {
        // Every small scale and minimum is 63, and the codes' mean is 7.5.
        let scale = deviation / (63.0 * 4.6);
        block[..4].copy_from_slice([bytes_of(scale), bytes_of(7.5 * scale)].as_flattened());
        block[4..16].fill(0xff);
    } else {
        block[208..].copy_from_slice(&bytes_of(deviation / (74.0 * 18.5)));
    }
    block
}

/// Where an F32 tensor's values lie. A matrix's are of the size `scale`.
fn float_range(name: &str, scale: f32) -> Range<f32> {
    match name {
        _ if name.ends_with("norm.weight") => 0.5..1.5,
        // DeltaNet's state must decay, and slowly enough to matter.
        _ if name.ends_with("ssm_a") => -1.0..-0.05,
        _ if name.ends_with("ssm_dt.bias") => -4.0..0.0,
        _ => -scale..scale,
    }
}

#[cfg(test)]
mod tests {
    use trefoil_gguf::Gguf;

    use super::*;

    /// In both types a block is an f16 scale, then four codes a byte from the low bits up.
    fn weights_in(ty: TensorType, block_bytes: usize) -> Vec<f32> {
        let mut file = Vec::new();
        write(&mut file, &Metadata::default(), &[TensorInfo::new("w", ty, [512, 3])]).unwrap();
        let file = Gguf::from_bytes(file.into()).unwrap();
        let mut weights = Vec::new();
        for block in file.tensors()[0].data.chunks(block_bytes) {
            let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
            for byte in &block[2..] {
                let codes = [0, 2, 4, 6].map(|shift| byte >> shift & 3);
                assert!(!codes.contains(&3));
                weights.extend(codes.map(|code| (f32::from(code) - 1.0) * scale));
            }
        }
        weights
    }

    #[test]
    fn a_peers_q2_0_holds_the_weights_of_our_pq2_0() {
        let ours = weights_in(TensorType::PQ2_0, 34);
        assert_eq!(ours, weights_in(TensorType::Q2_0, 18));
        let zeros = ours.iter().filter(|&&weight| weight == 0.0).count();
        assert!((550..750).contains(&zeros), "{zeros} of {}", ours.len());
    }
}
