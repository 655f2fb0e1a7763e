//! A server on a free port, and an HTTP client plain enough to misbehave.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroUsize;
use std::sync::{Arc, Barrier};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use trefoil::Model;
use trefoil_server::{Config, ServedModel, Server, Stopper};

pub(crate) const TINY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/tiny/relu2-i2_s.gguf");
pub(crate) const CHAT: &str = "/v1/chat/completions";
pub(crate) const COMPLETE: &str = "/v1/completions";
/// A prompt, and how bitnet.cpp and transformers continue it greedily.
pub(crate) const TRUTH: &str = "It is a truth universally acknowledged, that";
pub(crate) const GREEDY: &str = " he is not a very good-humour of man";
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn config() -> Config {
    let mut config = Config::default();
    config.address.set_port(0);
    config.options.threads = Some(NonZeroUsize::MIN);
    config
}

pub(crate) fn tiny(name: &str) -> ServedModel {
    ServedModel::new(name, |options| options.load(TINY))
}

/// A model whose load waits until the test has come to the barrier.
pub(crate) fn gated(name: &str) -> (ServedModel, Arc<Barrier>) {
    let gate = Arc::new(Barrier::new(2));
    let own = Arc::clone(&gate);
    let model = ServedModel::new(name, move |options| {
        own.wait();
        options.load(TINY)
    });
    (model, gate)
}

/// The same model, without a server.
pub(crate) fn library() -> Model {
    config().options.load(TINY).unwrap()
}

/// `base`, with the fields of `more`.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub(crate) fn completion(more: Value) -> Value {
    with(json!({ "prompt": TRUTH, "temperature": 0 }), more)
}

pub(crate) fn chat(more: Value) -> Value {
    with(json!({ "messages": [{ "role": "user", "content": TRUTH }], "temperature": 0 }), more)
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) struct Running {
    pub(crate) address: SocketAddr,
    pub(crate) stopper: Stopper,
    pub(crate) thread: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stopper.stop();
    }
}

impl Running {
    pub(crate) fn tiny(change: impl FnOnce(&mut Config)) -> Self {
        let mut config = config();
        change(&mut config);
        Self::start(config, vec![tiny("tiny")]).ready()
    }

    /// With a model that always says `script`.
    pub(crate) fn scripted(template: &str, script: &[(&str, i32)], others: &[&str]) -> Self {
        let file = crate::scripted::model(template, script, others).to_bytes().unwrap();
        let model = ServedModel::new("scripted", move |it| it.load_bytes("scripted", file.clone()));
        Self::start(config(), vec![model]).ready()
    }

    pub(crate) fn start(config: Config, models: Vec<ServedModel>) -> Self {
        let server = Server::bind(config, models).unwrap();
        let address = server.address();
        let stopper = server.stopper();
        Self { address, stopper, thread: thread::spawn(|| server.run(|| ()).unwrap()) }
    }

    pub(crate) fn ready(self) -> Self {
        eventually(|| self.get("/health").status == 200);
        self
    }

    pub(crate) fn send(&self, bytes: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes.as_bytes()).unwrap();
        socket
    }

    /// `line` is such as `GET /health`.
    pub(crate) fn open(&self, line: &str, headers: &[&str], body: &str) -> TcpStream {
        let mut head = format!("{line} HTTP/1.1\r\nConnection: close\r\n");
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.address);
        }
        head.extend(headers.iter().map(|header| format!("{header}\r\n")));
        self.send(&format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()))
    }

    pub(crate) fn ask(&self, line: &str, headers: &[&str], body: &str) -> Answer {
        Answer::read(self.open(line, headers, body))
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        self.ask(&format!("GET {path}"), &[], "")
    }

    pub(crate) fn begin(&self, path: &str, body: &Value) -> TcpStream {
        self.open(&format!("POST {path}"), &["Content-Type: application/json"], &body.to_string())
    }

    pub(crate) fn post(&self, path: &str, body: &Value) -> Answer {
        Answer::read(self.begin(path, body))
    }

    /// The first choice of a request that must succeed.
    #[track_caller]
    pub(crate) fn choice(&self, path: &str, body: &Value) -> Value {
        self.post(path, body).json()["choices"][0].take()
    }

    /// The sum of the series whose name and labels start like this.
    pub(crate) fn metric(&self, start: &str) -> f64 {
        let text = self.get("/metrics").body;
        let start = format!("trefoil_{start}");
        let series = text.lines().filter(|line| line.starts_with(&start));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.metric("replies_running") + self.metric("replies_waiting") == 0.0
    }
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    head: String,
    pub(crate) body: String,
}

impl Answer {
    pub(crate) fn read(mut socket: TcpStream) -> Self {
        let mut all = String::new();
        socket.read_to_string(&mut all).unwrap();
        let (head, mut rest) = all.split_once("\r\n\r\n").expect("no response");
        let status = head[9..12].parse().unwrap();
        let head = head.to_owned();
        let mut answer = Self { status, head, body: String::new() };
        if answer.header("transfer-encoding") == Some("chunked") {
            while let Some((size, after)) = rest.split_once("\r\n") {
                let size = usize::from_str_radix(size, 16).unwrap();
                answer.body += &after[..size];
                rest = &after[size + 2..];
            }
        }
        answer.body += rest;
        answer
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// The chunks of a stream that must have ended well.
    #[track_caller]
    pub(crate) fn chunks(&self) -> Vec<Value> {
        assert!(self.body.ends_with("data: [DONE]\n\n"), "{}", self.body);
        self.events()
    }

    /// The JSON of each event in a stream.
    #[track_caller]
    pub(crate) fn events(&self) -> Vec<Value> {
        assert_eq!(self.header("content-type"), Some("text/event-stream"), "{}", self.body);
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter(|&data| data != "[DONE]")
            .map(|data| serde_json::from_str(data).unwrap())
            .collect()
    }

    /// Checks that this is an error in OpenAI's shape, and returns its message.
    #[track_caller]
    pub(crate) fn refusal(&self, status: u16, code: &str, param: Option<&str>) -> String {
        assert_eq!(self.status, status, "{}", self.body);
        let error = serde_json::from_str::<Value>(&self.body).unwrap()["error"].take();
        assert_eq!((&error["code"], error.get("param")), (&json!(code), Some(&json!(param))));
        assert!(error["type"].is_string());
        error["message"].as_str().unwrap().to_owned()
    }
}

/// The strings at `pointer` in each chunk's choice, joined.
pub(crate) fn joined(chunks: &[Value], pointer: &str) -> String {
    chunks.iter().filter_map(|chunk| chunk["choices"][0].pointer(pointer)?.as_str()).collect()
}
