//! Which failures are worth another try, and how long to wait before it.

use std::time::{Duration, SystemTime};

use furcate_core::Error;
use ureq::http::{HeaderMap, StatusCode};

/// How many tries in a row may bring nothing new.
const MAX_ATTEMPTS: u32 = 6;
/// Each later wait is twice as long.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The hub's rate limits last five minutes.
const MAX_WAIT: Duration = Duration::from_secs(330);

pub(super) enum Failure {
    /// Another try would fail too.
    Permanent(Error),
    Transient(Transient),
}

/// A failure that another try may not meet.
pub(super) struct Transient {
    pub cause: String,
    /// How long the server asks to be left alone.
    pub retry_after: Option<Duration>,
}

impl Transient {
    pub fn new(cause: impl ToString) -> Self {
        Self {
            cause: cause.to_string(),
            retry_after: None,
        }
    }
}

impl Failure {
    pub fn transient(cause: impl ToString) -> Self {
        Self::Transient(Transient::new(cause))
    }

    /// The failure for a status that says that the server is busy or broken.
    pub fn transient_status(status: u16, headers: &HeaderMap) -> Self {
        let mut retry_after = header(headers, "retry-after").and_then(parse_retry_after);
        if retry_after.is_none() && status == StatusCode::TOO_MANY_REQUESTS {
            retry_after = header(headers, "ratelimit").and_then(parse_rate_limit_reset);
        }
        Self::Transient(Transient {
            cause: format!("status {status}"),
            retry_after,
        })
    }
}

/// A header's value, if it is there and is text.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// `Retry-After` is a number of seconds, or a date.
fn parse_retry_after(value: &str) -> Option<Duration> {
    if let Some(wait) = parse_seconds(value) {
        return Some(wait);
    }
    let date = httpdate::parse_http_date(value).ok()?;
    date.duration_since(SystemTime::now()).ok()
}

/// `RateLimit` has the seconds until the limit is reset in its field `t`.
fn parse_rate_limit_reset(value: &str) -> Option<Duration> {
    let mut fields = value.split(';');
    parse_seconds(fields.find_map(|field| field.trim().strip_prefix("t="))?)
}

fn parse_seconds(text: &str) -> Option<Duration> {
    text.trim().parse().ok().map(Duration::from_secs)
}

/// Exponential backoff.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Sleeps until the next try, or gives up and says why.
    pub fn wait(&mut self, failure: Transient) -> Result<(), String> {
        let backoff = FIRST_WAIT * (1 << self.failures);
        let wait = failure.retry_after.unwrap_or_default().max(backoff);
        self.failures += 1;
        if wait > MAX_WAIT {
            return Err(format!(
                "{}, and the server asks for a wait of {} s",
                failure.cause,
                wait.as_secs()
            ));
        }
        if self.failures == MAX_ATTEMPTS {
            return Err(failure.cause);
        }
        std::thread::sleep(wait);
        Ok(())
    }
}
