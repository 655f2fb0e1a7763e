//! What would lose more than a scale's last bits is refused, by name.

use half::f16;
use trefoil_convert::{Conversion, ConvertError, Target};
use trefoil_gguf::TensorType;
use trefoil_load::{LoadOptions, Source};

use crate::support::*;

const QUERY: &str = "blk.0.attn_q.weight";

#[track_caller]
fn assert_refused(source: &Source, target: Target, words: &[&str]) {
    let message = try_convert(source, target).err().expect("it was converted").to_string();
    assert!(!message.contains('\n'), "{message}");
    for word in words {
        assert!(message.contains(word), "{word:?} is not in: {message}");
    }
}

#[test]
fn different_scales_do_not_become_one() {
    let second_block = patched("tiny/silu-q2_0.gguf", QUERY, 18, &f16::ONE.to_le_bytes());
    for target in [Target::I2s, Target::Tl1, Target::Tl2, Target::Tq1_0, Target::Tq2_0] {
        assert_refused(&second_block, target, &["edited.gguf", QUERY, "and 1 would", "row 0"]);
    }
    for target in [Target::Pq2_0, Target::Ptq1_0] {
        assert_refused(&second_block, target, &[QUERY, "and 1 would", "row 0", "such as q2_0"]);
    }
    let second_row = patched("tiny/silu-tq2_0.gguf", QUERY, 66 + 64, &f16::ONE.to_le_bytes());
    assert_refused(&second_row, Target::I2s, &["become one, at row 1"]);
    let smaller_blocks = convert(&second_row, Target::Q2_0).source();
    let back = convert(&smaller_blocks, Target::Tq2_0).gguf();
    assert_same_tensors(&back, &convert(&second_row, Target::Tq2_0).gguf(), "through Q2_0");
}

#[test]
fn code_3_is_no_trit() {
    let source = patched("tiny/silu-q2_0.gguf", QUERY, 4 * 18 + 2, &[3]);
    for target in
        [Target::I2s, Target::Tl1, Target::Tl2, Target::Tq1_0, Target::Tq2_0, Target::Ptq1_0]
    {
        assert_refused(&source, target, &[QUERY, "row 1 has the code 3"]);
    }
    assert_eq!(convert(&source, Target::Q8_0).gguf().tensor(QUERY).unwrap().data[8 * 34 + 2], 2);
}

#[test]
fn a_block_must_divide_the_shape() {
    let odd = source("random/bitnet-odd-hf");
    assert_refused(&odd, Target::Tq2_0, &["q_proj", "208 rows of 208", "blocks of 256"]);
    assert_refused(&odd, Target::Q2_0, &["blocks of 64"]);
    assert_refused(&odd, Target::Pq2_0, &["PQ2_0", "blocks of 128"]);
    assert_refused(&odd, Target::Ptq1_0, &["PTQ1_0", "blocks of 128"]);
    assert_refused(&odd, Target::Tl1, &["multiples of 32"]);
    assert_refused(&odd, Target::Tl2, &["multiples of 32"]);
    assert_refused(&source("random/llama-odd.gguf"), Target::Q8_0, &["of 60", "blocks of 32"]);
    assert_refused(&source("random/llama-odd.gguf"), Target::I2s, &["multiple of 128"]);
}

#[test]
fn floats_are_not_rounded_to_trits() {
    assert_refused(&source("random/llama-hf"), Target::I2s, &["q_proj", "not ternary", "q8_0"]);
}

#[test]
fn nothing_is_quantized_twice() {
    let once = convert(&source("random/llama-hf"), Target::Q8_0);
    assert_refused(&once.source(), Target::Q4_0, &[QUERY, "already quantized, as Q8_0"]);
    assert!(convert(&once.source(), Target::Q8_0).bytes == once.bytes);
}

#[test]
fn f16_does_not_overflow() {
    let with = |weight: f32| {
        let mut edited = draft("random/llama.gguf");
        let query = edited.tensor_mut(QUERY).unwrap();
        query.ty = TensorType::F32;
        query.data = weight.to_le_bytes().repeat(64 * 64).into();
        in_memory(&edited)
    };
    assert_refused(&with(-7e4), Target::F16, &[QUERY, "-7e4", "overflows"]);
    assert_refused(&with(1e7), Target::Q8_0, &[QUERY, "overflows"]);
    assert_refused(&with(1e6), Target::Q4_0, &[QUERY, "overflows"]);
    assert_refused(&with(f32::NAN), Target::F16, &[QUERY, "NaN", "damaged"]);
    convert(&with(65504.0), Target::F16);
}

#[test]
fn a_scale_must_be_within_the_range_of_f16() {
    for scale in [1e5f32, 1e-7] {
        let source = patched("tiny/silu-i2_s.gguf", QUERY, 256 * 256 / 4, &scale.to_le_bytes());
        assert_refused(&source, Target::Tq2_0, &[QUERY, "outside the range of f16"]);
        convert(&source, Target::Tl1);
    }
}

#[test]
fn damage_is_found_as_each_matrix_is_read() {
    let source = patched("tiny/silu-i2_s.gguf", "blk.3.ffn_down.weight", 9, &[0xff]);
    assert_refused(&source, Target::Tl2, &["edited.gguf", "blk.3.ffn_down", "byte 9"]);
}

#[test]
fn a_full_output_is_an_error() {
    let source = source("tiny/silu-i2_s.gguf");
    let conversion = Conversion::new(&source, &LoadOptions::default(), Target::Tl2).unwrap();
    let error = conversion.write(&mut vec![0; 1_500_000][..], |_| {}).unwrap_err();
    assert!(matches!(error, ConvertError::Write(_)), "{error}");
}
