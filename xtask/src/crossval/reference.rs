//! The C++ engines, run live through `logits.cpp`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

use anyhow::{Context, Result};

use crate::process::capture;

const SOURCE: &str = include_str!("logits.cpp");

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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Engine {
    BitnetCpp,
    LlamaCpp,
}

impl Engine {
    /// As in its flag, and in the names of its recorded logits.
    pub(super) fn slug(self) -> &'static str {
        match self {
            Self::BitnetCpp => "bitnet-cpp",
            Self::LlamaCpp => "llama-cpp",
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.slug().replace('-', "."))
    }
}

/// `logits.cpp`, compiled against one engine.
pub(super) struct Program(PathBuf);

impl Program {
    /// Compiles with `$CXX`, or else `c++`, against the engine in `home`.
    pub(super) fn compile(engine: Engine, home: &Path, scratch: &Path) -> Result<Self> {
        let flag = format!("--{} {}", engine.slug(), home.display());
        let home = home.canonicalize().with_context(|| flag.clone())?;
        let find = |folders: &[&str], file: &str| {
            let mut folders = folders.iter().map(|folder| home.join(folder));
            folders.find(|folder| folder.join(file).is_file()).with_context(|| {
                format!(
                    "{flag}: it has no {file}; name an installation prefix, or a source tree \
                     with shared libraries built in build/"
                )
            })
        };
        let source = scratch.join("logits.cpp");
        let program = scratch.join(engine.slug());
        fs::write(&source, SOURCE)?;

        let mut compiler = Command::new(env::var_os("CXX").unwrap_or_else(|| "c++".into()));
        compiler.arg("-std=c++17").arg(&source).arg("-o").arg(&program);
        if engine == Engine::BitnetCpp {
            compiler.arg("-DBITNET_CPP");
        }
        for header in ["llama.h", "ggml.h"] {
            compiler.arg("-I").arg(find(&HEADER_FOLDERS, header)?);
        }
        for library in ["llama", "ggml"] {
            let folder =
                find(&LIBRARY_FOLDERS, &format!("lib{library}{}", env::consts::DLL_SUFFIX))?;
            compiler.arg("-L").arg(&folder).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(&folder);
        }
        capture(compiler.arg("-lllama"))
            .with_context(|| format!("{flag}: compiling against it"))?;
        Ok(Self(program))
    }

    pub(super) fn write_logits(&self, model: &Path, ids: &Path, out: &Path) -> Result<()> {
        let run = capture(Command::new(&self.0).args([model, ids, out]));
        run.map(drop).with_context(|| model.display().to_string())
    }
}
