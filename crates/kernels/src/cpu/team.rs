//! The threads of a forward pass. A step of decoding has hundreds of operations of under a
//! millisecond, and waking a thread for each, as rayon does, costs a quarter of its time. These
//! threads poll between operations, and sleep only when the model is idle.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, ptr};

/// How long a thread polls before it sleeps. This outlasts the gap between two passes.
const PATIENCE: Duration = Duration::from_millis(2);

thread_local! {
    /// The team that this thread leads, unless it is inside a task.
    static LED: Cell<*const Team> = const { Cell::new(ptr::null()) };
}

#[derive(Debug)]
pub(super) struct Team {
    board: Arc<Board>,
    helpers: Vec<JoinHandle<()>>,
    leader: Mutex<()>,
}

#[derive(Debug, Default)]
struct Board {
    /// The operation that is running, on its leader's stack.
    operation: AtomicPtr<Operation<'static>>,
    posted: AtomicUsize,
    /// The helpers that may be using `operation`.
    visitors: AtomicUsize,
    closed: AtomicBool,
}

struct Operation<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// Each thread starts on a run of its own, which streams well, and then helps with the others.
    shares: Vec<Share>,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Team {
    pub fn new(threads: usize) -> io::Result<Self> {
        let mut team = Self { board: Arc::default(), helpers: Vec::new(), leader: Mutex::new(()) };
        for index in 1..threads {
            let (board, named) =
                (team.board.clone(), thread::Builder::new().name(format!("furcate-{index}")));
            team.helpers.push(named.spawn(move || board.help(index))?);
        }
        Ok(team)
    }

    /// Runs `work` on this thread, with the team to help. Leaders take turns.
    pub fn lead<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.leader.lock().unwrap_or_else(PoisonError::into_inner);
        let _led = Restore(LED.replace(self));
        work()
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let (board, threads) = (&*self.board, self.helpers.len() + 1);
        let share = |index: usize| Share {
            next: (index * count / threads).into(),
            end: (index + 1) * count / threads,
        };
        let operation =
            Operation { task, shares: (0..threads).map(share).collect(), panic: Mutex::new(None) };
        board.operation.store((&raw const operation).cast_mut().cast(), SeqCst);
        self.wake();
        operation.work(0);
        board.operation.store(ptr::null_mut(), SeqCst);
        while !poll(|| board.visitors.load(SeqCst) == 0) {}
        if let Some(panic) = operation.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }

    fn wake(&self) {
        self.board.posted.fetch_add(1, SeqCst);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        self.wake();
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

impl Board {
    fn help(&self, index: usize) {
        let mut seen = 0;
        while !self.closed.load(SeqCst) {
            if !poll(|| self.posted.load(Relaxed) != seen) {
                thread::park();
                continue;
            }
            seen = self.posted.load(SeqCst);
            self.visitors.fetch_add(1, SeqCst);
            // SAFETY: the leader clears the pointer and then waits for all visitors to leave, so
            // an operation that a visitor finds lives until the visit ends.
            if let Some(operation) = unsafe { self.operation.load(SeqCst).as_ref() } {
                operation.work(index);
            }
            self.visitors.fetch_sub(1, SeqCst);
        }
    }
}

impl Operation<'_> {
    fn work(&self, own: usize) {
        let worked = catch_unwind(AssertUnwindSafe(|| {
            for share in self.shares[own..].iter().chain(&self.shares[..own]) {
                let next =
                    || Some(share.next.fetch_add(1, Relaxed)).filter(|&index| index < share.end);
                std::iter::from_fn(next).for_each(self.task);
            }
        }));
        if let Err(panic) = worked {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

/// Whether `ready` came true in time. It yields often, in case another process wants the core.
fn poll(ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        for _ in 0..500 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        thread::yield_now();
    }
    false
}

struct Restore(*const Team);

impl Drop for Restore {
    fn drop(&mut self) {
        LED.set(self.0);
    }
}

/// Runs `task` for each index below `count`: on the team that this thread leads, or else alone.
pub(super) fn each(count: usize, task: impl Fn(usize) + Sync) {
    let led = Restore(LED.replace(ptr::null()));
    // SAFETY: `lead` borrows the team for as long as the pointer is set.
    match unsafe { led.0.as_ref() } {
        Some(team) if count > 1 && !team.helpers.is_empty() => team.run(count, &task),
        _ => (0..count).for_each(task),
    }
}

/// As [`each`], with every chunk of `size` values and its index.
pub(super) fn chunks<T: Send>(
    values: &mut [T],
    size: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    let chunks: Vec<Mutex<&mut [T]>> = values.chunks_mut(size).map(Mutex::new).collect();
    each(chunks.len(), |index| {
        task(index, &mut chunks[index].lock().unwrap_or_else(PoisonError::into_inner))
    });
}

/// The results of `task`, in order. A thread takes `grain` of them at a time.
pub(super) fn map<T: Send>(count: usize, grain: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let mut results: Vec<Option<T>> = (0..count).map(|_| None).collect();
    chunks(&mut results, grain, |chunk, results| {
        results
            .iter_mut()
            .zip(chunk * grain..)
            .for_each(|(result, index)| *result = Some(task(index)));
    });
    results.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_for_any_leader_and_after_a_panic_or_a_sleep() {
        let team = Team::new(4).unwrap();
        let check = || {
            for count in 0..300 {
                let runs = AtomicUsize::new(0);
                let nested = |index| {
                    runs.fetch_add(1, Relaxed);
                    map(2, 1, |_| index).iter().sum::<usize>()
                };
                assert!(
                    team.lead(|| map(count, 3, nested))
                        .into_iter()
                        .eq((0..count).map(|index| 2 * index))
                );
                assert_eq!(runs.into_inner(), count);
            }
        };
        thread::scope(|scope| drop([scope.spawn(check), scope.spawn(check)]));
        assert!(
            catch_unwind(AssertUnwindSafe(|| team.lead(|| each(9, |index| assert!(index != 8)))))
                .is_err()
        );
        thread::sleep(3 * PATIENCE);
        // This ends only if all four threads take part.
        let barrier = std::sync::Barrier::new(4);
        team.lead(|| each(4, |_| _ = barrier.wait()));
        check();
    }
}
