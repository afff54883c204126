//! How many replies there were, and how long they took.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::Served;

/// By route and status: the seconds in all, and the count.
type Totals = BTreeMap<(String, u16), (f64, usize)>;

#[derive(Default)]
pub(crate) struct Replies(Mutex<Totals>);

impl Replies {
    pub fn count(&self, served: &Served) {
        let mut totals = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (seconds, count) = totals
            .entry((served.route.to_owned(), served.status))
            .or_default();
        *seconds += served.elapsed.as_secs_f64();
        *count += 1;
    }

    pub fn totals(&self) -> Totals {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}
