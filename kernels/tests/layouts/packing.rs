//! Reading and packing, against the bytes that other programs wrote.

use half::f16;
use trefoil_kernels::{Layout, Matrix, NotFinite, quantize, ternary};

use crate::gguf::{self, tensor};
use crate::tl::{pack, tl1, tl2};

/// The trits and the scale of a tensor of the tiny model, from its I2_S file.
fn tiny(name: &str, rows: usize, cols: usize) -> (Vec<i8>, f32) {
    let bytes = tensor(gguf::I2S, name);
    let matrix = Matrix::new(Layout::I2s, rows, cols, 1.0, bytes).unwrap();
    let mut trits = vec![0; rows * cols];
    for (row, trits) in trits.chunks_mut(cols).enumerate() {
        ternary::read_row(&matrix, row, trits);
    }
    (trits, f32::from_le_bytes(*bytes[rows * cols / 4..].first_chunk().unwrap()))
}

#[test]
fn tl_tensors_are_bitnet_cpps_bytes() {
    // The tilings are those of `silu-tl1.ini` and `silu-tl2.ini`.
    for (name, rows, cols, layouts) in [
        ("attn_q", 256, 256, [tl1(128, 64, 32), tl2(128, 96)]),
        ("attn_k", 128, 256, [tl1(64, 128, 64), tl2(64, 96)]),
        ("ffn_up", 768, 256, [tl1(256, 128, 32), tl2(256, 96)]),
        ("ffn_down", 256, 768, [tl1(128, 64, 64), tl2(128, 192)]),
    ] {
        let (trits, scale) = tiny(name, rows, cols);
        for (layout, file) in layouts.into_iter().zip([gguf::TL1, gguf::TL2]) {
            let end = ternary::tl_scale_offset(layout, rows, cols).unwrap() + 4;
            let packed = pack(layout, cols, scale, &trits);
            let stored = &tensor(file, name)[..end];
            assert!(
                packed.data().len() == end + 28 && packed.data()[..end] == *stored,
                "{name} as {layout}"
            );

            let matrix = Matrix::new(layout, rows, cols, scale, stored).unwrap();
            assert_eq!(matrix.check_values(), Ok(()));
            let mut found = vec![9; cols];
            for (row, trits) in trits.chunks(cols).enumerate() {
                ternary::read_row(&matrix, row, &mut found);
                assert_eq!(found, trits, "row {row} of {name} as {layout}");
            }
        }
    }
}

#[test]
fn ternary_blocks_are_the_files_bytes() {
    let (trits, scale) = tiny("attn_k", 128, 256);
    let scale = f16::from_f32(scale);
    // A block of PQ2_0 is two of Q2_0 without the second's scale.
    let pairs = tensor(gguf::Q2_0, "attn_k").chunks(36).take(trits.len() / 128);
    let pq2_0: Vec<u8> = pairs.flat_map(|pair| [&pair[..18], &pair[20..]].concat()).collect();
    for (layout, stored) in [
        (Layout::Tq1_0, tensor(gguf::TQ1_0, "attn_k")),
        (Layout::Tq2_0, tensor(gguf::TQ2_0, "attn_k")),
        (Layout::Q2_0, tensor(gguf::Q2_0, "attn_k")),
        (Layout::Pq2_0, &pq2_0),
    ] {
        let mut packed = Vec::new();
        ternary::pack_blocks(layout, &trits, scale, &mut packed);
        let (weights, bytes) = layout.block().unwrap();
        assert!(packed == stored[..trits.len() / weights * bytes], "{layout}");
        let mut found = vec![9; weights];
        for (block, trits) in stored.chunks(bytes).zip(trits.chunks(weights)) {
            assert_eq!(ternary::read_block(layout, block, &mut found), scale);
            assert_eq!(found, trits, "{layout}");
        }
    }
}

#[test]
fn quantizers_round_as_the_formats_define() {
    let mut weights = [0.0; 64];
    weights[..5].copy_from_slice(&[-254.0, 1.0, -1.0, 5.0, 0.9]);
    let mut out = Vec::new();
    let mut expected = [0; 68];
    quantize::q8_0(&weights, &mut out).unwrap();
    // The scale is 2, halves round away from zero, and a block of zeros has the scale 0.
    expected[..6].copy_from_slice(&[0x00, 0x40, -127i8 as u8, 1, -1i8 as u8, 3]);
    assert_eq!(out, expected);

    weights[..5].copy_from_slice(&[16.0, -16.0, 1.0, -1.0, 3.1]);
    weights[16] = 4.0;
    let mut out = Vec::new();
    let mut expected = [0x88; 36];
    quantize::q4_0(&weights, &mut out).unwrap();
    // The first extreme sets the scale to -2, its opposite is clamped, and halves round up.
    expected[..7].copy_from_slice(&[0x00, 0xc0, 0x60, 0x8f, 0x88, 0x89, 0x86]);
    expected[18..20].copy_from_slice(&f16::NEG_ZERO.to_le_bytes());
    assert_eq!(out, expected);
}

#[test]
fn quantizers_refuse_what_they_cannot_store() {
    for quantizer in [quantize::q8_0, quantize::q4_0] {
        for bad in [f32::NAN, f32::INFINITY, 1e7] {
            let mut weights = [1.0; 32];
            weights[7] = bad;
            assert_eq!(quantizer(&weights, &mut Vec::new()), Err(NotFinite));
        }
    }
}
