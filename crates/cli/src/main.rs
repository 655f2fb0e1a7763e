//! The `trefoil` command: arguments and the terminal. All inference is in the library.

#![deny(unsafe_code)]

mod commands;
#[cfg(feature = "hub")]
mod download;
mod environment;
mod error;
mod flags;
mod input;
mod output;
mod process;
mod quantized;
mod reply;
mod source;
mod terminal;

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{CommandFactory, Parser};
use trefoil::Isa;

const EXAMPLES: &str = "\
Examples:
  trefoil infer --prompt \"It is a truth universally acknowledged, that\"
  trefoil run HuggingFaceTB/SmolLM2-135M-Instruct \"What is a trefoil?\"
  trefoil chat --model HuggingFaceTB/SmolLM2-135M-Instruct
  trefoil bench --model model.gguf

`trefoil COMMAND --help` has each command's flags and examples.";

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let found: Vec<_> = Isa::supported().map(Isa::name).collect();
    format!(
        "{}\nCPU: {}, with {} (default: {}){}",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::ARCH,
        found.join(", "),
        Isa::best(),
        if Isa::has_fma() { "" } else { "; no FMA" },
    )
});

/// Runs ternary (BitNet b1.58) and other quantized language models on CPUs
#[derive(Parser)]
#[command(name = "trefoil", version = VERSION.as_str(), after_help = EXAMPLES)]
#[command(args_override_self = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    process::conclude(run())
}

fn run() -> anyhow::Result<()> {
    process::prepare()?;
    flags::parse::<Cli>()?.map_or(Ok(()), |cli| cli.command.run(Cli::command))
}
