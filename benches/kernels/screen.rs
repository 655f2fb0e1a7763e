//! The 4-bit screen of the head: building it, and its first stage.

use std::cell::LazyCell;
use std::hint::black_box;

use criterion::Criterion;
use trefoil_kernels::screen::{Probe, Rotation};
use trefoil_kernels::{Aligned, InputFormat, Isa, Kernels, LANES, Scratch};

use crate::data::{VOCABULARY, WIDTH, floats, inputs, on_every_isa};

const PANELS: usize = VOCABULARY / LANES;

pub(crate) fn benchmark(criterion: &mut Criterion) {
    let rotation = Rotation::new(WIDTH);
    let mut scratch = Scratch::default();
    let rows = floats(LANES * rotation.rotated_len());
    on_every_isa(criterion, "screen_rotate", rows.len(), |bencher, kernels| {
        let mut rows = rows.clone();
        bencher.iter(|| (kernels.rotate)(&rotation, black_box(&mut rows), &mut scratch));
    });
    let mut panel = vec![[0; 4 * LANES]; rotation.panel_len()];
    let mut records = vec![0; LANES * rotation.record_len()];
    on_every_isa(criterion, "screen_build", rows.len(), |bencher, kernels| {
        bencher.iter(|| {
            (kernels.build_screen)(
                &rotation,
                &rows,
                black_box(&mut panel),
                &mut records,
                &mut scratch,
            )
        });
    });

    let panels = LazyCell::new(|| {
        let kernels = Kernels::new(Isa::Scalar).expect("every CPU runs scalar code");
        (kernels.build_screen)(&rotation, &rows, &mut panel, &mut records, &mut scratch);
        let mut panels = Aligned::default();
        for copy in panels.resize(PANELS * panel.len()).chunks_mut(panel.len()) {
            copy.copy_from_slice(&panel);
        }
        panels
    });
    for tokens in [1, 8] {
        let name = format!("screen/{VOCABULARY}x{WIDTH}x{tokens}");
        on_every_isa(criterion, &name, VOCABULARY * WIDTH * tokens, |bencher, kernels| {
            let inputs = inputs(kernels, InputFormat::Int8, tokens, rotation.rotated_len());
            let probes: Vec<_> = inputs
                .into_iter()
                .map(|input| Probe { input, length: 1.0, ..Probe::default() })
                .collect();
            let panels = &panels[..];
            let mut out = vec![[0.0; LANES]; tokens * PANELS];
            bencher.iter(|| (kernels.screen.run)(&rotation, panels, &probes, black_box(&mut out)));
        });
    }
}
