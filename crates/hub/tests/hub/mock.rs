//! A small copy of the hub's documented behaviour: listings come in pages, small files redirect
//! within the hub, and large files redirect to a second server, the CDN.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use sha2::Digest;
use tempfile::TempDir;
use trefoil_hub::{Hub, HubError, Progress, Settings, Unsupported};

pub(crate) const FIRST: &str = "1111111111111111111111111111111111111111";
pub(crate) const SECOND: &str = "2222222222222222222222222222222222222222";
const PAGE: usize = 3;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Send only so many bytes of the body.
    pub cut: Option<usize>,
    /// Then stay silent until the client leaves.
    pub stall: bool,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, body: body.into(), ..Self::default() }
    }

    pub(crate) fn stall_after(&mut self, bytes: usize) {
        self.cut = Some(bytes);
        self.stall = true;
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

type Tamper = Box<dyn FnMut(&Request, &mut Reply) + Send>;

struct State {
    commit: &'static str,
    files: Vec<(String, Vec<u8>)>,
    log: Vec<Request>,
    tamper: Tamper,
}

/// Serves the repository `own/repo`, and has an empty cache to download it to.
pub(crate) struct Mock {
    state: Arc<Mutex<State>>,
    pub settings: Settings,
    pub dir: TempDir,
}

pub(crate) fn contents(path: &str) -> Vec<u8> {
    path.bytes().chain(0..=250).cycle().take(if is_large(path) { 10_000 } else { 50 }).collect()
}

fn is_large(path: &str) -> bool {
    path.ends_with(".gguf") || path.ends_with(".safetensors")
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex(&sha2::Sha256::digest(bytes))
}

pub(crate) fn go_on(_: Progress<'_>) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

impl Mock {
    /// The files hold no model, and so are not judged.
    pub(crate) fn new(paths: &[&str]) -> Self {
        let mut mock = Self::serving(paths.iter().map(|path| (*path, contents(path))));
        mock.settings.unsupported = Unsupported::Ignore;
        mock
    }

    pub(crate) fn serving<'a>(files: impl IntoIterator<Item = (&'a str, Vec<u8>)>) -> Self {
        let files = files.into_iter().map(|(path, bytes)| (path.to_owned(), bytes)).collect();
        let state = State { commit: FIRST, files, log: Vec::new(), tamper: Box::new(|_, _| {}) };
        let state = Arc::new(Mutex::new(state));
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [hub, cdn] =
            listeners.each_ref().map(|l| format!("http://{}", l.local_addr().unwrap()));
        for listener in listeners {
            let state = state.clone();
            let cdn = cdn.clone();
            thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let state = state.clone();
                    let cdn = cdn.clone();
                    thread::spawn(move || serve(stream, &state, &cdn));
                }
            });
        }
        let dir = tempfile::tempdir().unwrap();
        let mut settings = Settings::new(dir.path().join("the cache"));
        settings.endpoint = hub;
        settings.retry_delay = Duration::from_millis(1);
        Self { state, settings, dir }
    }

    /// Lets `tamper` change each reply to a path that contains `part`.
    pub(crate) fn tamper(
        &self,
        part: &'static str,
        mut tamper: impl FnMut(&mut Reply) + Send + 'static,
    ) {
        self.state.lock().unwrap().tamper = Box::new(move |request, reply| {
            if request.path.contains(part) {
                tamper(reply);
            }
        });
    }

    /// Replaces the settings by what these variables give, beside those for the mock and its cache.
    pub(crate) fn set_variables(&mut self, variables: &[(&str, &str)]) {
        let own = [
            ("HF_ENDPOINT", self.settings.endpoint.as_str()),
            ("HF_HUB_CACHE", self.settings.cache.to_str().unwrap()),
            ("HF_HOME", self.dir.path().to_str().unwrap()),
        ];
        let value = |name: &str| variables.iter().chain(&own).find(|(key, _)| *key == name);
        let mut settings = Settings::from_variables(|name| Some(value(name)?.1.into())).unwrap();
        settings.retry_delay = self.settings.retry_delay;
        settings.unsupported = self.settings.unsupported;
        self.settings = settings;
    }

    /// Makes the second commit, which changes one file.
    pub(crate) fn change(&self, path: &str, bytes: &[u8]) {
        let mut state = self.state.lock().unwrap();
        state.commit = SECOND;
        state.files.iter_mut().find(|file| file.0 == path).unwrap().1 = bytes.to_vec();
    }

    /// The requests since the last call whose paths contain `part`.
    pub(crate) fn requests(&self, part: &str) -> Vec<Request> {
        let log = std::mem::take(&mut self.state.lock().unwrap().log);
        log.into_iter().filter(|request| request.path.contains(part)).collect()
    }

    pub(crate) fn hub(&self) -> Hub {
        Hub::new(self.settings.clone()).unwrap()
    }

    pub(crate) fn resolve(&self, name: &str) -> Result<PathBuf, HubError> {
        self.hub().resolve(&name.parse()?, go_on)
    }

    pub(crate) fn cached(&self, path: &str) -> PathBuf {
        self.settings.cache.join("models--own--repo").join(path)
    }

    pub(crate) fn snapshot(&self) -> PathBuf {
        self.cached("snapshots").join(FIRST)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>, cdn: &str) -> Option<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let headers = lines.map_while(|line| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    });
    let request = Request { path, headers: headers.collect() };
    let reply = {
        let mut state = state.lock().unwrap();
        let mut reply = answer(&request, &state, cdn).unwrap_or(Reply::new(404, ""));
        (state.tamper)(&request, &mut reply);
        state.log.push(request);
        reply
    };
    let Reply { status, headers, body, cut, stall } = reply;
    let mut head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n");
    for (name, value) in headers.into_iter().chain([("content-length", body.len().to_string())]) {
        head += &format!("{name}: {value}\r\n");
    }
    let body = &body[..body.len().min(cut.unwrap_or(usize::MAX))];
    stream.write_all(&[head.as_bytes(), b"\r\n", body].concat()).ok()?;
    if stall {
        stream.read_to_end(&mut Vec::new()).ok()?;
    }
    Some(())
}

