//! What is measured, and one engine's measurements.

use std::collections::BTreeMap;

use super::options::{Options, STARTUP_TOKENS};

/// A row of the report, in the report's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure {
    Prefill,
    Decode,
    DeepPrefill,
    DeepDecode,
    OneSequence,
    ManySequences,
    Startup,
    StartupWork,
    Memory,
    OneClient,
    ManyClients,
    NewPrefix,
    RepeatedPrefix,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    TokensPerSecond,
    Milliseconds,
    Megabytes,
}

impl Unit {
    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::TokensPerSecond => "tokens/s",
            Self::Milliseconds => "ms",
            Self::Megabytes => "MB",
        }
    }

    /// How many times better `value` is than `other`.
    pub(super) fn advantage(self, value: f64, other: f64) -> f64 {
        if self == Self::TokensPerSecond { value / other } else { other / value }
    }
}

impl Measure {
    /// Its name in JSON.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Prefill => "prefill",
            Self::Decode => "decode",
            Self::DeepPrefill => "deep_prefill",
            Self::DeepDecode => "deep_decode",
            Self::OneSequence => "one_sequence",
            Self::ManySequences => "many_sequences",
            Self::Startup => "startup",
            Self::StartupWork => "startup_work",
            Self::Memory => "memory",
            Self::OneClient => "one_client",
            Self::ManyClients => "many_clients",
            Self::NewPrefix => "new_prefix",
            Self::RepeatedPrefix => "repeated_prefix",
        }
    }

    pub(super) fn label(self, options: &Options) -> String {
        let Options { prompt_tokens, decode_tokens, depth, parallel, prefix_tokens, .. } = options;
        let steps = options.parallel_steps();
        let reply = options.reply_tokens();
        match self {
            Self::Prefill => format!("prefill {prompt_tokens}"),
            Self::Decode => format!("decode {decode_tokens}"),
            Self::DeepPrefill => format!("prefill {prompt_tokens} at depth {depth}"),
            Self::DeepDecode => format!("decode {decode_tokens} at depth {depth}"),
            Self::OneSequence => format!("decode {steps}, one sequence"),
            Self::ManySequences => format!("decode {steps}, {parallel} sequences in total"),
            Self::Startup => format!("process start to first token, prompt of {STARTUP_TOKENS}"),
            Self::StartupWork => "that prefill and one step, warm".into(),
            Self::Memory => format!("own memory, {prompt_tokens} tokens in"),
            Self::OneClient => format!("serve {reply}, one client"),
            Self::ManyClients => format!("serve {reply}, {parallel} clients in total"),
            Self::NewPrefix => format!("serve first token, new prefix of {prefix_tokens}"),
            Self::RepeatedPrefix => "serve first token, that prefix again".into(),
        }
    }

    pub(super) fn unit(self) -> Unit {
        match self {
            Self::Startup | Self::StartupWork | Self::NewPrefix | Self::RepeatedPrefix => {
                Unit::Milliseconds
            }
            Self::Memory => Unit::Megabytes,
            _ => Unit::TokensPerSecond,
        }
    }
}

/// One engine's column of the report.
#[derive(Default)]
pub(super) struct Samples {
    pub(super) name: String,
    /// Its version, model and flags.
    pub(super) about: String,
    /// A value for each round.
    pub(super) values: BTreeMap<Measure, Vec<f64>>,
    /// What a reader must know of how a figure was got.
    pub(super) notes: BTreeMap<Measure, String>,
}

impl Samples {
    pub(super) fn record(&mut self, measure: Measure, value: f64) {
        self.values.entry(measure).or_default().push(value);
    }

    pub(super) fn note(&mut self, measure: Measure, note: impl Into<String>) {
        self.notes.insert(measure, note.into());
    }

    pub(super) fn median(&self, measure: Measure) -> Option<f64> {
        self.values.get(&measure).map(|values| median(values))
    }
}

/// `values` is not empty.
pub(super) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// The least and the greatest.
pub(super) fn range(values: &[f64]) -> (f64, f64) {
    let widen = |(least, most): (f64, f64), &value| (least.min(value), most.max(value));
    values.iter().fold((f64::INFINITY, f64::NEG_INFINITY), widen)
}

/// At least three significant digits, from 1 up.
pub(super) fn figure(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}
