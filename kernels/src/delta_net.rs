//! Gated DeltaNet (arXiv 2412.06464), one value head at a time.
//!
//! A head remembers its past in a square matrix S, which maps keys to values. A token does:
//!
//! ```text
//! δ = β (v - decay × Sᵀk)      what S gets wrong about this token's value
//! S ← decay × S + k δᵀ
//! output = Sᵀq                 which is decay × (the old S)ᵀq + (k·q) δ
//! ```
//!
//! In that last form, a token only reads the matrix that it finds. So one sweep over S makes one
//! token's update and the next token's reads, and a token can be computed without being kept.
//!
//! Each column of S, a dimension of the values, is independent of the others. S is stored in
//! *strips* of 16 columns, and a strip stays in the first-level cache for all of a call's tokens.

use crate::elementwise::math::{dot, exp};
use crate::simd::{Simd, in_groups};
use crate::{Column, LANES, Scratch};

/// Added to the sum of squares of a query or a key.
const EPSILON: f32 = 1e-6;

/// How one token changes a head's matrix.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Gates {
    /// The share of the matrix that survives.
    pub decay: f32,
    /// The share of the correction that is made.
    pub beta: f32,
}

/// Runs tokens through a head, whose `matrix` takes in only the first `kept` of them.
///
/// Each token is its query, key and value. The value is replaced with the output.
pub type DeltaRule = fn(
    matrix: &mut [Column],
    tokens: &mut [Column],
    gates: &[Gates],
    kept: usize,
    scratch: &mut Scratch,
);

/// One of the tokens that a convolution sees, with its weight in each channel.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Tap<'a> {
    pub inputs: &'a [f32],
    pub weights: &'a [f32],
}

/// Writes the SiLU of the taps' weighted sum, for the channels from `first` on.
pub(crate) fn convolve<S: Simd>(taps: &[Tap], first: usize, out: &mut [f32]) {
    let channels = first..first + out.len();
    S::enter(
        #[inline(always)]
        |s| {
            out.fill(0.0);
            for tap in taps {
                let inputs = tap.inputs[channels.clone()].as_chunks().0;
                let weights = tap.weights[channels.clone()].as_chunks().0;
                for ((sum, input), weight) in
                    out.as_chunks_mut().0.iter_mut().zip(inputs).zip(weights)
                {
                    *sum = s.to_array(s.fma(s.load(weight), s.load(input), s.load(sum)));
                }
            }
            for sums in out.as_chunks_mut::<LANES>().0 {
                for sum in sums {
                    *sum /= 1.0 + exp(-*sum);
                }
            }
        },
    );
}

/// See [`DeltaRule`].
pub(crate) fn delta_rule<S: Simd>(
    matrix: &mut [Column],
    tokens: &mut [Column],
    gates: &[Gates],
    kept: usize,
    scratch: &mut Scratch,
) {
    let strips = tokens.len() / (3 * gates.len());
    let size = strips * LANES;
    assert!(tokens.len() == 3 * strips * gates.len() && matrix.len() == strips * size);
    let mut buffers = scratch.buffers();
    let overlaps = buffers.take(gates.len());
    normalize::<S>(size, tokens.as_flattened_mut(), overlaps);

    let mut head = Head { size, tokens, gates, overlaps, kept, spare: buffers.take(2 * size) };
    // Either way, the sweep has four chains of sums in flight, which hides their latency.
    if S::WIDE {
        in_groups!(strips, [2, 1], |first, V| head.run::<S, V>(first, matrix));
    } else {
        (0..strips).for_each(|first| head.run::<S, 1>(first, matrix));
    }
}

/// Scales each key to a length of 1 and each query to 1/√size, and writes their dot product.
fn normalize<S: Simd>(size: usize, tokens: &mut [f32], overlaps: &mut [f32]) {
    S::enter(
        #[inline(always)]
        |s| {
            for (token, overlap) in tokens.chunks_exact_mut(3 * size).zip(overlaps) {
                let (query, key) = token[..2 * size].split_at_mut(size);
                for (vector, length) in [(&mut *query, 1.0 / (size as f32).sqrt()), (key, 1.0)] {
                    let factor = length / (dot(s, vector, vector) + EPSILON).sqrt();
                    for value in vector {
                        *value *= factor;
                    }
                }
                *overlap = dot(s, &token[..size], &token[size..2 * size]);
            }
        },
    );
}

