//! The paths, and what each does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use trefoil::Canceller;

use crate::api::{self, Ask, BodyReader, Object, Retrieval};
use crate::error::{ApiError, ApiResult, blocking, json_response};
use crate::metrics::Metrics;
use crate::pool::{Entry, Lease, Pool};
use crate::{Config, Error, ServedModel, guard, page, reply};

/// What all requests share.
pub(crate) struct App {
    pub(crate) config: Arc<Config>,
    pub(crate) pool: Arc<Pool>,
    /// The first model has been warmed up.
    pub(crate) ready: AtomicBool,
    bodies: BodyReader,
    registry: Registry,
    started: u64,
}

impl App {
    pub(crate) fn new(config: Config, models: Vec<ServedModel>) -> Result<Self, Error> {
        let mut registry = Registry::with_prefix("trefoil");
        let pool = Arc::new(Pool::new(&config, models, &Metrics::register(&mut registry))?);
        let bodies = BodyReader::new(config.client_timeout);
        let started = reply::unix_time();
        Ok(Self { config: Arc::new(config), pool, ready: false.into(), bodies, registry, started })
    }

    /// Waiting for a model to load counts against the request's time.
    async fn lease(&self, model: Option<&str>, replies: usize) -> ApiResult<Lease> {
        let lease = self.pool.lease(model, replies);
        let in_time = tokio::time::timeout(self.config.request_timeout, lease).await;
        in_time.unwrap_or_else(|_| Err(ApiError::timed_out()))
    }

    fn describe(&self, entry: &Entry) -> Value {
        let traits = entry.traits();
        let traits = traits.as_ref();
        json!({
            "id": entry.name(), "object": "model", "created": self.started, "owned_by": "trefoil",
            "loaded": entry.is_loaded(),
            "has_chat_template": traits.map(|traits| traits.has_template),
            "tasks": traits.map(|traits| &traits.tasks),
            "context": traits.map(|traits| traits.context),
        })
    }
}

type Shared = State<Arc<App>>;

pub(crate) fn router(app: Arc<App>) -> Router {
    let rerank = post(|app, body| retrieve(app, body, api::rerank));
    Router::new()
        .route("/v1/chat/completions", post(|app, body| generate(app, body, api::chat)))
        .route("/v1/completions", post(|app, body| generate(app, body, api::completion)))
        .route("/v1/embeddings", post(|app, body| retrieve(app, body, api::embeddings)))
        .route("/rerank", rerank.clone())
        .route("/v1/rerank", rerank.clone())
        .route("/v2/rerank", rerank)
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/tokenize", post(tokenize))
        .route("/metrics", get(metrics))
        .route_layer(from_fn_with_state(Arc::clone(&app.config), guard::check_key))
        .route("/health", get(health))
        .merge(page::router())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::clone(&app.config), guard::check_site))
        .with_state(app)
}

async fn no_route(uri: Uri) -> ApiError {
    let message = format!("there is no {}; see GET /v1/models", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "unknown_url", message)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}; see the Allow header", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}

async fn generate(
    State(app): Shared,
    request: Request,
    parse: fn(&Object) -> ApiResult<Ask>,
) -> ApiResult<Response> {
    let body = app.bodies.read(request).await?;
    let arrived = Instant::now();
    let ask = blocking(move || parse(&body.parse()?)).await?;
    let lease = app.lease(ask.model.as_deref(), ask.replies()).await?;
    let (plan, lease) =
        blocking(move || Ok((ask.plan(&lease, &app.config, arrived)?, lease))).await?;
    reply::respond(plan, lease, arrived).await
}

async fn retrieve(
    State(app): Shared,
    request: Request,
    parse: fn(&Object) -> ApiResult<Retrieval>,
) -> ApiResult<Response> {
    /// A client that leaves drops its handler, and this with it.
    struct CancelOnDrop(Canceller);
    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }

    let body = app.bodies.read(request).await?;
    let deadline = Instant::now().checked_add(app.config.request_timeout);
    let ask = blocking(move || parse(&body.parse()?)).await?;
    let lease = app.lease(ask.model.as_deref(), 1).await?;
    let guard = CancelOnDrop(ask.canceller());
    deadline.inspect(|&deadline| guard.0.cancel_at(deadline));
    blocking(move || {
        let lease = lease;
        ask.run(&lease.model, lease.entry.name()).map(json_response)
    })
    .await
}

async fn tokenize(State(app): Shared, request: Request) -> ApiResult<Response> {
    let body = app.bodies.read(request).await?;
    let ask = blocking(move || api::Tokenize::parse(&body.parse()?)).await?;
    let lease = app.lease(ask.model.as_deref(), 1).await?;
    blocking(move || {
        // All of the lease moves here, so that it lasts even if the client leaves.
        let lease = lease;
        let tokens = ask.run(&lease.model)?;
        Ok(json_response(json!({ "count": tokens.len(), "tokens": tokens })))
    })
    .await
}

async fn models(State(app): Shared) -> Response {
    let data: Vec<_> = app.pool.entries.iter().map(|entry| app.describe(entry)).collect();
    json_response(json!({ "object": "list", "data": data }))
}

async fn model(
    State(app): Shared,
    name: Result<Path<String>, PathRejection>,
) -> ApiResult<Response> {
    let Path(name) = name.map_err(|_| ApiError::invalid("model", "is not UTF-8"))?;
    Ok(json_response(app.describe(app.pool.find(Some(&name))?)))
}

async fn health(State(app): Shared) -> ApiResult<Response> {
    match app.ready.load(Relaxed) {
        true => Ok(json_response(json!({ "status": "ok" }))),
        false => Err(ApiError::unavailable("warming_up", "the model is loading and warming up")),
    }
}

async fn metrics(State(app): Shared) -> ApiResult<Response> {
    app.pool.entries.iter().for_each(|entry| entry.update_metrics());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &app.registry)
        .map_err(ApiError::internal)?;
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, kind)], text).into_response())
}
