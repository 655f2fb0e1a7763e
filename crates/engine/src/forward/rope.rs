//! Rotary position embeddings: each pair of a query's or key's values turns with its position.

use trefoil_kernels::NotFinite;
use trefoil_model::{Attention, Rope};

use super::pass::Pass;
use crate::exec::{FiniteCheck, rows_per_tile};

impl Pass<'_> {
    /// Works out each row's angles once, for all the layers that share a RoPE.
    pub(super) fn compute_angles(&mut self) {
        let rows = &self.rows[..];
        for (rope, angles) in self.spec.ropes.iter().zip(&mut *self.angles) {
            let len = 2 * rope.frequencies.len();
            self.pool.chunks(angles.resize(rows.len() * len), len, |row, angles, _| {
                write_angles(rope, rows[row].position, angles);
            });
        }
    }

    /// Turns the queries and keys, after a norm of each head if the layer has one.
    pub(super) fn apply_rope(
        &mut self,
        attention: &Attention,
        query_norm: Option<&[f32]>,
        key_norm: Option<&[f32]>,
        qkv: &mut [f32],
    ) -> Result<(), NotFinite> {
        let Attention { kv_heads, head_size, rope, .. } = *attention;
        let Self { spec, kernels, .. } = *self;
        let all_angles = &self.angles[rope];
        let rope = &spec.ropes[rope];
        let turned = 2 * rope.frequencies.len();
        let finite = FiniteCheck::default();
        let width = attention.qkv_width();
        let shape = [rows_per_tile(self.rows.len(), self.pool), width];
        self.pool.tiles(qkv, width, shape, |mut tile, _| {
            for index in tile.rows() {
                let row = tile.row_mut(index);
                let (queries, rest) = row.split_at_mut(attention.query_width());
                let keys = &mut rest[..kv_heads * head_size];
                for (heads, stride, gains) in
                    [(queries, attention.query_stride(), query_norm), (keys, head_size, key_norm)]
                {
                    if let Some(gains) = gains {
                        for head in heads.chunks_exact_mut(stride) {
                            let head = &mut head[..head_size];
                            finite.note((kernels.rms_norm)(head, gains, spec.norm_epsilon));
                        }
                    }
                    let angles = &all_angles[index * turned..][..turned];
                    (kernels.rope)(rope.pairing, heads, stride, angles);
                }
                finite.note((kernels.check_f16_range)(row));
            }
        });
        finite.into_result()
    }
}

/// Writes the cosines, then the sines. They are `libm`'s: platforms' own differ in the last bit.
fn write_angles(rope: &Rope, position: usize, angles: &mut [f32]) {
    let (cosines, sines) = angles.split_at_mut(rope.frequencies.len());
    for (pair, frequency) in rope.frequencies.iter().enumerate() {
        let (sine, cosine) = libm::sincos(position as f64 * frequency);
        cosines[pair] = (cosine * rope.magnitude) as f32;
        sines[pair] = (sine * rope.magnitude) as f32;
    }
}
