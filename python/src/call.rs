//! Work under way, as a future that Python polls. No thread of ours ever takes the GIL.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use furcate_core::{Error, ErrorKind, Result};
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use crate::failure::{catch_panic, detached, internal_error};
use crate::process::{self, ForkSafe};

/// A blocking call gets the stack of a main thread, as the command has.
const THREAD_STACK_BYTES: usize = 8 << 20;

/// The ids of the waits whose calls are worth polling again.
static WOKEN: LazyLock<WakeQueue> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    let receiver = Mutex::new(receiver);
    WakeQueue { sender, receiver }
});

struct WakeQueue {
    sender: Sender<u64>,
    receiver: Mutex<Receiver<u64>>,
}

/// Puts the id of one of Python's waits into [`WOKEN`].
struct WaitId(u64);

/// It holds `None` once it is cancelled.
#[pyclass(frozen, module = "furcate._native")]
pub struct Call(ForkSafe<Mutex<Option<Running>>>);

struct Running {
    /// `None` once it has ended.
    work: Option<Pin<Box<dyn Future<Output = Result<Output>> + Send>>>,
    notes: UnboundedReceiver<Value>,
    /// What Python has not taken yet. The result comes last.
    events: VecDeque<Result<Event>>,
}

struct Event {
    is_result: bool,
    output: Output,
}

/// A value for Python, which becomes an object once the GIL is held.
pub struct Output(Box<ToObject>);

type ToObject = dyn FnOnce(Python) -> PyResult<Py<PyAny>> + Send;

/// Sends Python what comes before a call's result: pieces, progress and warnings.
#[derive(Clone)]
pub struct Notes(UnboundedSender<Value>);

impl Call {
    pub fn new<F>(work: impl FnOnce(Notes) -> F) -> Self
    where
        F: Future<Output = Result<Output>> + Send + 'static,
    {
        let (sender, notes) = unbounded();
        let running = Running {
            work: Some(Box::pin(work(Notes(sender)))),
            notes,
            events: VecDeque::new(),
        };
        Self(ForkSafe::new(Mutex::new(Some(running))))
    }

    /// For work that blocks. Once it is cancelled, it ends at its next [`Notes::step`].
    pub fn on_thread(work: impl FnOnce(Notes) -> Result<Output> + Send + 'static) -> Self {
        Self::new(|notes| async move {
            let (sender, result) = oneshot::channel();
            let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES);
            let spawned = thread.spawn(move || {
                // Nobody takes the result of a call that was cancelled.
                sender.send(catch_panic(|| work(notes))).ok();
            });
            spawned.map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))?;
            result.await.map_err(|_| internal_error())?
        })
    }
}

#[pymethods]
impl Call {
    /// Whether the next event is the result, and its value. After `None`, `next_woken` gives
    /// `wait_id` when there is more. A failure is raised.
    fn poll(&self, py: Python, wait_id: u64) -> PyResult<Option<(bool, Py<PyAny>)>> {
        let event = detached(py, || {
            let mut running = lock(&self.0);
            let Some(running) = running.as_mut() else {
                return Err(Error::input("the call was cancelled"));
            };
            running.advance(&Arc::new(WaitId(wait_id)).into());
            running.events.pop_front().transpose()
        })?;
        match event {
            Some(Event { is_result, output }) => Ok(Some((is_result, (output.0)(py)?))),
            None => Ok(None),
        }
    }

    /// Hands the work to the engine, ahead of the first `poll`.
    fn start(&self, py: Python) -> PyResult<()> {
        detached(py, || {
            if let Some(running) = lock(&self.0).as_mut() {
                running.advance(Waker::noop());
            }
            Ok(())
        })
    }

    /// Dropping the future drops its ticket, which cancels the engine's task.
    fn cancel(&self, py: Python) {
        if !process::is_forked() {
            py.detach(|| *lock(&self.0) = None);
        }
    }
}

impl Running {
    fn advance(&mut self, waker: &Waker) {
        let Some(work) = &mut self.work else {
            return;
        };
        let mut context = Context::from_waker(waker);
        let polled = work.as_mut().poll(&mut context);
        while let Poll::Ready(Some(note)) = self.notes.poll_next(&mut context) {
            self.events.push_back(Ok(Event {
                is_result: false,
                output: Output::object(note.to_string()),
            }));
        }
        if let Poll::Ready(result) = polled {
            let is_result = true;
            self.events
                .push_back(result.map(|output| Event { is_result, output }));
            self.work = None;
        }
    }
}

impl Output {
    /// A string, which Python parses.
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::object(to_json(value)?))
    }

    pub fn object(value: impl for<'py> IntoPyObject<'py> + Send + 'static) -> Self {
        Self(Box::new(move |py| value.into_py_any(py)))
    }
}

impl Notes {
    pub fn send(&self, note: Value) {
        // Nobody reads the notes of a call that was cancelled.
        self.0.unbounded_send(note).ok();
    }

    pub fn warn(&self, warning: String) {
        self.send(json!({"warning": warning}));
    }

    /// Reports the progress of work on a thread, and unwinds it if nobody waits for it any more.
    pub fn step(&self, name: &str, done: u64, total: u64) {
        if self.0.is_closed() {
            resume_unwind(Box::new(()));
        }
        self.send(json!({"step": name, "done": done, "total": total}));
    }
}

impl Wake for WaitId {
    fn wake(self: Arc<Self>) {
        WOKEN.sender.send(self.0).ok();
    }
}

/// Blocks until a call has more, and returns the id that it was last polled with.
#[pyfunction]
pub fn next_woken(py: Python) -> PyResult<u64> {
    detached(py, || {
        lock(&WOKEN.receiver).recv().map_err(|_| internal_error())
    })
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|_| internal_error())
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
