//! A server's speed, as clients of `/v1/completions` on loopback see it.

use std::io::{Read, Seek};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use ureq::http::Response;
use ureq::{Agent, Body};

use super::engine::positive;
use super::options::Options;
use super::random::Random;
use super::samples::{Measure, Samples};
use crate::process::last_lines;

const TIMEOUT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(50);
/// The length of a client's own prompt, and of what follows the shared prefix.
const QUESTION_TOKENS: usize = 4;

/// The context that one request needs, with room for a vocabulary that splits our text finely.
pub(super) fn context_needed(options: &Options) -> usize {
    (options.prefix_tokens.max(options.reply_tokens()) * 9 / 8 + 4 * QUESTION_TOKENS)
        .next_multiple_of(256)
}

/// A process of ours, which ends when this is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

struct Client {
    agent: Agent,
    address: String,
    model: Value,
}

impl Client {
    /// Waits until the server says that it is ready.
    fn connect(port: u16, server: &mut Server) -> Result<Self> {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT));
        let agent = config.build().new_agent();
        let address = format!("http://127.0.0.1:{port}");
        let start = Instant::now();
        while !agent.get(format!("{address}/health")).call().is_ok_and(|it| it.status() == 200) {
            if let Some(status) = server.0.try_wait()? {
                bail!("the server ended ({status})");
            }
            ensure!(start.elapsed() < TIMEOUT, "the server was not ready after {TIMEOUT:?}");
            thread::sleep(POLL);
        }
        let models = read_text(agent.get(format!("{address}/v1/models")).call()?)?;
        let models: Value = serde_json::from_str(&models).context("/v1/models is not JSON")?;
        Ok(Self { agent, address, model: models["data"][0]["id"].clone() })
    }

    /// Reads a reply to its end, and returns the event that has its usage.
    ///
    /// Sampling from a random prompt leaves speculation nothing to predict. The reply is streamed
    /// because ik_llama.cpp fails an unstreamed one that has bad UTF-8, as noise does.
    fn complete(&self, prompt: &str, tokens: usize, seed: usize) -> Result<Value> {
        let body = json!({
            "model": self.model, "prompt": prompt, "max_tokens": tokens,
            "temperature": 1.5, "seed": seed + 1,
            "stream": true, "stream_options": { "include_usage": true },
        });
        let request = self.agent.post(format!("{}/v1/completions", self.address));
        let stream = read_text(request.content_type("application/json").send(body.to_string())?)?;
        let data = stream.lines().rev().filter_map(|line| line.strip_prefix("data:"));
        let mut events = data.filter_map(|data| serde_json::from_str::<Value>(data).ok());
        events
            .find(|event| event["usage"].is_object())
            .with_context(|| format!("a reply has no usage: {}", last_lines(stream.as_bytes())))
    }

    /// The tokens that `clients` clients get at once, and the seconds until the last has them all.
    fn together(&self, clients: usize, tokens: usize, random: &mut Random) -> Result<(f64, f64)> {
        let prompts: Vec<_> = (0..clients).map(|_| random.text(QUESTION_TOKENS)).collect();
        let start = Instant::now();
        let generated = thread::scope(|scope| {
            let requests: Vec<_> = (prompts.iter().enumerate())
                .map(|(seed, prompt)| scope.spawn(move || self.complete(prompt, tokens, seed)))
                .collect();
            let replies = requests.into_iter().map(|request| {
                let reply = request.join().map_err(|_| anyhow!("a client panicked"))??;
                reply["usage"]["completion_tokens"].as_f64().context("a reply has no usage")
            });
            replies.sum::<Result<f64>>()
        })?;
        ensure!(generated > 0.0, "every reply was empty");
        Ok((generated, start.elapsed().as_secs_f64()))
    }

    fn measure(&self, options: &Options, samples: &mut Samples) -> Result<()> {
        let mut random = Random(0);
        let tokens = options.reply_tokens();
        self.together(1, 2, &mut random).context("warming up")?;
        for (measure, clients) in
            [(Measure::OneClient, 1), (Measure::ManyClients, options.parallel)]
        {
            let (generated, seconds) = self.together(clients, tokens, &mut random)?;
            samples.record(measure, generated / seconds);
            let asked = clients * tokens;
            if generated != asked as f64 {
                samples
                    .note(measure, format!("the model stopped at {generated} of {asked} tokens"));
            }
        }

        let prefix = random.text(options.prefix_tokens);
        for measure in [Measure::NewPrefix, Measure::RepeatedPrefix] {
            let prompt = prefix.clone() + &random.text(QUESTION_TOKENS);
            let start = Instant::now();
            let reply = self.complete(&prompt, 1, 0)?;
            samples.record(measure, start.elapsed().as_secs_f64() * 1e3);
            // BOS may be one more.
            let length = positive(&reply, "/usage/prompt_tokens")? as usize;
            if length.abs_diff(options.prefix_tokens + QUESTION_TOKENS) > 1 {
                samples.note(measure, format!("it counted {length} tokens in the prompt"));
            }
        }
        Ok(())
    }
}

fn read_text(mut response: Response<Body>) -> Result<String> {
    let status = response.status();
    let body = response.body_mut().read_to_vec()?;
    ensure!(status == 200, "the server answered {status}: {}", last_lines(&body));
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// Starts `command` on a free port, measures it once, and stops it.
pub(super) fn measure(
    mut command: Command,
    options: &Options,
    samples: &mut Samples,
) -> Result<()> {
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let mut log = tempfile::tempfile()?;
    command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.try_clone()?);
    let mut server = Server(command.spawn().context("cannot start the server")?);
    let result = Client::connect(port, &mut server).and_then(|it| it.measure(options, samples));
    drop(server);
    result.or_else(|error| {
        let mut bytes = Vec::new();
        log.rewind()?;
        log.read_to_end(&mut bytes)?;
        bail!("{error:#}\nIts log ends:\n{}", last_lines(&bytes))
    })
}
