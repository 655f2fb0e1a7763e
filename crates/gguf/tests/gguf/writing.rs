use trefoil_gguf::{Draft, Gguf, Metadata, Tensor, TensorInfo, TensorType, WriteError, Writer};

use crate::support::*;

#[test]
fn a_copy_of_each_fixture_is_the_same_bytes() {
    let mut copied = 0;
    for entry in fixture("").read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "gguf") {
            let copy = Draft::from(&Gguf::open(&path).unwrap()).to_bytes().unwrap();
            assert!(copy == std::fs::read(&path).unwrap(), "{path:?}");
            copied += 1;
        }
    }
    assert!(copied >= 7);
}

#[test]
fn values_are_encoded_as_specified() {
    let mut draft = Draft::default();
    draft.metadata.set("a", -2i16);
    draft.metadata.set("b", 0.5f64);
    draft.metadata.set("c", vec![true, false]);
    draft.metadata.set("d", vec!["é", ""]);
    draft.metadata.set("e", Vec::<u64>::new());
    let raw = Raw::default()
        .key("a", 3, &[0xfe, 0xff])
        .key("b", 12, &0.5f64.to_le_bytes())
        .key("c", 9, &array(7, 2, &[1, 0]))
        .key("d", 9, &array(8, 2, &[string("é"), string("")].concat()))
        .key("e", 9, &array(10, 0, &[]));
    assert_eq!(draft.to_bytes().unwrap(), raw.bytes(0));
    assert_eq!(raw.open(0).metadata(), &draft.metadata);
}

#[test]
fn every_type_survives_a_round_trip_in_pieces_at_any_alignment() {
    let mut tensors = TensorType::ALL.map(|ty| {
        let data: Vec<u8> =
            (0..ty.byte_size(&[512, 32]).unwrap()).map(|n| (n % 251) as u8).collect();
        Tensor::new(ty.name(), ty, [512, 32], data)
    });
    // A last tensor whose id has two meanings takes that of the earlier ones.
    tensors.reverse();
    for alignment in [8u32, 32, 256] {
        let mut metadata = Metadata::default();
        metadata.set("general.alignment", alignment);
        let directory = tensors.each_ref().map(Tensor::info);
        let mut writer = Writer::new(Vec::new(), &metadata, &directory).unwrap();
        for tensor in &tensors {
            for piece in tensor.data.chunks(1000) {
                writer.write_tensor(&tensor.name, piece).unwrap();
            }
        }
        let gguf = Gguf::from_bytes(writer.finish().unwrap().into()).unwrap();
        assert_eq!(gguf.tensors(), tensors);
    }
}

#[test]
fn block_sizes_are_the_sums_of_their_fields() {
    use TensorType::*;
    // Bytes for 256 weights, from the block structs in ggml-common.h.
    for (ty, bytes) in [
        (BF16, 512),
        (Q4_0, 8 * (2 + 16)),
        (Q4_1, 8 * (4 + 16)),
        (Q5_0, 8 * (2 + 4 + 16)),
        (Q5_1, 8 * (4 + 4 + 16)),
        (Q8_0, 8 * (2 + 32)),
        (IQ4_NL, 8 * (2 + 16)),
        (Q2_K, 16 + 64 + 4),
        (Q3_K, 32 + 64 + 12 + 2),
        (Q4_K, 4 + 12 + 128),
        (Q5_K, 4 + 12 + 32 + 128),
        (Q6_K, 128 + 64 + 16 + 2),
        (Q1_0, 2 * (2 + 16)),
        (IQ4_XS, 2 + 2 + 4 + 128),
        (IQ3_S, 2 + 64 + 8 + 32 + 4),
        (IQ3_XXS, 2 + 96),
        (IQ2_S, 2 + 64 + 8 + 8),
        (IQ2_XS, 2 + 64 + 8),
        (IQ2_XXS, 2 + 64),
        (IQ1_M, 32 + 16 + 8),
        (IQ1_S, 2 + 32 + 16),
        (MXFP4, 8 * (1 + 16)),
    ] {
        assert_eq!(ty.byte_size(&[256]), Ok(bytes), "{ty}");
    }
}

#[test]
fn a_draft_changes_one_thing() {
    let original = Gguf::open(fixture("silu-i2_s.gguf")).unwrap();
    let mut draft = Draft::from(&original);
    draft.metadata.remove("general.name").unwrap();
    draft.remove_tensor("output_norm.weight").unwrap();
    draft.tensor_mut("token_embd.weight").unwrap().name = "renamed".into();
    let edited = Gguf::from_bytes(draft.to_bytes().unwrap()).unwrap();
    assert_eq!(edited.metadata().value("general.name"), None);
    assert_eq!(edited.tensors().len(), original.tensors().len() - 1);
    let embedding = &original.tensor("token_embd.weight").unwrap().data;
    assert!(edited.tensor("renamed").unwrap().data == embedding);
}

#[test]
fn wrong_sizes_and_order_are_refused() {
    let directory = ["a", "b"].map(|name| TensorInfo::new(name, TensorType::F32, [2]));
    let mut writer = Writer::new(Vec::new(), &Metadata::default(), &directory).unwrap();
    assert_says(writer.write_tensor("b", &[0; 8]).unwrap_err(), &["\"b\"", "order"]);
    assert_says(writer.write_tensor("a", &[0; 9]).unwrap_err(), &["\"a\" takes 8", "given 9"]);
    writer.write_tensor("a", &[0; 7]).unwrap();
    assert_says(writer.write_tensor("b", &[0; 8]).unwrap_err(), &["\"a\" takes 8", "given 7"]);
    writer.write_tensor("a", &[0]).unwrap();
    assert_says(writer.finish().unwrap_err(), &["\"b\" takes 8", "given 0"]);
}

#[test]
fn nothing_is_written_that_could_not_be_read() {
    let refusal = |directory: &[TensorInfo]| {
        let mut out = Vec::new();
        let error = Writer::new(&mut out, &Metadata::default(), directory).unwrap_err();
        assert!(out.is_empty());
        error
    };
    let info = |ty, shape: &[usize]| TensorInfo::new("t", ty, shape);
    assert_says(refusal(&[info(TensorType::Q4_K, &[100])]), &["\"t\"", "multiple of 256"]);
    assert_says(refusal(&[info(TensorType::F32, &[1; 5])]), &["\"t\"", "5 dimensions"]);
    assert_says(refusal(&vec![info(TensorType::F32, &[1]); 2]), &["\"t\" appears twice"]);
    assert!(matches!(Draft::default().write(&mut [0u8; 10][..]), Err(WriteError::Io(_))));
}
