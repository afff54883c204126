//! The thread pool of a forward pass.
//!
//! A decode step has hundreds of operations of under a millisecond. Waking a thread for each, as
//! rayon does, costs a quarter of the step's time. So these workers poll between operations, and
//! sleep only when the model is idle.
//!
//! The thread that calls [`ThreadPool::install`] is the leader. It cuts each operation into numbered
//! tasks, gives each thread a range of them, and works too. A thread that is done steals from others.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::weight_prefetch;

/// How long a thread polls before it sleeps. This outlasts the gap between two passes.
const POLL_DURATION: Duration = Duration::from_millis(2);
/// A polling thread yields this often, in case another process wants the core.
const POLLS_PER_YIELD: usize = 500;
/// With fewer tasks than this for each thread, uneven tasks leave threads idle.
const MIN_TASKS_PER_THREAD: usize = 4;

thread_local! {
    /// The pool that this thread leads. It is null within a task, so nested work stays on its thread.
    static CURRENT_POOL: Cell<*const ThreadPool> = const { Cell::new(ptr::null()) };
    static PARALLEL_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

#[derive(Debug)]
pub(super) struct ThreadPool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Held by the leader, so that leaders take turns.
    leader: Mutex<()>,
}

/// What the leader and the workers share.
#[derive(Debug, Default)]
struct Shared {
    /// The operation that is running, which lives on its leader's stack.
    operation: AtomicPtr<Operation<'static>>,
    /// Goes up whenever the workers have something new to look at.
    epoch: AtomicUsize,
    sleeping_workers: AtomicUsize,
    is_closed: AtomicBool,
    /// One for each thread. The leader's is the first.
    queues: Vec<TaskQueue>,
}

/// One thread's tasks. It is aligned so that no two threads write to neighbouring cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
struct TaskQueue {
    /// The tasks that are left: the first in the high half, and the end in the low half. The owner
    /// takes them from the front, which streams memory well, and others steal from the back.
    tasks: AtomicU64,
    /// Whether the owner may be using the operation.
    is_in_operation: AtomicBool,
}

struct Operation<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    /// What a task panicked with. The leader resumes it once all threads have left.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl ThreadPool {
    /// A pool of `threads` threads, of which the leader is one.
    pub fn new(threads: usize) -> io::Result<Self> {
        let shared = Shared {
            queues: (0..threads.max(1)).map(|_| TaskQueue::default()).collect(),
            ..Shared::default()
        };
        // The pool exists first, so that it stops the earlier workers if one cannot be spawned.
        let mut pool = Self {
            shared: Arc::new(shared),
            workers: Vec::new(),
            leader: Mutex::new(()),
        };
        for index in 1..threads {
            let shared = pool.shared.clone();
            let worker = thread::Builder::new()
                .name(format!("furcate-{index}"))
                .spawn(move || shared.run_worker(index))?;
            pool.workers.push(worker);
        }
        Ok(pool)
    }

    /// Runs `work` on this thread. Within it, [`for_each`] and its relatives use this pool.
    pub fn install<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.leader.lock().unwrap_or_else(PoisonError::into_inner);
        let _guard = CurrentPoolGuard::set(self);
        work()
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let shared = &*self.shared;
        let threads = shared.queues.len() as u64;
        let count = u64::from(u32::try_from(count).expect("an operation has fewer tasks"));
        let first_task_of = |thread: u64| (thread * count).div_ceil(threads);
        for (queue, thread) in shared.queues.iter().zip(0..) {
            queue.assign(first_task_of(thread), first_task_of(thread + 1));
        }
        let operation = Operation {
            task,
            panic: Mutex::new(None),
        };
        let pointer = (&raw const operation).cast_mut().cast();
        shared.operation.store(pointer, SeqCst);
        self.notify_workers();

        let start = Instant::now();
        let (leader_queue, worker_queues) = shared.queues.split_first().expect("there is a leader");
        // The leader steals from every queue, so no task waits for a thread that is not running.
        operation.work(leader_queue, worker_queues);
        shared.operation.store(ptr::null_mut(), SeqCst);
        for queue in worker_queues {
            let has_left = || !queue.is_in_operation.load(SeqCst);
            while !has_left() && !poll(has_left) {}
        }
        PARALLEL_TIME.set(PARALLEL_TIME.get() + start.elapsed());

        let panic = operation.panic.into_inner();
        if let Some(panic) = panic.unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }

    fn notify_workers(&self) {
        self.shared.epoch.fetch_add(1, SeqCst);
        if self.shared.sleeping_workers.load(SeqCst) > 0 {
            for worker in &self.workers {
                worker.thread().unpark();
            }
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.notify_workers();
        for worker in self.workers.drain(..) {
            // A worker catches the panics of its tasks, so there is no error to report.
            _ = worker.join();
        }
    }
}

