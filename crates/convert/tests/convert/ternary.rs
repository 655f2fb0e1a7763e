//! Between the ternary types, nothing is lost.

use std::fs;

use half::f16;
use trefoil_convert::Target;
use trefoil_gguf::{Draft, Gguf, Tensor, TensorType};
use trefoil_kernels::{Layout, Tiling};

use crate::support::*;

const TERNARY: [Target; 6] =
    [Target::I2s, Target::Tl1, Target::Tl2, Target::Tq1_0, Target::Tq2_0, Target::Q2_0];
const BONSAI: [Target; 3] = [Target::Q2_0, Target::Pq2_0, Target::Ptq1_0];
const TABLES: [&str; 2] = ["token_embd.weight", "output.weight"];
const QUERY: &str = "blk.0.attn_q.weight";

fn tiny(target: Target) -> String {
    format!("tiny/silu-{}.gguf", target.name())
}

fn tiny_gguf(target: Target) -> Gguf {
    Gguf::open(fixture(&tiny(target))).unwrap()
}

#[test]
fn every_type_becomes_every_other_with_the_fixtures_bytes() {
    for from in TERNARY {
        for to in TERNARY {
            let what = format!("{from:?} to {to:?}");
            let converted = convert(&source(&tiny(from)), to);
            assert_eq!(converted.gguf().tensor(QUERY).unwrap().ty, to.tensor_type());
            assert!(!converted.notes.iter().any(|note| note.contains("rounded")), "{what}");
            // A new TL tensor has another tiling than the fixture's.
            if from == to || !matches!(to, Target::Tl1 | Target::Tl2) {
                assert_same_tensors(&converted.gguf(), &tiny_gguf(to), &what);
            }
            let back = convert(&converted.source(), Target::I2s).gguf();
            assert_same_tensors(&back, &tiny_gguf(Target::I2s), &what);
        }
    }
}

/// The tiny Bonsai's embedding, which another program wrote in each type.
fn bonsai_table(target: Target) -> Tensor {
    draft(&format!("bonsai2/{}.gguf", target.name())).remove_tensor(TABLES[0]).unwrap()
}

/// The tiny model, with that table's blocks in every matrix: the embedding and a head too.
fn with_bonsai_weights(target: Target) -> Draft {
    let table = bonsai_table(target);
    let mut model = draft(&tiny(Target::Q2_0));
    model.tensors.retain(|tensor| tensor.name != TABLES[1]);
    model.tensors.push(Tensor { name: TABLES[1].into(), ..table.clone() });
    for tensor in model.tensors.iter_mut().filter(|tensor| tensor.shape.len() == 2) {
        tensor.ty = table.ty;
        tensor.data = table.data[..table.ty.byte_size(&tensor.shape).unwrap()].to_vec().into();
    }
    model
}

fn gguf_of(draft: &Draft) -> Gguf {
    Gguf::from_bytes(draft.to_bytes().unwrap()).unwrap()
}

#[test]
fn bonsais_types_become_each_other_with_their_tables() {
    let models = BONSAI.map(with_bonsai_weights);
    for from in &models {
        for ((to, expected), file_type) in BONSAI.into_iter().zip(&models).zip([41u32, 141, 143]) {
            let converted = convert(&in_memory(from), to);
            let gguf = converted.gguf();
            assert_same_tensors(&gguf, &gguf_of(expected), to.name());
            assert_eq!(gguf.metadata().value("general.file_type"), Some(&file_type.into()));
            assert!(!converted.notes.iter().any(|note| note.contains("rounded")));
        }
    }
}

#[test]
fn ternary_tables_become_exact_floats() {
    let two_bits = bonsai_table(Target::Pq2_0);
    let weights = two_bits.data.chunks(34).flat_map(|block| {
        let scale = f16::from_le_bytes([block[0], block[1]]).to_f32();
        let codes = block[2..].iter().flat_map(|byte| [0, 2, 4, 6].map(|bit| byte >> bit & 3));
        codes.map(move |code| (f32::from(code) - 1.0) * scale)
    });
    let expected: Vec<f32> = weights.collect();
    for from in BONSAI {
        let gguf = convert(&in_memory(&with_bonsai_weights(from)), Target::F16).gguf();
        for table in TABLES.map(|name| gguf.tensor(name).unwrap()) {
            assert_eq!(table.ty, TensorType::F16);
            let found = table.data.as_chunks().0.iter().map(|&half| f16::from_le_bytes(half));
            assert!(found.map(f16::to_f32).eq(expected.iter().copied()), "{from:?}");
        }
    }
}

#[test]
fn a_ternary_table_follows_the_target_unless_its_scales_would_merge() {
    let mut model = draft(&tiny(Target::I2s));
    let table = bonsai_table(Target::Ptq1_0);
    *model.tensor_mut(TABLES[0]).unwrap() = table.clone();
    for target in [Target::I2s, Target::Tl2, Target::Tq2_0] {
        assert_eq!(convert(&in_memory(&model), target).gguf().tensor(TABLES[0]), Some(&table));
    }
    for target in [Target::Q8_0, Target::Q4_0] {
        let gguf = convert(&in_memory(&model), target).gguf();
        let found = gguf.tensor(TABLES[0]).unwrap();
        assert_eq!(found.ty, target.tensor_type());
        assert_eq!(found.data[..2], table.data[26..28], "the first scale");
    }
}

