//! Holds replies until their clients read them, within a bound for all of them together.
//!
//! The engine never waits for a reader, so an unread reply takes memory. Past the bound, the
//! replies whose clients have been silent longest are dropped, which closes their connections.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use tokio::task::AbortHandle;

/// The connection gets a reply in parts of this size, so that the rest stays here to be counted.
const PART_BYTES: usize = 64 << 10;
/// A client that has read within this time is not stalled.
const STALL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Outbox(Arc<Mutex<Replies>>);

struct Replies {
    by_id: HashMap<u64, Unread>,
    next_id: u64,
    bytes: usize,
    most_bytes: usize,
}

struct Unread {
    parts: VecDeque<Bytes>,
    /// Since when the first of them has waited.
    waiting_since: Instant,
    is_complete: bool,
    reader: Option<Waker>,
    /// The task that fills it. Ending that cancels the reply's work.
    filler: Option<AbortHandle>,
}

/// The connection's end of one reply. It is dropped when the client leaves.
struct Reader {
    outbox: Outbox,
    id: u64,
}

impl Outbox {
    pub fn new(most_bytes: usize) -> Self {
        let replies = Replies {
            by_id: HashMap::new(),
            next_id: 0,
            bytes: 0,
            most_bytes,
        };
        Self(Arc::new(Mutex::new(replies)))
    }

    pub fn unread_bytes(&self) -> usize {
        self.lock().bytes
    }

    /// The same response, with a body that is produced at once and waits here.
    pub fn hold(&self, response: Response) -> Response {
        let length = response.body().size_hint().exact();
        if length.is_some_and(|length| length <= PART_BYTES as u64) {
            return response;
        }
        let (mut head, body) = response.into_parts();
        head.headers
            .extend(length.map(|length| (CONTENT_LENGTH, length.into())));
        let id = self.lock().open();
        let filler = tokio::spawn(self.clone().fill(id, body));
        if let Some(reply) = self.lock().by_id.get_mut(&id) {
            reply.filler = Some(filler.abort_handle());
        }
        let reader = Reader {
            outbox: self.clone(),
            id,
        };
        let parts = stream::poll_fn(move |context| reader.poll_part(context));
        Response::from_parts(head, Body::from_stream(parts))
    }

    async fn fill(self, id: u64, body: Body) {
        let mut chunks = body.into_data_stream();
        while let Some(Ok(chunk)) = chunks.next().await {
            self.lock().push(id, &chunk);
        }
        drop(chunks);
        self.lock().complete(id);
        // Those that were too young to drop just now may have stalled by then.
        while self.lock().is_overfull() {
            tokio::time::sleep(STALL).await;
            self.lock().drop_stalled();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Replies> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Replies {
    fn open(&mut self) -> u64 {
        self.next_id += 1;
        let reply = Unread {
            parts: VecDeque::new(),
            waiting_since: Instant::now(),
            is_complete: false,
            reader: None,
            filler: None,
        };
        self.by_id.insert(self.next_id, reply);
        self.next_id
    }

    fn push(&mut self, id: u64, chunk: &[u8]) {
        let Some(reply) = self.by_id.get_mut(&id) else {
            return;
        };
        if reply.parts.is_empty() {
            reply.waiting_since = Instant::now();
        }
        // Copies, because a slice would keep the whole chunk alive.
        reply
            .parts
            .extend(chunk.chunks(PART_BYTES).map(Bytes::copy_from_slice));
        reply.wake_reader();
        self.bytes += chunk.len();
        self.drop_stalled();
    }

    fn complete(&mut self, id: u64) {
        if let Some(reply) = self.by_id.get_mut(&id) {
            reply.is_complete = true;
            reply.wake_reader();
        }
    }

    fn is_overfull(&self) -> bool {
        self.bytes > self.most_bytes
    }

    fn drop_stalled(&mut self) {
        while self.is_overfull() {
            let waiting = self
                .by_id
                .iter()
                .filter(|(_, reply)| !reply.parts.is_empty());
            let oldest = waiting.min_by_key(|(_, reply)| reply.waiting_since);
            match oldest {
                Some((&id, reply)) if reply.waiting_since.elapsed() >= STALL => self.remove(id),
                _ => return,
            }
        }
    }

    fn remove(&mut self, id: u64) {
        let Some(mut reply) = self.by_id.remove(&id) else {
            return;
        };
        self.bytes -= reply.parts.iter().map(Bytes::len).sum::<usize>();
        reply.filler.iter().for_each(AbortHandle::abort);
        reply.wake_reader();
    }
}

impl Unread {
    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Reader {
    fn poll_part(&self, context: &Context) -> Poll<Option<io::Result<Bytes>>> {
        let mut replies = self.outbox.lock();
        let Some(reply) = replies.by_id.get_mut(&self.id) else {
            return Poll::Ready(Some(Err(io::Error::other(
                "the client did not read its reply",
            ))));
        };
        match reply.parts.pop_front() {
            Some(part) => {
                reply.waiting_since = Instant::now();
                replies.bytes -= part.len();
                Poll::Ready(Some(Ok(part)))
            }
            None if reply.is_complete => Poll::Ready(None),
            None => {
                reply.reader = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.outbox.lock().remove(self.id);
    }
}
