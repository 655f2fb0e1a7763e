//! Rotary position embeddings: each pair of a query's or key's values turns with its position.

use trefoil_kernels::NotFinite;
use trefoil_model::{Attention, MAX_HEAD_SIZE, Rope, Temperature};

use super::pass::Pass;
use crate::exec::{FiniteCheck, rows_per_tile};

/// The gains of a norm that has none.
static ONES: [f32; MAX_HEAD_SIZE] = [1.0; _];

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

    /// Turns the queries and keys, after any norms of each head.
    pub(super) fn apply_rope(
        &mut self,
        attention: &Attention,
        query_norm: Option<&[f32]>,
        key_norm: Option<&[f32]>,
        qkv: &mut [f32],
    ) -> Result<(), NotFinite> {
        let Self { spec, kernels, rows, angles, .. } = self;
        let size = attention.head_size;
        let value_norm = attention.norms_values.then(|| &ONES[..size]);
        let finite = FiniteCheck::default();
        let norm = |heads: &mut [f32], stride, gains: Option<&[f32]>| {
            let Some(gains) = gains else { return };
            for head in heads.chunks_exact_mut(stride) {
                finite.note((kernels.rms_norm)(&mut head[..size], gains, spec.norm_epsilon));
            }
        };
        let width = attention.qkv_width();
        let shape = [rows_per_tile(rows.len(), self.pool), width];
        self.pool.tiles(qkv, width, shape, |mut tile, _| {
            for (place, row) in tile.rows().zip(&rows[tile.rows()]) {
                let all = tile.row_mut(place);
                let (queries, rest) = all.split_at_mut(attention.query_width());
                let (keys, values) = rest.split_at_mut(attention.key_width());
                norm(queries, attention.query_stride(), query_norm);
                norm(keys, size, key_norm);
                norm(values, size, value_norm);
                if let Some(index) = attention.rope {
                    let Rope { pairing, frequencies, .. } = &spec.ropes[index];
                    let turned = 2 * frequencies.len();
                    let angles = &angles[index][row.index * turned..][..turned];
                    (kernels.rope)(*pairing, queries, attention.query_stride(), angles);
                    (kernels.rope)(*pairing, keys, size, angles);
                }
                if let Some(Temperature { scale, period }) = attention.temperature {
                    let factor = 1.0 + scale * libm::log1pf((row.position / period) as f32);
                    queries.iter_mut().for_each(|value| *value *= factor);
                }
                finite.note((kernels.check_f16_range)(all));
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
