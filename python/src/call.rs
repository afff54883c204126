//! Work under way. Python polls it, and no thread of ours ever takes the GIL.

use std::collections::VecDeque;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use anyhow::Result;
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::failure::{caught, detached};
use crate::process::{self, Unforked};

/// The tokens of the calls that are worth polling again.
static WOKEN: LazyLock<(Sender<u64>, Mutex<Receiver<u64>>)> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    (sender, Mutex::new(receiver))
});

#[pyclass(frozen, module = "furcate._native")]
pub struct Call(Unforked<Mutex<Option<Running>>>);

struct Running {
    /// Until it has ended.
    work: Option<Pin<Box<dyn Future<Output = Result<Output>> + Send>>>,
    notes: UnboundedReceiver<Value>,
    /// What Python has not taken yet. The result comes last.
    due: VecDeque<Result<(bool, Output)>>,
}

#[derive(IntoPyObject)]
pub enum Output {
    Json(String),
    Engine(Engine),
}

/// Sends Python what comes before a call's result.
#[derive(Clone)]
pub struct Notes(UnboundedSender<Value>);

struct Token(u64);

impl Call {
    pub fn new<F>(work: impl FnOnce(Notes) -> F) -> Self
    where
        F: Future<Output = Result<Output>> + Send + 'static,
    {
        let (sender, notes) = unbounded();
        let work = Box::pin(work(Notes(sender)));
        let running = Running {
            work: Some(work),
            notes,
            due: VecDeque::new(),
        };
        Self(Unforked::new(Mutex::new(Some(running))))
    }

    /// For work that blocks. Once it is cancelled, it ends at its next [`Notes::step`].
    pub fn on_thread(work: impl FnOnce(Notes) -> Result<Output> + Send + 'static) -> Self {
        Self::new(|notes| async move {
            let (sender, result) = oneshot::channel();
            // A main thread's stack, as the command has.
            let thread = std::thread::Builder::new().stack_size(8 << 20);
            thread.spawn(move || drop(sender.send(caught(|| work(notes)))))?;
            result.await?
        })
    }
}

#[pymethods]
impl Call {
    /// The next note or the result, and whether it is the result. After `None`, `next_woken`
    /// gives `token` when there is more. A failure is raised.
    fn poll(&self, py: Python, token: u64) -> PyResult<Option<(bool, Output)>> {
        detached(py, || {
            let mut running = lock(&self.0);
            let Some(running) = running.as_mut() else {
                anyhow::bail!("the call was cancelled")
            };
            running.advance(&Arc::new(Token(token)).into());
            running.due.pop_front().transpose()
        })
    }

    /// Hands the work to the engine, ahead of the first `poll`.
    fn start(&self, py: Python) -> PyResult<()> {
        detached(py, || {
            lock(&self.0)
                .iter_mut()
                .for_each(|running| running.advance(Waker::noop()));
            Ok(())
        })
    }

    fn cancel(&self, py: Python) {
        if process::check().is_ok() {
            py.detach(|| drop(lock(&self.0).take()));
        }
    }
}

impl Running {
    fn advance(&mut self, waker: &Waker) {
        let Some(work) = &mut self.work else { return };
        let mut context = Context::from_waker(waker);
        let polled = work.as_mut().poll(&mut context);
        while let Poll::Ready(Some(note)) = self.notes.poll_next(&mut context) {
            self.due
                .push_back(Ok((false, Output::Json(note.to_string()))));
        }
        if let Poll::Ready(result) = polled {
            self.due.push_back(result.map(|output| (true, output)));
            self.work = None;
        }
    }
}

impl Output {
    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::Json(serde_json::to_string(value)?))
    }
}

impl Notes {
    pub fn send(&self, note: Value) {
        self.0.unbounded_send(note).ok();
    }

    pub fn warn(&self, warning: String) {
        self.send(json!({"warning": crate::keywords::for_flags(warning)}));
    }

    /// Reports the progress of work on a thread, and unwinds it if nobody waits for it any more.
    pub fn step(&self, name: &str, done: u64, total: u64) {
        if self.0.is_closed() {
            resume_unwind(Box::new(()));
        }
        self.send(json!({"step": name, "done": done, "total": total}));
    }
}

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        WOKEN.0.send(self.0).ok();
    }
}

/// Blocks until a call has more, and returns the token that it was polled with.
#[pyfunction]
pub fn next_woken(py: Python) -> PyResult<u64> {
    detached(py, || Ok(lock(&WOKEN.1).recv()?))
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
