//! bitnet.cpp's `kernel_config.ini`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use trefoil_kernels::Tiling;
use trefoil_model::quoted;

use super::sizes::{Dimensions, is_size, tiling};
use crate::error::At;
use crate::limits::MAX_CONFIG_BYTES;
use crate::{LoadError, LoadOptions, Problem, files};

const FILE_NAME: &str = "kernel_config.ini";

/// A file of tilings.
pub(crate) struct KernelConfig {
    pub(super) tilings: BTreeMap<Dimensions, Tiling>,
    /// Its path and text.
    pub(super) file: (PathBuf, Bytes),
}

impl KernelConfig {
    /// The one that the user gave. It must be valid even for a model that does not need it.
    pub(crate) fn given(options: &LoadOptions) -> Result<Option<Self>, LoadError> {
        let path = options.kernel_config.as_deref().map(trefoil_files::expand_home);
        path.as_deref().map(Self::read).transpose()
    }

    /// The one in a model's folder.
    pub(super) fn beside(model: &Path) -> Result<Option<Self>, LoadError> {
        let path = model.with_file_name(FILE_NAME);
        files::is_listed(&path).then(|| Self::read(files::regular(&path)?)).transpose()
    }

    fn read(path: &Path) -> Result<Self, LoadError> {
        let text = trefoil_files::read_text(path, MAX_CONFIG_BYTES)?;
        Ok(Self { tilings: parse(&text).at(path)?, file: (path.into(), text.into()) })
    }
}

/// Each section is one shape. Where two have the same shape, bitnet.cpp takes the first.
fn parse(text: &str) -> Result<BTreeMap<Dimensions, Tiling>, Problem> {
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
    use super::*;

    #[test]
    fn a_kernel_configuration_is_read_as_python_would() {
        let text =
            "; note\r\n[Kernels_0]\r\nM = 256\r\nk: 768\r\nbm=128\r\nbk = 96\r\nbmm = 32\r\n";
        let expected = BTreeMap::from([((256, 768), tiling([128, 96, 32]))]);
        assert_eq!(parse(text).unwrap(), expected);
        let error = |text: &str| parse(text).unwrap_err().to_string();
        assert!(error(&text.replace("96", "0")).contains("\"[Kernels_0]\" needs a size as `bk`"));
        assert!(error("m = 1").contains("line 1"));
    }
}
