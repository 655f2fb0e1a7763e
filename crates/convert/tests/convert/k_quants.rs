//! Rounding to the K-quants and to their fallbacks, as the engine's decoders read it back.

use trefoil_convert::{ConvertError, Refusal, Target};
use trefoil_gguf::{Draft, Tensor, TensorType};

use crate::support::*;

/// A type, and a tensor that gets it.
struct Case {
    ty: TensorType,
    target: Target,
    tensor: &'static str,
    /// The weights that share a scale.
    group: usize,
    bits: i32,
    has_minimum: bool,
    /// The squared error of `llama-quantize` b9222 on `bell`, over the weights' energy.
    llama_cpp: f64,
    /// Of our bytes for `bell`. It changes only if the search does.
    digest: u64,
}

const UP: &str = "blk.0.ffn_up.weight";
/// Its rows are a block of 256, and one of 32.
const DOWN: &str = "blk.0.ffn_down.weight";

#[rustfmt::skip]
const CASES: [Case; 5] = {
    use {Target::*, TensorType::*};
    [
        Case { ty: Q4_K, target: Q4KM, tensor: UP, group: 32, bits: 4, has_minimum: true,
               llama_cpp: 4.973e-3, digest: 0x9428_0fc6_9378_37f6 },
        Case { ty: Q5_K, target: Q5KM, tensor: UP, group: 32, bits: 5, has_minimum: true,
               llama_cpp: 1.280e-3, digest: 0x50cb_b50b_f3d8_9118 },
        Case { ty: Q6_K, target: Q6K, tensor: UP, group: 16, bits: 6, has_minimum: false,
               llama_cpp: 3.086e-4, digest: 0x2705_e221_af2b_e922 },
        Case { ty: Q5_0, target: Q4KM, tensor: DOWN, group: 32, bits: 5, has_minimum: false,
               llama_cpp: 1.765e-3, digest: 0x6307_2d1a_b7e7_d59a },
        Case { ty: Q5_1, target: Q5KM, tensor: DOWN, group: 32, bits: 5, has_minimum: true,
               llama_cpp: 1.403e-3, digest: 0xe3bd_9f1d_4444_3387 },
    ]
};

impl Case {
    /// Converts a model in which only this tensor has `weight`.
    fn try_encode(&self, weight: impl Fn(usize) -> f32) -> Result<Tensor, ConvertError> {
        let mut model = Draft::from(&convert(&wide_llama(2, 288, |_| 0.0), self.target).gguf());
        let tensor = model.tensor_mut(self.tensor).unwrap();
        tensor.ty = TensorType::F32;
        tensor.data = (0..256 * 288).flat_map(|at| weight(at).to_le_bytes()).collect();
        let gguf = try_convert(&in_memory(&model), self.target)?.gguf();
        let tensor = gguf.tensor(self.tensor).unwrap();
        assert_eq!(tensor.ty, self.ty);
        Ok(tensor.clone())
    }

    /// The weights as they are read back, and as they were.
    fn round_trip(&self, weight: impl Fn(usize) -> f32) -> (Vec<f32>, Vec<f32>) {
        let found = decoded(&self.try_encode(&weight).unwrap());
        let exact = (0..found.len()).map(weight).collect();
        (found, exact)
    }

    /// Rounds to levels that span each group, with scales that cost no precision.
    fn plainly_rounded(&self, weights: &[f32]) -> Vec<f32> {
        let levels = (1 << self.bits) as f32;
        let round = |group: &[f32]| {
            let low = group.iter().copied().fold(f32::MAX, f32::min);
            let high = group.iter().copied().fold(f32::MIN, f32::max);
            let extreme = if high > -low { high } else { low };
            let (start, step) = match self.has_minimum {
                true => (low, (high - low) / (levels - 1.0)),
                false => (extreme, -2.0 * extreme / levels),
            };
            let level = |weight: f32| ((weight - start) / step).round().min(levels - 1.0);
            Vec::from_iter(group.iter().map(|&weight| start + step * level(weight)))
        };
        weights.chunks(self.group).flat_map(round).collect()
    }
}

/// Nearly normal, with a deviation of 1/64, and made of integers so that no CPU differs.
fn bell(at: usize) -> f32 {
    let uniform = |draw: u64| {
        let mut bits = (12 * at as u64 + draw + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 48) as i32
    };
    ((0..12).map(uniform).sum::<i32>() - 6 * 65535) as f32 / (64 << 16) as f32
}

