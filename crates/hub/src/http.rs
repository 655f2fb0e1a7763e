//! GET requests that follow redirects, send the token to the hub alone, and can be cancelled.
//!
//! Redirects are followed here because neither of ureq's policies fits. One drops the token when
//! the hub redirects to itself, as it does for small files. The other compares only host names, so
//! it would send the token to another port.
//!
//! A blocked socket cannot be interrupted, so each request runs on a thread of its own and the
//! caller waits on a channel. A cancelled request's thread ends at its next read or timeout.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;
use ureq::http::HeaderMap;
use ureq::tls::{RootCerts, TlsConfig};
use url::Url;

use crate::error::advice;
use crate::progress::{Reporter, TICK};
use crate::proxy::Proxies;
use crate::{HubError, Progress, Settings};

const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 128 << 10;
const CHUNKS_IN_FLIGHT: usize = 32;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(crate) struct Client {
    agent: Agent,
    endpoint: Url,
    token: Option<String>,
    withholds_token: bool,
    proxies: Proxies,
}

pub(crate) struct Response {
    pub status: u16,
    headers: HeaderMap,
    messages: Receiver<io::Result<Message>>,
    url: Url,
    /// The model or file asked for, for error messages.
    what: String,
    /// The variable whose proxy it came through.
    proxy: Option<&'static str>,
}

enum Message {
    Head(u16, HeaderMap),
    /// An empty chunk ends the body.
    Chunk(Vec<u8>),
}

impl Client {
    pub(crate) fn new(settings: &Settings) -> Result<Self, HubError> {
        let endpoint = Url::parse(&settings.endpoint).ok().filter(is_http).ok_or_else(|| {
            HubError::Setting {
                variable: "HF_ENDPOINT",
                problem: format!("is {:?}, but must be an http(s):// address", settings.endpoint),
            }
        })?;
        if settings.token.iter().flat_map(|token| token.bytes()).any(|b| !b.is_ascii_graphic()) {
            let problem = "(or HUGGING_FACE_HUB_TOKEN, or the token file) holds a space or an odd \
                           character"
                .to_owned();
            return Err(HubError::Setting { variable: "HF_TOKEN", problem });
        }
        let config = Agent::config_builder()
            .tls_config(tls())
            .user_agent(concat!("trefoil/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(settings.timeout))
            .timeout_per_write(Some(settings.timeout));
        Ok(Self {
            agent: config.build().into(),
            endpoint,
            token: settings.token.clone(),
            withholds_token: settings.withholds_token,
            proxies: settings.proxies.clone(),
        })
    }

    /// The address of `path`, which is already escaped, on the hub.
    pub(crate) fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.set_path(&format!("{}/{path}", self.endpoint.path().trim_end_matches('/')));
        url
    }

    /// Asks for `url`, or for a `range` of its bytes such as `0-99`, and reports `state` while it waits.
    pub(crate) fn get(
        &self,
        what: &str,
        url: &Url,
        range: Option<&str>,
        reporter: &mut Reporter<'_>,
        state: Progress<'_>,
    ) -> Result<Response, HubError> {
        let bad =
            |problem: &str| HubError::BadAnswer { what: what.into(), problem: problem.into() };
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            if url.scheme() == "http" && self.endpoint.scheme() == "https" {
                return Err(bad("redirected from HTTPS to plain HTTP"));
            }
            let is_hub = url.origin() == self.endpoint.origin();
            let token = self.token.as_deref().filter(|_| is_hub);
            let mut response = self.start(what, url, range, token)?;
            if let Message::Head(status, headers) = response.receive(reporter, state)? {
                response.status = status;
                response.headers = headers;
            }
            match (response.status, response.header("location")) {
                (200 | 206, _) => return Ok(response),
                (301..=303 | 307 | 308, Some(location)) => url = response.follow(location)?,
                _ => return Err(response.refusal(token.is_some(), self.withholds_token)),
            }
        }
        Err(bad("redirects in a loop"))
    }

    fn start(
        &self,
        what: &str,
        url: Url,
        range: Option<&str>,
        token: Option<&str>,
    ) -> Result<Response, HubError> {
        let (variable, proxy) = self.proxies.choose(&url)?.unzip();
        let request = self.agent.get(url.as_str()).config().proxy(proxy).build();
        // Hashes and ranges are those of the plain bytes.
        let mut request = request.header("accept-encoding", "identity");
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if let Some(range) = range {
            request = request.header("range", format!("bytes={range}"));
        }
        let (sender, messages) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        // If no thread can be had, the sender is dropped, which reads as a failed connection.
        let _ = thread::Builder::new().spawn(move || {
            let response = request.call().map_err(ureq::Error::into_io);
            if let Err(error) = response.and_then(|response| relay(response, &sender)) {
                let _ = sender.send(Err(error));
            }
        });
        let what = what.to_owned();
        Ok(Response { status: 0, headers: HeaderMap::new(), messages, url, what, proxy: variable })
    }
}

