//! Gemma 4's embeddings for single layers.

use std::f32::consts::FRAC_1_SQRT_2;

use trefoil_kernels::{Activation, Aligned, NotFinite};
use trefoil_model::OwnEmbeddings;

use super::pass::{Pass, token_of};
use crate::exec::FiniteCheck;
use crate::exec::profile::Stage;

impl Pass<'_> {
    /// Writes them for all layers: a row of the table, averaged with a projection of the `main` one.
    pub(super) fn embed_for_layers(
        &mut self,
        OwnEmbeddings { table, projection, norm }: &OwnEmbeddings,
        main: &[f32],
        out: &mut Aligned<f32>,
    ) -> Result<(), NotFinite> {
        self.norm_and_quantize(main, None, [projection])?;
        self.project([projection], out);
        let Self { spec, entries, rows, kernels, .. } = self;
        let expand = kernels.for_matrix(table).expand;
        let table_scale = (norm.len() as f32).sqrt();
        // This stands for dividing the projection by the root of the width.
        let epsilon = spec.norm_epsilon * spec.width as f32;
        let finite = FiniteCheck::default();
        self.pool.chunks(out, table.cols(), |index, out, scratch| {
            for part in out.chunks_exact_mut(norm.len()) {
                finite.note((kernels.rms_norm)(part, norm, epsilon));
            }
            let id = token_of(entries, &rows[index]);
            let stored = scratch.floats.resize(out.len());
            expand(&table.view(), id..id + 1, stored, &mut scratch.kernel);
            for (out, stored) in out.iter_mut().zip(stored) {
                *out = (*out + *stored * table_scale) * FRAC_1_SQRT_2;
            }
        });
        self.profile.charge(Stage::Embed);
        finite.into_result()
    }

    /// Writes `activation(gates)` times this layer's part of `all`.
    pub(super) fn gate_own_embedding(
        &mut self,
        layer: usize,
        activation: Activation,
        gates: &[f32],
        all: &[f32],
        out: &mut Aligned<f32>,
    ) {
        let Self { spec, rows, kernels, .. } = self;
        let width = spec.layers[layer].own_embedding.expect("the layer has one");
        self.pool.chunks(out.resize(gates.len()), width, |row, out, _| {
            let own = &all[(rows[row].index * spec.layers.len() + layer) * width..][..width];
            (kernels.gate)(activation, &gates[row * width..][..width], own, out);
        });
    }
}
