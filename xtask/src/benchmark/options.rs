//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::error::ErrorKind;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum};

use super::model::Shape;

const MAX_TOKENS: u64 = 1 << 20;
const MAX_COUNT: u64 = 1024;

/// The length of the prompt whose first token is timed from the start of the process.
pub(super) const STARTUP_TOKENS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Case {
    /// Reading a prompt
    Prefill,
    /// Generating
    Decode,
    /// Both, after --depth tokens
    Deep,
    /// Several sequences decoded together, against one
    Parallel,
    /// From the start of the process to the first token
    Startup,
    /// Memory besides the mapped file, after the prompt
    Memory,
    /// Concurrent clients and a repeated prefix, over HTTP on loopback
    Serve,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Format {
    /// Markdown
    Human,
    /// One object, with every sample
    Json,
}

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    (1..=most).into()
}

/// Times Trefoil and other engines, in turn and round by round, beside the machine's ceilings.
///
/// Each --peer-* flag belongs to the --peer before it. Leave the machine otherwise idle.
#[derive(Parser)]
#[command(name = "cargo xtask benchmark", no_binary_name = true)]
pub(super) struct Options {
    /// The model to time [default: that of --random]
    #[arg(long, value_name = "PATH")]
    pub(super) model: Option<PathBuf>,
    /// Time random weights in the shape of this model, written once under target/
    #[arg(long, default_value = "bitnet", value_name = "SHAPE", conflicts_with = "model")]
    pub(super) random: Shape,
    /// What to measure, separated by commas [default: everything]
    #[arg(long, value_delimiter = ',')]
    cases: Vec<Case>,
    /// How many times each engine runs each case
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = up_to(MAX_COUNT))]
    pub(super) rounds: usize,
    /// Threads for every engine and for the ceilings [default: Trefoil's choice]
    #[arg(long, short, value_name = "N", value_parser = up_to(MAX_COUNT))]
    pub(super) threads: Option<usize>,
    /// Tokens to prefill
    #[arg(long, short, default_value_t = 512, value_name = "N", value_parser = up_to(MAX_TOKENS))]
    pub(super) prompt_tokens: usize,
    /// Tokens to decode. The parallel case takes a quarter, and each client of a server half
    #[arg(long, short = 'n', default_value_t = 128, value_name = "N", value_parser = up_to(MAX_TOKENS))]
    pub(super) decode_tokens: usize,
    /// Tokens already in the cache in the deep case
    #[arg(long, default_value_t = 2048, value_name = "N", value_parser = up_to(MAX_TOKENS))]
    pub(super) depth: usize,
    /// Sequences decoded together, and clients of a server
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = up_to(MAX_COUNT))]
    pub(super) parallel: usize,
    /// Tokens in the prefix that a server sees twice
    #[arg(long, default_value_t = 1000, value_name = "N", value_parser = up_to(MAX_TOKENS))]
    pub(super) prefix_tokens: usize,
    /// The form of the report
    #[arg(long, default_value = "human")]
    pub(super) format: Format,
    /// Also write a bar chart of the prefill, decode and deep cases
    #[arg(long, value_name = "FILE.svg")]
    pub(super) chart: Option<PathBuf>,
    /// Also show where a token's time goes
    #[arg(long)]
    pub(super) profile: bool,
    /// Instead, model prefill and decode on 1 to 64 threads, from times measured on one
    #[arg(long, conflicts_with_all = ["cases", "chart", "profile", "peer"])]
    pub(super) scaling: bool,
    /// The memory bandwidth of the machine that --scaling models
    #[arg(long, default_value_t = 100, value_name = "GB/S", requires = "scaling", value_parser = up_to(MAX_TOKENS))]
    pub(super) bandwidth: usize,

    /// A llama-bench binary, from llama.cpp, ik_llama.cpp or bitnet.cpp; may be repeated
    #[arg(long, value_name = "PATH", help_heading = "Peers")]
    peer: Vec<String>,
    /// That peer's file of the model [default: ours, or the one that --random writes for peers]
    #[arg(long, value_name = "FILE", requires = "peer", help_heading = "Peers")]
    peer_model: Vec<String>,
    /// Its name in the report [default: the folder that it was built in]
    #[arg(long, value_name = "NAME", requires = "peer", help_heading = "Peers")]
    peer_name: Vec<String>,
    /// More flags for its llama-bench, separated by spaces
    #[arg(
        long,
        value_name = "FLAGS",
        requires = "peer",
        allow_hyphen_values = true,
        help_heading = "Peers"
    )]
    peer_args: Vec<String>,
    /// Its llama-server binary, for the serve case
    #[arg(long, value_name = "PATH", requires = "peer", help_heading = "Peers")]
    peer_server: Vec<String>,
    /// More flags for its llama-server, separated by spaces
    #[arg(
        long,
        value_name = "FLAGS",
        requires = "peer_server",
        allow_hyphen_values = true,
        help_heading = "Peers"
    )]
    peer_server_args: Vec<String>,
    #[arg(skip)]
    pub(super) peers: Vec<PeerOptions>,

    #[command(flatten)]
    pub(super) embedding: EmbeddingOptions,

    /// Passed on to trefoil, such as --isa or --kernel
    #[arg(last = true, value_name = "TREFOIL FLAGS")]
    pub(super) flags: Vec<OsString>,
}

