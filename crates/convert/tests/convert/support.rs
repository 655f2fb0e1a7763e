//! What the tests share.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use trefoil_convert::{Conversion, ConvertError, Target};
use trefoil_gguf::{Bytes, Draft, Gguf, Tensor, TensorType};
use trefoil_kernels::{Isa, Kernels, Matrix, Scratch};
use trefoil_load::{Checkpoint, LoadOptions, Source};

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

pub(crate) fn source(name: &str) -> Source {
    Source::Path(fixture(name))
}

pub(crate) fn draft(name: &str) -> Draft {
    Draft::from(&Gguf::open(fixture(name)).unwrap())
}

pub(crate) fn in_memory(draft: &Draft) -> Source {
    Source::Bytes { name: "edited.gguf".into(), bytes: draft.to_bytes().unwrap() }
}

/// A GGUF fixture in which a tensor has `bytes` from `offset` on.
pub(crate) fn patched(name: &str, tensor: &str, offset: usize, bytes: &[u8]) -> Source {
    let mut draft = draft(name);
    let tensor = draft.tensor_mut(tensor).unwrap();
    let mut data = tensor.data.to_vec();
    data[offset..][..bytes.len()].copy_from_slice(bytes);
    tensor.data = data.into();
    in_memory(&draft)
}

/// A copy of a folder, with one of its JSON files edited or added.
pub(crate) fn edited_folder(name: &str, file: &str, edit: impl FnOnce(&mut Value)) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join(file);
    let mut json = fs::read(&path).map_or(Value::Null, |it| serde_json::from_slice(&it).unwrap());
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
    folder
}

pub(crate) struct Converted {
    pub(crate) bytes: Bytes,
    pub(crate) notes: Vec<String>,
}

impl Converted {
    pub(crate) fn source(&self) -> Source {
        Source::Bytes { name: "converted.gguf".into(), bytes: self.bytes.clone() }
    }

    pub(crate) fn gguf(&self) -> Gguf {
        Gguf::from_bytes(self.bytes.clone()).unwrap()
    }

    pub(crate) fn load(&self) -> Checkpoint {
        load(&self.source())
    }
}

pub(crate) fn load(source: &Source) -> Checkpoint {
    trefoil_load::load(source, &LoadOptions::default()).unwrap()
}

/// Finds the tiling of a TL fixture by itself.
pub(crate) fn try_convert(source: &Source, target: Target) -> Result<Converted, ConvertError> {
    let kernel_config = match source {
        Source::Path(path) => Some(path.with_extension("ini")).filter(|path| path.exists()),
        Source::Bytes { .. } => None,
    };
    let options = LoadOptions { kernel_config, tokenizer: None };
    let conversion = Conversion::new(source, &options, target)?;
    let mut bytes = Vec::new();
    let mut done = 0;
    let notes = conversion.write(&mut bytes, |now| {
        assert!(now > done);
        done = now;
    })?;
    assert_eq!(done, conversion.tensor_bytes());
    Ok(Converted { bytes: bytes.into(), notes })
}

pub(crate) fn convert(source: &Source, target: Target) -> Converted {
    try_convert(source, target).unwrap_or_else(|error| panic!("{target:?}: {error}"))
}

/// Every tensor of `expected` is in `found` with the same type, shape and bytes, and no other is.
#[track_caller]
pub(crate) fn assert_same_tensors(found: &Gguf, expected: &Gguf, what: &str) {
    assert_eq!(found.tensors().len(), expected.tensors().len(), "{what}");
    for tensor in expected.tensors() {
        assert_eq!(found.tensor(&tensor.name), Some(tensor), "{what}");
    }
}

