//! How TL1 and TL2 matrices are tiled. bitnet.cpp does not put that in the file, and a wrong
//! tiling gives valid but shuffled weights, so it is never guessed.

mod kernel_config;
mod presets;
mod sizes;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use trefoil_gguf::{Gguf, TensorType, Value};
use trefoil_kernels::Tiling;
use trefoil_model::SpecError;

use self::sizes::{Dimensions, is_size};
use crate::error::At;
use crate::{LoadError, LoadOptions, Problem};

pub(crate) use kernel_config::KernelConfig;
pub use presets::preset_tiling;

const KEY_PREFIX: &str = "trefoil.tl.";

/// The GGUF key and value that record the tiling of a file's matrices of one type and shape, such
/// as `trefoil.tl.tl2.768x256 = [256, 96, 32]`.
pub fn tiling_entry(ty: TensorType, rows: usize, cols: usize, tiling: Tiling) -> (String, Value) {
    let sizes = [tiling.rows, tiling.cols, tiling.vector_rows].map(|size| size as u64);
    (key(ty, (rows, cols)), sizes.to_vec().into())
}

fn key(ty: TensorType, (rows, cols): Dimensions) -> String {
    format!("{KEY_PREFIX}{}.{rows}x{cols}", ty.name().to_ascii_lowercase())
}

/// The tilings that are known for one model.
#[derive(Default)]
pub(crate) struct Tilings {
    /// By the key that would record them.
    known: BTreeMap<String, Tiling>,
    /// The kernel configuration that some came from.
    pub(crate) file: Option<(PathBuf, Bytes)>,
}

impl Tilings {
    /// Looks in the file's keys; then in a kernel configuration, given or beside the file; and
    /// only if there is neither, among the presets.
    pub(crate) fn find(gguf: &Gguf, name: &Path, options: &LoadOptions) -> Result<Self, LoadError> {
        let given = KernelConfig::given(options)?;
        let mut this = Self::default();
        let mut shapes = BTreeSet::new();
        let mut unrecorded = Vec::new();
        for tensor in gguf.tensors() {
            let (TensorType::TL1 | TensorType::TL2, &[cols, rows]) = (tensor.ty, &tensor.shape[..])
            else {
                continue;
            };
            shapes.insert((rows, cols));
            let key = key(tensor.ty, (rows, cols));
            match recorded(gguf, &key).at(name)? {
                Some(tiling) => _ = this.known.insert(key, tiling),
                None => unrecorded.push((tensor.ty, (rows, cols))),
            }
        }
        if unrecorded.is_empty() {
            return Ok(this);
        }
        let config = match (given, &gguf.parts()[0].path) {
            (None, Some(model)) => KernelConfig::beside(model)?,
            (given, _) => given,
        };
        for (ty, shape) in unrecorded {
            let found = match &config {
                Some(config) => config.tilings.get(&shape).copied(),
                None => preset_tiling(&shapes, ty, shape),
            };
            this.known.extend(found.map(|tiling| (key(ty, shape), tiling)));
        }
        this.file = config.map(|config| config.file);
        Ok(this)
    }

    pub(crate) fn get(&self, ty: TensorType, rows: usize, cols: usize) -> Result<Tiling, Problem> {
        self.known.get(&key(ty, (rows, cols))).copied().ok_or_else(|| {
            let searched = match &self.file {
                Some((path, _)) => format!("{} does not list them", path.display()),
                None => "its shapes are not those of a preset".to_owned(),
            };
            Problem::UnknownTiling { rows, cols, searched }
        })
    }
}

fn recorded(gguf: &Gguf, key: &str) -> Result<Option<Tiling>, SpecError> {
    let Some(array) = gguf.metadata().get::<&trefoil_gguf::Array>(key)? else { return Ok(None) };
    let size = |item: Value| usize::try_from(item.as_integer()?).ok().filter(is_size);
    let sizes: Option<Vec<_>> = array.iter().take(4).map(size).collect();
    match sizes.as_deref() {
        Some(&[rows, cols, vector_rows]) => Ok(Some(Tiling { rows, cols, vector_rows })),
        _ => Err(SpecError::Inconsistent(format!("key {key} must be three sizes: BM, BK and bm"))),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use trefoil_gguf::Draft;

    use super::sizes::tiling;
    use super::*;

    #[test]
    fn keys_come_before_the_option_and_that_before_the_folder() {
        let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/tiny");
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.gguf");
        fs::copy(tiny.join("silu-tl2.gguf"), &path).unwrap();
        fs::copy(tiny.join("silu-tl2.ini"), folder.path().join("kernel_config.ini")).unwrap();
        let down = |gguf: &Gguf, given: Option<&Path>| {
            let options = LoadOptions { kernel_config: given.map(Into::into), tokenizer: None };
            Tilings::find(gguf, &path, &options)
                .map(|it| it.get(TensorType::TL2, 256, 768).unwrap())
        };
        let gguf = Gguf::open(&path).unwrap();
        let other = tiny.join("silu-tl1.ini");
        assert_eq!(down(&gguf, None).unwrap(), tiling([128, 192, 32]));
        assert_eq!(down(&gguf, Some(&other)).unwrap(), tiling([128, 64, 64]));

        let (key, value) = tiling_entry(TensorType::TL2, 256, 768, tiling([256, 96, 32]));
        assert_eq!(key, "trefoil.tl.tl2.256x768");
        let recording = |value: Value| {
            let mut draft = Draft::from(&gguf);
            draft.metadata.set(&key, value);
            down(&Gguf::from_bytes(draft.to_bytes().unwrap()).unwrap(), Some(&other))
        };
        assert_eq!(recording(value).unwrap(), tiling([256, 96, 32]));
        assert!(recording(vec![256u32, 0, 32].into()).unwrap_err().to_string().contains(&key));
    }
}
