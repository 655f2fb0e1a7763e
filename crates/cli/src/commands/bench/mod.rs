//! `trefoil bench`.

mod memory;
mod runs;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use serde_json::json;
use trefoil::Info;
use trefoil::measure::Bench;

use self::runs::Runs;
use crate::flags::{Format, ModelFlag, RunFlags, count, up_to};
use crate::process::usage;
use crate::terminal::{counted, megabytes, print_json, print_line};

const MAX_PARALLEL: usize = 256;
const MAX_REPEAT: usize = 10_000;

const EXAMPLES: &str = "\
Examples:
  trefoil bench --model model.gguf
  trefoil bench --model model.gguf -p 0 --depth 2048 --profile
  trefoil bench --model model.gguf -p 0 --parallel 8 --format json";

/// Measure prefill and decode speeds on random tokens, by llama-bench's method
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelFlag,
    /// Tokens to prefill; 0 skips that half
    #[arg(short, long, value_name = "N", default_value_t = 512, value_parser = count)]
    prompt_tokens: usize,
    /// Tokens to decode; 0 skips that half
    #[arg(short, long, value_name = "N", default_value_t = 128, value_parser = count)]
    new_tokens: usize,
    /// Tokens that are in the cache before each run
    #[arg(short, long, value_name = "N", default_value_t = 0, value_parser = count)]
    depth: usize,
    /// Sequences that are decoded together; their speeds are summed
    #[arg(long, value_name = "N", default_value = "1", value_parser = up_to::<MAX_PARALLEL>)]
    parallel: NonZeroUsize,
    /// Timed runs, after one that is not; the median is reported
    #[arg(short, long, value_name = "N", default_value = "5", value_parser = up_to::<MAX_REPEAT>)]
    repeat: NonZeroUsize,
    /// Show where a token's time goes
    #[arg(long)]
    profile: bool,
    /// Print a table, or one JSON object
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    run: RunFlags,
}

pub(super) fn run(args: Args) -> Result<()> {
    if args.prompt_tokens == 0 && args.new_tokens == 0 {
        return Err(usage("-p and -n are both 0, which leaves nothing to measure"));
    }
    let mut options = args.run.options()?;
    options.parallel = args.parallel;
    let model = args.model.locate()?.load(&options)?;
    let (info, sequences) = (model.info(), args.parallel.get());
    args.check_room(&info)?;

    let mut bench = Bench::new(&model, sequences, args.depth)?;
    let (p, n, repeat) = (args.prompt_tokens, args.new_tokens, args.repeat.get());
    let prefill = Runs::measure("prefill", p * sequences, repeat, || bench.prefill(p))?;
    let decode = Runs::measure("decode", n * sequences, repeat, || bench.decode(n))?;
    let kernels = prefill.iter().chain(&decode).flat_map(Runs::kernels).collect();
    let report = Report { args: &args, info, prefill: &prefill, decode: &decode, kernels };
    match args.format {
        Format::Human => print_line(report.table()),
        Format::Json => print_json(&report.json()),
    }
}

impl Args {
    fn check_room(&self, info: &Info) -> Result<()> {
        let (Self { depth, parallel, .. }, context) = (self, info.context);
        let (flag, tokens) = match self.prompt_tokens >= self.new_tokens {
            true => ("-p", self.prompt_tokens),
            false => ("-n", self.new_tokens),
        };
        let total = depth.saturating_add(tokens);
        ensure!(
            total <= context,
            "{flag} {tokens} at --depth {depth} needs a context of {total} tokens, but it holds \
             {context}; lower one of them"
        );
        let needed = (info.cache_bytes / context * total).saturating_mul(parallel.get());
        ensure!(
            needed <= info.cache_budget_bytes,
            "--parallel {parallel} needs {} of cache, but {} can be spared; lower it",
            megabytes(needed),
            megabytes(info.cache_budget_bytes)
        );
        Ok(())
    }
}

struct Report<'a> {
    args: &'a Args,
    info: Info,
    prefill: &'a Option<Runs>,
    decode: &'a Option<Runs>,
    kernels: BTreeSet<&'a str>,
}

impl Report<'_> {
    fn json(&self) -> serde_json::Value {
        let (args, prefill, decode) = (self.args, self.prefill.as_ref(), self.decode.as_ref());
        let mut object = json!({
            "prefill_tokens_per_second": prefill.map(Runs::median),
            "decode_tokens_per_second": decode.map(Runs::median),
            "prefill_runs": prefill.map(Runs::rates),
            "decode_runs": decode.map(Runs::rates),
            "model_path": self.info.path,
            "prompt_tokens": args.prompt_tokens,
            "new_tokens": args.new_tokens,
            "depth": args.depth,
            "parallel": args.parallel,
            "threads": self.info.threads,
            "isa": self.info.isa,
            "kernels": self.kernels,
            "peak_rss_bytes": memory::peak_resident(),
            "own_memory_bytes": memory::own(),
        });
        if args.profile {
            let (prefill, decode) = (prefill.map(Runs::profile), decode.map(Runs::profile));
            object["profile"] = json!({ "prefill": prefill, "decode": decode });
        }
        object
    }

    fn table(&self) -> String {
        let (args, info) = (self.args, &self.info);
        let mut lines = vec![
            format!("model    {}", info.path),
            format!(
                "setting  {}, {}, {} at depth {}",
                info.isa,
                counted(info.threads, "thread"),
                counted(args.parallel.get(), "sequence"),
                args.depth
            ),
            format!("kernels  {}", Vec::from_iter(self.kernels.iter().copied()).join(", ")),
        ];
        if let Some(peak) = memory::peak_resident() {
            let own = memory::own().map(|own| format!("; {} is its own", megabytes(own)));
            let own = own.unwrap_or_default();
            lines.push(format!("memory   {} resident at the peak{own}", megabytes(peak)));
        }
        for runs in self.prefill.iter().chain(self.decode) {
            lines.push(runs.to_string());
            if args.profile {
                lines.extend(runs.profile().iter().map(|stage| format!("  {stage}")));
            }
        }
        lines.join("\n")
    }
}
