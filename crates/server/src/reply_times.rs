//! Counts the replies, and how long each took to start.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::options::Served;

#[derive(Default)]
pub(crate) struct ReplyTimes(Mutex<BTreeMap<Labels, Total>>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Labels {
    pub route: String,
    pub status: u16,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Total {
    pub seconds: f64,
    pub count: usize,
}

impl ReplyTimes {
    pub fn record(&self, served: &Served) {
        let labels = Labels {
            route: served.route.to_owned(),
            status: served.status,
        };
        let mut totals = self.lock();
        let total = totals.entry(labels).or_default();
        total.seconds += served.elapsed.as_secs_f64();
        total.count += 1;
    }

    pub fn totals(&self) -> BTreeMap<Labels, Total> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Labels, Total>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
