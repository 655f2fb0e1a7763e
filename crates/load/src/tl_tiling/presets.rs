//! The tilings of the three models that bitnet.cpp knows.

use std::collections::BTreeSet;

use trefoil_gguf::TensorType;
use trefoil_kernels::Tiling;

use super::sizes::{Dimensions, tiling};

/// For each matrix of a model: its rows and columns, then BM, BK and bm for TL1 and for TL2.
type Preset = &'static [(Dimensions, [usize; 3], [usize; 3])];

/// The tilings that bitnet.cpp's `setup_env.py` gives its code generator. Some in its
/// `preset_kernels` folder differ, but the generator overwrites those before anything is converted.
const PRESETS: [Preset; 3] = [
    // 1bitLLM large
    &[
        ((1536, 4096), [256, 128, 32], [256, 96, 32]),
        ((1536, 1536), [128, 64, 64], [128, 192, 32]),
        ((4096, 1536), [256, 128, 32], [256, 96, 32]),
    ],
    // 1bitLLM 3B
    &[
        ((3200, 8640), [160, 64, 32], [160, 96, 32]),
        ((3200, 3200), [320, 128, 64], [320, 96, 32]),
        ((8640, 3200), [320, 64, 32], [320, 96, 32]),
    ],
    // Llama3 8B
    &[
        ((14336, 4096), [256, 128, 32], [256, 96, 32]),
        ((4096, 14336), [128, 64, 64], [128, 96, 32]),
        ((1024, 4096), [256, 128, 32], [256, 96, 32]),
        ((4096, 4096), [128, 64, 64], [128, 96, 32]),
    ],
];

/// bitnet.cpp's tiling for one of a model's shapes, each as rows and columns. A preset applies
/// only to a model that has all of its shapes and no other.
pub fn preset_tiling(
    model: &BTreeSet<Dimensions>,
    ty: TensorType,
    shape: Dimensions,
) -> Option<Tiling> {
    let shapes = |preset: Preset| preset.iter().map(|entry| entry.0).collect::<BTreeSet<_>>();
    let preset = PRESETS.into_iter().find(|preset| shapes(preset) == *model)?;
    let &(_, tl1, tl2) = preset.iter().find(|entry| entry.0 == shape)?;
    Some(tiling(if ty == TensorType::TL1 { tl1 } else { tl2 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_preset_needs_exactly_its_shapes() {
        let mut model = BTreeSet::from([(1536, 4096), (1536, 1536), (4096, 1536)]);
        let square = |model: &BTreeSet<_>, ty| preset_tiling(model, ty, (1536, 1536));
        assert_eq!(square(&model, TensorType::TL1), Some(tiling([128, 64, 64])));
        assert_eq!(square(&model, TensorType::TL2), Some(tiling([128, 192, 32])));
        model.insert((512, 1536));
        assert_eq!(square(&model, TensorType::TL1), None);
        assert_eq!(square(&BTreeSet::from([(1536, 1536)]), TensorType::TL1), None);
    }
}