impl Shared {
    fn run_worker(&self, index: usize) {
        let queue = &self.queues[index];
        // A worker steals from the threads that are 1, 2, 4, ... further on, and not from all.
        let mut neighbours = Vec::new();
        let mut distance = 1;
        while distance < self.queues.len() {
            neighbours.push(&self.queues[(index + distance) % self.queues.len()]);
            distance *= 2;
        }

        let mut seen_epoch = 0;
        while !self.is_closed.load(SeqCst) {
            if !poll(|| self.epoch.load(Relaxed) != seen_epoch) {
                self.sleep(seen_epoch);
                continue;
            }
            seen_epoch = self.epoch.load(SeqCst);
            queue.is_in_operation.store(true, SeqCst);
            // SAFETY: the leader clears the pointer and then waits until no worker is in the
            // operation, so one that is found here lives until the flag is cleared below.
            if let Some(operation) = unsafe { self.operation.load(SeqCst).as_ref() } {
                operation.work(queue, neighbours.iter().copied());
            }
            queue.is_in_operation.store(false, SeqCst);
        }
    }

    fn sleep(&self, seen_epoch: usize) {
        self.sleeping_workers.fetch_add(1, SeqCst);
        // A leader that did not see the count go up has already changed the epoch.
        if self.epoch.load(SeqCst) == seen_epoch {
            thread::park();
        }
        self.sleeping_workers.fetch_sub(1, SeqCst);
    }
}

impl TaskQueue {
    fn assign(&self, first: u64, end: u64) {
        self.tasks.store(first << 32 | end, Relaxed);
    }

    fn pop_front(&self) -> Option<usize> {
        let before = self.shrink(|tasks| tasks + (1 << 32))?;
        Some(Self::first(before))
    }

    fn steal_back(&self) -> Option<usize> {
        let before = self.shrink(|tasks| tasks - 1)?;
        Some(Self::end(before) - 1)
    }

    /// Applies `change` unless no task is left, and returns the tasks as they were before.
    fn shrink(&self, change: impl Fn(u64) -> u64) -> Option<u64> {
        let unless_empty = |tasks| (Self::first(tasks) < Self::end(tasks)).then(|| change(tasks));
        self.tasks.fetch_update(Relaxed, Relaxed, unless_empty).ok()
    }

    fn first(tasks: u64) -> usize {
        (tasks >> 32) as usize
    }

    fn end(tasks: u64) -> usize {
        tasks as u32 as usize
    }
}

impl Operation<'_> {
    /// Runs the tasks of `queue`, and then those that it can steal.
    fn work<'a>(&self, queue: &TaskQueue, steal_from: impl IntoIterator<Item = &'a TaskQueue>) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while let Some(index) = queue.pop_front() {
                (self.task)(index);
            }
            for other_queue in steal_from {
                while let Some(index) = other_queue.steal_back() {
                    (self.task)(index);
                }
            }
        }));
        if let Err(panic) = outcome {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
        }
    }
}

/// Whether `is_ready` came true within [`POLL_DURATION`]. The wait is used to prefetch weights.
fn poll(is_ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while start.elapsed() < POLL_DURATION {
        for _ in 0..POLLS_PER_YIELD {
            if is_ready() {
                return true;
            }
            if !weight_prefetch::fetch_some() {
                std::hint::spin_loop();
            }
        }
        thread::yield_now();
    }
    false
}

