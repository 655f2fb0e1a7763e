use trefoil_gguf::{Fault, TensorType};

use crate::support::*;

// A 128 x 32 matrix under id 42, in blocks of 64 and of 128.
const MATRIX: &[u64] = &[128, 32];
const SIZES: [(TensorType, u64); 2] = [(TensorType::Q2_0, 64 * 18), (TensorType::PQ2_0, 32 * 34)];

fn types(raw: &Raw, data_len: u64) -> Vec<TensorType> {
    raw.open(data_len as usize).tensors().iter().map(|tensor| tensor.ty).collect()
}

#[test]
fn id_42_is_told_by_its_span() {
    for (ty, size) in SIZES {
        let alone = Raw::default().tensor("a", MATRIX, 42, 0);
        assert_eq!(types(&alone, size), [ty]);
        assert_eq!(types(&alone.tensor("b", &[1], F32, size), size + 4), [ty, TensorType::F32]);
    }
    assert_eq!(types(&Raw::default().tensor("a", &[128], 142, 0), 34), [TensorType::PQ2_0]);
}

#[test]
fn other_tensors_decide_for_a_small_one() {
    // 36 bytes and 34 are both padded to 64.
    let small = || Raw::default().tensor("small", &[128], 42, 0);
    for (ty, size) in SIZES {
        assert_eq!(types(&small().tensor("large", MATRIX, 42, 64), 64 + size), [ty, ty]);
    }
    assert_says(small().fault(64), &["\"small\"", "Q2_0 or PQ2_0", "64 bytes"]);
}

#[test]
fn a_cut_is_not_mistaken_for_the_smaller_type() {
    let raw = Raw::default().tensor("a", MATRIX, 42, 0).tensor("b", MATRIX, 42, 64 * 18);
    assert!(matches!(raw.fault(64 * 18 + 32 * 34), Fault::Truncated { .. }));
    assert!(matches!(raw.fault(10), Fault::Truncated { .. }));
}

#[test]
fn id_39_is_tl2_or_mxfp4() {
    let raw = Raw::default().tensor("a", &[256, 32], 39, 0);
    assert_eq!(types(&raw, 64 * 32 + 32), [TensorType::TL2]);
    assert_eq!(types(&raw, 256 * 17), [TensorType::MXFP4]);
    let experts = Raw::default().tensor("a", &[256, 32, 4], 39, 0);
    assert_eq!(types(&experts, 4 * 256 * 17), [TensorType::MXFP4]);
    assert!(matches!(experts.fault(100), Fault::Truncated { .. }));
    assert!(matches!(raw.fault(100), Fault::Truncated { .. }));
}