/// One call's tokens.
struct Head<'a> {
    size: usize,
    tokens: &'a mut [Column],
    gates: &'a [Gates],
    overlaps: &'a [f32],
    kept: usize,
    /// Stands in for the matrix's strips once the kept tokens are in them.
    spare: &'a mut [Column],
}

/// `Sᵀq` and `Sᵀk`, for each of `V` strips.
type Reads<S, const V: usize> = [[<S as Simd>::Floats; 2]; V];

/// What a token does to `V` strips.
struct Update<'a, S: Simd, const V: usize> {
    decay: S::Floats,
    key: &'a [f32],
    deltas: [S::Floats; V],
}

impl Head<'_> {
    /// Takes all the tokens through `V` strips, from the `first` on.
    fn run<S: Simd, const V: usize>(&mut self, first: usize, matrix: &mut [Column]) {
        let Self { size, gates, overlaps, kept, .. } = *self;
        let tokens = &mut *self.tokens;
        let token_len = 3 * size / LANES;
        let strips = &mut matrix[first * size..][..V * size];
        let spare = &mut self.spare[..V * size];
        S::enter(
            #[inline(always)]
            |s| {
                let mut reads = sweep::<S, V>(s, strips, None, tokens.as_flattened());
                for (index, &Gates { decay, beta }) in gates.iter().enumerate() {
                    let values = &mut tokens[index * token_len + 2 * size / LANES + first..][..V];
                    let mut deltas = [s.splat(0.0); V];
                    for v in 0..V {
                        let [by_query, by_key] = reads[v];
                        let error = s.fma(by_key, s.splat(-decay), s.load(&values[v]));
                        deltas[v] = s.mul(error, s.splat(beta));
                        let recalled = s.mul(by_query, s.splat(decay));
                        let output = s.fma(deltas[v], s.splat(overlaps[index]), recalled);
                        values[v] = s.to_array(output);
                    }

                    let next = (index + 1).min(gates.len() - 1);
                    if index >= kept && index == next {
                        break;
                    }
                    if index == kept {
                        spare.copy_from_slice(strips);
                    }
                    let key = &tokens[index * token_len..].as_flattened()[size..];
                    let update = Update { decay: s.splat(decay), key, deltas };
                    let target = if index < kept { &mut *strips } else { &mut *spare };
                    reads =
                        sweep(s, target, Some(update), tokens[next * token_len..].as_flattened());
                }
            },
        );
    }
}

/// Makes an update, if there is one, and reads the result with the query and key of `token`.
#[inline(always)]
fn sweep<S: Simd, const V: usize>(
    s: S,
    strips: &mut [Column],
    update: Option<Update<S, V>>,
    token: &[f32],
) -> Reads<S, V> {
    let size = strips.len() / V;
    let query = &token[..size];
    let key = &token[size..][..size];
    // With every length known, the loop checks no bounds.
    let update = update.map(|update| Update { key: &update.key[..size], ..update });
    let mut strips = strips.chunks_exact_mut(size);
    let strips: [_; V] = std::array::from_fn(|_| &mut strips.next().expect("V strips")[..size]);
    let mut reads = [[s.splat(0.0); 2]; V];
    for row in 0..size {
        for v in 0..V {
            let stored = &mut strips[v][row];
            let mut entries = s.load(stored);
            match &update {
                Some(Update { decay, key, deltas }) => {
                    entries = s.fma(deltas[v], s.splat(key[row]), s.mul(entries, *decay));
                    *stored = s.to_array(entries);
                }
                // This is a call's first sweep, so the next strips are still in main memory.
                None => s.prefetch_far(std::ptr::from_ref(stored).wrapping_add(V * size).cast()),
            }
            reads[v][0] = s.fma(entries, s.splat(query[row]), reads[v][0]);
            reads[v][1] = s.fma(entries, s.splat(key[row]), reads[v][1]);
        }
    }
    reads
}
