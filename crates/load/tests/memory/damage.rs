//! No count in a header is believed before the bytes for it have been seen.

use std::fs;

use trefoil_gguf::{Bytes, Draft, Gguf, Tensor, TensorType};
use trefoil_load::{LoadOptions, Source};

use crate::meter::*;

/// Returns what the loader says, once neither it nor the reader has allocated more than the file.
fn read_and_load(meter: &Meter, file: &Bytes, options: &LoadOptions) -> Result<(), String> {
    let (_, reading) = meter.measure(|| Gguf::from_bytes(file.clone()));
    let source = Source::Bytes { name: "m.gguf".into(), bytes: file.clone() };
    let (loaded, loading) = meter.measure(|| trefoil_load::load(&source, options));
    let outcome = loaded.map(drop).map_err(|error| error.to_string());
    let len = file.len();
    assert!(reading.peak.max(loading.peak) <= len + SLACK, "{len}: {loading:?}, {outcome:?}");
    outcome
}

fn header_len(file: &Bytes) -> usize {
    let gguf = Gguf::from_bytes(file.clone()).unwrap();
    gguf.tensors()[0].data.as_ptr().addr() - file.as_ptr().addr()
}

#[test]
fn a_cut_at_any_header_byte_allocates_no_more_than_the_file() {
    let meter = Meter::wait();
    let file = Bytes::from(fs::read(fixture("tiny/relu2-i2_s.gguf")).unwrap());
    for len in 0..=header_len(&file) {
        let refusal = read_and_load(&meter, &file.slice(..len), &LoadOptions::default());
        assert!(refusal.unwrap_err().starts_with("m.gguf: truncated"), "cut at {len}");
    }
}

#[test]
fn a_mutated_header_allocates_no_more_than_the_file() {
    /// The keys of the model come first and the tensors last. Between them is only vocabulary.
    const ENDS: [usize; 2] = [900, 3300];
    const COUNTS: [u64; 8] = [0, 1, 1 << 16, 1 << 24, 1 << 26, 1 << 31, 1 << 40, u64::MAX];
    let meter = Meter::wait();
    let mut random = fastrand::Rng::with_seed(42);
    let mut accepted = 0;
    let mut refused = 0;
    for name in ["relu2-i2_s", "silu-tl2", "silu-q2_0"] {
        let kernel_config = Some(fixture("tiny/silu-tl2.ini"));
        let options = LoadOptions { kernel_config, tokenizer: None };
        let original = Bytes::from(fs::read(fixture(&format!("tiny/{name}.gguf"))).unwrap());
        let end = header_len(&original);
        assert_eq!(read_and_load(&meter, &original, &options), Ok(()));
        for _ in 0..400 {
            let mut file = original.to_vec();
            let at = random.choice([0..ENDS[0], 0..end, end - ENDS[1]..end]).unwrap();
            let at = random.usize(at);
            let width = 4 << random.u8(..2);
            let count = random.choice(COUNTS).unwrap().to_le_bytes();
            match random.bool() {
                true => file[at] ^= 1 << random.u8(..8),
                false => file[at..][..width].copy_from_slice(&count[..width]),
            }
            match read_and_load(&meter, &file.into(), &options) {
                Ok(()) => accepted += 1,
                Err(message) => {
                    assert!(!message.contains(char::is_control), "{message:?}");
                    refused += 1;
                }
            }
        }
    }
    assert!(accepted > 50 && refused > 600, "{accepted} accepted, {refused} refused");
}

