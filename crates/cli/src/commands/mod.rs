//! The commands. Each is a module with an `Args`, whose doc comment is its help, and a `run`.

mod bench;
mod chat;
mod completions;
mod convert;
mod infer;
mod inspect;
mod logits;
mod perplexity;
mod pull;
mod serve;
mod tokenize;
mod verify_receipt;

macro_rules! commands {
    ($($name:ident => $module:ident,)+) => {
        #[derive(clap::Subcommand)]
        pub(crate) enum Command {
            // So that `--temperature -1` is a bad value, not an unknown flag.
            $(#[command(allow_negative_numbers = true)] $name(Box<$module::Args>),)+
        }

        impl Command {
            pub(crate) fn run(self) -> anyhow::Result<()> {
                match self {
                    $(Self::$name(args) => $module::run(*args),)+
                }
            }
        }
    };
}

commands! {
    Infer => infer,
    Chat => chat,
    Serve => serve,
    Tokenize => tokenize,
    Logits => logits,
    Perplexity => perplexity,
    Bench => bench,
    Inspect => inspect,
    Convert => convert,
    Pull => pull,
    VerifyReceipt => verify_receipt,
    Completions => completions,
}
