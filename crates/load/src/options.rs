//! What a caller may add to a model's own files.

use std::path::PathBuf;

/// Files that replace or complete the model's own.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// A `tokenizer.json`, or a folder that holds one.
    pub tokenizer: Option<PathBuf>,
    /// bitnet.cpp's `kernel_config.ini`, for TL1 and TL2 files that do not record their tiling.
    pub kernel_config: Option<PathBuf>,
}
