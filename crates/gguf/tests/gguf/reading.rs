use std::io::Write;

use trefoil_gguf::{Array, Gguf, Strings, TensorType};

use crate::support::*;

#[test]
fn every_fixture_has_the_published_shape_and_its_own_type() {
    // The sizes are those of a 256 x 768 matrix, by each format's definition.
    for (name, ty, size) in [
        ("relu2-i2_s", TensorType::I2_S, 256 * 768 / 4 + 32),
        ("silu-i2_s", TensorType::I2_S, 256 * 768 / 4 + 32),
        ("silu-tl1", TensorType::TL1, 256 * 768 / 4 + 32),
        ("silu-tl2", TensorType::TL2, 43_712 + 32),
        ("silu-tq1_0", TensorType::TQ1_0, 768 * 54),
        ("silu-tq2_0", TensorType::TQ2_0, 768 * 66),
        ("silu-q2_0", TensorType::Q2_0, 768 * 4 * 18),
    ] {
        let gguf = Gguf::open(fixture(&format!("{name}.gguf"))).unwrap();
        let metadata = gguf.metadata();
        let arch: &str = metadata.require("general.architecture").unwrap();
        assert_eq!(metadata.require(&format!("{arch}.block_count")), Ok(4usize));
        assert_eq!(metadata.require(&format!("{arch}.rope.freq_base")), Ok(500_000f32));
        let tokens: Strings = metadata.require("tokenizer.ggml.tokens").unwrap();
        assert_eq!((tokens.len(), tokens.count()), (2048, 2048));
        assert_eq!(gguf.tensors().len(), 4 * 11 + 2);
        let down = gguf.tensor("blk.3.ffn_down.weight").unwrap();
        assert_eq!((down.ty, &*down.shape, down.data.len()), (ty, &[768, 256][..], size), "{name}");
    }
}

#[test]
fn tensors_and_tokens_are_borrowed_from_the_mapping() {
    let gguf = Gguf::open(fixture("relu2-i2_s.gguf")).unwrap();
    let file = gguf.parts()[0].bytes.as_ptr_range();
    let shared = gguf.clone();
    let tensors = std::thread::spawn(move || shared.tensors().to_vec()).join().unwrap();
    for tensor in tensors {
        assert!(file.contains(&tensor.data.as_ptr()));
        assert_eq!(tensor.data.as_ptr().addr() % 32, 0);
    }
    let mut tokens: Strings = gguf.metadata().require("tokenizer.ggml.tokens").unwrap();
    assert!(tokens.all(|token| file.contains(&token.as_ptr())));
}

#[test]
fn version_2_and_a_directory_out_of_order_are_read() {
    let raw = Raw::default().tensor("b", &[2], F32, 32).tensor("scalar", &[], F32, 0);
    let mut bytes = raw.bytes(40);
    bytes[4] = 2;
    let gguf = Gguf::from_bytes(bytes.into()).unwrap();
    assert_eq!(gguf.tensors()[0].data, [32, 33, 34, 35, 36, 37, 38, 39][..]);
    assert_eq!(gguf.tensor("scalar").unwrap().data, [0, 1, 2, 3][..]);
    assert_eq!(gguf.tensor("c"), None);
}

#[test]
fn integers_of_any_width_are_accepted() {
    for (ty, width) in [(0, 1), (1, 1), (2, 2), (3, 2), (4, 4), (5, 4), (10, 8), (11, 8)] {
        let gguf = Raw::default().key("n", ty, &100u64.to_le_bytes()[..width]).open(0);
        assert_eq!(gguf.metadata().require("n"), Ok(100usize));
        assert_eq!(gguf.metadata().require("n"), Ok(100i8));
        assert_eq!(gguf.metadata().require("n"), Ok(100f32));
    }
}

#[test]
fn getter_errors_name_the_key() {
    let gguf = Raw::default()
        .key("minus", 5, &(-1i32).to_le_bytes())
        .key("text", 8, &string("\x1b[2J"))
        .key("list", 9, &array(1, 2, &[1, 0xff]))
        .key("tokens", 9, &array(8, 2, &[string("a"), string(b"\xff")].concat()))
        .open(0);
    let keys = gguf.metadata();
    assert_eq!(keys.get::<u32>("absent"), Ok(None));
    assert_says(keys.require::<u32>("absent").unwrap_err(), &["\"absent\" is missing"]);
    assert_says(keys.get::<u32>("minus").unwrap_err(), &["\"minus\" is -1", "0 to 4294967295"]);
    assert_says(keys.get::<bool>("minus").unwrap_err(), &["i32 -1", "true or false"]);
    assert_says(keys.get::<f32>("text").unwrap_err(), &["\"text\"", "\\u{1b}[2J", "a number"]);
    assert_eq!(keys.require("list"), Ok(vec![1i64, -1]));
    assert_says(keys.get::<Vec<u32>>("list").unwrap_err(), &["\"list\"", "item 1", "-1"]);
    assert_says(keys.get::<Strings>("list").unwrap_err(), &["[i8; 2]", "array of strings"]);
    assert_says(keys.get::<Strings>("tokens").unwrap_err(), &["\"tokens\"", "UTF-8 in item 1"]);
    let shown: Vec<_> = keys.require::<&Array>("tokens").unwrap().iter().collect();
    assert_eq!(shown, ["a".into(), "\u{fffd}".into()]);
}

#[test]
fn the_most_keys_and_tensors_allowed_are_read() {
    let raw = (0..65_536).fold(Raw::default(), |raw, n| {
        raw.key(&format!("k{n}"), 0, &[1]).tensor(&format!("t{n}"), &[8], F32, 32 * (65_535 - n))
    });
    let gguf = raw.open(32 * 65_536);
    assert_eq!((gguf.metadata().iter().len(), gguf.tensors().len()), (65_536, 65_536));
    assert_eq!(gguf.tensor("t65534").unwrap().data[0], 32);
}

#[test]
fn llama_cpp_vocabularies_are_read() {
    let Some(shared) = std::env::var_os("TREFOIL_SHARED") else {
        _ = writeln!(std::io::stderr(), "skipped: TREFOIL_SHARED is not set");
        return;
    };
    for (name, size) in [("gpt-2", 50_257), ("llama-spm", 32_000)] {
        let path = std::path::Path::new(&shared).join(format!("tokenizers/ggml-vocab-{name}.gguf"));
        let gguf = Gguf::open(path).unwrap();
        let tokens: Strings = gguf.metadata().require("tokenizer.ggml.tokens").unwrap();
        assert_eq!((tokens.count(), gguf.tensors().len()), (size, 0));
    }
}
