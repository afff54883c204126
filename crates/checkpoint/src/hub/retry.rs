//! Waits out what may pass.

use std::time::{Duration, SystemTime};

use furcate_core::Error;
use ureq::http::HeaderMap;

/// How many tries in a row may bring nothing new. The waits between them double.
const ATTEMPTS: u32 = 6;
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The hub's limits are for five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(330);

pub(super) enum Failure {
    Lasting(Error),
    /// Its cause, and how long the server wants to be left alone.
    Passing(String, Option<Duration>),
}

impl Failure {
    pub fn passing(cause: impl ToString) -> Self {
        Self::Passing(cause.to_string(), None)
    }

    pub fn of_status(status: u16, headers: &HeaderMap) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
        let until = |text| {
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .ok()
        };
        let asked = header("retry-after").and_then(|text| seconds(text).or_else(|| until(text)));
        let reset = || {
            seconds(
                header("ratelimit")?
                    .split(';')
                    .find_map(|own| own.trim().strip_prefix("t="))?,
            )
        };
        Self::Passing(
            format!("status {status}"),
            asked.or_else(|| reset().filter(|_| status == 429)),
        )
    }
}

#[derive(Default)]
pub(super) struct Patience {
    failures: u32,
}

impl Patience {
    /// Waits before the next try, or says why there is none.
    pub fn wait(&mut self, cause: String, asked: Option<Duration>) -> Result<(), String> {
        let wait = asked
            .unwrap_or_default()
            .max(FIRST_WAIT * (1 << self.failures));
        self.failures += 1;
        if wait > LONGEST_WAIT {
            return Err(format!(
                "{cause}, and the server asks for a wait of {} s",
                wait.as_secs()
            ));
        } else if self.failures == ATTEMPTS {
            return Err(cause);
        }
        std::thread::sleep(wait);
        Ok(())
    }
}
