//! Running the chosen experts. Each reads its weights once, for all the rows that chose it, and all
//! of them share each phase. A row's results are summed best first, so its batch changes no bit.

use std::iter::once;

use trefoil_kernels::{Aligned, Input, Kernel, Kernels, LANES, NotFinite, Product};
use trefoil_model::{Experts, LayerWeights, Linear, Role};

use super::linear::Projection;
use super::norm::quantize;
use super::pass::Pass;
use crate::exec::profile::Stage;
use crate::exec::rows_per_tile;
use crate::exec::scratch::{Routes, ThreadScratch, first_of};

/// Experts are cut into tiles only if there are fewer than this many for each thread.
const TILES_PER_THREAD: usize = 4;

/// One projection of all the experts, with the kernel that serves it in this pass.
#[derive(Clone, Copy)]
struct Stack<'a> {
    linears: &'a [Linear],
    kernel: Kernel<Product>,
}

impl<'a> Stack<'a> {
    /// `tokens` is how many an expert has, on average.
    fn new(kernels: &Kernels, linears: &'a [Linear], tokens: usize) -> Self {
        Self { linears, kernel: *kernels.for_matrix(&linears[0].weight).product(tokens) }
    }

    fn of<'b>(self, expert: usize, inputs: &'b [Input]) -> Projection<'a, 'b> {
        Projection { linear: &self.linears[expert], kernel: self.kernel, inputs }
    }
}

impl Pass<'_> {
    /// Writes each row's weighted sum of `down(activation(gate) × up)`, over the routed experts.
    pub(super) fn run_experts(
        &mut self,
        spec: &Experts,
        layer: &LayerWeights,
        out: &mut Aligned<f32>,
    ) -> Result<(), NotFinite> {
        let Self { kernels, pool, inputs: row_inputs, .. } = self;
        let Routes { choices, rows, experts, edges, values, inputs, .. } = &mut *self.routes;
        let width = self.spec.width;
        let out = out.resize(self.rows.len() * width);
        if rows.is_empty() {
            return Ok(());
        }
        let stacks = [Role::ExpertGate, Role::ExpertUp, Role::ExpertDown]
            .map(|role| Stack::new(kernels, &layer.experts[&role], rows.len() / experts.len()));
        let [gate, up, down] = stacks;
        let format = |stack: Stack| stack.linears[0].weight.input_format();
        let cuts = (TILES_PER_THREAD * pool.threads()).div_ceil(experts.len());
        let cut = |width: usize| [width, width.div_ceil(cuts).next_multiple_of(2 * LANES)];

        let insides = values.resize(rows.len() * spec.each.width);
        pool.bands(insides, cut(spec.each.width), edges, |band, mut tile, scratch| {
            let ThreadScratch { kernel, floats, inputs: copies, .. } = scratch;
            // Kernels take their tokens side by side.
            let inputs = match rows[tile.rows()] {
                [row] => &row_inputs[row..=row],
                ref rows => {
                    let copies = first_of(copies, rows.len());
                    for (copy, &row) in copies.iter_mut().zip(rows) {
                        copy.copy_from(&row_inputs[row], format(gate));
                        if format(up) != format(gate) {
                            copy.copy_from(&row_inputs[row], format(up));
                        }
                    }
                    copies
                }
            };
            let cols = tile.cols();
            let len = inputs.len() * cols.len();
            let (gates, ups) = floats.resize(2 * len).split_at_mut(len);
            gate.of(experts[band], inputs).run(0..inputs.len(), cols.clone(), gates, kernel);
            up.of(experts[band], inputs).run(0..inputs.len(), cols.clone(), ups, kernel);
            let pairs = gates.chunks_exact(cols.len()).zip(ups.chunks_exact(cols.len()));
            for (slot, (gates, ups)) in tile.rows().zip(pairs) {
                (kernels.gate)(spec.each.activation, gates, ups, tile.row_mut(slot));
            }
        });

        let inputs = first_of(inputs, rows.len());
        quantize(kernels, pool, insides, [None; 2], None, once(format(down)), inputs)?;
        let results = values.resize(rows.len() * width);
        pool.bands(results, cut(width), edges, |band, mut tile, scratch| {
            let cols = tile.cols();
            let values = scratch.floats.resize(tile.rows().len() * cols.len());
            let down = down.of(experts[band], inputs);
            down.run(tile.rows(), cols.clone(), values, &mut scratch.kernel);
            for (slot, values) in tile.rows().zip(values.chunks_exact(cols.len())) {
                tile.row_mut(slot).copy_from_slice(values);
            }
        });

        let shape = [rows_per_tile(self.rows.len(), pool), width];
        pool.tiles(out, width, shape, |mut tile, _| {
            for row in tile.rows() {
                let out = tile.row_mut(row);
                out.fill(0.0);
                for choice in &choices[row * spec.used..][..spec.used] {
                    let result = &results[choice.slot * width..];
                    out.iter_mut().zip(result).for_each(|(out, x)| *out += choice.weight * x);
                }
            }
        });
        for Stack { kernel, .. } in stacks {
            self.count(kernel.id, |_| spec.used * spec.each.width * width);
        }
        self.profile.charge(Stage::Project);
        Ok(())
    }

    /// Adds `values` to `out`. With `gates`, each row is first multiplied by the sigmoid of its own.
    pub(super) fn add_rows(&mut self, values: &[f32], gates: Option<&[f32]>, out: &mut [f32]) {
        let width = self.spec.width;
        self.pool.chunks(out, width, |row, out, _| {
            let factor = gates.map_or(1.0, |gates| 1.0 / (1.0 + libm::expf(-gates[row])));
            out.iter_mut().zip(&values[row * width..]).for_each(|(out, x)| *out += factor * x);
        });
    }
}
