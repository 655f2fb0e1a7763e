//! The chat page.

pub(crate) mod markdown;

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Only our own files run, and the browser refuses to parse any string as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 13] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/page.js", SCRIPT, include_str!("page.js")),
    ("/api.js", SCRIPT, include_str!("api.js")),
    ("/conversation.js", SCRIPT, include_str!("conversation.js")),
    ("/dom.js", SCRIPT, include_str!("dom.js")),
    ("/library.js", SCRIPT, include_str!("library.js")),
    ("/markdown.js", SCRIPT, include_str!("markdown.js")),
    ("/models.js", SCRIPT, include_str!("models.js")),
    ("/sidebar.js", SCRIPT, include_str!("sidebar.js")),
    ("/store.js", SCRIPT, include_str!("store.js")),
    ("/transcript.js", SCRIPT, include_str!("transcript.js")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
];

pub(crate) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}
