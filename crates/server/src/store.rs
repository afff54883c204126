//! Keeps recent responses in memory, for `previous_response_id` and `item_reference`.
//!
//! Clients share it. Nobody can read another's entries, because ids are random and never listed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use crate::generation::Content;

/// About what an item takes in memory beside its texts, with its place in a list and its id.
const ITEM_OVERHEAD_BYTES: usize = 256;

/// One item of a conversation.
pub(crate) enum Item {
    Message { role: String, content: Content },
    Reasoning(String),
    Call(Call),
    CallResult { call_id: String, content: Content },
}

pub(crate) struct Call {
    pub call_id: String,
    pub namespace: Option<String>,
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

/// Successive responses share the items of their history.
pub(crate) type Items = Vec<Arc<Item>>;

/// Evicts the entries that were used least recently.
pub(crate) struct Store {
    entries: Mutex<Entries>,
    max_bytes: usize,
}

struct Entries {
    /// A response's id has its whole conversation, and an item's id has that item.
    by_id: LruCache<String, Items>,
    /// An item counts once for each entry that has it, so this is an upper bound.
    bytes: usize,
}

impl Store {
    pub fn new(max_bytes: usize) -> Self {
        let entries = Entries {
            by_id: LruCache::unbounded(),
            bytes: 0,
        };
        Self {
            entries: Mutex::new(entries),
            max_bytes,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.max_bytes > 0
    }

    pub fn get(&self, id: &str) -> Option<Items> {
        self.lock().by_id.get(id).cloned()
    }

    /// `id` must be new.
    pub fn insert(&self, id: &str, items: Items) {
        let bytes = size_in_bytes(&items);
        // What would not fit even alone must not evict the rest.
        if bytes > self.max_bytes {
            return;
        }
        let mut entries = self.lock();
        entries.by_id.put(id.to_owned(), items);
        entries.bytes += bytes;
        while entries.bytes > self.max_bytes
            && let Some((_, evicted)) = entries.by_id.pop_lru()
        {
            entries.bytes -= size_in_bytes(&evicted);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn size_in_bytes(items: &[Arc<Item>]) -> usize {
    let text_bytes = |item: &Item| match item {
        Item::Message { content, .. } => content.bytes_in_memory(),
        Item::Reasoning(text) => text.len(),
        Item::CallResult { call_id, content } => call_id.len() + content.bytes_in_memory(),
        Item::Call(call) => {
            let namespace = call.namespace.as_ref().map_or(0, String::len);
            call.call_id.len() + namespace + call.name.len() + call.arguments.len()
        }
    };
    items
        .iter()
        .map(|item| ITEM_OVERHEAD_BYTES + text_bytes(item))
        .sum()
}