#[test]
fn the_error_is_below_plain_roundings_and_llama_cpps_and_near_the_limit() {
    for case in CASES {
        let (found, exact) = case.round_trip(bell);
        let error = squared_error(&found, &exact) / energy(&exact);
        let plain = squared_error(&case.plainly_rounded(&exact), &exact) / energy(&exact);
        let what = format!("{}: {error}, plain {plain}", case.ty);
        assert!(error < plain && error < case.llama_cpp, "{what}");
        // Shannon's bound is 4^-bits. The codes' bits alone come within half a bit of it.
        let (weights, bytes) = case.ty.block().unwrap();
        let bound = 4f64.powf(-8.0 * bytes as f64 / weights as f64);
        assert!(bound < error && error < 2.0 * 0.25f64.powi(case.bits), "{what}, bound {bound}");
    }
}

#[test]
fn every_cpu_writes_the_same_bytes() {
    let fnv = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    for case in CASES {
        let digest = case.try_encode(bell).unwrap().data.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        assert_eq!(digest, case.digest, "{}: {digest:#x}", case.ty);
    }
}

#[test]
fn zeros_stay_zeros() {
    for case in CASES {
        let is_zero = |at: usize| !at.is_multiple_of(1024) && at / 32 % 3 != 1;
        let patterns: [&dyn Fn(usize) -> f32; 3] =
            [&|_| 0.0, &|_| -0.0, &|at| if is_zero(at) { 0.0 } else { bell(at) }];
        for pattern in patterns {
            let (found, exact) = case.round_trip(pattern);
            let groups = found.chunks(32).zip(exact.chunks(32));
            for (found, _) in groups.filter(|(_, exact)| energy(exact) == 0.0) {
                assert_eq!(energy(found), 0.0, "{}", case.ty);
            }
        }
    }
}

#[test]
fn a_constant_is_kept_to_the_precision_of_f16() {
    for case in CASES {
        for constant in [0.7, -0.7, 3.0, -1000.0, 60_000.0] {
            for found in case.round_trip(|_| constant).0 {
                assert!((found / constant - 1.0).abs() <= 1.0 / 1024.0, "{}: {found}", case.ty);
            }
        }
    }
}

#[test]
fn an_outlier_is_kept_and_hurts_only_its_block() {
    const AT: usize = 70;
    for case in CASES {
        let (without, _) = case.round_trip(bell);
        let block = case.ty.block().unwrap().0;
        for outlier in [5.0, -5.0] {
            let (found, exact) = case.round_trip(|at| if at == AT { outlier } else { bell(at) });
            assert!((found[AT] / outlier - 1.0).abs() < 0.01, "{}: {}", case.ty, found[AT]);
            let step = outlier.abs() / ((1 << (case.bits - 1)) as f32);
            for (at, (found, exact)) in found.iter().zip(exact).enumerate() {
                assert!((found - exact).abs() <= step / 2.0, "{}: {found} at {at}", case.ty);
                assert!(at / block == AT / block || *found == without[at], "{}", case.ty);
            }
        }
    }
}

/// Their scales are subnormal in f16, or smaller still.
#[test]
fn tiny_weights_lose_only_what_f16_cannot_hold() {
    const SMALLEST_F16: f64 = 1.0 / (1 << 24) as f64;
    for case in CASES {
        for factor in [1e-2, 1e-3, 1e-4, 1e-6, 1e-20, 1e-40] {
            let (found, exact) = case.round_trip(|at| bell(at) * factor);
            let floor = SMALLEST_F16.powi(2) * exact.len() as f64 / 4.0;
            let limit = 1.1 * case.llama_cpp * energy(&exact) + floor;
            let error = squared_error(&found, &exact);
            assert!(error <= limit, "{} × {factor}: {error:e} > {limit:e}", case.ty);
        }
    }
}

#[test]
fn weights_beyond_an_f16_scale_are_refused_by_row() {
    for case in CASES {
        let row = 240;
        let cols = if case.tensor == UP { 256 } else { 288 };
        let why = |weight| {
            let error = case.try_encode(|at| if at >= row * cols + 5 { weight } else { 0.0 });
            match error {
                Err(ConvertError::Refused { why, ty, .. }) if ty == case.ty => why,
                _ => panic!("{}: {weight} was not refused", case.ty),
            }
        };
        for weight in [3e8, -3e8, f32::MAX, f32::MIN] {
            assert_eq!(why(weight), Refusal::Overflow { row, weight });
        }
        assert_eq!(why(f32::INFINITY), Refusal::NotFinite { row, weight: f32::INFINITY });
    }
}