/// Puts this thread's previous pool back when it is dropped.
struct CurrentPoolGuard {
    previous: *const ThreadPool,
}

impl CurrentPoolGuard {
    fn set(pool: *const ThreadPool) -> Self {
        Self {
            previous: CURRENT_POOL.replace(pool),
        }
    }
}

impl Drop for CurrentPoolGuard {
    fn drop(&mut self) {
        CURRENT_POOL.set(self.previous);
    }
}

/// How long this thread has led operations that ran on several threads.
pub(super) fn parallel_time() -> Duration {
    PARALLEL_TIME.get()
}

/// The number of threads that an operation gets if it starts here.
pub(super) fn thread_count() -> usize {
    // SAFETY: `install` borrows the pool for as long as the pointer is set.
    let pool = unsafe { CURRENT_POOL.get().as_ref() };
    pool.map_or(1, |pool| pool.shared.queues.len())
}

/// Whether `count` tasks keep all threads busy even if they are uneven.
pub(super) fn has_enough_tasks(count: usize) -> bool {
    count >= MIN_TASKS_PER_THREAD * thread_count()
}

/// Runs `task` for each index below `count`: on the pool that this thread leads, or else here.
pub(super) fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    for_each_dyn(count, &task);
}

/// This is not generic, so that each task is compiled once, and not again for the serial loop.
#[inline(never)]
fn for_each_dyn(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let guard = CurrentPoolGuard::set(ptr::null());
    // SAFETY: `install` borrows the pool for as long as the pointer is set.
    match unsafe { guard.previous.as_ref() } {
        Some(pool) if count > 1 && !pool.workers.is_empty() => pool.run(count, task),
        _ => (0..count).for_each(task),
    }
}

/// As [`for_each`], with the index and the values of each chunk of `chunk_len` values.
pub(super) fn for_each_chunk<T: Send>(
    values: &mut [T],
    chunk_len: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    let total_len = values.len();
    // This is atomic only so that threads may share it.
    let start = AtomicPtr::new(values.as_mut_ptr());
    for_each(total_len.div_ceil(chunk_len), |index| {
        let first = index * chunk_len;
        let len = chunk_len.min(total_len - first);
        // SAFETY: each index comes once, and its chunk lies within `values` and in no other.
        let chunk = unsafe { std::slice::from_raw_parts_mut(start.load(Relaxed).add(first), len) };
        task(index, chunk);
    });
}

/// The result of `task` for each index below `count`, in order.
pub(super) fn map<T: Send>(count: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let mut results: Vec<Option<T>> = (0..count).map(|_| None).collect();
    for_each_chunk(&mut results, 1, |index, result| {
        result[0] = Some(task(index));
    });
    results.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    fn assert_each_task_runs_once(pool: &ThreadPool) {
        for count in 0..300 {
            let runs = AtomicUsize::new(0);
            let task_with_nested_tasks = |index| {
                runs.fetch_add(1, Relaxed);
                map(2, |_| index).iter().sum::<usize>()
            };
            let results = pool.install(|| map(count, task_with_nested_tasks));
            assert!(results.into_iter().eq((0..count).map(|index| 2 * index)));
            assert_eq!(runs.into_inner(), count);
        }
    }

    #[test]
    fn every_task_runs_once_for_any_leader_and_after_a_panic_or_a_sleep() {
        let pool = ThreadPool::new(4).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| assert_each_task_runs_once(&pool));
            scope.spawn(|| assert_each_task_runs_once(&pool));
        });

        let last_task_panics = || pool.install(|| for_each(9, |index| assert!(index != 8)));
        assert!(catch_unwind(AssertUnwindSafe(last_task_panics)).is_err());

        thread::sleep(3 * POLL_DURATION);
        // This ends only if all four threads wake up and take part.
        let barrier = Barrier::new(4);
        pool.install(|| {
            for_each(4, |_| {
                barrier.wait();
            });
        });
        assert_each_task_runs_once(&pool);
    }
}