#[derive(clap::Args)]
pub(super) struct EmbeddingOptions {
    /// Instead, time `trefoil embed` with --model, on texts of mixed lengths
    #[arg(long, help_heading = "Embedding", requires_all = ["model", "threads"])]
    #[arg(conflicts_with_all = ["cases", "chart", "profile", "peer", "scaling", "format"])]
    pub(super) embed: bool,
    /// How many. Memory is also measured with ten times as many
    #[arg(long, help_heading = "Embedding", requires = "embed", value_name = "N")]
    #[arg(default_value_t = 1000, value_parser = up_to(MAX_TOKENS))]
    pub(super) texts: usize,
    /// llama.cpp's installation or built source tree, to time on the same GGUF file
    #[arg(long, help_heading = "Embedding", requires = "embed", value_name = "FOLDER")]
    pub(super) llama_cpp: Option<PathBuf>,
    /// The same model for ONNX Runtime; --model must be a folder, and python3 must have onnxruntime
    /// and tokenizers 0.x
    #[arg(long, help_heading = "Embedding", requires = "embed", value_name = "FILE")]
    pub(super) onnx: Option<PathBuf>,
}

pub(super) struct PeerOptions {
    pub(super) bench: PathBuf,
    pub(super) model: Option<PathBuf>,
    pub(super) name: Option<String>,
    pub(super) args: Vec<String>,
    pub(super) server: Option<PathBuf>,
    pub(super) server_args: Vec<String>,
}

impl Options {
    pub(super) fn from_args(args: &[OsString]) -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches_from(args)?;
        let mut options = Self::from_arg_matches(&matches)?;
        let words = |text: Option<String>| -> Vec<String> {
            text.unwrap_or_default().split_whitespace().map(String::from).collect()
        };
        for (index, bench) in options.peer.iter().enumerate() {
            let value = |id| value_for_peer(&matches, id, index);
            options.peers.push(PeerOptions {
                bench: bench.into(),
                model: value("peer_model")?.map(PathBuf::from),
                name: value("peer_name")?,
                args: words(value("peer_args")?),
                server: value("peer_server")?.map(PathBuf::from),
                server_args: words(value("peer_server_args")?),
            });
        }
        let charted = [Case::Prefill, Case::Decode, Case::Deep];
        if options.chart.is_some() && !charted.into_iter().any(|case| options.wants(case)) {
            let message = "--chart draws prefill, decode and deep, and --cases has none of them";
            return Err(Self::command().error(ErrorKind::ArgumentConflict, message));
        }
        Ok(options)
    }

    pub(super) fn wants(&self, case: Case) -> bool {
        self.cases.is_empty() || self.cases.contains(&case)
    }

    /// Whether any case is one that the machine's ceilings bound.
    pub(super) fn wants_ceilings(&self) -> bool {
        self.wants(Case::Prefill) || self.wants(Case::Decode)
    }

    /// The steps that the sequences of the parallel case take.
    pub(super) fn parallel_steps(&self) -> usize {
        self.decode_tokens.div_ceil(4)
    }

    /// The tokens that each client of a server asks for.
    pub(super) fn reply_tokens(&self) -> usize {
        self.decode_tokens.div_ceil(2)
    }
}

/// The value of the flag `id` that comes after the `--peer` numbered `peer`, and before the next.
fn value_for_peer(
    matches: &ArgMatches,
    id: &str,
    peer: usize,
) -> Result<Option<String>, clap::Error> {
    let places = |id| matches.indices_of(id).into_iter().flatten();
    let owner = |place| places("peer").skip(1).filter(|&start| start < place).count();
    let values = places(id).zip(matches.get_many::<String>(id).into_iter().flatten());
    let mut own = values.filter(|&(place, _)| owner(place) == peer).map(|(_, value)| value.clone());
    match (own.next(), own.next()) {
        (value, None) => Ok(value),
        _ => {
            let flag = id.replace('_', "-");
            let message = format!("one peer has --{flag} twice; put each after its own --peer");
            Err(Options::command().error(ErrorKind::ArgumentConflict, message))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::from_args(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn a_peers_flags_are_those_that_follow_it() {
        let line =
            "--peer a --peer-model a.gguf --peer b --peer-args -fa\t1 --peer-name B -- --isa avx2";
        let Options { peers, flags, .. } = parse(line).unwrap();
        assert_eq!((peers[0].model.clone(), &peers[0].name), (Some("a.gguf".into()), &None));
        assert_eq!((&peers[1].model, peers[1].name.as_deref()), (&None, Some("B")));
        assert!(peers[0].args.is_empty() && peers[1].args == ["-fa", "1"]);
        assert_eq!(flags, ["--isa", "avx2"]);

        let error = parse("--peer a --peer b --peer-model a.gguf --peer-model b.gguf").err();
        assert!(error.unwrap().to_string().contains("--peer-model twice"));
    }
}
