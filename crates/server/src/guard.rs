//! Who may ask: the `Host` header, the page's origin and the API key.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::Config;
use crate::error::{ApiError, ApiResult};

/// Keeps other sites' pages out. A page can call loopback directly, which `Origin` gives away, or
/// point its own host name at loopback (DNS rebinding), which `Host` gives away.
pub(crate) async fn check_site(
    State(config): State<Arc<Config>>,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    let headers = request.headers();
    check_host(&config, headers)?;
    let origin = allowed_foreign_origin(&config, headers)?;
    let mut response = match origin {
        Some(_) if request.method() == Method::OPTIONS => preflight(headers),
        _ => next.run(request).await,
    };
    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    headers.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    Ok(response)
}

pub(crate) async fn check_key(
    State(config): State<Arc<Config>>,
    request: Request,
    next: Next,
) -> ApiResult<Response> {
    if let Some(key) = &config.api_key {
        let authorization = text(request.headers(), &header::AUTHORIZATION);
        let (scheme, given) = authorization.split_once(' ').unwrap_or_default();
        // Comparing hashes in constant time reveals neither the key's bytes nor its length.
        let is_right = |given: &str| {
            bool::from(Sha256::digest(given.trim())[..].ct_eq(&Sha256::digest(key)[..]))
        };
        let has_bearer = scheme.eq_ignore_ascii_case("bearer") && is_right(given);
        let anthropic_key = text(request.headers(), &HeaderName::from_static("x-api-key"));
        if !has_bearer && !is_right(anthropic_key) {
            let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY` or `x-api-key: KEY`";
            return Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message));
        }
    }
    Ok(next.run(request).await)
}

fn text<'a>(headers: &'a HeaderMap, name: &HeaderName) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn is_listed(list: &[String], name: &str) -> bool {
    list.iter().any(|entry| entry == "*" || entry.eq_ignore_ascii_case(name))
}

fn check_host(config: &Config, headers: &HeaderMap) -> ApiResult<()> {
    // Beyond loopback, only --allow-host tells us the server's names. A request without `Host` is
    // not a browser's, so it needs no check.
    let knows_names = config.is_on_loopback() || !config.allowed_hosts.is_empty();
    if !knows_names || !headers.contains_key(header::HOST) {
        return Ok(());
    }
    let host = text(headers, &header::HOST);
    let authority = host.parse::<Authority>().ok();
    let name = authority.as_ref().map_or(host, Authority::host);
    let is_loopback = name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if is_loopback || [name, host].iter().any(|name| is_listed(&config.allowed_hosts, name)) {
        return Ok(());
    }
    let message = format!("the host {name:?} is not this server's; allow it with --allow-host");
    Err(ApiError::new(StatusCode::FORBIDDEN, "host_not_allowed", message))
}

/// The request's origin, if that is another site and may call.
fn allowed_foreign_origin(config: &Config, headers: &HeaderMap) -> ApiResult<Option<HeaderValue>> {
    let Some(value) = headers.get(header::ORIGIN) else { return Ok(None) };
    let origin = text(headers, &header::ORIGIN);
    let host = text(headers, &header::HOST);
    if origin.split_once("://").is_some_and(|(_, site)| site.eq_ignore_ascii_case(host)) {
        return Ok(None);
    }
    if is_listed(&config.allowed_origins, origin) {
        return Ok(Some(value.clone()));
    }
    let message = format!("pages from {origin:?} may not call; allow them with --allow-origin");
    Err(ApiError::new(StatusCode::FORBIDDEN, "origin_not_allowed", message))
}

fn preflight(headers: &HeaderMap) -> Response {
    let allowed = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST"),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            text(headers, &header::ACCESS_CONTROL_REQUEST_HEADERS),
        ),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, allowed).into_response()
}
