//! Groups whose halves may have different scales. Q2_0 allows that, though models that were trained
//! in groups of 128 never use it.
//!
//! Each half of such a group is an integer of its own. Any other group is still one integer, so
//! that a row's result does not depend on the rows beside it.

use bytemuck::must_cast;

use super::QUADS;
use super::gemm::Panel;
use super::panel::Stored;
use crate::matmul::input::Int8Group;
use crate::simd::Simd;
use crate::{Column, Input, LANES};

/// Adds the panel's products with the inputs to their sums.
pub(super) fn multiply<S: Simd, const V: usize>(
    panel: &Panel<V>,
    inputs: &[Input],
    sums: &mut [[Column; V]],
) {
    for (input, sums) in inputs.iter().zip(sums) {
        for (weights, sums) in panel.vectors.iter().zip(sums) {
            multiply_vector::<S>(weights, panel.groups_of(input), sums);
        }
    }
}

fn multiply_vector<S: Simd>(weights: &[Stored], x: &[Int8Group], sums: &mut Column) {
    S::enter(
        #[inline(always)]
        move |s| {
            for (weights, x) in weights.iter().zip(x) {
                let mut partial = [s.splat_i32(0); 2];
                for step in 0..QUADS / 2 {
                    for half in 0..2 {
                        let quad = half * QUADS / 2 + step;
                        let codes = s.load_bytes(&weights.codes[quad]);
                        partial[half] =
                            s.dot_step(partial[half], codes, s.splat_quad(x.quad(quad)));
                    }
                }
                let first_dots: [i32; LANES] = must_cast(s.dot_finish(partial[0]));
                let second_dots: [i32; LANES] = must_cast(s.dot_finish(partial[1]));
                for lane in 0..LANES {
                    let first = first_dots[lane] + x.first_half_offset;
                    let second = second_dots[lane] + x.offset - x.first_half_offset;
                    let first_scale = weights.scales[0][lane];
                    let second_scale = weights.scales[1][lane];
                    let add = |sum, dot: i32, scale| (dot as f32).mul_add(scale * x.scale, sum);
                    let whole = add(sums[lane], first + second, first_scale);
                    let halves = add(add(sums[lane], first, first_scale), second, second_scale);
                    sums[lane] = if first_scale == second_scale { whole } else { halves };
                }
            }
        },
    );
}
