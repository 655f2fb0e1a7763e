//! Fetching a GGUF file's header, and little else.
//!
//! A header does not state its length, so ever longer starts of the file are tried.

use std::time::Duration;

use trefoil_gguf::{Bytes, GgufError, PartHeader};

use crate::download::Download;
use crate::http::Response;
use crate::progress::{Reporter, Retries};
use crate::{HubError, Progress};

/// The first is enough for a split model's later parts, and the fifth for the largest vocabularies.
const STARTS: [usize; 6] = [64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20, 64 << 20];

/// The header or its fault. `None` if it is too long to hold in memory.
pub(crate) fn fetch(
    download: &Download<'_>,
    retry_delay: Duration,
    reporter: &mut Reporter<'_>,
) -> Result<Option<Result<PartHeader, GgufError>>, HubError> {
    let size = download.file.size;
    let mut start = Start { download, bytes: Vec::new(), whole: None, asks_for_ranges: true };
    for len in STARTS {
        let len = size.min(len as u64) as usize;
        start.fill(len, retry_delay, reporter)?;
        let bytes = Bytes::copy_from_slice(&start.bytes[..len]);
        let parsed = PartHeader::parse(download.what.as_str().into(), &bytes, size).transpose();
        if parsed.is_some() {
            return Ok(parsed);
        }
    }
    Ok(None)
}

/// The first bytes of a file.
struct Start<'a> {
    download: &'a Download<'a>,
    bytes: Vec<u8>,
    /// The answer of a server that ignores ranges. It is read only as far as is needed.
    whole: Option<Response>,
    asks_for_ranges: bool,
}

impl Start<'_> {
    fn fill(&mut self, len: usize, delay: Duration, to: &mut Reporter<'_>) -> Result<(), HubError> {
        let mut retries = Retries::new(delay);
        let mut furthest = self.bytes.len();
        while self.bytes.len() < len {
            match self.attempt(len, to) {
                Ok(()) => {}
                // The ways in which servers refuse a range.
                Err(HubError::Status { status: 400 | 416 | 501, .. }) if self.asks_for_ranges => {
                    self.asks_for_ranges = false;
                }
                Err(cause) => {
                    if self.bytes.len() > furthest {
                        retries = Retries::new(delay);
                        furthest = self.bytes.len();
                    }
                    retries.wait(cause, to)?;
                }
            }
        }
        Ok(())
    }

    fn attempt(&mut self, len: usize, to: &mut Reporter<'_>) -> Result<(), HubError> {
        let state = Progress::Checking { file: &self.download.file.path };
        let response = match self.whole.take() {
            Some(response) => response,
            None => self.request(len, to, state)?,
        };
        while self.bytes.len() < len {
            let ended = || response.broken(format!("it ended at {} bytes", self.bytes.len()));
            let chunk = response.chunk(to, state)?.ok_or_else(ended)?;
            self.bytes.extend(chunk);
        }
        self.whole = Some(response).filter(|response| response.status != 206);
        Ok(())
    }

    /// A response whose body continues `self.bytes`.
    fn request(
        &mut self,
        len: usize,
        to: &mut Reporter<'_>,
        state: Progress<'_>,
    ) -> Result<Response, HubError> {
        let from = self.bytes.len();
        let range = self.asks_for_ranges.then(|| format!("{from}-{}", len - 1));
        let response = self.download.get(range.as_deref(), to, state)?;
        if response.status != 206 {
            self.bytes.clear();
        } else if !response.starts_at(from as u64) {
            self.asks_for_ranges = false;
            return Err(response.broken("it sent the wrong range"));
        }
        Ok(response)
    }
}
