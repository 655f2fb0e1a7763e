use trefoil_gguf::{Bytes, Draft, Fault, Gguf, Strings, Value};

use crate::support::*;

/// The fixture, and where its tensors start.
fn load(name: &str) -> (Bytes, usize) {
    let gguf = Gguf::open(fixture(name)).unwrap();
    let file = gguf.parts()[0].bytes.clone();
    let header_len = gguf.tensors()[0].data.as_ptr().addr() - file.as_ptr().addr();
    (file, header_len)
}

/// Returns the size that the error asks for.
fn assert_truncated(file: &Bytes, len: usize) -> u64 {
    match fault(file.slice(..len)) {
        Fault::Truncated { needed, found, .. } => {
            assert!(found == len as u64 && found < needed && needed <= file.len() as u64);
            needed
        }
        other => panic!("cut at {len}: {other}"),
    }
}

#[test]
fn a_cut_at_any_header_byte_is_called_truncated() {
    let (file, header_len) = load("relu2-i2_s.gguf");
    for len in 0..=header_len {
        assert_truncated(&file, len);
    }
}

#[test]
fn a_cut_in_the_data_gives_the_whole_size() {
    for name in ["relu2-i2_s.gguf", "silu-tl2.gguf", "silu-q2_0.gguf"] {
        let (file, header_len) = load(name);
        for len in (header_len..file.len()).rev().step_by(4099) {
            assert_eq!(assert_truncated(&file, len), file.len() as u64);
        }
    }
}

/// A fixture without the bulk of its arrays and tensors, so that mutations land on structure.
fn small_file(name: &str) -> Vec<u8> {
    let mut draft = Draft::from(&Gguf::open(fixture(name)).unwrap());
    draft.metadata.set("general.alignment", 32u32);
    draft.metadata.set("tokenizer.ggml.tokens", vec!["a", "é", ""]);
    draft.metadata.set("tokenizer.ggml.merges", vec!["a a"]);
    draft.metadata.set("tokenizer.ggml.scores", vec![0f32; 3]);
    draft.metadata.set("tokenizer.ggml.token_type", vec![1i32; 3]);
    draft.tensors.retain(|tensor| tensor.data.len() < 12_000);
    draft.tensors.truncate(8);
    draft.write(Vec::new()).unwrap()
}

#[test]
fn a_mutated_header_is_refused_in_one_line_or_read_consistently() {
    const EXTREMES: [u64; 8] = [0, 1, 39, 42, 1 << 31, 1 << 32, 1 << 63, u64::MAX];
    let mut state = 42u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % below
    };
    let mut accepted = 0;
    let mut refused = 0;
    for name in ["relu2-i2_s.gguf", "silu-tl2.gguf", "silu-q2_0.gguf"] {
        let original = small_file(name);
        let gguf = Gguf::from_bytes(original.clone().into()).unwrap();
        let header_len =
            original.len() - gguf.tensors().iter().map(|t| t.data.len()).sum::<usize>();
        for _ in 0..5000 {
            let mut bytes = original.clone();
            for _ in 0..=random(3) {
                let at = random(header_len);
                let width = 4 + 4 * random(2);
                let extreme = &EXTREMES[random(EXTREMES.len())].to_le_bytes()[..width];
                match random(3) {
                    0 => bytes[at] ^= 1 << random(8),
                    1 => bytes[at] = random(256) as u8,
                    _ => bytes[at..at + width].copy_from_slice(extreme),
                }
            }
            match Gguf::from_bytes(bytes.into()) {
                Ok(gguf) => {
                    assert_consistent(&gguf);
                    accepted += 1;
                }
                Err(error) => {
                    assert!(!error.to_string().contains(char::is_control), "{error}");
                    refused += 1;
                }
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
}

fn assert_consistent(gguf: &Gguf) {
    for tensor in gguf.tensors() {
        assert_eq!(tensor.ty.byte_size(&tensor.shape), Ok(tensor.data.len()));
    }
    for (key, value) in gguf.metadata().iter() {
        if let Value::Array(array) = value {
            assert_eq!(array.iter().count(), array.len());
            if let Ok(strings) = gguf.metadata().require::<Strings>(key) {
                assert_eq!(strings.count(), array.len());
            }
        }
    }
}
