//! Reads requests' bodies, within limits on their size, their sum and their time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::json::{self, Object, not_json};
use crate::error::{ApiError, ApiResult};

const MAX_BODY_BYTES: usize = 8 << 20;
/// For all bodies that are arriving, or waiting to be parsed.
const MAX_HELD_BYTES: usize = 128 << 20;
/// The start of each body is exempt from that sum, so that large bodies cannot block small ones.
const FREE_BYTES: usize = 64 << 10;
/// An oversized body is still read, and discarded, up to this size: most clients would not see the
/// 413 until they had sent everything.
const MAX_DRAINED_BYTES: usize = 128 << 20;

pub(crate) struct BodyReader {
    timeout: Duration,
    /// A permit for each byte.
    room: Arc<Semaphore>,
}

#[derive(Default)]
pub(crate) struct Body {
    bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

impl Body {
    /// The content type is not looked at: `curl -d` calls everything a form.
    pub(crate) fn parse(self) -> ApiResult<Object> {
        json::parse(&self.bytes)
    }
}

impl BodyReader {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { timeout, room: Arc::new(Semaphore::new(MAX_HELD_BYTES)) }
    }

    pub(crate) async fn read(&self, request: Request) -> ApiResult<Body> {
        let asks_first = request.headers().contains_key(header::EXPECT);
        let worth_reading = if asks_first { MAX_BODY_BYTES } else { MAX_DRAINED_BYTES };
        if request.body().size_hint().lower() > worth_reading as u64 {
            return Err(too_large());
        }
        tokio::time::timeout(self.timeout, self.collect(request)).await.unwrap_or_else(|_| {
            let message = format!("the body did not arrive within {:?}", self.timeout);
            Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "client_timeout", message))
        })
    }

    async fn collect(&self, request: Request) -> ApiResult<Body> {
        let mut chunks = request.into_body().into_data_stream();
        let mut body = Ok(Body::default());
        let mut len = 0;
        while len <= MAX_DRAINED_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|error| not_json(format!("it broke off ({error})")))?;
            len += chunk.len();
            body = match len <= MAX_BODY_BYTES {
                true => body.and_then(|body| self.extend(body, &chunk)),
                false => Err(too_large()),
            };
        }
        body
    }

    fn extend(&self, mut body: Body, chunk: &[u8]) -> ApiResult<Body> {
        let counted = chunk.len().saturating_sub(FREE_BYTES.saturating_sub(body.bytes.len()));
        let more = Arc::clone(&self.room).try_acquire_many_owned(counted as u32).map_err(|_| {
            let message = "too many large requests are arriving at once; try again shortly";
            ApiError::unavailable("no_memory", message)
        })?;
        match &mut body.room {
            Some(room) => room.merge(more),
            None => body.room = Some(more),
        }
        body.bytes.extend_from_slice(chunk);
        Ok(body)
    }
}

fn too_large() -> ApiError {
    ApiError::too_large(format!("the body is over the limit of {} MiB", MAX_BODY_BYTES >> 20))
}
