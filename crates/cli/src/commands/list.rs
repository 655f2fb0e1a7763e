//! `trefoil list`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use trefoil::Outline;
use trefoil_text::one_line;

use crate::flags::Format;
use crate::quantized;
use crate::terminal::{megabytes, note, print_json, print_line, progress_bar};

/// The length of the conversation that the memory is for.
const TOKENS: usize = 4096;

const EXAMPLES: &str = "\
Examples:
  trefoil list
  trefoil list --format json";

/// Show the cached models, and the memory that each needs for 4,096 tokens
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Print a table, or one JSON object
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// Something in one of the caches.
struct Entry {
    name: String,
    path: PathBuf,
    bytes: u64,
    is_whole: bool,
}

#[derive(Serialize)]
struct Row {
    name: String,
    path: String,
    bytes: u64,
    runs: bool,
    #[serde(rename = "type")]
    type_name: Option<String>,
    memory_bytes: Option<usize>,
    refusal: Option<String>,
}

impl Row {
    fn new(Entry { name, path, bytes, is_whole }: Entry) -> Self {
        let outline = if is_whole { outline(&name, &path) } else { Err(unfinished(&name)) };
        let path = path.display().to_string();
        let refusal = outline.as_ref().err().cloned();
        let (type_name, memory_bytes) =
            outline.ok().map(|it| (it.type_name, it.memory_bytes)).unzip();
        Self { name, path, bytes, runs: refusal.is_none(), type_name, memory_bytes, refusal }
    }

    fn cells(&self) -> [String; 5] {
        let runs = match self.memory_bytes {
            None => "no",
            Some(bytes) if trefoil::available_memory().is_some_and(|free| bytes > free) => {
                "not in this memory"
            }
            Some(_) => "yes",
        };
        [
            self.name.escape_debug().to_string(),
            megabytes(self.bytes as usize),
            self.type_name.clone().unwrap_or_default(),
            self.memory_bytes.map(megabytes).unwrap_or_default(),
            runs.to_owned(),
        ]
    }
}

/// What a model is, or why it cannot run.
fn outline(name: &str, path: &Path) -> Result<Outline, String> {
    Outline::of(path, TOKENS)
        .map_err(|error| error.to_string().replace(&path.display().to_string(), name))
}

fn unfinished(name: &str) -> String {
    format!("a download is unfinished; pull its model again to resume it, or `trefoil rm {name}`")
}

pub(super) fn run(args: Args) -> Result<()> {
    let converted = quantized::cached().into_iter().map(|path| {
        let bytes = path.metadata().map_or(0, |about| about.len());
        Entry { name: path.display().to_string(), path, bytes, is_whole: true }
    });
    let models: Vec<_> = downloaded()?.into_iter().chain(converted).collect();
    let bar = progress_bar("Reading", models.len() as u64, "{pos}/{len} models");
    let rows: Vec<_> = bar.wrap_iter(models.into_iter()).map(Row::new).collect();
    bar.finish_and_clear();
    if args.format == Format::Json {
        return print_json(&json!({ "models": rows }));
    }
    if rows.is_empty() {
        note("No model is cached. Try `trefoil pull HuggingFaceTB/SmolLM2-135M-Instruct`.");
        return Ok(());
    }
    let titles = ["NAME", "SIZE", "TYPE", "MEMORY", "RUNS"].map(str::to_owned);
    let lines: Vec<_> = [titles].into_iter().chain(rows.iter().map(Row::cells)).collect();
    let width = lines.iter().map(|[name, ..]| name.chars().count()).max().unwrap_or(0);
    for [name, size, ty, memory, runs] in lines {
        print_line(format!("{name:width$}  {size:>10}  {ty:7}  {memory:>10}  {runs}"))?;
    }
    rows.iter().filter_map(|row| row.refusal.as_deref()).for_each(|why| note(one_line(why)));
    Ok(())
}

#[cfg(feature = "hub")]
fn downloaded() -> Result<Vec<Entry>> {
    let entry =
        |trefoil_hub::Cached { name, path, bytes, is_whole }| Entry { name, path, bytes, is_whole };
    Ok(crate::download::cached()?.into_iter().map(entry).collect())
}

#[cfg(not(feature = "hub"))]
fn downloaded() -> Result<Vec<Entry>> {
    Ok(Vec::new())
}
