use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;
use tempfile::TempDir;
use trefoil_gguf::{Draft, Gguf, Tensor, TensorType};
use trefoil_kernels::{Isa, Kernels, Scratch};
use trefoil_load::{Checkpoint, LoadError, LoadOptions, Source};
use trefoil_model::Weight;

pub(crate) type Loaded = Result<Checkpoint, LoadError>;

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(name)
}

pub(crate) fn load_path(path: impl Into<PathBuf>) -> Loaded {
    trefoil_load::load(&Source::Path(path.into()), &LoadOptions::default())
}

pub(crate) fn load_fixture(name: &str) -> Checkpoint {
    load_path(fixture(name)).unwrap()
}

pub(crate) fn draft(name: &str) -> Draft {
    Draft::from(&Gguf::open(fixture(name)).unwrap())
}

pub(crate) fn in_memory(draft: &Draft) -> Source {
    Source::Bytes { name: "edited.gguf".into(), bytes: draft.to_bytes().unwrap() }
}

pub(crate) fn edited(name: &str, edit: impl FnOnce(&mut Draft)) -> Loaded {
    let mut draft = draft(name);
    edit(&mut draft);
    trefoil_load::load(&in_memory(&draft), &LoadOptions::default())
}

pub(crate) fn with_key(name: &str, key: &str, value: impl Into<trefoil_gguf::Value>) -> Loaded {
    edited(name, |draft| _ = draft.metadata.set(key, value))
}

pub(crate) fn overwrite(draft: &mut Draft, tensor: &str, at: usize, bytes: &[u8]) {
    let tensor = draft.tensor_mut(tensor).unwrap();
    let mut data = tensor.data.to_vec();
    data[at..][..bytes.len()].copy_from_slice(bytes);
    tensor.data = data.into();
}

pub(crate) fn vector(name: &str, values: &[f32]) -> Tensor {
    let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Tensor::new(name, TensorType::F32, [values.len()], bytes)
}

/// Asserts a one-line error that holds each of `words`.
#[track_caller]
pub(crate) fn refused<T>(result: Result<T, LoadError>, words: &[&str]) {
    let Err(error) = result else { panic!("loaded, where an error with {words:?} was due") };
    let message = error.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

pub(crate) fn expand(weight: &Weight) -> Vec<f32> {
    let kernels = Kernels::new(Isa::Scalar).unwrap().for_matrix(weight);
    let mut values = vec![0.0; weight.rows() * weight.cols()];
    (kernels.expand)(&weight.view(), 0..weight.rows(), &mut values, &mut Scratch::default());
    values
}

/// A tensor of a safetensors file: its name, type, shape and bytes.
pub(crate) type Entry = (String, Dtype, Vec<usize>, Vec<u8>);

fn copy_all(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_all(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

/// A copy of a fixture's folder.
pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    pub(crate) fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn copy(name: &str) -> Self {
        let folder = Self::empty();
        copy_all(&fixture(name), folder.0.path());
        folder
    }

    pub(crate) fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    pub(crate) fn write(self, file: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(file), contents).unwrap();
        self
    }

    pub(crate) fn remove(self, file: &str) -> Self {
        fs::remove_file(self.0.path().join(file)).unwrap();
        self
    }

    /// Sets keys of a JSON file, which need not exist.
    pub(crate) fn set(self, file: &str, keys: Value) -> Self {
        let old = fs::read(self.0.path().join(file)).unwrap_or(b"{}".into());
        let mut json: Value = serde_json::from_slice(&old).unwrap();
        json.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        self.write(file, json.to_string())
    }

    pub(crate) fn tensors(self, edit: impl FnOnce(&mut Vec<Entry>)) -> Self {
        let bytes = self.read("model.safetensors");
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let mut entries: Vec<Entry> = (file.iter())
            .map(|(name, view)| {
                (name.into(), view.dtype(), view.shape().into(), view.data().into())
            })
            .collect();
        edit(&mut entries);
        let views = entries.iter().map(|(name, dtype, shape, data)| {
            (name, TensorView::new(*dtype, shape.clone(), data).unwrap())
        });
        self.write("model.safetensors", safetensors::serialize(views, None).unwrap())
    }

    pub(crate) fn load(&self) -> Loaded {
        load_path(self.0.path())
    }
}

pub(crate) fn entry<'a>(entries: &'a mut [Entry], name: &str) -> &'a mut Entry {
    entries.iter_mut().find(|entry| entry.0 == name).unwrap()
}

/// Loads a copy of a folder with these keys set in its `config.json`.
pub(crate) fn with_config(name: &str, keys: Value) -> Loaded {
    Folder::copy(name).set("config.json", keys).load()
}

/// The folder that an environment variable names. Without one, the test says that it is skipped.
pub(crate) fn outside(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable).map(PathBuf::from);
    if path.is_none() {
        _ = writeln!(std::io::stderr(), "skipped: {variable} is not set");
    }
    path
}
