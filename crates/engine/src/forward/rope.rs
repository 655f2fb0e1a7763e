//! Rotary position embeddings: each pair of a query's or key's values turns with its position.

use trefoil_kernels::NotFinite;
use trefoil_model::{Attention, Rope};

use super::pass::Pass;
use crate::exec::{FiniteCheck, rows_per_tile};

impl Pass<'_> {
    /// Works out each row's angles once, for all the layers that share a RoPE.
    pub(super) fn compute_rotations(&mut self) {
        let rows = &self.rows[..];
        for (rope, rotations) in self.spec.ropes.iter().zip(&mut *self.rotations) {
            let len = 2 * rope.frequencies.len();
            self.pool.chunks(rotations.resize(rows.len() * len), len, |row, rotation, _| {
                write_rotation(rope, rows[row].position, rotation);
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
        let Attention { heads, kv_heads, head_size, rope, .. } = *attention;
        let Self { spec, kernels, .. } = *self;
        let rotations = &self.rotations[rope];
        let finite = FiniteCheck::default();
        let width = attention.qkv_width();
        let shape = [rows_per_tile(self.rows.len(), self.pool), width];
        self.pool.tiles(qkv, width, shape, |mut tile, _| {
            for index in tile.rows() {
                let row = tile.row_mut(index);
                let queries_and_keys = &mut row[..(heads + kv_heads) * head_size];
                for (number, head) in queries_and_keys.chunks_exact_mut(head_size).enumerate() {
                    if let Some(gains) = if number < heads { query_norm } else { key_norm } {
                        finite.note((kernels.rms_norm)(head, gains, spec.norm_epsilon));
                    }
                }
                let rotation = &rotations[index * head_size..][..head_size];
                (kernels.rope)(spec.ropes[rope].pairing, queries_and_keys, rotation);
                finite.note((kernels.check_f16_range)(row));
            }
        });
        finite.into_result()
    }
}

/// Writes the cosines, then the sines. They are `libm`'s: platforms' own differ in the last bit.
fn write_rotation(rope: &Rope, position: usize, rotation: &mut [f32]) {
    let (cosines, sines) = rotation.split_at_mut(rope.frequencies.len());
    for (pair, frequency) in rope.frequencies.iter().enumerate() {
        let (sine, cosine) = libm::sincos(position as f64 * frequency);
        cosines[pair] = (cosine * rope.magnitude) as f32;
        sines[pair] = (sine * rope.magnitude) as f32;
    }
}
