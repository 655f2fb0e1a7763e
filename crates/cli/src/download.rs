//! Downloads from the hub, with their progress.

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Error, Result};
use indicatif::{DecimalBytes, ProgressBar};
use trefoil_hub::{Cached, Hub, HubError, ModelName, Progress, Settings, Unsupported};

use crate::error::usage;
use crate::source::Purpose;
use crate::terminal::{note, progress_bar};

/// The model's path in the cache. It is downloaded only if it is not there.
pub(crate) fn resolve(name: Result<ModelName, HubError>, purpose: Purpose) -> Result<PathBuf> {
    let name = name.map_err(classify)?;
    let mut view = View::default();
    hub(purpose, false)?.resolve(&name, |progress| view.show(progress)).map_err(classify)
}

/// The path of the model's newest version, or of the cached one if the hub is switched off.
pub(crate) fn pull(name: &str, purpose: Purpose, verifies: bool) -> Result<PathBuf> {
    let name = name.parse().map_err(classify)?;
    let mut view = View::default();
    match hub(purpose, verifies)?.pull(&name, |progress| view.show(progress)) {
        Err(HubError::Offline(_)) if !verifies => {
            let path = resolve(Ok(name), purpose)?;
            note("HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set, so this is the cached version.");
            Ok(path)
        }
        result => result.map_err(classify),
    }
}

pub(crate) fn cached() -> Result<Vec<Cached>> {
    Ok(trefoil_hub::cached_models(&Settings::from_env().map_err(classify)?.cache))
}

/// Returns the bytes that are freed.
pub(crate) fn remove(name: Result<ModelName, HubError>) -> Result<u64> {
    name.and_then(|name| trefoil_hub::remove_model(&Settings::from_env()?.cache, &name))
        .map_err(classify)
}

fn hub(purpose: Purpose, verifies: bool) -> Result<Hub> {
    let mut settings = Settings::from_env().map_err(classify)?;
    settings.unsupported = match purpose {
        Purpose::Run => Unsupported::Refuse,
        Purpose::Keep => Unsupported::Warn,
        Purpose::Tokenize => Unsupported::Ignore,
    };
    settings.verifies = verifies;
    Hub::new(settings).map_err(classify)
}

fn classify(error: HubError) -> Error {
    match error {
        HubError::Name(_) | HubError::Setting { .. } => usage(error.to_string()),
        _ => error.into(),
    }
}

/// Shows progress. The hub repeats its state many times a second, but each is printed only once.
#[derive(Default)]
struct View {
    state: String,
    bar: Option<ProgressBar>,
}

impl View {
    fn show(&mut self, progress: Progress<'_>) -> ControlFlow<()> {
        let state = match progress {
            Progress::Listing => return ControlFlow::Continue(()),
            Progress::Checking { file } => format!("Reading the header of {file}"),
            Progress::Unsupported { cause } => {
                format!("Downloading a model that Trefoil cannot run: {cause}")
            }
            Progress::Downloading { file, total, .. } => {
                format!("Downloading {file} ({})", DecimalBytes(total))
            }
            Progress::Verifying { file, .. } => format!("Verifying {file}"),
            Progress::Damaged { file } => format!("The cached {file} is damaged"),
            Progress::Waiting { file } => format!("Waiting for another download of {file}"),
            Progress::Retrying { cause, .. } => format!("Retrying: {cause}"),
            Progress::UsingCache { cause } => format!("Using the cached copy: {cause}"),
        };
        if state != self.state {
            self.bar = None;
            note(&state);
            self.state = state;
        }
        if let Progress::Downloading { done, total, .. } | Progress::Verifying { done, total, .. } =
            progress
        {
            let counts = "{decimal_bytes}, {decimal_bytes_per_sec}, {eta} left";
            self.bar.get_or_insert_with(|| progress_bar("", total, counts)).set_position(done);
        }
        ControlFlow::Continue(())
    }
}
