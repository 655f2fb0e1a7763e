//! The paths, and what each does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use axum::Router;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use trefoil::Canceller;

use crate::api::retrieval::Retrieval;
use crate::api::tokenize::Tokenizing;
use crate::api::{self, Ask, BodyReader, Object};
use crate::archive::Archive;
use crate::error::{ApiError, ApiResult, blocking, json_response};
use crate::log::{self, LogLine};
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
        if let Some(folder) = config.receipts.clone() {
            std::fs::create_dir_all(&folder).map_err(|cause| Error::Receipts { folder, cause })?;
        }
        let mut registry = Registry::with_prefix("trefoil");
        let pool = Arc::new(Pool::new(&config, models, &Metrics::register(&mut registry))?);
        let bodies = BodyReader::new(config.client_timeout);
        let started = reply::unix_time();
        Ok(Self { config: Arc::new(config), pool, ready: false.into(), bodies, registry, started })
    }

    /// A request's checked body, and its line in the log.
    async fn read<T: Send + 'static>(
        &self,
        mut request: Request,
        parse: Parse<T>,
    ) -> ApiResult<(T, Arc<LogLine>)> {
        let log = request.extensions_mut().remove().expect("`log::record` is the outermost layer");
        let body = self.bodies.read(request).await?;
        Ok((blocking(move || parse(&body.parse()?)).await?, log))
    }

    /// Waiting for a model to load counts against the request's time.
    async fn lease(&self, model: Option<&str>, replies: usize, log: &LogLine) -> ApiResult<Lease> {
        log.note_model(self.pool.find(model)?.name());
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
            "tasks": entry.tasks(),
            "context": traits.map(|traits| traits.context),
        })
    }
}

type Shared = State<Arc<App>>;
type Parse<T> = fn(&Object) -> ApiResult<T>;

/// The routes that need the API key, by method and path.
fn guarded_routes() -> Vec<(&'static str, MethodRouter<Arc<App>>)> {
    let generate = |parse| post(move |app, request| generate(app, request, parse));
    let count = |parse, kind| post(move |app, request| count_tokens(app, request, parse, kind));
    let retrieve = |parse| post(move |app, request| retrieve(app, request, parse));
    let tokenize = |parse| post(move |app, request| tokenize(app, request, parse));
    vec![
        ("POST /v1/chat/completions", generate(api::openai::chat)),
        ("POST /v1/completions", generate(api::openai::completion)),
        ("POST /v1/responses", generate(api::responses::read)),
        (
            "POST /v1/responses/input_tokens",
            count(api::responses::read, Some("response.input_tokens")),
        ),
        ("POST /v1/messages", generate(api::anthropic::read)),
        ("POST /v1/messages/count_tokens", count(api::anthropic::read, None)),
        ("POST /v1/embeddings", retrieve(api::retrieval::embeddings)),
        ("POST /v1/rerank", retrieve(api::retrieval::rerank)),
        ("POST /v2/rerank", retrieve(api::retrieval::rerank)),
        ("POST /rerank", retrieve(api::retrieval::rerank)),
        ("POST /infill", generate(api::infill::read)),
        ("POST /tokenize", tokenize(api::tokenize::tokenize)),
        ("POST /detokenize", tokenize(api::tokenize::detokenize)),
        ("POST /markdown", post(markdown)),
        ("GET /v1/models", get(models)),
        ("GET /v1/models/{*name}", get(model)),
        ("GET /metrics", get(metrics)),
    ]
}

pub(crate) fn router(app: Arc<App>) -> Router {
    let mut guarded = Router::new();
    for (line, route) in guarded_routes() {
        let (_method, path) = line.split_once(' ').expect("a method comes before each path");
        guarded = guarded.route(path, route);
    }
    guarded
        .route_layer(from_fn_with_state(Arc::clone(&app.config), guard::check_key))
        .route("/health", get(health))
        .merge(page::router())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(Arc::clone(&app.config), guard::check_site))
        .layer(from_fn(reshape_errors))
        .layer(from_fn_with_state(Arc::clone(&app.config), log::record))
        .with_state(app)
}

/// Anthropic's clients want errors in their own shape, whatever refused the request.
async fn reshape_errors(request: Request, next: Next) -> Response {
    let is_anthropic = request.uri().path().starts_with("/v1/messages");
    let mut response = next.run(request).await;
    if let Some(error) = response.extensions().get::<ApiError>().filter(|_| is_anthropic) {
        *response.body_mut() = error.to_anthropic_json().to_string().into();
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    response
}

async fn no_route(uri: Uri) -> ApiError {
    let routes: Vec<_> = guarded_routes().into_iter().map(|(line, _)| line).collect();
    let routes = routes.join(", ").replace("{*name}", "NAME");
    let message =
        format!("there is no {:.100}; there are {routes}, GET /health and GET /", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "unknown_url", message)
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}; see the Allow header", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}

async fn generate(State(app): Shared, request: Request, parse: Parse<Ask>) -> ApiResult<Response> {
    let (ask, log) = app.read(request, parse).await?;
    let arrived = Instant::now();
    let lease = app.lease(ask.model.as_deref(), ask.replies(), &log).await?;
    let (plan, lease) =
        blocking(move || Ok((ask.plan(&lease, &app.config, arrived)?, lease))).await?;
    reply::respond(plan, lease, log).await
}

/// `kind` is the answer's `object` field, in an API that has one.
async fn count_tokens(
    State(app): Shared,
    request: Request,
    parse: Parse<Ask>,
    kind: Option<&'static str>,
) -> ApiResult<Response> {
    let (ask, log) = app.read(request, parse).await?;
    let lease = app.lease(ask.model.as_deref(), 1, &log).await?;
    answer(lease, move |lease| {
        let mut count = json!({ "input_tokens": ask.count_tokens(&lease.model)? });
        if let Some(kind) = kind {
            count["object"] = kind.into();
        }
        Ok(count)
    })
    .await
}

async fn retrieve(
    State(app): Shared,
    request: Request,
    parse: Parse<Retrieval>,
) -> ApiResult<Response> {
    /// A client that leaves drops its handler, and this with it.
    struct CancelOnDrop(Canceller);
    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }

    let (ask, log) = app.read(request, parse).await?;
    let deadline = Instant::now().checked_add(app.config.request_timeout);
    let model = ask.model.as_deref().or_else(|| Some(app.pool.first_for(ask.task())?.name()));
    let lease = app.lease(model, 1, &log).await?;
    let guard = CancelOnDrop(ask.canceller());
    if let Some(deadline) = deadline {
        guard.0.cancel_at(deadline);
    }
    let archive = Archive::of(&app.config, &lease.entry);
    answer(lease, |lease| ask.run(&lease.model, lease.entry.name(), archive)).await
}

async fn tokenize(
    State(app): Shared,
    request: Request,
    parse: Parse<Tokenizing>,
) -> ApiResult<Response> {
    let (ask, log) = app.read(request, parse).await?;
    let lease = app.lease(ask.model.as_deref(), 1, &log).await?;
    answer(lease, |lease| ask.run(&lease.model, lease.entry.vocabulary())).await
}

/// Does work that blocks. The lease goes with it, and so lasts even if the client leaves.
async fn answer<T: ToString>(
    lease: Lease,
    work: impl FnOnce(&Lease) -> ApiResult<T> + Send + 'static,
) -> ApiResult<Response> {
    blocking(move || work(&lease).map(json_response)).await
}

async fn markdown(State(app): Shared, request: Request) -> ApiResult<Response> {
    Ok(json_response(app.read(request, page::markdown::steps).await?.0))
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
