//! Trefoil, measured through its command line.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::engine::{Engine, file_name, positive};
use super::options::{Case, Options, STARTUP_TOKENS};
use super::random::Random;
use super::samples::{Measure, Samples};
use super::serve;
use crate::process::{capture, last_lines};

pub(super) const PREFILL: &str = "/prefill_tokens_per_second";
pub(super) const DECODE: &str = "/decode_tokens_per_second";

pub(super) struct Ours<'a> {
    options: &'a Options,
    binary: PathBuf,
    model: PathBuf,
    /// The count that Trefoil says it uses, which the peers then get.
    pub(super) threads: usize,
}

impl<'a> Ours<'a> {
    /// Runs a few tokens, which checks the flags and brings the file into the page cache.
    pub(super) fn new(
        options: &'a Options,
        binary: PathBuf,
        model: PathBuf,
    ) -> Result<(Self, Samples)> {
        let mut ours = Self { options, binary, model, threads: 0 };
        let trial = ours.bench(1, 1, &[])?;
        ours.threads = positive(&trial, "/threads")? as usize;

        let version = capture(Command::new(&ours.binary).arg("--version"))?.stdout;
        let version = String::from_utf8_lossy(&version).lines().take(1).collect();
        let mut about = vec![version, file_name(&ours.model)];
        about.extend(trial["isa"].as_str().map(String::from));
        let flags: Vec<_> = options.flags.iter().map(|flag| flag.to_string_lossy()).collect();
        about.extend((!flags.is_empty()).then(|| flags.join(" ")));
        Ok((
            ours,
            Samples { name: "Trefoil".into(), about: about.join(", "), ..Samples::default() },
        ))
    }

    fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args([subcommand, "--model"]).arg(&self.model).args(&self.options.flags);
        if let Some(threads) = self.options.threads {
            command.args(["--threads", &threads.to_string()]);
        }
        command
    }

    fn bench_command(&self, prompt: usize, decode: usize, more: &[(&str, usize)]) -> Command {
        let mut command = self.command("bench");
        for (flag, value) in [("-p", prompt), ("-n", decode), ("--repeat", 1)].iter().chain(more) {
            command.args([*flag, &value.to_string()]);
        }
        command
    }

    pub(super) fn bench(
        &self,
        prompt: usize,
        decode: usize,
        more: &[(&str, usize)],
    ) -> Result<Value> {
        let output = capture(self.bench_command(prompt, decode, more).args(["--format", "json"]))?;
        serde_json::from_slice(&output.stdout).context("trefoil bench printed no JSON")
    }

    /// Trefoil's own account of where the time goes, from one more run.
    pub(super) fn profile(&self) -> Result<String> {
        let mut command =
            self.bench_command(self.options.prompt_tokens, self.options.decode_tokens, &[]);
        let output = capture(command.arg("--profile"))?;
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }

    /// The seconds from starting `trefoil infer` to its reply of one token, and the prompt's length.
    fn first_token(&self, words: usize) -> Result<(f64, usize)> {
        let mut command = self.command("infer");
        command.args(["--template", "raw", "--max-new-tokens", "1", "--format", "json"]);
        command.args(["--prompt", &Random(0).text(words)]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());

        let start = Instant::now();
        let mut reply = Vec::new();
        let mut child = command.spawn().context("cannot start trefoil")?;
        let first_byte = child.stdout.as_mut().map(|out| out.take(1).read_to_end(&mut reply));
        let seconds = start.elapsed().as_secs_f64();
        let output = child.wait_with_output()?;
        first_byte.transpose()?;
        ensure!(output.status.success(), "trefoil infer failed: {}", last_lines(&output.stderr));

        reply.extend(output.stdout);
        let reply: Value =
            serde_json::from_slice(&reply).context("trefoil infer printed no JSON")?;
        Ok((seconds, reply["prompt_ids"].as_array().context("its JSON has no prompt_ids")?.len()))
    }
}

impl Engine for Ours<'_> {
    fn run(&self, case: Case, samples: &mut Samples) -> Result<()> {
        let options = self.options;
        let &Options { prompt_tokens, decode_tokens, depth, parallel, .. } = options;
        match case {
            // One process serves both cases.
            Case::Memory if options.wants(Case::Prefill) => {}
            Case::Prefill | Case::Memory => {
                let run = self.bench(prompt_tokens, 0, &[])?;
                if case == Case::Prefill {
                    samples.record(Measure::Prefill, positive(&run, PREFILL)?);
                }
                if options.wants(Case::Memory) {
                    match run["own_memory_bytes"].as_f64() {
                        Some(bytes) => samples.record(Measure::Memory, bytes / 1e6),
                        None => {
                            samples.note(Measure::Memory, "skipped, as this system does not tell")
                        }
                    }
                }
            }
            Case::Decode => {
                let run = self.bench(0, decode_tokens, &[])?;
                samples.record(Measure::Decode, positive(&run, DECODE)?);
            }
            Case::Deep => {
                let run = self.bench(prompt_tokens, decode_tokens, &[("--depth", depth)])?;
                samples.record(Measure::DeepPrefill, positive(&run, PREFILL)?);
                samples.record(Measure::DeepDecode, positive(&run, DECODE)?);
            }
            Case::Parallel => {
                for (measure, count) in
                    [(Measure::OneSequence, 1), (Measure::ManySequences, parallel)]
                {
                    let run = self.bench(0, options.parallel_steps(), &[("--parallel", count)])?;
                    samples.record(measure, positive(&run, DECODE)?);
                }
            }
            Case::Startup => {
                // Some models add BOS to a prompt, and some do not.
                let (_, tokens_for_one_word) = self.first_token(1)?;
                let added = tokens_for_one_word - 1;
                let (seconds, tokens) = self.first_token(STARTUP_TOKENS.saturating_sub(added))?;
                let warm = self.bench(tokens, 1, &[])?;
                let work =
                    tokens as f64 / positive(&warm, PREFILL)? + 1.0 / positive(&warm, DECODE)?;
                samples.record(Measure::Startup, seconds * 1e3);
                samples.record(Measure::StartupWork, work * 1e3);
                if tokens != STARTUP_TOKENS {
                    samples.note(Measure::Startup, format!("the prompt came to {tokens} tokens"));
                }
            }
            Case::Serve => {
                let mut server = self.command("serve");
                server.args(["--parallel", &parallel.to_string()]);
                serve::measure(server, options, samples)?;
            }
        }
        Ok(())
    }
}
