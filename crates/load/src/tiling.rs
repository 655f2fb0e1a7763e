//! How TL1 and TL2 matrices are tiled. bitnet.cpp does not put that in the file, and a wrong
//! tiling gives valid but shuffled weights, so it is never guessed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use trefoil_gguf::{Gguf, TensorType, Value};
use trefoil_kernels::Tiling;

use crate::error::{At, quoted};
use crate::limits::{MAX_CONFIG_BYTES, MAX_DIMENSION};
use crate::{LoadError, Problem};

const KEY_PREFIX: &str = "trefoil.tl.";
const FILE_NAME: &str = "kernel_config.ini";

/// Rows and columns.
type Dimensions = (usize, usize);

/// For each matrix of a model: its rows and columns, then BM, BK and bm for TL1 and for TL2.
type Preset = &'static [(Dimensions, [usize; 3], [usize; 3])];

/// The tilings that bitnet.cpp's `setup_env.py` gives its code generator. Some in its
/// `preset_kernels` folder differ, but the generator overwrites those before anything is converted.
const PRESETS: [Preset; 3] = [
    // 1bitLLM large
    &[
        ((1536, 4096), [256, 128, 32], [256, 96, 32]),
        ((1536, 1536), [128, 64, 64], [128, 192, 32]),
        ((4096, 1536), [256, 128, 32], [256, 96, 32]),
    ],
    // 1bitLLM 3B
    &[
        ((3200, 8640), [160, 64, 32], [160, 96, 32]),
        ((3200, 3200), [320, 128, 64], [320, 96, 32]),
        ((8640, 3200), [320, 64, 32], [320, 96, 32]),
    ],
    // Llama3 8B
    &[
        ((14336, 4096), [256, 128, 32], [256, 96, 32]),
        ((4096, 14336), [128, 64, 64], [128, 96, 32]),
        ((1024, 4096), [256, 128, 32], [256, 96, 32]),
        ((4096, 4096), [128, 64, 64], [128, 96, 32]),
    ],
];

/// The GGUF key and value that record the tiling of a file's matrices of one type and shape, such
/// as `trefoil.tl.tl2.768x256 = [256, 96, 32]`.
pub fn tiling_entry(ty: TensorType, rows: usize, cols: usize, tiling: Tiling) -> (String, Value) {
    let sizes = [tiling.rows, tiling.cols, tiling.vector_rows].map(|size| size as u64);
    (key(ty, (rows, cols)), sizes.to_vec().into())
}

fn key(ty: TensorType, (rows, cols): Dimensions) -> String {
    format!("{KEY_PREFIX}{}.{rows}x{cols}", ty.name().to_ascii_lowercase())
}

fn tiling([rows, cols, vector_rows]: [usize; 3]) -> Tiling {
    Tiling { rows, cols, vector_rows }
}

