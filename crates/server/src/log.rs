//! One line for each request, which never holds its text.

use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use trefoil::Usage;

use crate::Config;
use crate::error::ApiError;

/// The most of a path that is logged.
const MAX_PATH_CHARS: usize = 100;

/// Written when the last work for its request ends, also if the client has left.
pub(crate) struct LogLine {
    config: Arc<Config>,
    pub(crate) arrived: Instant,
    request: String,
    outcome: Mutex<Outcome>,
}

#[derive(Default)]
struct Outcome {
    /// The status, and any error's code and field. Its message may quote the request.
    response: Option<String>,
    model: Option<String>,
    usage: Option<Usage>,
    endings: Vec<&'static str>,
}

/// Gives the request its [`LogLine`], as an extension.
pub(crate) async fn record(
    State(config): State<Arc<Config>>,
    mut request: Request,
    next: Next,
) -> Response {
    let path: String = request.uri().path().escape_default().take(MAX_PATH_CHARS).collect();
    let line = Arc::new(LogLine {
        config,
        arrived: Instant::now(),
        request: format!("{} {path}", request.method()),
        outcome: Mutex::default(),
    });
    request.extensions_mut().insert(Arc::clone(&line));
    let response = next.run(request).await;
    let mut summary = response.status().as_u16().to_string();
    if let Some(error) = response.extensions().get::<ApiError>() {
        let _ = write!(summary, " error={}", error.code);
        if let Some(param) = &error.param {
            let _ = write!(summary, " param={param:?}");
        }
    }
    line.outcome().response = Some(summary);
    response
}

impl LogLine {
    fn outcome(&self) -> MutexGuard<'_, Outcome> {
        self.outcome.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn note_model(&self, name: &str) {
        self.outcome().model = Some(name.to_owned());
    }

    /// Choices share a prompt, so `counts_prompt` is set for only one of them.
    pub(crate) fn note_usage(&self, usage: Usage, counts_prompt: bool) {
        let outcome = &mut *self.outcome();
        let total = outcome.usage.get_or_insert_default();
        total.generated_tokens += usage.generated_tokens;
        if counts_prompt {
            total.prompt_tokens += usage.prompt_tokens;
            total.cached_tokens += usage.cached_tokens;
        }
    }

    pub(crate) fn note_ending(&self, reason: &'static str) {
        let endings = &mut self.outcome().endings;
        if !endings.contains(&reason) {
            endings.push(reason);
        }
    }
}

impl Drop for LogLine {
    fn drop(&mut self) {
        let Some(log) = self.config.log.as_ref().filter(|_| self.config.logs_requests) else {
            return;
        };
        let Outcome { response, model, usage, endings } = std::mem::take(&mut *self.outcome());
        // nginx's status for a client that left before there was a response.
        let mut line = format!("{} {}", self.request, response.as_deref().unwrap_or("499"));
        if let Some(model) = model {
            let _ = write!(line, " model={model:?}");
        }
        if let Some(Usage { prompt_tokens, cached_tokens, generated_tokens, .. }) = usage {
            let _ = write!(
                line,
                " prompt={prompt_tokens} cached={cached_tokens} reply={generated_tokens}"
            );
        }
        if !endings.is_empty() {
            let _ = write!(line, " end={}", endings.join(","));
        }
        log(format!("{line} ms={}", self.arrived.elapsed().as_millis()));
    }
}
