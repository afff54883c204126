//! How the workers of several models share one device and one memory budget.
//!
//! They take turns, a pass each, in the order in which they asked. Memory goes to whoever needs it.
//! A worker that can start nothing for lack of it gets what the others free next, so none starves.
//!
//! The workers of a model in stages share the memory in the same way, but run at the same time.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use furcate_batching::{MemoryUse, Others};

#[derive(Default)]
pub(crate) struct SharedDevice {
    ledger: Mutex<Ledger>,
    turn_ended: Condvar,
    turns_overlap: bool,
    /// Held while a member starts jobs, so that no two give away the same memory.
    admission: Mutex<()>,
}

#[derive(Default)]
struct Ledger {
    /// Turns are numbered as they are asked for.
    next_turn: u64,
    current_turn: u64,
    next_member: u64,
    /// The members that have work.
    busy: BTreeMap<u64, Demand>,
}

#[derive(Clone, Copy, Default)]
struct Demand {
    memory: MemoryUse,
    /// The turn in which it first could start nothing.
    blocked_since: Option<u64>,
}

/// One worker's place on the device.
pub(crate) struct Member {
    device: Arc<SharedDevice>,
    id: u64,
}

/// The right to run a pass. Dropping it lets the next member go.
pub(crate) struct Turn<'a>(&'a Member);

impl SharedDevice {
    pub fn without_turns() -> Self {
        Self {
            turns_overlap: true,
            ..Self::default()
        }
    }

    pub fn join(self: &Arc<Self>) -> Member {
        let mut ledger = self.lock();
        ledger.next_member += 1;
        Member {
            device: self.clone(),
            id: ledger.next_member,
        }
    }

    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Member {
    pub fn wait_for_turn(&self) -> Turn<'_> {
        let mut ledger = self.device.lock();
        ledger.busy.entry(self.id).or_default();
        let turn = ledger.next_turn;
        ledger.next_turn += 1;
        let is_early =
            |ledger: &mut Ledger| !self.device.turns_overlap && ledger.current_turn != turn;
        drop(self.device.turn_ended.wait_while(ledger, is_early));
        Turn(self)
    }
}

impl Turn<'_> {
    /// Runs `admit`, which starts jobs and returns the memory that they use. The other members see
    /// that before any of them admits.
    pub fn admit(&self, admit: impl FnOnce(Others) -> MemoryUse) {
        let Member { device, id } = self.0;
        let _alone = device
            .admission
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let memory = admit(self.others());
        device.lock().busy.entry(*id).or_default().memory = memory;
    }

    /// What the other members hold, and what those need that were blocked before this one.
    fn others(&self) -> Others {
        let ledger = self.0.device.lock();
        let blocked_since = ledger.busy[&self.0.id].blocked_since.unwrap_or(u64::MAX);
        let mut others = Others::default();
        for (_, demand) in ledger.busy.iter().filter(|(id, _)| **id != self.0.id) {
            others.have_work = true;
            others.memory.held_bytes += demand.memory.held_bytes;
            if demand
                .blocked_since
                .is_some_and(|turn| turn < blocked_since)
            {
                others.memory.awaited_bytes += demand.memory.awaited_bytes;
            }
        }
        others
    }

    /// Ends the turn. `memory` is `None` if the member has no more work.
    pub fn end(self, memory: Option<MemoryUse>) {
        let mut ledger = self.0.device.lock();
        let before = ledger.busy.remove(&self.0.id).unwrap_or_default();
        if let Some(memory) = memory {
            let since = before.blocked_since.unwrap_or(ledger.current_turn);
            let blocked_since = (memory.awaited_bytes > 0).then_some(since);
            let demand = Demand {
                memory,
                blocked_since,
            };
            ledger.busy.insert(self.0.id, demand);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.device.lock().current_turn += 1;
        self.0.device.turn_ended.notify_all();
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.device.lock().busy.remove(&self.id);
    }
}