#[test]
fn one_scale_survives_prisms_types() {
    for target in [Target::Pq2_0, Target::Ptq1_0] {
        let converted = convert(&source(&tiny(Target::I2s)), target);
        assert_eq!(converted.gguf().tensor(QUERY).unwrap().ty, target.tensor_type());
        for back in [Target::I2s, Target::Tq1_0, Target::Tq2_0] {
            let found = convert(&converted.source(), back).gguf();
            assert_same_tensors(&found, &tiny_gguf(back), target.name());
        }
    }
}

#[test]
fn zeros_and_the_code_3_keep_their_bytes_between_q2_0_and_pq2_0() {
    // The first 128 weights are zeros, and so are the next 64. Then comes a +2.
    let mut model = with_bonsai_weights(Target::Q2_0);
    let query = model.tensor_mut(QUERY).unwrap();
    let mut data = query.data.to_vec();
    data.chunks_mut(18).take(3).for_each(|block| block[2..].fill(0x55));
    data[3 * 18 + 2] = 3;
    query.data = data.into();
    let there = convert(&in_memory(&model), Target::Pq2_0);
    let back = convert(&there.source(), Target::Q2_0).gguf();
    assert_same_tensors(&back, &gguf_of(&model), "through PQ2_0");
}

#[test]
fn packed_folders_give_the_projections_of_their_gguf_files() {
    let pairs = [
        ("tiny/relu2-hf", "tiny/relu2-i2_s.gguf"),
        ("random/bitnet-odd-hf", "random/bitnet-odd.gguf"),
        ("random/llama-ternary-hf", "random/llama-ternary.gguf"),
    ];
    for (folder, file) in pairs {
        let found = convert(&source(folder), Target::I2s).gguf();
        let expected = draft(file);
        let ternary: Vec<_> =
            expected.tensors.iter().filter(|tensor| tensor.ty == TensorType::I2_S).collect();
        assert!(ternary.len() >= 14);
        for tensor in ternary {
            assert_eq!(found.tensor(&tensor.name), Some(tensor), "{folder}");
        }
    }
}

#[test]
fn ternary_weights_survive_f16() {
    let floats = convert(&source(&tiny(Target::I2s)), Target::F16);
    assert_eq!(floats.gguf().tensor(QUERY).unwrap().ty, TensorType::F16);
    let back = convert(&floats.source(), Target::Tq1_0);
    assert_same_tensors(&back.gguf(), &tiny_gguf(Target::Tq1_0), "through F16");
}

#[test]
fn trits_become_the_levels_of_q8_0_and_q4_0() {
    let original = tiny_gguf(Target::I2s).tensor(QUERY).unwrap().data.clone();
    let scale = f32::from_le_bytes(original[256 * 256 / 4..][..4].try_into().unwrap());
    let codes: Vec<_> = original[..32].iter().map(|byte| byte >> 6).collect();
    let levels = [
        (Target::Q8_0, codes.iter().map(|code| code.wrapping_sub(1)).collect::<Vec<_>>()),
        (Target::Q4_0, (0..16).map(|i| (codes[i] + 7) | (codes[i + 16] + 7) << 4).collect()),
    ];
    for (target, levels) in levels {
        let gguf = convert(&source(&tiny(Target::I2s)), target).gguf();
        let block = &gguf.tensor(QUERY).unwrap().data[..2 + levels.len()];
        assert_eq!(block, [&f16::from_f32(scale).to_le_bytes()[..], &levels].concat());
    }
}

#[test]
fn a_rounded_scale_is_reported() {
    let source = patched(&tiny(Target::I2s), QUERY, 256 * 256 / 4, &0.1f32.to_le_bytes());
    let rounding = |target| {
        convert(&source, target).notes.into_iter().find(|note| note.contains("rounded to f16"))
    };
    // The nearest f16 is 0.0999756.
    let note = rounding(Target::Tq2_0).unwrap();
    assert!(note.contains("scales of 1 of") && note.contains("2.4e-4"), "{note}");
    assert_eq!(rounding(Target::Tl2), None);
}

#[test]
fn a_block_of_zeros_may_have_any_scale() {
    for scale in [f16::ZERO, f16::from_f32(7.0)] {
        let block = [&[0x55; 64][..], &scale.to_le_bytes()].concat();
        let converted = convert(&patched(&tiny(Target::Tq2_0), QUERY, 0, &block), Target::I2s);
        let mut expected = tiny_gguf(Target::I2s).tensor(QUERY).unwrap().data.to_vec();
        expected[..64].fill(0x55);
        assert!(converted.gguf().tensor(QUERY).unwrap().data == expected);
    }
}

#[test]
fn one_bit_weights_are_ternary_too() {
    let mut edited = draft(&tiny(Target::I2s));
    let query = edited.tensor_mut(QUERY).unwrap();
    let block = [&f16::ONE.to_le_bytes()[..], &[0b0000_0110; 16]].concat();
    query.ty = TensorType::Q1_0;
    query.data = block.repeat(256 * 2).into();
    let gguf = convert(&in_memory(&edited), Target::Q2_0).gguf();
    assert_eq!(gguf.tensor(QUERY).unwrap().data[..6], [0, 0x3c, 0b0010_1000, 0, 0b0010_1000, 0]);
}

/// The file is `random/bitnet-online-hf`, as the first version of the converter wrote it.
#[test]
fn a_file_with_a_recorded_tiling_keeps_loading() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bitnet-online-tl2.gguf");
    let file = Converted { bytes: fs::read(path).unwrap().into(), notes: Vec::new() };
    let tiling = Tiling { rows: 64, cols: 96, vector_rows: 32 };
    assert_eq!(
        file.load().weights.layers[0][trefoil_model::Role::Up].weight.layout(),
        Layout::Tl2(tiling)
    );
    assert_agrees(file.bytes, "bitnet-online");
}
