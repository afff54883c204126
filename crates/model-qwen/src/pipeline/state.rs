//! A state as the pipeline knows it: the id under which the stages hold it, and its tokens.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use furcate_core::{Allocation, State, Token};

use super::message::{Id, Note};

/// The tokens of a block of a KV cache. States share whole blocks here as they do on the stages.
const BLOCK_TOKENS: usize = 32;
/// The epoch of a state that the stages have never had.
const NO_EPOCH: u64 = u64::MAX;

/// What all states of one pipeline share.
pub(super) struct Ledger {
    /// What the stages have not been told yet.
    notes: Mutex<Vec<Note>>,
    pub has_notes: Condvar,
    next_id: AtomicU64,
    fixed_bytes: usize,
    token_bytes: usize,
    pub can_cut_back: bool,
}

/// Keeps a state or a draft on the stages.
pub(super) struct Held {
    pub id: Id,
    /// The epoch in which the stages got it. In any other they do not have it.
    epoch: AtomicU64,
    ledger: Arc<Ledger>,
}

#[derive(Clone)]
pub(super) struct StagedState {
    pub history: History,
    pub held: Arc<Held>,
}

/// All that a state can be computed from.
#[derive(Clone, Default)]
pub(super) struct History {
    pub adapter: Option<usize>,
    /// All but the last are full.
    blocks: Vec<Arc<[Token]>>,
}

/// A state that does not keep the stages from extending it in place.
pub(super) struct ReleasedState {
    pub history: History,
    held: Weak<Held>,
}

impl Ledger {
    pub fn new(fixed_bytes: usize, token_bytes: usize, can_cut_back: bool) -> Self {
        Self {
            notes: Mutex::default(),
            has_notes: Condvar::new(),
            next_id: AtomicU64::new(0),
            fixed_bytes,
            token_bytes,
            can_cut_back,
        }
    }

    pub fn notes(&self) -> MutexGuard<'_, Vec<Note>> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, note: Note) {
        let mut notes = self.notes();
        notes.push(note);
        if notes.len() == 1 {
            self.has_notes.notify_all();
        }
    }

    /// A new id, for something that the stages get in `epoch`.
    pub fn hold(self: &Arc<Self>, epoch: u64) -> Arc<Held> {
        Arc::new(Held {
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
            epoch: AtomicU64::new(epoch),
            ledger: self.clone(),
        })
    }

    /// A state that the stages have yet to compute.
    pub fn absent(self: &Arc<Self>, history: History) -> StagedState {
        let held = self.hold(NO_EPOCH);
        StagedState { history, held }
    }
}

impl Held {
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Ordering::Acquire)
    }

    pub fn set_epoch(&self, epoch: u64) {
        self.epoch.store(epoch, Ordering::Release);
    }

    pub fn is_of(&self, ledger: &Arc<Ledger>) -> bool {
        Arc::ptr_eq(&self.ledger, ledger)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.epoch() != NO_EPOCH {
            self.ledger.note(Note::Drop(self.id));
        }
    }
}

impl History {
    pub fn of_adapter(adapter: Option<usize>) -> Self {
        let blocks = Vec::new();
        Self { adapter, blocks }
    }

    pub fn len(&self) -> usize {
        let last = self.blocks.last();
        last.map_or(0, |last| {
            (self.blocks.len() - 1) * BLOCK_TOKENS + last.len()
        })
    }

    pub fn tokens(&self) -> Vec<Token> {
        self.blocks.concat()
    }

    pub fn extended(&self, tokens: &[Token]) -> Self {
        let mut longer = self.clone();
        let open_block = longer.blocks.pop_if(|block| block.len() < BLOCK_TOKENS);
        let rest = [open_block.as_deref().unwrap_or_default(), tokens].concat();
        longer
            .blocks
            .extend(rest.chunks(BLOCK_TOKENS).map(Arc::from));
        longer
    }

    fn cut(&self, len: usize) -> Self {
        let whole = Self {
            adapter: self.adapter,
            blocks: self.blocks[..len / BLOCK_TOKENS].to_vec(),
        };
        whole.extended(&self.blocks[len / BLOCK_TOKENS][..len % BLOCK_TOKENS])
    }
}

impl StagedState {
    pub fn release(self) -> ReleasedState {
        ReleasedState {
            history: self.history,
            held: Arc::downgrade(&self.held),
        }
    }

    /// Notes that the stages do not have it after all.
    pub fn mark_lost(&self) {
        // It may still have to be dropped from some of them, which an epoch of its own ensures.
        self.held.set_epoch(NO_EPOCH - 1);
    }
}

impl ReleasedState {
    /// The state again. If nobody else kept it, it must be computed first.
    pub fn reclaim(self, ledger: &Arc<Ledger>) -> StagedState {
        match self.held.upgrade() {
            Some(held) => StagedState {
                history: self.history,
                held,
            },
            None => ledger.absent(self.history),
        }
    }
}

impl State for StagedState {
    fn len(&self) -> usize {
        self.history.len()
    }

    fn prefix(&self, len: usize) -> Option<Self> {
        let ledger = &self.held.ledger;
        if len >= self.len() || !ledger.can_cut_back {
            return (len == self.len()).then(|| self.clone());
        }
        let held = ledger.hold(self.held.epoch());
        ledger.note(Note::Cut {
            from: self.held.id,
            len,
            new: held.id,
        });
        let history = self.history.cut(len);
        Some(Self { history, held })
    }

    /// What it takes on all stages together.
    fn allocations(&self, visit: &mut dyn FnMut(Allocation)) {
        let ledger = &self.held.ledger;
        for block in &self.history.blocks {
            let id = Arc::as_ptr(block).addr();
            visit(Allocation::new(id, BLOCK_TOKENS * ledger.token_bytes));
        }
        if !self.is_empty() {
            let id = Arc::as_ptr(&self.held).addr();
            visit(Allocation::new(id, ledger.fixed_bytes));
        }
    }
}
