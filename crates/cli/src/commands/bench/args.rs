//! The benchmark's flags.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use trefoil::ModelOptions;

use crate::flags::{Format, ModelFlag, RunFlags, count, up_to};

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
    pub(super) model: ModelFlag,
    /// Tokens to prefill; 0 skips that half
    #[arg(short, long, value_name = "N", default_value_t = 512, value_parser = count)]
    pub(super) prompt_tokens: usize,
    /// Tokens to decode; 0 skips that half
    #[arg(short, long, value_name = "N", default_value_t = 128, value_parser = count)]
    pub(super) new_tokens: usize,
    /// Tokens that are in the cache before each run
    #[arg(short, long, value_name = "N", default_value_t = 0, value_parser = count)]
    pub(super) depth: usize,
    /// Sequences that are decoded together; their speeds are summed
    #[arg(long, value_name = "N", default_value = "1", value_parser = up_to::<MAX_PARALLEL>)]
    pub(super) parallel: NonZeroUsize,
    /// Timed runs, after one that is not; the median is reported
    #[arg(short, long, value_name = "N", default_value = "5", value_parser = up_to::<MAX_REPEAT>)]
    pub(super) repeat: NonZeroUsize,
    /// Show where a token's time goes
    #[arg(long)]
    pub(super) profile: bool,
    /// Run on one thread, and work out the critical path for this many
    #[arg(long, value_name = "THREADS", value_parser = up_to::<{ ModelOptions::MAX_THREADS }>)]
    pub(super) simulate: Option<NonZeroUsize>,
    /// Print a table, or one JSON object
    #[arg(long, value_enum, default_value_t)]
    pub(super) format: Format,
    #[command(flatten)]
    pub(super) run: RunFlags,
}

impl Args {
    pub(super) fn check_room(&self, context: usize) -> Result<()> {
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