/// Passes a response on until it ends, or nobody is listening.
fn relay(
    response: ureq::http::Response<ureq::Body>,
    sender: &SyncSender<io::Result<Message>>,
) -> io::Result<()> {
    let (head, body) = response.into_parts();
    let mut body = body.into_reader();
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut message = Message::Head(head.status.as_u16(), head.headers);
    loop {
        let is_end = matches!(&message, Message::Chunk(chunk) if chunk.is_empty());
        if sender.send(Ok(message)).is_err() || is_end {
            return Ok(());
        }
        let len = body.read(&mut buffer)?;
        message = Message::Chunk(buffer[..len].to_vec());
    }
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether the range that it holds starts at byte `from`.
    pub(crate) fn starts_at(&self, from: u64) -> bool {
        let range = self.header("content-range").unwrap_or_default();
        range.starts_with(&format!("bytes {from}-"))
    }

    /// The next piece of the body, if there is more.
    pub(crate) fn chunk(
        &self,
        reporter: &mut Reporter<'_>,
        state: Progress<'_>,
    ) -> Result<Option<Vec<u8>>, HubError> {
        Ok(match self.receive(reporter, state)? {
            Message::Chunk(chunk) if !chunk.is_empty() => Some(chunk),
            _ => None,
        })
    }

    /// Completes an address from one of this response's headers.
    pub(crate) fn follow(&self, reference: &str) -> Result<Url, HubError> {
        let url = self.url.join(reference).ok().filter(is_http);
        url.ok_or_else(|| self.bad("named an unusable address"))
    }

    pub(crate) fn broken(&self, cause: impl ToString) -> HubError {
        let cause = cause.to_string().replace(char::is_control, " ");
        HubError::Network { what: self.what.clone(), host: self.host(), cause }
    }

    pub(crate) fn bad(&self, problem: impl Into<String>) -> HubError {
        HubError::BadAnswer { what: self.what.clone(), problem: problem.into() }
    }

    fn host(&self) -> String {
        let host = self.url.host_str().unwrap_or_default();
        match self.proxy {
            Some(variable) => format!("{host} by way of {variable}"),
            None => host.to_owned(),
        }
    }

    fn receive(
        &self,
        reporter: &mut Reporter<'_>,
        state: Progress<'_>,
    ) -> Result<Message, HubError> {
        loop {
            reporter.report(state)?;
            match self.messages.recv_timeout(TICK) {
                Ok(message) => return message.map_err(|error| self.broken(error)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Err(self.broken("it was dropped")),
            }
        }
    }

    fn refusal(&self, sent_token: bool, withheld_token: bool) -> HubError {
        // The hub's own header reads `RateLimit: "api";r=0;t=55`, with the seconds left in `t`.
        let rate_limit = self.header("ratelimit").filter(|_| self.status == 429);
        let reset = || rate_limit?.split(';').find_map(|field| field.trim().strip_prefix("t="));
        let seconds = self.header("retry-after").or_else(reset).and_then(|n| n.parse().ok());
        let mut advice = advice(self.status, self.header("x-error-code"), sent_token).to_owned();
        if withheld_token && advice.contains("HF_TOKEN") {
            advice += " (no token is sent while HF_HUB_DISABLE_IMPLICIT_TOKEN is set)";
        }
        if let Some(seconds) = seconds {
            advice += &format!(" (it asks for a wait of {seconds} s)");
        }
        let what = self.what.clone();
        let retry_after = seconds.map(Duration::from_secs);
        HubError::Status { what, host: self.host(), status: self.status, advice, retry_after }
    }
}

/// Escapes one segment of an address.
pub(crate) fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED).to_string()
}

fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

/// Trusts what the system trusts, so that a company's own authority works.
fn tls() -> TlsConfig {
    let config = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[cfg(any(target_os = "macos", windows))]
    let config = config.provider(ureq::tls::TlsProvider::NativeTls);
    // rustls deprecates ring for having no post-quantum key exchange. Its other provider, AWS-LC,
    // is a large C library that every install would have to compile.
    #[cfg(not(any(target_os = "macos", windows)))]
    #[allow(deprecated)]
    let config =
        config.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    config.build()
}
