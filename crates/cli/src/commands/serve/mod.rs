//! `trefoil serve`.

mod args;
mod log;

use anyhow::Result;
use trefoil::{Outline, Task};
use trefoil_server::{ServedModel, Server};

pub(crate) use self::args::Args;
use crate::process::on_sigterm;
use crate::quantized;
use crate::source::ModelSource;
use crate::terminal::note;

pub(super) fn run(args: Args) -> Result<()> {
    let (log, flush_log) = log::start()?;
    let config = args.config(log.clone())?;
    if config.api_key.is_none() && !config.is_on_loopback() {
        note("warning: anyone who can reach this --host can use the server; set --api-key");
    }
    let templates = args.templates()?;
    let models = args.models()?;
    let names: Vec<_> = models.iter().map(|(name, _)| name.clone()).collect();
    let suggests = args.run.quantize.is_none();
    let served = models.into_iter().zip(templates).map(|((name, source), template)| {
        let log = log.clone();
        // A lone model is loaded at once, so its headers need not be read twice.
        let tasks = if names.len() > 1 { tasks(&source) } else { None };
        let served = ServedModel::new(name, move |options| {
            let mut options = options.clone();
            options.template = template.clone();
            let model = source.load(&options)?;
            if suggests && let Some(suggestion) = quantized::suggestion(&source, &model) {
                log(suggestion.to_owned());
            }
            Ok(model)
        });
        match tasks {
            Some(tasks) => served.with_tasks(tasks),
            None => served,
        }
    });
    let server = Server::bind(config, served.collect())?;
    let stopper = server.stopper();
    on_sigterm(move || stopper.stop());
    note(format!("Listening on http://{}", server.address()));
    let outcome = server.run(|| note(format!("Ready, with {}", names.join(", "))));
    flush_log();
    outcome.map_err(|error| match error {
        // Bare, so that a flag that caused it is named.
        trefoil_server::Error::Load(cause) => cause.into(),
        other => other.into(),
    })
}

/// What a model's headers say that it can do. A fault in them is for its first load to report.
fn tasks(source: &ModelSource) -> Option<Vec<Task>> {
    match source {
        ModelSource::BuiltIn => Some(vec![Task::Generate]),
        ModelSource::Path(path) => Outline::of(path, 0).ok().map(|outline| outline.tasks),
    }
}