fn answer(request: &Request, state: &State, cdn: &str) -> Option<Reply> {
    let State { commit, files, .. } = state;
    let path = request.path.as_str();
    if let Some(revision) = path.strip_prefix("/api/models/own/repo/revision/") {
        let known = ["main", "v1.0", "refs%2Fpr%2F7", commit].contains(&revision);
        return known.then(|| Reply::new(200, json!({ "sha": commit }).to_string()));
    }
    let tree = format!("/api/models/own/repo/tree/{commit}?recursive=true");
    if let Some(cursor) = path.strip_prefix(&tree) {
        let start = cursor.strip_prefix("&cursor=").map_or(0, |n| n.parse().unwrap());
        let mut page: Vec<_> = files.iter().skip(start).take(PAGE).map(entry).collect();
        page.push(json!({ "type": "directory", "path": "folder.gguf", "oid": FIRST, "size": 0 }));
        let reply = Reply::new(200, Value::from(page).to_string());
        let host = &request.headers["host"];
        let next = start + PAGE;
        let link = format!("<http://{host}{tree}&cursor={next}>; rel=\"next\"");
        return Some(if next < files.len() { reply.with("link", link) } else { reply });
    }
    if let Some(file) = path.strip_prefix(&format!("/own/repo/resolve/{commit}/")) {
        return Some(match is_large(file) {
            true => Reply::new(302, "").with("location", format!("{cdn}/data/{file}?signed=sig")),
            false => Reply::new(307, "").with("location", format!("/data/{file}")),
        });
    }
    let file = percent_decode_str(path.strip_prefix("/data/")?.split('?').next()?).decode_utf8();
    let bytes = &files.iter().find(|(path, _)| Ok(path.as_str()) == file.as_deref())?.1;
    let Some(range) = request.headers.get("range") else { return Some(Reply::new(200, &**bytes)) };
    let (from, last) = range.strip_prefix("bytes=")?.split_once('-')?;
    let from: usize = from.parse().ok()?;
    let last = last.parse().unwrap_or(usize::MAX).min(bytes.len() - 1);
    let range = format!("bytes {from}-{last}/{}", bytes.len());
    Some(Reply::new(206, &bytes[from..=last]).with("content-range", range))
}

fn entry((path, bytes): &(String, Vec<u8>)) -> Value {
    let size = bytes.len();
    let oid = hex(&sha1::Sha1::digest([format!("blob {size}\0").as_bytes(), bytes].concat()));
    let mut entry = json!({ "type": "file", "path": path, "size": size, "oid": oid });
    if is_large(path) {
        entry["oid"] = FIRST.into();
        entry["lfs"] = json!({ "oid": sha256(bytes), "size": size, "pointerSize": 130 });
    }
    entry
}

pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
pub(crate) fn assert_says<T: std::fmt::Debug>(result: Result<T, HubError>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(message.lines().count() <= 2, "{message}");
    for word in words {
        assert!(message.contains(word), "{word:?} is not in {message:?}");
    }
}
