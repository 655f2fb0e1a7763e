//! A folder's safetensors files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use trefoil_gguf::{Foreign, TensorType, recognize};
use trefoil_model::{Keys, quoted};

use crate::assemble::encoding::Encoding;
use crate::assemble::stored::Stored;
use crate::error::At;
use crate::files::{self, is_listed, limit_values};
use crate::limits::{MAX_CONFIG_BYTES, MAX_CONFIG_VALUES};
use crate::{LoadError, Problem};

pub(super) const WHOLE: &str = "model.safetensors";
pub(super) const INDEX: &str = "model.safetensors.index.json";

pub(crate) fn has_weights(folder: &Path) -> bool {
    is_listed(&folder.join(WHOLE)) || is_listed(&folder.join(INDEX))
}

/// The one file, or the shards in the order of their names.
pub(super) fn paths(folder: &Path) -> Result<Vec<PathBuf>, LoadError> {
    let whole = folder.join(WHOLE);
    let index = folder.join(INDEX);
    if is_listed(&whole) {
        return Ok(vec![whole]);
    }
    let names = shard_names(files::read_keys(&index)?).at(&index)?;
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

fn shard_names(mut index: Keys) -> Result<BTreeSet<String>, Problem> {
    let map = index.require("weight_map", Keys::object)?;
    let mut names = BTreeSet::new();
    for (tensor, file) in map.iter() {
        let name = file.as_str().filter(|name| files::is_plain_name(name));
        let name = name.ok_or_else(|| map.unusable(tensor, file, "a file in the same folder"))?;
        names.insert(name.to_owned());
    }
    Ok(names)
}

/// The tensors of one file, which share its bytes.
pub(super) fn tensors(file: &Bytes) -> Result<Vec<Stored>, Problem> {
    let malformed = |cause| Problem::Malformed { format: "safetensors", cause };
    let found = file.len() as u64;
    let truncated = |needed| Problem::Truncated { needed, found };
    let (length, rest) = file.split_first_chunk::<8>().ok_or(truncated(8))?;
    let length = u64::from_le_bytes(*length);
    if length > MAX_CONFIG_BYTES {
        let cause =
            format!("its header claims {length} bytes, over the limit of {MAX_CONFIG_BYTES}");
        let foreign = recognize(file).filter(|&kind| kind != Foreign::Safetensors);
        return Err(foreign.map_or(malformed(cause), Problem::Foreign));
    }
    let header = rest.get(..length as usize).ok_or(truncated(8 + length))?;
    limit_values(header, MAX_CONFIG_VALUES)?;
    let header: Metadata =
        serde_json::from_slice(header).map_err(|cause| malformed(cause.to_string()))?;
    let data = file.slice(8 + length as usize..);
    if data.len() < header.data_len() {
        return Err(truncated((8 + length).saturating_add(header.data_len() as u64)));
    }
    let stored = |name: String| {
        let info = header.info(&name);
        let info = info.ok_or_else(|| malformed(format!("{} has no entry", quoted(&name))))?;
        let encoding = match info.dtype {
            Dtype::F32 => Encoding::Typed(TensorType::F32),
            Dtype::F16 => Encoding::Typed(TensorType::F16),
            Dtype::BF16 => Encoding::Typed(TensorType::BF16),
            other => Encoding::Other(other),
        };
        // Parsing the header checked that the ranges follow each other and fit their shapes.
        let (start, end) = info.data_offsets;
        Ok(Stored { name, encoding, shape: info.shape.clone(), data: data.slice(start..end) })
    };
    header.offset_keys().into_iter().map(stored).collect()
}