/// A key can take 16 bytes of a file, and no index of it is so small. So for a file that is all
/// header, the bound is its size, and a fixed amount for each entry that it really has.
#[test]
fn the_worst_header_costs_a_fixed_amount_for_each_entry() {
    const READER_BYTES_PER_ENTRY: usize = 256;
    const LOADER_BYTES_PER_ENTRY: usize = 1024;
    let meter = Meter::wait();
    // One more than a power of two leaves a growing list with the most spare room.
    for (keys, tensors) in [(65_536, 0), (0, 65_536), (32_769, 0), (0, 32_769), (57_345, 0)] {
        let mut draft = Draft::default();
        draft.metadata.set("general.alignment", 8u32);
        (1..keys).for_each(|n| _ = draft.metadata.set(format!("{n:x}"), true));
        let scalar = |n| Tensor::new(format!("{n:x}"), TensorType::F16, [], vec![0; 2]);
        draft.tensors.extend((0..tensors).map(scalar));
        let bytes = draft.to_bytes().unwrap();
        let bound = |per_entry| bytes.len() + per_entry * (keys + tensors);

        let (gguf, reading) = meter.measure(|| Gguf::from_bytes(bytes.clone()));
        assert_eq!(gguf.unwrap().tensors().len(), tensors);
        let source = Source::Bytes { name: "m.gguf".into(), bytes: bytes.clone() };
        let (_, loading) = meter.measure(|| trefoil_load::load(&source, &LoadOptions::default()));
        println!("{keys} keys, {tensors} tensors, {} bytes: {reading:?} {loading:?}", bytes.len());
        assert!(reading.peak <= bound(READER_BYTES_PER_ENTRY));
        assert!(loading.peak <= bound(LOADER_BYTES_PER_ENTRY));
    }
}

#[test]
fn the_reader_copies_a_long_string_only_once() {
    let meter = Meter::wait();
    let long = "n".repeat(1 << 20);
    let mut draft = Draft::default();
    draft.metadata.set(&long, long.as_str());
    draft.tensors.push(Tensor::new(&long, TensorType::F32, [8], vec![0; 32]));
    let file = draft.to_bytes().unwrap();
    let mut unknown_type = file.to_vec();
    // The directory ends in the tensor's one dimension, its type and its offset.
    let dimension = file.iter().rposition(|&byte| byte == 8).unwrap();
    unknown_type[dimension + 8] = 99;
    for (file, is_valid) in [(file, true), (unknown_type.into(), false)] {
        let (gguf, usage) = meter.measure(|| Gguf::from_bytes(file.clone()));
        assert_eq!(gguf.is_ok(), is_valid);
        assert!(usage.peak <= file.len() + SLACK, "{usage:?}");
    }
}

#[test]
fn a_huge_vocabulary_is_refused_before_it_is_built() {
    let meter = Meter::wait();
    for (what, count) in [("tokens", (1 << 20) + 1), ("merges", (1 << 22) + 1)] {
        let mut draft = Draft::from(&Gguf::open(fixture("random/llama.gguf")).unwrap());
        draft.metadata.set(format!("tokenizer.ggml.{what}"), vec![""; count]);
        let refusal = read_and_load(&meter, &draft.to_bytes().unwrap(), &LoadOptions::default());
        assert!(refusal.unwrap_err().contains(&format!("{count} {what}, over the limit")));
    }
}

/// Parsed, each `0,` would take over 30 times its two bytes.
#[test]
fn json_with_millions_of_values_is_refused_before_it_is_parsed() {
    let meter = Meter::wait();
    for (name, values) in
        [("config.json", 1 << 20), ("model.safetensors", 1 << 20), ("tokenizer.json", 1 << 22)]
    {
        let folder = tempfile::tempdir().unwrap();
        for entry in fs::read_dir(fixture("random/qwen2-hf")).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        let mut file = format!(r#"{{"normalizer":[{}0]}}"#, "0,".repeat(values)).into_bytes();
        if name.ends_with(".safetensors") {
            file.splice(..0, (file.len() as u64).to_le_bytes());
        }
        fs::write(folder.path().join(name), &file).unwrap();
        let source = Source::Path(folder.path().into());
        let options = LoadOptions::default();
        let (loaded, usage) = meter.measure(|| trefoil_load::load(&source, &options));
        let message = loaded.err().unwrap().to_string();
        assert!(message.contains(name) && message.contains("over the limit"), "{message}");
        // Reading the text doubles a buffer, and decoding it makes a copy.
        assert!(usage.peak <= 4 * file.len(), "{name}: {usage:?}");
    }
}
