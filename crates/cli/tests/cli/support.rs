//! A scratch folder in which the binary runs, with none of the tester's settings.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_trefoil");
pub(crate) const TRUTH: &str = "It is a truth universally acknowledged, that";
pub(crate) const CONTINUATION: &str = " he is not a very good-humour of man";
/// Lays a conversation out as plain lines, so that any model can be given a template.
pub(crate) const TEMPLATE: &str =
    "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:";

pub(crate) fn fixture(name: &str) -> String {
    format!("{}/../../fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub(crate) fn smollm2() -> Option<String> {
    let folder = std::env::var("TREFOIL_SMOLLM2").ok();
    if folder.is_none() {
        _ = writeln!(std::io::stderr(), "skipped: TREFOIL_SMOLLM2 is not set");
    }
    folder
}

/// Every command that runs a model, with the least that it needs. Its text is in `in.txt`.
pub(crate) const RUNNERS: [&str; 7] = [
    "infer -p It -n 2",
    "chat -p It -n 2",
    "serve --port 0",
    "logits --ids-file in.txt --out out.f32",
    "perplexity --file in.txt --ctx 4",
    "bench -p 2 -n 2 -r 1",
    "inspect",
];

pub(crate) fn sha256(bytes: &[u8]) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The same text as other editors save it.
pub(crate) fn as_editors_save(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    vec![
        format!("{text}\n\n\n").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ]
}

pub(crate) struct Desk(TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn copy(&self, fixture_name: &str, name: &str) {
        self.write(name, fs::read(fixture(fixture_name)).unwrap());
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap().flatten();
        let mut names: Vec<_> = entries.map(|e| e.file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The binary, with `words` split at spaces.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(words.split_whitespace());
        command
    }

    /// A script in which `trefoil` is the binary.
    #[cfg(unix)]
    pub(crate) fn bash(&self, script: &str) -> Command {
        let folder = Path::new(BINARY).parent().unwrap().display();
        let mut command = self.program("bash");
        command.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        command.args(["--norc", "-e", "-o", "pipefail", "-c", script]);
        command
    }

    /// The desk is the home folder, and the hub is switched off.
    fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let home = self.0.path();
        for (name, _) in std::env::vars_os() {
            let ours = ["BITNET_", "RAYON_", "HF_", "HUGGING", "TRANSFORMERS_", "TREFOIL_", "XDG_"];
            let text = name.to_string_lossy().to_uppercase();
            if ours.iter().any(|start| text.starts_with(start)) || text.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.current_dir(home);
        command.env("HOME", home).env("USERPROFILE", home).env("HF_HUB_OFFLINE", "1");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, words: &str) -> Ran {
        self.command(words).run()
    }

    /// `infer` on [`TRUTH`].
    pub(crate) fn infer(&self, words: &str) -> Command {
        let mut command = self.command(&format!("infer {words}"));
        command.args(["--prompt", TRUTH]);
        command
    }
}

pub(crate) trait Run {
    fn feed(&mut self, input: &[u8]) -> Ran;

    fn run(&mut self) -> Ran {
        self.feed(b"")
    }

    fn model(&mut self, model: impl AsRef<Path>) -> &mut Self;
}

impl Run for Command {
    fn feed(&mut self, input: &[u8]) -> Ran {
        let mut child = self.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::scope(|scope| {
            // A command that refuses its flags never reads.
            scope.spawn(move || _ = stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }

    fn model(&mut self, model: impl AsRef<Path>) -> &mut Self {
        self.arg("--model").arg(model.as_ref())
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn json(self) -> Value {
        serde_json::from_str(&self.ok().out).unwrap()
    }

    /// The objects of a chat with `--format json`.
    pub(crate) fn replies(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn says(self, words: &[&str]) -> Self {
        for word in words {
            assert!(self.err.contains(word), "no {word:?} in {self:#?}");
        }
        self
    }

    /// It failed with this status, and ended on an error of one or two lines with these words.
    #[track_caller]
    pub(crate) fn refused(self, status: i32, words: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        let error = &self.err[self.err.find("error: ").expect(&self.err)..];
        assert!(error.lines().count() <= 2, "{self:#?}");
        assert!(words.iter().all(|word| error.contains(word)), "not all of {words:?} in {error}");
        self
    }
}

/// Controls a command that is running.
#[cfg(unix)]
pub(crate) mod running {
    use std::io::{BufRead, BufReader};
    use std::process::Child;

    pub(crate) use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGKILL, SIGTERM};

    pub(crate) fn send(child: &Child, signal: Signal) {
        let id = nix::unistd::Pid::from_raw(child.id().try_into().unwrap());
        nix::sys::signal::kill(id, signal).unwrap();
    }

    /// The first line of stderr that has these words.
    pub(crate) fn await_note(child: &mut Child, words: &str) -> String {
        let lines = BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).lines();
        lines.map(Result::unwrap).find(|line| line.contains(words)).expect(words)
    }

    pub(crate) fn finish(child: Child) -> super::Ran {
        child.wait_with_output().unwrap().into()
    }
}
