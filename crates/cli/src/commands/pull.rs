//! `trefoil pull`.

use anyhow::Result;
use clap::ArgGroup;

const EXAMPLES: &str = "\
Examples:
  trefoil pull HuggingFaceTB/SmolLM2-135M-Instruct
  trefoil pull owner/repo:Q4_K_M";

/// Download a model into the Hugging Face cache, or update it there, and print its path
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("input").required(true))]
pub(crate) struct Args {
    /// owner/repo, owner/repo:FILE.gguf, owner/repo:Q4_K_M, owner/repo@REVISION, hf://owner/repo,
    /// or the address of the model's page
    #[arg(group = "input")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(short, long, value_name = "NAME", group = "input")]
    model: Option<String>,
    /// Fail before downloading the weights of a model that Trefoil cannot run
    #[arg(long)]
    if_supported: bool,
    /// Hash the files that are cached, and download again any that is damaged
    #[arg(long)]
    verify: bool,
}

pub(super) fn run(args: Args) -> Result<()> {
    let name = args.name.or(args.model).unwrap_or_default();
    #[cfg(feature = "hub")]
    {
        use crate::source::Purpose;
        let purpose = if args.if_supported { Purpose::Run } else { Purpose::Keep };
        crate::terminal::print_line(
            crate::download::pull(&name, purpose, args.verify)?.to_string_lossy(),
        )
    }
    #[cfg(not(feature = "hub"))]
    anyhow::bail!("{name}: this build cannot download; build it with the feature `hub`")
}