/// The lowest and the mean cosine between a file's logits and the recorded ones of `random/NAME`.
pub(crate) fn cosines(file: Bytes, name: &str) -> (f64, f64) {
    let ids = fs::read_to_string(fixture("random/tokens.txt")).unwrap();
    let ids: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
    let recorded = fs::read(fixture(&format!("random/{name}.transformers.f32"))).unwrap();
    let recorded: Vec<_> = recorded.as_chunks().0.iter().map(|&x| f32::from_le_bytes(x)).collect();
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>();

    let mut options = trefoil::ModelOptions::default();
    options.threads = Some(std::num::NonZeroUsize::MIN);
    let mut all = Vec::new();
    let compare = |index: usize, ours: &[f32]| {
        let theirs = &recorded[index * ours.len()..][..ours.len()];
        all.push(dot(ours, theirs) / (dot(ours, ours) * dot(theirs, theirs)).sqrt());
    };
    options.load_bytes(name, file).unwrap().sequence().append(&ids, 0, compare).unwrap();
    assert_eq!(all.len(), ids.len());
    (all.iter().copied().fold(1.0, f64::min), all.iter().sum::<f64>() / all.len() as f64)
}

#[track_caller]
pub(crate) fn assert_agrees(file: Bytes, name: &str) {
    let (lowest, mean) = cosines(file, name);
    assert!(lowest >= 0.998 && mean >= 0.9998, "{name}: lowest {lowest}, mean {mean}");
}

pub(crate) const MIXES: [Target; 3] = [Target::Q4KM, Target::Q5KM, Target::Q6K];

/// A Llama in F32, with 4 heads of 64 that share their keys. `weight` gets a place in a matrix.
pub(crate) fn wide_llama(layers: usize, ffn: usize, weight: impl Fn(usize) -> f32) -> Source {
    const WIDTH: usize = 256;
    let mut model = draft("random/llama.gguf");
    for (key, value) in [
        ("block_count", layers),
        ("embedding_length", WIDTH),
        ("feed_forward_length", ffn),
        ("attention.head_count", 4),
        ("attention.head_count_kv", 1),
        ("attention.key_length", 64),
        ("attention.value_length", 64),
        ("rope.dimension_count", 64),
    ] {
        model.metadata.set(format!("llama.{key}"), value as u32);
    }
    let tokens = model.tensor_mut("token_embd.weight").unwrap().shape[1];
    let longest = WIDTH * tokens.max(ffn).max(WIDTH);
    let data = Bytes::from_iter((0..longest).flat_map(|at| weight(at).to_le_bytes()));
    model.tensors.clear();
    let mut add = |module: &str, shape: &[usize]| {
        model.tensors.push(Tensor {
            name: format!("{module}.weight"),
            ty: TensorType::F32,
            shape: shape.to_vec(),
            data: data.slice(..4 * shape.iter().product::<usize>()),
        })
    };
    add("token_embd", &[WIDTH, tokens]);
    add("output_norm", &[WIDTH]);
    add("output", &[WIDTH, tokens]);
    for layer in 0..layers {
        for (module, shape) in [
            ("attn_norm", &[WIDTH][..]),
            ("attn_q", &[WIDTH, WIDTH]),
            ("attn_k", &[WIDTH, 64]),
            ("attn_v", &[WIDTH, 64]),
            ("attn_output", &[WIDTH, WIDTH]),
            ("ffn_norm", &[WIDTH]),
            ("ffn_gate", &[WIDTH, ffn]),
            ("ffn_up", &[WIDTH, ffn]),
            ("ffn_down", &[ffn, WIDTH]),
        ] {
            add(&format!("blk.{layer}.{module}"), shape);
        }
    }
    in_memory(&model)
}

/// The weights that the engine's own decoders find in a tensor.
pub(crate) fn decoded(tensor: &Tensor) -> Vec<f32> {
    let layout = trefoil_load::untiled_layout(tensor.ty).unwrap();
    let mut weights = vec![0.0; tensor.shape.iter().product()];
    let rows = weights.len() / tensor.shape[0];
    let matrix = Matrix::new(layout, rows, tensor.shape[0], 1.0, &tensor.data[..]).unwrap();
    let expand = Kernels::new(Isa::best()).unwrap().for_matrix(&matrix).expand;
    expand(&matrix.view(), 0..rows, &mut weights, &mut Scratch::default());
    weights
}

pub(crate) fn squared_error(found: &[f32], exact: &[f32]) -> f64 {
    assert_eq!(found.len(), exact.len());
    found.iter().zip(exact).map(|(found, exact)| f64::from(found - exact).powi(2)).sum()
}

pub(crate) fn energy(weights: &[f32]) -> f64 {
    weights.iter().map(|&weight| f64::from(weight).powi(2)).sum()
}
