//! The tier on disk. Whatever goes wrong with it costs only time.

mod budget;
mod folder;
mod names;
mod options;
mod rates;
mod store;
mod writer;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use furcate_core::{Model, Result, State, Token};

use self::budget::Budget;
pub use self::folder::{DiskUsage, clear_disk, disk_usage};
pub use self::options::DiskOptions;
use self::rates::Rates;
use self::store::{Found, Problem, Store, Unread};
use self::writer::Writer;
use crate::entries::Salt;
use crate::parts::RUN_TOKENS;
use crate::stats::CacheStats;
use crate::sync::lock;

/// The disk is not even asked for a state that would spare fewer tokens.
const MIN_SPARED_TOKENS: usize = 32;

pub(crate) struct DiskTier<S> {
    store: Arc<Store<S>>,
    writer: Writer<S>,
    rates: Mutex<Rates>,
    loads: AtomicUsize,
    loaded_tokens: AtomicUsize,
}

impl<S: State> DiskTier<S> {
    /// This lists nothing, so it takes no longer for a full folder. It is `None` for an unusable one.
    pub fn open(model: Box<dyn Model<State = S>>, options: &DiskOptions) -> Result<Option<Self>> {
        let store = Arc::new(Store::new(model, options)?);
        let spawn_writer = |()| Writer::spawn(store.clone(), Budget::new(options.max_bytes));
        match store.folder.create().and_then(spawn_writer) {
            Ok(writer) => Ok(Some(Self {
                store,
                writer,
                rates: Mutex::default(),
                loads: AtomicUsize::new(0),
                loaded_tokens: AtomicUsize::new(0),
            })),
            Err(error) => {
                store.report(Problem::Unusable(error));
                Ok(None)
            }
        }
    }

    pub fn offer(&self, salt: &Salt, tokens: &[Token], state: &S, memory_budget: usize) {
        if tokens.len() >= RUN_TOKENS {
            self.writer.offer(salt, tokens, state, memory_budget);
        }
    }

    pub fn flush(&self) {
        self.writer.flush();
    }

    pub fn would_load(&self, salt: &str, tokens: &[Token], in_memory: usize) -> bool {
        self.worth_loading(salt, tokens, in_memory).is_some()
    }

    /// The state after a prefix of `tokens`, of which the memory can serve `in_memory`.
    pub fn load(&self, salt: &str, mut tokens: &[Token], in_memory: usize) -> Option<S> {
        loop {
            let found = self.worth_loading(salt, tokens, in_memory)?;
            let start = Instant::now();
            match self.store.read(&found) {
                Ok(state) => {
                    lock(&self.rates).note_load(found.bytes, start.elapsed());
                    self.loads.fetch_add(1, Ordering::Relaxed);
                    self.loaded_tokens.fetch_add(found.len, Ordering::Relaxed);
                    return Some(state);
                }
                Err(Unread::Beyond(len)) => tokens = &tokens[..len],
                Err(Unread::Failed(error)) => {
                    self.store.report(Problem::NotRead(error));
                    return None;
                }
            }
        }
    }

    /// A state is read from its first token, but spares only those that the memory lacks.
    fn worth_loading(&self, salt: &str, tokens: &[Token], in_memory: usize) -> Option<Found> {
        let found = self
            .store
            .find(salt, tokens, in_memory + MIN_SPARED_TOKENS)?;
        let is_faster = lock(&self.rates).prefers_loading(found.bytes, found.len - in_memory);
        is_faster.then_some(found)
    }

    pub fn note_pass(&self, tokens: usize, elapsed: Duration) {
        lock(&self.rates).note_pass(tokens, elapsed);
    }

    pub fn add_counters(&self, stats: &mut CacheStats) {
        stats.loads += self.loads.load(Ordering::Relaxed);
        stats.loaded_tokens += self.loaded_tokens.load(Ordering::Relaxed);
        stats.written_bytes += self.writer.written_bytes();
    }
}
