//! The threads of a forward pass. A step of decoding has hundreds of operations of under a
//! millisecond, and waking a thread for each, as rayon does, costs a quarter of its time. These
//! threads poll between operations, and sleep only when the model is idle.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::lookahead;

/// How long a thread polls before it sleeps. This outlasts the gap between two passes.
const PATIENCE: Duration = Duration::from_millis(2);

thread_local! {
    /// The team that this thread leads, unless it is inside a task.
    static LED: Cell<*const Team> = const { Cell::new(ptr::null()) };
    /// How long this thread has led operations of several tasks.
    pub(super) static SHARED_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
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
    sleepers: AtomicUsize,
    closed: AtomicBool,
    /// The leader's is the first.
    seats: Vec<Seat>,
}

/// What one thread writes while it works, on cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Seat {
    /// The first and the end of the tasks that are left of its share. It takes them from the
    /// front, which streams well, and others take them from the back.
    share: AtomicU64,
    /// Whether it may be using the operation.
    visiting: AtomicBool,
}

struct Operation<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Team {
    pub fn new(threads: usize) -> io::Result<Self> {
        let seats = (0..threads.max(1)).map(|_| Seat::default()).collect();
        let board = Arc::new(Board {
            seats,
            ..Board::default()
        });
        let mut team = Self {
            board,
            helpers: Vec::new(),
            leader: Mutex::new(()),
        };
        for index in 1..threads {
            let (board, named) = (
                team.board.clone(),
                thread::Builder::new().name(format!("furcate-{index}")),
            );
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
        let (board, threads) = (&*self.board, self.board.seats.len() as u64);
        let count = u64::from(u32::try_from(count).expect("an operation has fewer tasks"));
        for (seat, index) in board.seats.iter().zip(0..) {
            let [first, end] =
                [index, index + 1].map(|index: u64| (index * count).div_ceil(threads));
            seat.share.store(first << 32 | end, Relaxed);
        }
        let operation = Operation {
            task,
            panic: Mutex::new(None),
        };
        board
            .operation
            .store((&raw const operation).cast_mut().cast(), SeqCst);
        self.wake();
        let start = Instant::now();
        // Only the leader looks at every share, so that none waits for a thread that is not running.
        operation.work(&board.seats[0], &board.seats[1..]);
        board.operation.store(ptr::null_mut(), SeqCst);
        for seat in &board.seats[1..] {
            let has_left = || !seat.visiting.load(SeqCst);
            while !has_left() && !poll(has_left) {}
        }
        SHARED_TIME.set(SHARED_TIME.get() + start.elapsed());
        if let Some(panic) = operation
            .panic
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
        {
            resume_unwind(panic);
        }
    }

    fn wake(&self) {
        self.board.posted.fetch_add(1, SeqCst);
        if self.board.sleepers.load(SeqCst) > 0 {
            self.helpers
                .iter()
                .for_each(|helper| helper.thread().unpark());
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        self.wake();
        self.helpers
            .drain(..)
            .for_each(|helper| drop(helper.join()));
    }
}

impl Board {
    fn help(&self, index: usize) {
        let (seat, threads, mut seen) = (&self.seats[index], self.seats.len(), 0);
        // A thread that runs dry looks at a few others, and not at all of them.
        let distances = (0..usize::BITS)
            .map(|power| 1 << power)
            .take_while(|&far| far < threads);
        let neighbours = Vec::from_iter(distances.map(|far| &self.seats[(index + far) % threads]));
        while !self.closed.load(SeqCst) {
            if !poll(|| self.posted.load(Relaxed) != seen) {
                self.sleepers.fetch_add(1, SeqCst);
                if self.posted.load(SeqCst) == seen {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
                continue;
            }
            seen = self.posted.load(SeqCst);
            seat.visiting.store(true, SeqCst);
            // SAFETY: the leader clears the pointer and then waits for all visitors to leave, so
            // an operation that a visitor finds lives until the visit ends.
            if let Some(operation) = unsafe { self.operation.load(SeqCst).as_ref() } {
                operation.work(seat, neighbours.iter().copied());
            }
            seat.visiting.store(false, SeqCst);
        }
    }
}

impl Seat {
    /// Takes the first task of the share, or else the last.
    fn take(&self, first: bool) -> Option<usize> {
        let ends = |share: u64| (share >> 32, share & 0xffff_ffff);
        let shorter = |share: u64| {
            (ends(share).0 < ends(share).1)
                .then(|| if first { share + (1 << 32) } else { share - 1 })
        };
        let (start, end) = ends(self.share.fetch_update(Relaxed, Relaxed, shorter).ok()?);
        Some(if first { start } else { end - 1 } as usize)
    }
}

impl Operation<'_> {
    fn work<'a>(&self, own: &Seat, others: impl IntoIterator<Item = &'a Seat>) {
        let worked = catch_unwind(AssertUnwindSafe(|| {
            std::iter::from_fn(|| own.take(true)).for_each(self.task);
            for other in others {
                std::iter::from_fn(|| other.take(false)).for_each(self.task);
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
            if !lookahead::fetch() {
                std::hint::spin_loop();
            }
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

/// The threads that an operation which starts here has.
pub(super) fn threads() -> usize {
    // SAFETY: `lead` borrows the team for as long as the pointer is set.
    unsafe { LED.get().as_ref() }.map_or(1, |team| team.board.seats.len())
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
    let (start, len) = (AtomicPtr::new(values.as_mut_ptr()), values.len());
    each(len.div_ceil(size), |index| {
        let (first, own) = (index * size, size.min(len - index * size));
        // SAFETY: each index comes once, and its chunk lies within `values` and in no other.
        task(index, unsafe {
            std::slice::from_raw_parts_mut(start.load(Relaxed).add(first), own)
        });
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
            catch_unwind(AssertUnwindSafe(
                || team.lead(|| each(9, |index| assert!(index != 8)))
            ))
            .is_err()
        );
        thread::sleep(3 * PATIENCE);
        // This ends only if all four threads take part.
        let barrier = std::sync::Barrier::new(4);
        team.lead(|| each(4, |_| _ = barrier.wait()));
        check();
    }
}
