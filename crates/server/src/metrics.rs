//! `/metrics`, in Prometheus's text format.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use furcate_engine::{CacheStats, HandleStats, TaskContext};

use crate::app::{App, AppState};
use crate::reply_times::{Labels, ReplyTimes, Total};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) async fn metrics(State(app): AppState) -> impl IntoResponse {
    let stats = total_stats(&app);
    let cache = total_cache_stats(&app);
    let queues = app.services.iter().map(|service| service.queue.in_flight());
    let mut page = Page::default();
    page.gauge(
        "requests_in_flight",
        "Requests that wait or run.",
        queues.sum(),
    );
    page.gauge(
        "unread_bytes",
        "The size of the replies that wait for their clients.",
        app.outbox.unread_bytes(),
    );
    page.counter("passes_total", "Forward passes.", stats.passes);
    page.counter(
        "computed_tokens_total",
        "Tokens that went through the model.",
        stats.computed_tokens,
    );
    page.counter(
        "generated_tokens_total",
        "Tokens that were generated.",
        stats.generated_tokens,
    );
    page.counter(
        "cancelled_total",
        "Jobs whose client left.",
        stats.cancelled,
    );
    page.counter(
        "preemptions_total",
        "Jobs that lost their state for lack of memory.",
        stats.preemptions,
    );
    page.counter(
        "cache_lookups_total",
        "Lookups in the prefix cache.",
        cache.lookups,
    );
    page.counter(
        "cache_hits_total",
        "Lookups that found a state.",
        cache.hits,
    );
    page.counter(
        "cache_reused_tokens_total",
        "Tokens that those states had read.",
        cache.reused_tokens,
    );
    page.counter(
        "cache_evictions_total",
        "States that were given up for room.",
        cache.evictions,
    );
    page.gauge("cache_bytes", "The size of the kept states.", cache.bytes);
    page.counter(
        "cache_disk_loads_total",
        "States that were loaded from disk.",
        cache.loads,
    );
    page.counter(
        "cache_disk_loaded_tokens_total",
        "Tokens that those states had read.",
        cache.loaded_tokens,
    );
    page.counter(
        "cache_disk_written_bytes_total",
        "The size of the states that were written to disk.",
        cache.written_bytes,
    );
    page.reply_times(&app.reply_times);
    ([(CONTENT_TYPE, TEXT_FORMAT)], page.text)
}

/// Adapters and heads share their model's passes, which count once.
fn total_stats(app: &App) -> HandleStats {
    let mut total = HandleStats::default();
    for (index, service) in app.services.iter().enumerate() {
        let earlier = &app.services[..index];
        if !earlier
            .iter()
            .any(|other| other.handle.shares_passes_with(&service.handle))
        {
            total += service.handle.stats();
        }
    }
    total
}

fn total_cache_stats(app: &App) -> CacheStats {
    TaskContext::total_cache_stats(app.services.iter().map(|service| service.context()))
}

#[derive(Default)]
struct Page {
    text: String,
}

impl Page {
    fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.heading(name, help, "gauge");
        self.text += &format!("furcate_{name} {value}\n");
    }

    fn counter(&mut self, name: &str, help: &str, value: usize) {
        self.heading(name, help, "counter");
        self.text += &format!("furcate_{name} {value}\n");
    }

    fn reply_times(&mut self, times: &ReplyTimes) {
        self.heading("reply_seconds", "The time to a reply's start.", "summary");
        for (Labels { route, status }, Total { seconds, count }) in times.totals() {
            let labels = format!("{{route=\"{route}\",status=\"{status}\"}}");
            self.text += &format!("furcate_reply_seconds_sum{labels} {seconds}\n");
            self.text += &format!("furcate_reply_seconds_count{labels} {count}\n");
        }
    }

    fn heading(&mut self, name: &str, help: &str, kind: &str) {
        self.text += &format!("# HELP furcate_{name} {help}\n# TYPE furcate_{name} {kind}\n");
    }
}
