//! A cache that is bounded by the size of what it holds.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

/// Evicts what was used least recently, but never the newest entry. Threads can share it.
pub struct BoundedCache<K, V> {
    entries: Mutex<Entries<K, V>>,
    max_bytes: usize,
}

struct Entries<K, V> {
    /// Each value with its size.
    by_key: LruCache<K, (Arc<V>, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V> BoundedCache<K, V> {
    /// An empty cache.
    pub fn new(max_bytes: usize) -> Self {
        let entries = Entries {
            by_key: LruCache::unbounded(),
            bytes: 0,
        };
        Self {
            entries: Mutex::new(entries),
            max_bytes,
        }
    }

    /// The value of `key`, if it is still there.
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.lock().by_key.get(key).map(|(value, _)| value.clone())
    }

    /// Adds a value that takes `bytes`, and returns it.
    pub fn insert(&self, key: K, value: V, bytes: usize) -> Arc<V> {
        let value = Arc::new(value);
        let mut entries = self.lock();
        entries.bytes += bytes;
        if let Some((_, replaced_bytes)) = entries.by_key.put(key, (value.clone(), bytes)) {
            entries.bytes -= replaced_bytes;
        }
        while entries.bytes > self.max_bytes
            && entries.by_key.len() > 1
            && let Some((_, (_, evicted_bytes))) = entries.by_key.pop_lru()
        {
            entries.bytes -= evicted_bytes;
        }
        value
    }

    fn lock(&self) -> MutexGuard<'_, Entries<K, V>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[test]
fn the_least_recently_used_goes_first_and_the_newest_stays_whatever_its_size() {
    let cache = BoundedCache::new(10);
    let present = || [1, 2, 3, 4].map(|key| cache.lock().by_key.contains(&key));
    cache.insert(1, (), 4);
    cache.insert(2, (), 4);
    cache.get(&1);
    cache.insert(3, (), 4);
    assert_eq!(present(), [true, false, true, false]);
    cache.insert(4, (), 11);
    assert_eq!(present(), [false, false, false, true]);
}
