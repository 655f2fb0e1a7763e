//! LFM2's short convolution, between its projections. All that it remembers is the sequence's queue.

use trefoil_kernels::Aligned;
use trefoil_kernels::delta_net::Tap;
use trefoil_model::DeltaNet;

use super::pass::Pass;
use crate::exec::profile::Stage;
use crate::state::LayerMemory;

impl Pass<'_> {
    /// Writes `c × convolve(b × x)`. A row of `projected` is b, c and x, and b is overwritten.
    pub(super) fn convolve(
        &mut self,
        layer: usize,
        filter: &[f32],
        projected: &mut [f32],
        out: &mut Aligned<f32>,
    ) {
        let width = self.spec.width;
        let kernel = self.kernels.short_conv;
        self.pool.chunks(projected, 3 * width, |_, row, _| {
            let (b, rest) = row.split_at_mut(width);
            b.iter_mut().zip(&rest[width..]).for_each(|(b, x)| *b *= x);
        });
        let part = |row: usize, part: usize| &projected[(3 * row + part) * width..][..width];
        let out = out.resize(self.rows.len() * width);
        for rows in self.rows.chunk_by(|a, b| a.entry == b.entry) {
            let memory = self.entries[rows[0].entry].state.recurrent.layer_mut(layer);
            let LayerMemory { mut queue, folded, fold_to, .. } = memory;
            let out = &mut out[rows[0].index * width..][..rows.len() * width];
            self.pool.chunks(out, width, |offset, out, _| {
                let row = rows[offset];
                let mut taps = [Tap::default(); DeltaNet::MAX_TAPS];
                // The filter's last row meets the token itself.
                for (back, weights) in filter.rchunks_exact(width).enumerate() {
                    let inputs = match back <= offset {
                        true => part(row.index - back, 0),
                        false => queue.get(row.position, back),
                    };
                    taps[back] = Tap { inputs, weights };
                }
                (kernel.run)(&taps[..filter.len() / width], part(row.index, 1), out);
            });
            *folded = fold_to;
            for row in rows.iter().rev().take(queue.capacity()) {
                queue.set(row.position, part(row.index, 0));
            }
        }
        self.count(kernel.id, |_| filter.len());
        self.profile.charge(Stage::Recur);
    }
}
