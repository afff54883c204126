//! `GET /`, a page to try the server on, and `GET /openapi.json`. Both are part of the program.

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::IntoResponse;

const PAGE: &str = concat!(
    include_str!("page.html"),
    "<style>\n",
    include_str!("page.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("requests.js"),
    include_str!("questions.js"),
    include_str!("chat.js"),
    "</script>\n",
);
/// The browser then refuses to fetch from elsewhere, and to show the page inside another.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
                      img-src data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) async fn page() -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, PAGE)
}

pub(crate) async fn openapi() -> impl IntoResponse {
    let description = include_str!("openapi.json").replace("$VERSION", env!("CARGO_PKG_VERSION"));
    ([(CONTENT_TYPE, "application/json")], description)
}
