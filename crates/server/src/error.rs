//! Why a server did not start, and why a request was refused.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

/// Why a server did not start, or a model did not load.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another --host or --port")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("--receipts: cannot make the folder {}: {cause}", folder.display())]
    Receipts { folder: PathBuf, cause: io::Error },
    #[error("there is no model to serve")]
    NoModel,
    #[error("two models are named {0:?}; give each its own name with --alias")]
    SameName(String),
    #[error(transparent)]
    Load(#[from] trefoil::Error),
    #[error(
        "{name} needs {needed_mb} MB with its caches, but --memory is {budget_mb} MB; raise that, \
         or lower --cache-memory"
    )]
    OverBudget { name: String, needed_mb: usize, budget_mb: usize },
    #[error(
        "{name} needs {needed_mb} MB with its caches, which busy models hold; try again shortly"
    )]
    MemoryInUse { name: String, needed_mb: usize },
    #[error("the system refused a resource: {0}")]
    System(io::Error),
}

/// A refusal. Its response has OpenAI's shape, and itself as an extension.
#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    pub(crate) code: &'static str,
    pub(crate) param: Option<String>,
    pub(crate) message: String,
}

pub(crate) type ApiResult<T> = Result<T, ApiError>;

/// A message may quote a value of any size.
const MAX_MESSAGE_CHARS: usize = 600;

impl ApiError {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.replace_range(end.., "…");
        }
        Self { status, code, param: None, message }
    }

    pub(crate) fn about(self, param: &str) -> Self {
        Self { param: Some(param.to_owned()), ..self }
    }

    /// Puts `parent` before the field's name: `role` becomes `messages[2].role`.
    pub(crate) fn inside(mut self, parent: &str) -> Self {
        if let Some(param) = &mut self.param {
            if self.message.starts_with(param.as_str()) {
                self.message = format!("{parent}.{}", self.message);
            }
            *param = format!("{parent}.{param}");
        }
        self
    }

    /// A 400 whose message starts with the name of the field.
    pub(crate) fn field(code: &'static str, param: &str, problem: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, format!("{param} {problem}")).about(param)
    }

    pub(crate) fn missing(param: &str) -> Self {
        Self::field("missing_required_parameter", param, "is required")
    }

    pub(crate) fn wrong_type(param: &str, problem: impl AsRef<str>) -> Self {
        Self::field("invalid_type", param, problem.as_ref())
    }

    pub(crate) fn invalid(param: &str, problem: impl AsRef<str>) -> Self {
        Self::field("invalid_value", param, problem.as_ref())
    }

    pub(crate) fn unsupported(param: &str, problem: impl AsRef<str>) -> Self {
        Self::field("unsupported_parameter", param, problem.as_ref())
    }

    pub(crate) fn too_large(message: String) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    }

    pub(crate) fn timed_out() -> Self {
        let message = "the server's --request-timeout passed before there was any answer";
        Self::new(StatusCode::GATEWAY_TIMEOUT, "request_timeout", message)
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", cause.to_string())
    }

    pub(crate) fn unavailable(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message)
    }

    /// `param` is the field to blame, unless the error names its own.
    pub(crate) fn from_engine(error: &trefoil::Error, param: &str) -> Self {
        use trefoil::Error as E;
        let (code, param) = match error {
            E::PromptTooLong { .. } => ("context_length_exceeded", param),
            E::Text(_) | E::EmptyPrompt | E::UnknownToken { .. } => ("invalid_value", param),
            E::WrongTask { .. } => ("wrong_task", "model"),
            E::Interrupted(_) => return Self::timed_out(),
            E::System(_) => return Self::unavailable("no_memory", error.to_string()),
            E::FileChanged(_) => {
                return Self::unavailable(
                    "model_changed",
                    "the model's file has changed; try again",
                );
            }
            E::Constraint(_) => ("invalid_schema", param),
            E::Invalid { name, .. } => ("invalid_value", *name),
            _ => return Self::internal(error),
        };
        Self::new(StatusCode::BAD_REQUEST, code, error.to_string()).about(param)
    }

    pub(crate) fn to_json(&self) -> Value {
        let kind =
            if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({ "error": {
            "message": self.message, "type": kind, "param": self.param, "code": self.code,
        }})
    }

    pub(crate) fn to_anthropic_json(&self) -> Value {
        let kind = match self.status.as_u16() {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            503 => "overloaded_error",
            504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({ "type": "error", "error": {
            "type": kind, "message": self.message, "param": self.param, "code": self.code,
            // Where Anthropic's client looks, to learn that it must do without a thread.
            "details": { "error_code": self.code },
        }})
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let (status, code) = match error {
            Error::MemoryInUse { .. } => (StatusCode::SERVICE_UNAVAILABLE, "no_memory"),
            Error::OverBudget { .. } => (StatusCode::INTERNAL_SERVER_ERROR, "no_memory"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "model_not_loaded"),
        };
        Self::new(status, code, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(self.to_json())).into_response();
        response.extensions_mut().insert(self.clone());
        let (name, value) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

pub(crate) fn json_response(json: impl ToString) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json.to_string()).into_response()
}

/// Runs work that may take a while off the runtime's one thread.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    tokio::task::spawn_blocking(work).await.map_err(ApiError::internal)?
}
