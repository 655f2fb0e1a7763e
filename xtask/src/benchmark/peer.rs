//! Another engine, measured through its `llama-bench` and `llama-server`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::engine::{Engine, file_name, positive};
use super::options::{Case, Options, PeerOptions};
use super::samples::{Measure, Samples};
use super::serve;
use crate::process::capture;

/// How a fork's `llama-bench` reaches a depth.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Depth {
    /// llama.cpp: `-d` fills the cache before either test.
    Both,
    /// ik_llama.cpp: `-gp` times decoding after a prompt, and nothing times prefill there.
    DecodeOnly,
    /// bitnet.cpp: `-pg` times a prompt and decoding as one.
    Neither,
}

impl Depth {
    fn from_help(help: &str) -> Self {
        let has = |flag| help.split_whitespace().any(|word| word == flag);
        match (has("--n-depth"), has("-gp")) {
            (true, _) => Self::Both,
            (false, true) => Self::DecodeOnly,
            (false, false) => Self::Neither,
        }
    }
}

pub(super) struct Peer<'a> {
    options: &'a Options,
    own: &'a PeerOptions,
    model: PathBuf,
    threads: usize,
    depth: Depth,
}

/// The tests that one process ran.
struct Tests(Vec<Value>);

impl Tests {
    fn seconds(&self, prompt: usize, decode: usize) -> Result<f64> {
        let is_it = |test: &&Value| test["n_prompt"] == prompt && test["n_gen"] == decode;
        let found: Vec<_> = self.0.iter().filter(is_it).collect();
        ensure!(
            found.len() == 1,
            "it ran {} tests of {prompt} prompt and {decode} decoded tokens, not one; \
             --peer-args must not add tests",
            found.len()
        );
        Ok(positive(found[0], "/avg_ns")? / 1e9)
    }
}

impl<'a> Peer<'a> {
    /// Runs a token, which checks the flags and brings the file into the page cache.
    pub(super) fn new(
        options: &'a Options,
        own: &'a PeerOptions,
        threads: usize,
    ) -> Result<(Self, Samples)> {
        let help = Command::new(&own.bench).arg("--help").stdin(Stdio::null()).output();
        let depth =
            Depth::from_help(&String::from_utf8_lossy(&help.context("cannot start it")?.stdout));
        let model = match own.model.as_ref().or(options.model.as_ref()) {
            Some(named) => named.clone(),
            None => options.random.for_peers().file()?,
        };
        for file in [&model].into_iter().chain(&own.server) {
            ensure!(file.is_file(), "{} is not a file", file.display());
        }
        let peer = Self { options, own, model, threads, depth };
        let trial = peer.bench("-p 0 -n 1")?;
        trial.seconds(0, 1)?;

        let commit = trial.0[0]["build_commit"].as_str().filter(|commit| !commit.is_empty());
        let mut about =
            vec![format!("commit {}", commit.unwrap_or("unknown")), file_name(&peer.model)];
        for (program, args) in [("llama-bench", &own.args), ("llama-server", &own.server_args)] {
            about.extend((!args.is_empty()).then(|| format!("{program} {}", args.join(" "))));
        }
        let name = own.name.clone().unwrap_or_else(|| project_name(&own.bench));
        Ok((peer, Samples { name, about: about.join(", "), ..Samples::default() }))
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg("-m").arg(&self.model).args(["-t", &self.threads.to_string()]);
        command
    }

    fn bench(&self, tests: &str) -> Result<Tests> {
        let mut command = self.command(&self.own.bench);
        command.args(["-r", "1", "-o", "json"]).args(tests.split(' ')).args(&self.own.args);
        let printed = capture(&mut command)?.stdout;
        // Some forks print remarks before, or in the middle of, their JSON.
        let is_json = |line: &&str| line.trim_start().starts_with(['[', ']', '{', '}', '"', ',']);
        let json: String = String::from_utf8_lossy(&printed).lines().filter(is_json).collect();
        serde_json::from_str(&json).map(Tests).context("it did not print llama-bench's JSON")
    }

    fn deep(&self, samples: &mut Samples) -> Result<()> {
        let &Options { prompt_tokens: prompt, decode_tokens: decode, depth, .. } = self.options;
        if self.depth == Depth::Both {
            let tests = self.bench(&format!("-p {prompt} -n {decode} -d {depth}"))?;
            samples.record(Measure::DeepPrefill, prompt as f64 / tests.seconds(prompt, 0)?);
            samples.record(Measure::DeepDecode, decode as f64 / tests.seconds(0, decode)?);
            return Ok(());
        }
        let flag = if self.depth == Depth::DecodeOnly { "-gp" } else { "-pg" };
        let end = depth + prompt;
        let tests = self.bench(&format!("-p {depth},{end} -n 0 {flag} {depth},{decode}"))?;
        let filling = tests.seconds(depth, 0)?;
        let decoding = tests.seconds(depth, decode)?;
        let mut derive = |measure, tokens: usize, seconds: f64, test: String| {
            let note = format!(
                "derived, as its llama-bench has no such test: the time of {test} less that of \
                 pp{depth}, which is noisier than a direct measure"
            );
            if seconds > filling {
                samples.record(measure, tokens as f64 / (seconds - filling));
                // An earlier round may have left the longer note.
                samples.notes.entry(measure).or_insert(note);
            } else {
                samples
                    .note(measure, note + "; rounds in which that was not positive are left out");
            }
        };
        derive(Measure::DeepPrefill, prompt, tests.seconds(end, 0)?, format!("pp{end}"));
        match self.depth {
            Depth::Neither => {
                derive(Measure::DeepDecode, decode, decoding, format!("pp{depth}+tg{decode}"));
            }
            _ => samples.record(Measure::DeepDecode, decode as f64 / decoding),
        }
        Ok(())
    }
}

impl Engine for Peer<'_> {
    fn run(&self, case: Case, samples: &mut Samples) -> Result<()> {
        let &Options { prompt_tokens: prompt, decode_tokens: decode, parallel, .. } = self.options;
        match (case, &self.own.server) {
            (Case::Prefill, _) => {
                let seconds = self.bench(&format!("-p {prompt} -n 0"))?.seconds(prompt, 0)?;
                samples.record(Measure::Prefill, prompt as f64 / seconds);
            }
            (Case::Decode, _) => {
                let seconds = self.bench(&format!("-p 0 -n {decode}"))?.seconds(0, decode)?;
                samples.record(Measure::Decode, decode as f64 / seconds);
            }
            (Case::Deep, _) => self.deep(samples)?,
            (Case::Serve, Some(server)) => {
                // llama-server divides its context among its slots.
                let context = parallel * serve::context_needed(self.options);
                let mut server = self.command(server);
                server.args(["-np", &parallel.to_string(), "-c", &context.to_string()]);
                server.args(&self.own.server_args);
                serve::measure(server, self.options, samples)?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// `llama.cpp`, given `llama.cpp/build/bin/llama-bench`.
fn project_name(bench: &Path) -> String {
    let mut folders = bench.iter().rev().skip(1).map(|folder| folder.to_string_lossy());
    let is_telling = |folder: &str| {
        folder.contains(char::is_alphanumeric) && folder != "bin" && !folder.starts_with("build")
    };
    folders.find(|folder| is_telling(folder)).map_or_else(|| file_name(bench), String::from)
}
