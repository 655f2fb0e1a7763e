//! `trefoil bench`.

mod memory;
mod report;
mod runs;

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use trefoil::measure::Bench;

use self::report::Report;
use self::runs::Runs;
use crate::flags::{Format, ModelFlag, RunFlags, count, up_to};
use crate::process::usage;
use crate::terminal::{print_json, print_line};

const MAX_PARALLEL: usize = 256;
const MAX_REPEAT: usize = 10_000;

const EXAMPLES: &str = "\
Examples:
  trefoil bench --model model.gguf
  trefoil bench --model model.gguf -p 0 --depth 256 --profile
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
    args.check_room(info.context)?;

    let mut bench = Bench::new(&model, sequences, args.depth)?;
    let (p, n, repeat) = (args.prompt_tokens, args.new_tokens, args.repeat.get());
    let prefill = Runs::measure("prefill", p * sequences, repeat, || bench.prefill(p))?;
    let decode = Runs::measure("decode", n * sequences, repeat, || bench.decode(n))?;
    let report = Report { args, info, prefill, decode };
    match report.args.format {
        Format::Human => print_line(report.table()),
        Format::Json => print_json(&report.json()),
    }
}

impl Args {
    fn check_room(&self, context: usize) -> Result<()> {
        let depth = self.depth;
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
        Ok(())
    }
}
