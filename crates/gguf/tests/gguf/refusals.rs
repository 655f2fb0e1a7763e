use trefoil_gguf::{Fault, Foreign, Gguf, TensorFault, recognize};

use crate::support::*;

#[test]
fn lookalikes_are_named() {
    let cases: [(&'static [u8], Foreign); 12] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:", Foreign::LfsPointer),
        (b"\n <!DOCTYPE html><html>", Foreign::Html),
        (b"\xef\xbb\xbf<HTML>", Foreign::Html),
        (b"PK\x03\x04\0\0", Foreign::Zip),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 ", Foreign::Pickle),
        (b"\x1f\x8b\x08", Foreign::Compressed),
        (b"lmgg\0\x7d\0\0", Foreign::OldGgml("GGML")),
        (b"tjgg\x03\0\0\0", Foreign::OldGgml("GGJT")),
        (b"GGUF\x01\0\0\0", Foreign::GgufV1),
        (b"GGUF\0\0\0\x03", Foreign::BigEndian),
        (b"\x80\x02\0\0\0\0\0\0{\"", Foreign::Safetensors),
        (b"{\n  \"architectures\"", Foreign::Json),
    ];
    for (bytes, foreign) in cases {
        assert_eq!(fault(bytes), Fault::Foreign(foreign));
    }
    assert_eq!(recognize(b"GGUF\x03\0\0\0{"), None);
    assert_says(fault(&b"\x7fELF\x02"[..]), &["not a GGUF", "\\x7fELF"]);
    assert_eq!(fault(&b"GGUF\x04\0\0\0"[..]), Fault::Version(4));
}

#[test]
fn errors_name_the_file() {
    let open = |name| Gguf::open(fixture(name)).unwrap_err();
    assert_says(open("silu-hf/model.safetensors"), &["model.safetensors: is a safetensors file"]);
    assert_says(open("absent.gguf"), &["absent.gguf: no such file"]);
}

#[test]
fn counts_over_a_limit_are_refused() {
    let header = |tensors: u64, keys: u64| {
        fault([&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat())
    };
    assert_says(header(65_537, 0), &["65537 tensors", "limit of 65536"]);
    assert_says(header(0, u64::MAX), &["18446744073709551615 keys"]);
    assert!(matches!(header(65_536, 65_536), Fault::Truncated { found: 24, .. }));

    let key = |ty, value: &[u8]| Raw::default().key("k", ty, value).fault(0);
    assert_says(key(8, &((64u64 << 20) + 1).to_le_bytes()), &["\"k\"", "limit of 67108864"]);
    assert!(matches!(key(8, &(64u64 << 20).to_le_bytes()), Fault::Truncated { .. }));
    assert_says(key(9, &array(0, (1 << 24) + 1, &[])), &["\"k\"", "limit of 16777216"]);
    assert!(matches!(key(9, &array(8, 1 << 24, &[])), Fault::Truncated { .. }));
    assert_says(Raw::default().tensor("t", &[1; 5], F32, 0).fault(4), &["\"t\"", "5 dimensions"]);
}

#[test]
fn bad_metadata_names_the_key() {
    let key = |name, ty, value: &[u8]| Raw::default().key(name, ty, value).fault(0);
    assert_says(key("k", 9, &array(9, 0, &[])), &["\"k\"", "array of arrays"]);
    assert_says(key("k", 13, &[]), &["\"k\"", "value type 13"]);
    assert_says(key("k", 8, &string(b"ab\xff")), &["\"k\"", "UTF-8 at byte 47"]);
    assert_says(key("general.alignment", 8, &string("32")), &["general.alignment", "an integer"]);
    for alignment in [0u32, 4, 48] {
        let fault = key("general.alignment", 4, &alignment.to_le_bytes());
        assert_eq!(fault, Fault::Alignment(alignment));
    }
    let twice = Raw::default().key("k", 0, &[1]).key("k", 0, &[1]);
    assert_eq!(twice.fault(0), Fault::RepeatedKey("k".into()));
    assert!(key(&"k".repeat(10_000), 13, &[]).to_string().len() < 200);
}

#[test]
fn bad_tensors_are_named() {
    let first = || Raw::default().tensor("a", &[16], F32, 0);
    let second = |shape: &[u64], ty, offset| {
        let (name, fault) = first().tensor("b", shape, ty, offset).tensor_fault(256);
        assert_eq!(name, "b");
        fault
    };
    assert_eq!(second(&[1 << 32, 1 << 32], F32, 64), TensorFault::Overflow);
    assert_eq!(second(&[1 << 62], F32, 64), TensorFault::Overflow);
    assert_eq!(second(&[1], F32, u64::MAX - 31), TensorFault::Overflow);
    assert_eq!(second(&[1], F32, 68), TensorFault::Misaligned { offset: 68, alignment: 32 });
    assert_says(second(&[4, 0], F32, 64), &["[4, 0]", "at least one weight"]);
    assert_says(second(&[48, 2], 8, 64), &["[48, 2]", "Q8_0", "multiple of 32"]);
    assert_says(second(&[100], 36, 64), &["I2_S", "multiple of 128"]);
    assert_says(second(&[256, 3], 38, 64), &["TL1", "32 rows"]);
    assert_says(second(&[256], 40, 64), &["type 40 (NVFP4)", "Q4_K", "I2_S"]);
    assert_says(second(&[256], 999, 64), &["type 999 (unknown)", "TQ2_0"]);

    for span in [0, 32] {
        let overlap = TensorFault::Overlaps { next: "b".into(), size: 64, span };
        assert_eq!(first().tensor("b", &[1], F32, span).tensor_fault(256), ("a".into(), overlap));
    }
    let twice = first().tensor("a", &[1], F32, 64).tensor_fault(256);
    assert_eq!(twice, ("a".into(), TensorFault::Repeated));
    let past_the_end = first().tensor("b", &[1], F32, 256).fault(256);
    assert_says(past_the_end, &["truncated in tensor \"b\"", "356 bytes", "352 were found"]);
}
