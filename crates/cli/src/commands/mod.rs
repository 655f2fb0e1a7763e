//! The commands. Each is a module with an `Args`, whose doc comment is its help, and a `run`.

mod bench;
mod chat;
mod completions;
mod convert;
mod embed;
mod infer;
mod inspect;
mod list;
mod logits;
mod perplexity;
mod pull;
mod rm;
mod run;
mod serve;
mod tokenize;
mod verify_receipt;

#[derive(clap::Subcommand)]
// So that `--temperature -1` is a bad value, not an unknown flag.
#[command(mut_subcommands = |command| command.allow_negative_numbers(true))]
pub(crate) enum Command {
    Run(Box<run::Args>),
    Infer(Box<infer::Args>),
    Chat(Box<chat::Args>),
    Serve(Box<serve::Args>),
    Embed(Box<embed::Args>),
    Tokenize(Box<tokenize::Args>),
    Logits(Box<logits::Args>),
    Perplexity(Box<perplexity::Args>),
    Bench(Box<bench::Args>),
    Inspect(Box<inspect::Args>),
    Convert(Box<convert::Args>),
    Pull(Box<pull::Args>),
    List(Box<list::Args>),
    Rm(Box<rm::Args>),
    VerifyReceipt(Box<verify_receipt::Args>),
    Completions(Box<completions::Args>),
}

impl Command {
    /// `cli` describes the whole command line, for `completions`.
    pub(crate) fn run(self, cli: fn() -> clap::Command) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Infer(args) => infer::run(*args),
            Self::Chat(args) => chat::run(*args),
            Self::Serve(args) => serve::run(*args),
            Self::Embed(args) => embed::run(*args),
            Self::Tokenize(args) => tokenize::run(*args),
            Self::Logits(args) => logits::run(*args),
            Self::Perplexity(args) => perplexity::run(*args),
            Self::Bench(args) => bench::run(*args),
            Self::Inspect(args) => inspect::run(*args),
            Self::Convert(args) => convert::run(*args),
            Self::Pull(args) => pull::run(*args),
            Self::List(args) => list::run(*args),
            Self::Rm(args) => rm::run(*args),
            Self::VerifyReceipt(args) => verify_receipt::run(*args),
            Self::Completions(args) => completions::run(*args, cli()),
        }
    }
}
