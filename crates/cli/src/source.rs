//! From what a user calls a model to where its bytes are.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::Result;
use trefoil::{Isa, Model, ModelOptions};
use trefoil_files::{Bytes, expand_home};
use trefoil_load::{LoadOptions, Repair, Source, Text};

use crate::environment;
use crate::terminal::note;

/// What `--model` and receipts call the model inside the binary.
pub(crate) const BUILT_IN_NAME: &str = "built-in";

/// Tensors are used in place, so the file must be aligned as a mapped one would be.
#[repr(C, align(64))]
struct Aligned<Bytes: ?Sized>(Bytes);

static BUILT_IN: &Aligned<[u8]> = &Aligned(*include_bytes!("../assets/relu2-i2_s.gguf"));

/// The endings of the file names that count as part of a model's folder.
const MODEL_FILE_ENDINGS: [&str; 9] = [
    ".gguf",
    ".safetensors",
    ".index.json",
    "config.json",
    "config.ini",
    "modules.json",
    "tokenizer.json",
    "special_tokens_map.json",
    ".jinja",
];

/// What a model is wanted for, which decides whether one that cannot run is worth downloading.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The command fails without it.
    Run,
    /// The command succeeds whether or not it can run.
    Keep,
    /// Only its tokenizer is read.
    Tokenize,
}

/// A model that is on this machine.
#[derive(Clone, Debug)]
pub(crate) enum ModelSource {
    BuiltIn,
    Path(PathBuf),
}

impl ModelSource {
    /// The model that `--model` names, or else a variable, or else the built-in one.
    pub(crate) fn or_default(model: Option<&Path>, purpose: Purpose) -> Result<Self> {
        if let Some(model) = model.map(Path::to_owned).or_else(environment::model) {
            return Self::named(&model, purpose);
        }
        let how = if cfg!(feature = "hub") { "" } else { "a downloaded copy of " };
        note(format!(
            "Using the tiny built-in model, which writes Regency prose and knows no facts. For a \
             real one, try --model {how}HuggingFaceTB/SmolLM2-135M-Instruct"
        ));
        Ok(Self::BuiltIn)
    }

    /// A path, the built-in model's name, or a hub name, which is downloaded unless it is cached.
    #[cfg_attr(not(feature = "hub"), allow(unused_variables))]
    pub(crate) fn named(model: &Path, purpose: Purpose) -> Result<Self> {
        let model = expand_home(model);
        #[cfg(feature = "hub")]
        if let Some(name) = trefoil_hub::ModelName::unless_local(&model) {
            return crate::download::resolve(name, purpose).map(Self::Path);
        }
        Ok(if model.as_os_str() == BUILT_IN_NAME { Self::BuiltIn } else { Self::Path(model) })
    }

    /// Loads the model, and warns of whatever will make it slower or shorter than expected.
    pub(crate) fn load(&self, options: &ModelOptions) -> trefoil::Result<Model> {
        let model = match self {
            Self::BuiltIn => options.load_bytes(BUILT_IN_NAME, &BUILT_IN.0)?,
            Self::Path(path) => options.load(path)?,
        };
        static SLOW_CPU: Once = Once::new();
        if !Isa::has_fma() {
            SLOW_CPU.call_once(|| {
                note("This CPU has no FMA instructions: results are the same, but much slower.");
            });
        }
        let context = model.context();
        let info = model.info();
        note_guesses(info.repairs.iter().cloned());
        let trained = info.trained_context;
        if options.context.is_none() && context < trained {
            note(format!("The context was lowered from {trained} to {context} to fit memory."));
        }
        Ok(model)
    }

    /// Loads only the tokenizer and the template.
    pub(crate) fn load_text(&self, options: &LoadOptions) -> Result<Text> {
        let text = trefoil_load::load_text(&self.for_loader(), options)?;
        note_guesses(text.repairs.iter().map(Repair::to_string));
        Ok(text)
    }

    /// The same model, as `trefoil-load` takes it.
    pub(crate) fn for_loader(&self) -> Source {
        match self {
            Self::BuiltIn => Source::Bytes {
                name: BUILT_IN_NAME.to_owned(),
                bytes: Bytes::from_static(&BUILT_IN.0),
            },
            Self::Path(path) => Source::Path(path.clone()),
        }
    }

    /// The files that loading may read, which no output may replace.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let Self::Path(path) = self else { return Vec::new() };
        if let Ok(folder) = fs::read_dir(path) {
            let files = folder.flatten().map(|entry| entry.path());
            let belongs = |name: &str| MODEL_FILE_ENDINGS.iter().any(|end| name.ends_with(end));
            return files.filter(|file| belongs(&file.to_string_lossy())).collect();
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let parts = trefoil_gguf::split_names(&name).unwrap_or_default();
        let beside = parts.iter().map(String::as_str).chain(["kernel_config.ini"]);
        beside.map(|name| path.with_file_name(name)).chain([path.clone()]).collect()
    }
}

/// Other repairs are sure, and only `inspect` lists them.
fn note_guesses(repairs: impl Iterator<Item = String>) {
    for guess in repairs.filter(|it| it.ends_with(Repair::GUESS) || it.ends_with(Repair::LACK)) {
        note(format!("warning: {guess}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_model_is_the_fixture_and_is_aligned() {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny/relu2-i2_s.gguf");
        assert!(fs::read(fixture).unwrap() == BUILT_IN.0);
        assert_eq!(BUILT_IN.0.as_ptr().addr() % 64, 0);
    }
}
