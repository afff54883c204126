//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use crate::Served;
use crate::routes::Shared;

#[derive(Default)]
pub(crate) struct Metrics {
    pub passes: AtomicUsize,
    pub computed_tokens: AtomicUsize,
    pub generated_tokens: AtomicUsize,
    pub cancelled: AtomicUsize,
    /// By route and status: the seconds in all, and the count.
    replies: Mutex<BTreeMap<(String, u16), (f64, usize)>>,
}

impl Metrics {
    pub fn count(&self, served: &Served) {
        let mut replies = self.replies.lock().unwrap_or_else(PoisonError::into_inner);
        let (seconds, count) = replies.entry((served.route.to_owned(), served.status)).or_default();
        (*seconds, *count) = (*seconds + served.elapsed.as_secs_f64(), *count + 1);
    }
}

pub(crate) async fn page(State(service): Shared) -> impl IntoResponse {
    let (metrics, cache) = (&service.metrics, service.engine.cache_stats());
    let in_flight = service.options.queue - service.places.available_permits();
    let values = [
        ("requests_in_flight", "Requests that wait or run.", in_flight),
        ("passes_total", "Forward passes.", metrics.passes.load(Relaxed)),
        (
            "computed_tokens_total",
            "Tokens that went through the model.",
            metrics.computed_tokens.load(Relaxed),
        ),
        (
            "generated_tokens_total",
            "Tokens that were generated.",
            metrics.generated_tokens.load(Relaxed),
        ),
        ("cancelled_total", "Jobs whose client left.", metrics.cancelled.load(Relaxed)),
        ("cache_lookups_total", "Lookups in the cache of states.", cache.lookups),
        ("cache_hits_total", "Lookups that found a state.", cache.hits),
        ("cache_reused_tokens_total", "Tokens that those states had read.", cache.reused_tokens),
        ("cache_evictions_total", "States that were given up for room.", cache.evictions),
        ("cache_bytes", "The size of the kept states.", cache.bytes),
    ];
    let heading = |name: &str, help: &str, kind: &str| {
        format!("# HELP furcate_{name} {help}\n# TYPE furcate_{name} {kind}\n")
    };
    let mut text = String::new();
    for (name, help, value) in values {
        text += &heading(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        text += &format!("furcate_{name} {value}\n");
    }
    text += &heading("reply_seconds", "The time to a reply's start.", "summary");
    for ((route, status), (seconds, count)) in
        &*metrics.replies.lock().unwrap_or_else(PoisonError::into_inner)
    {
        let labels = format!("{{route=\"{route}\",status=\"{status}\"}}");
        text += &format!(
            "furcate_reply_seconds_sum{labels} {seconds}\nfurcate_reply_seconds_count{labels} {count}\n"
        );
    }
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
