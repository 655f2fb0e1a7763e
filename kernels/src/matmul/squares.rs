//! Ternary panels by Arm's matrix multiplication, which takes two rows by two tokens by eight
//! columns at once: twice the work of a dot product.

use crate::simd::{Bytes, Simd};

/// Rearranges each two quads of a panel for [`dot_products`].
pub(super) fn prepare<S: Simd>(quads: &mut [Bytes]) {
    S::enter(
        #[inline(always)]
        move |s| {
            for pair in quads.as_chunks_mut::<2>().0 {
                let rows = s.pair_rows([s.load_bytes(&pair[0]), s.load_bytes(&pair[1])]);
                *pair = [s.to_bytes(rows[0]), s.to_bytes(rows[1])];
            }
        },
    );
}

/// The exact products of 16 prepared rows with `T` tokens.
#[inline(always)]
pub(super) fn dot_products<S: Simd, const T: usize>(
    s: S,
    quads: &[Bytes],
    tokens: [&[u8]; T],
) -> [S::Ints; T] {
    let steps = quads.as_chunks::<2>().0;
    let mut x: [&[[u8; 8]]; T] = [&[]; T];
    for t in 0..T {
        x[t] = &tokens[t].as_chunks().0[..steps.len()];
    }
    // Only the even tokens' are used. An odd last token is its own partner.
    let mut squares = [[s.splat_i32(0); 2]; T];
    for (step, rows) in steps.iter().enumerate() {
        let rows = [s.load_bytes(&rows[0]), s.load_bytes(&rows[1])];
        for pair in 0..T.div_ceil(2) {
            let t = 2 * pair;
            squares[t] = s.square_step(squares[t], rows, [x[t][step], x[(t + 1).min(T - 1)][step]]);
        }
    }
    let mut dots = [s.splat_i32(0); T];
    for t in 0..T {
        dots[t] = s.square_finish(squares[t - t % 2])[t % 2];
    }
    dots
}
