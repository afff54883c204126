//! `/metrics`, in Prometheus's text format.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use crate::service::Shared;

pub(crate) async fn page(State(service): Shared) -> impl IntoResponse {
    let (stats, cache) = (service.handle.stats(), service.context().cache_stats());
    let in_flight = service.options.queue - service.places.available_permits();
    let values = [
        (
            "requests_in_flight",
            "Requests that wait or run.",
            in_flight,
        ),
        (
            "unread_bytes",
            "The size of the replies that wait for their clients.",
            service.outbox.unread_bytes(),
        ),
        ("passes_total", "Forward passes.", stats.passes),
        (
            "computed_tokens_total",
            "Tokens that went through the model.",
            stats.computed_tokens,
        ),
        (
            "generated_tokens_total",
            "Tokens that were generated.",
            stats.generated_tokens,
        ),
        (
            "cancelled_total",
            "Jobs whose client left.",
            stats.cancelled,
        ),
        (
            "preemptions_total",
            "Jobs that lost their state for lack of memory.",
            stats.preemptions,
        ),
        (
            "cache_lookups_total",
            "Lookups in the prefix cache.",
            cache.lookups,
        ),
        (
            "cache_hits_total",
            "Lookups that found a state.",
            cache.hits,
        ),
        (
            "cache_reused_tokens_total",
            "Tokens that those states had read.",
            cache.reused_tokens,
        ),
        (
            "cache_evictions_total",
            "States that were given up for room.",
            cache.evictions,
        ),
        ("cache_bytes", "The size of the kept states.", cache.bytes),
    ];
    let heading = |name: &str, help: &str, kind: &str| {
        format!("# HELP furcate_{name} {help}\n# TYPE furcate_{name} {kind}\n")
    };
    let mut text = String::new();
    for (name, help, value) in values {
        text += &heading(
            name,
            help,
            if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            },
        );
        text += &format!("furcate_{name} {value}\n");
    }
    text += &heading("reply_seconds", "The time to a reply's start.", "summary");
    for ((route, status), (seconds, count)) in service.replies.totals() {
        let labels = format!("{{route=\"{route}\",status=\"{status}\"}}");
        text += &format!("furcate_reply_seconds_sum{labels} {seconds}\n");
        text += &format!("furcate_reply_seconds_count{labels} {count}\n");
    }
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    )
}
