//! `trefoil inspect`.

use anyhow::Result;
use serde_json::{Value, json};
use trefoil::{Info, Shape, TensorInfo};

use crate::flags::{Format, ModelFlag, RunFlags};
use crate::terminal::{megabytes, print_json, print_line};

/// The most characters of a metadata value that the table shows.
const MAX_VALUE_CHARS: usize = 100;

const EXAMPLES: &str = "\
Examples:
  trefoil inspect --model model.gguf
  trefoil inspect --model model.gguf --sha256 --format json";

/// Show a model's metadata, tensors and repairs, and the kernels and memory that it would use
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelFlag,
    /// Also compute the SHA-256 that receipts record
    #[arg(long)]
    sha256: bool,
    /// Print tables, or one JSON object
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    let options = args.run.options()?;
    let model = args.run.open(&args.model.locate()?, &options)?;
    let info = model.info();
    let sha256 = args.sha256.then(|| model.sha256());
    if args.format == Format::Json {
        let mut object = serde_json::to_value(&info)?;
        object["chat_template"] = json!(model.chat_template());
        if let Some(sha256) = sha256 {
            object["sha256"] = json!(sha256);
        }
        return print_json(&object);
    }

    let mut lines = summary(&info, model.chat_template().is_some());
    if let count @ 1.. = info.tensors.iter().filter(|tensor| tensor.skipped).count() {
        let note = format!("{count} tensors, for images, sound or multi-token prediction");
        lines.push(row("skipped", &note));
    }
    lines.extend(sha256.map(|sha256| row("sha256", sha256)));
    let metadata = info.metadata.iter().map(|(key, value)| format!("{key} = {}", brief(value)));
    section(&mut lines, "Repairs", info.repairs.iter().cloned());
    section(&mut lines, "Metadata", metadata);
    section(&mut lines, "Tensors", info.tensors.iter().map(tensor));
    print_line(lines.join("\n"))
}

fn summary(info: &Info, has_template: bool) -> Vec<String> {
    let Shape { layers, width, ffn_width, heads, kv_heads, head_size, vocabulary, .. } = info.shape;
    let weights = megabytes(info.weight_bytes);
    let cache = megabytes(info.cache_bytes);
    let tasks: Vec<_> = info.tasks.iter().map(ToString::to_string).collect();
    let pooling = info.pooling.iter().map(|it| format!("; {it} pooling")).collect::<String>();
    let dimensions =
        info.dimensions.iter().map(|it| format!(", {it} dimensions")).collect::<String>();
    vec![
        row("model", &info.path),
        row("architecture", &info.architecture),
        row("made to", &(tasks.join(", ") + &pooling + &dimensions)),
        row("shape", &format!("{layers} layers, width {width}, feed-forward {ffn_width}")),
        row("attention", &format!("{heads} heads of {head_size}, over {kv_heads} KV heads")),
        row("vocabulary", &vocabulary.to_string()),
        row("context", &format!("{} (made for {})", info.context, info.trained_context)),
        row("chat template", if has_template { "yes" } else { "none" }),
        row("memory", &format!("{weights} of weights, and {cache} of cache for a full context")),
        row("instructions", &info.isa),
        row("threads", &info.threads.to_string()),
        row("kernels", &info.kernels.join(", ")),
    ]
}

fn row(name: &str, value: &str) -> String {
    format!("{name:15}{value}")
}

fn section(lines: &mut Vec<String>, title: &str, items: impl ExactSizeIterator<Item = String>) {
    lines.push(format!("\n{title} ({})", items.len()));
    lines.extend(items.map(|item| format!("  {item}")));
}

fn brief(value: &Value) -> String {
    let text = value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\n', "\\n"));
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

fn tensor(TensorInfo { name, type_name, shape, bytes, skipped, .. }: &TensorInfo) -> String {
    let note = if *skipped { ", skipped" } else { "" };
    format!("{name:48} {type_name:8} {:16} {bytes:>11} bytes{note}", json!(shape).to_string())
}
