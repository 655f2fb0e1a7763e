//! Compiling a small C++ program of ours against llama.cpp or bitnet.cpp.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::capture;

/// Where an installation prefix, llama.cpp's tree and bitnet.cpp's tree keep their headers.
const HEADER_FOLDERS: [&str; 4] =
    ["include", "ggml/include", "3rdparty/llama.cpp/include", "3rdparty/llama.cpp/ggml/include"];

/// Where they keep their shared libraries.
const LIBRARY_FOLDERS: [&str; 7] = [
    "lib",
    "lib64",
    "build/bin",
    "build/src",
    "build/ggml/src",
    "build/3rdparty/llama.cpp/src",
    "build/3rdparty/llama.cpp/ggml/src",
];

/// Makes `program` of `source`, with `$CXX` or else `c++`, against the engine in `home`.
pub(crate) fn compile(source: &str, flags: &[&str], home: &Path, program: &Path) -> Result<()> {
    let home = home.canonicalize()?;
    let find = |folders: &[&str], file: &str| {
        let mut folders = folders.iter().map(|folder| home.join(folder));
        folders.find(|folder| folder.join(file).is_file()).with_context(|| {
            format!(
                "it has no {file}; name an installation prefix, or a source tree with shared \
                 libraries built in build/"
            )
        })
    };
    let file = program.with_extension("cpp");
    fs::write(&file, source)?;

    let mut compiler = Command::new(env::var_os("CXX").unwrap_or_else(|| "c++".into()));
    compiler.arg("-std=c++17").args(flags).arg(&file).arg("-o").arg(program);
    for header in ["llama.h", "ggml.h"] {
        compiler.arg("-I").arg(find(&HEADER_FOLDERS, header)?);
    }
    for library in ["llama", "ggml"] {
        let folder = find(&LIBRARY_FOLDERS, &format!("lib{library}{}", env::consts::DLL_SUFFIX))?;
        compiler.arg("-L").arg(&folder).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&folder);
    }
    capture(compiler.arg("-lllama")).map(drop).context("compiling against it")
}