fn is_size(size: &usize) -> bool {
    (1..=MAX_DIMENSION).contains(size)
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
    /// Looks in the file's keys; then in `given`, or a kernel configuration beside the file; and
    /// only if there is neither, among the presets.
    pub(crate) fn find(gguf: &Gguf, name: &Path, given: Option<&Path>) -> Result<Self, LoadError> {
        let mut this = Self::default();
        let (mut shapes, mut unrecorded) = (BTreeSet::new(), Vec::new());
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
        let beside = || Some(gguf.parts().first()?.path.as_ref()?.with_file_name(FILE_NAME));
        let path = given.map(trefoil_files::expand_home);
        let mut listed = None;
        if let Some(path) = path.or_else(|| beside().filter(|path| path.exists())) {
            let text = trefoil_files::read_text(&path, MAX_CONFIG_BYTES)?;
            listed = Some(parse_kernel_config(&text).at(&path)?);
            this.file = Some((path, text.into()));
        }
        for (ty, shape) in unrecorded {
            let found = match &listed {
                Some(listed) => listed.get(&shape).copied(),
                None => preset_tiling(&shapes, ty, shape),
            };
            this.known.extend(found.map(|tiling| (key(ty, shape), tiling)));
        }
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

fn recorded(gguf: &Gguf, key: &str) -> Result<Option<Tiling>, Problem> {
    let Some(array) = gguf.metadata().get::<&trefoil_gguf::Array>(key)? else { return Ok(None) };
    let size = |item: Value| usize::try_from(item.as_integer()?).ok().filter(is_size);
    let sizes: Option<Vec<_>> = array.iter().take(4).map(size).collect();
    match sizes.as_deref() {
        Some(&[rows, cols, vector_rows]) => Ok(Some(Tiling { rows, cols, vector_rows })),
        _ => Err(Problem::Inconsistent(format!("key {key} must be three sizes: BM, BK and bm"))),
    }
}

/// bitnet.cpp's tiling for one of a model's shapes, each as rows and columns. A preset applies
/// only to a model that has all of its shapes and no other.
pub fn preset_tiling(
    model: &BTreeSet<Dimensions>,
    ty: TensorType,
    shape: Dimensions,
) -> Option<Tiling> {
    let shapes = |preset: Preset| preset.iter().map(|entry| entry.0).collect::<BTreeSet<_>>();
    let preset = PRESETS.into_iter().find(|preset| shapes(preset) == *model)?;
    let &(_, tl1, tl2) = preset.iter().find(|entry| entry.0 == shape)?;
    Some(tiling(if ty == TensorType::TL1 { tl1 } else { tl2 }))
}

/// Each section is one shape. Where two have the same shape, bitnet.cpp takes the first.
fn parse_kernel_config(text: &str) -> Result<BTreeMap<Dimensions, Tiling>, Problem> {
    let malformed = |cause| Problem::Malformed { format: "kernel configuration", cause };
    let mut sections: Vec<(&str, BTreeMap<String, &str>)> = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.starts_with('[') {
            sections.push((line, BTreeMap::new()));
        } else if !(line.is_empty() || line.starts_with(['#', ';'])) {
            let (Some((key, value)), Some((_, values))) =
                (line.split_once(['=', ':']), sections.last_mut())
            else {
                return Err(malformed(format!("line {number} is no `key = value` of a section")));
            };
            values.insert(key.trim().to_ascii_lowercase(), value.trim());
        }
    }
    let mut tilings = BTreeMap::new();
    for (title, values) in sections {
        let size = |key: &str| {
            let size = values.get(key).and_then(|value| value.parse().ok()).filter(is_size);
            size.ok_or_else(|| malformed(format!("{} needs a size as `{key}`", quoted(title))))
        };
        let found = tiling([size("bm")?, size("bk")?, size("bmm")?]);
        tilings.entry((size("m")?, size("k")?)).or_insert(found);
    }
    Ok(tilings)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use trefoil_gguf::Draft;

    use super::*;

    #[test]
    fn keys_come_before_the_option_and_that_before_the_folder() {
        let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/tiny");
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.gguf");
        fs::copy(tiny.join("silu-tl2.gguf"), &path).unwrap();
        fs::copy(tiny.join("silu-tl2.ini"), folder.path().join(FILE_NAME)).unwrap();
        let down = |gguf: &Gguf, given: Option<&Path>| {
            Tilings::find(gguf, &path, given).map(|it| it.get(TensorType::TL2, 256, 768).unwrap())
        };
        let (gguf, other) = (Gguf::open(&path).unwrap(), tiny.join("silu-tl1.ini"));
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

    #[test]
    fn a_preset_needs_exactly_its_shapes() {
        let mut model = BTreeSet::from([(1536, 4096), (1536, 1536), (4096, 1536)]);
        let square = |model: &BTreeSet<_>, ty| preset_tiling(model, ty, (1536, 1536));
        assert_eq!(square(&model, TensorType::TL1), Some(tiling([128, 64, 64])));
        assert_eq!(square(&model, TensorType::TL2), Some(tiling([128, 192, 32])));
        model.insert((512, 1536));
        assert_eq!(square(&model, TensorType::TL1), None);
        assert_eq!(square(&BTreeSet::from([(1536, 1536)]), TensorType::TL1), None);
    }

    #[test]
    fn a_kernel_configuration_is_read_as_python_would() {
        let text =
            "; note\r\n[Kernels_0]\r\nM = 256\r\nk: 768\r\nbm=128\r\nbk = 96\r\nbmm = 32\r\n";
        let expected = BTreeMap::from([((256, 768), tiling([128, 96, 32]))]);
        assert_eq!(parse_kernel_config(text).unwrap(), expected);
        let error = |text: &str| parse_kernel_config(text).unwrap_err().to_string();
        assert!(error(&text.replace("96", "0")).contains("\"[Kernels_0]\" needs a size as `bk`"));
        assert!(error("m = 1").contains("line 1"));
    }
}
