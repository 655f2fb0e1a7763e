//! `trefoil completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::terminal::print;

const EXAMPLES: &str = "\
Examples:
  source <(trefoil completions bash)
  trefoil completions fish > ~/.config/fish/completions/trefoil.fish";

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

pub(super) fn run(args: Args, mut cli: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "trefoil", &mut script);
    print(&String::from_utf8(script)?)
}
