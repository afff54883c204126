//! Buffers replies until their clients read them, within a bound for all of them together.
//!
//! The engine never waits for a reader, so an unread reply takes memory. Past the bound, the
//! replies whose clients have been silent longest are evicted, which closes their connections.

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

/// The connection gets a reply in chunks of this size, so that the rest stays here to be counted.
const CHUNK_BYTES: usize = 64 << 10;
/// A client that has read within this time is not stalled.
const STALL_TIME: Duration = Duration::from_secs(1);

type ReplyId = u64;

#[derive(Clone)]
pub(crate) struct Outbox(Arc<Mutex<Buffers>>);

struct Buffers {
    by_id: HashMap<ReplyId, Buffer>,
    last_id: ReplyId,
    unread_bytes: usize,
    max_bytes: usize,
}

/// The unread part of one reply.
struct Buffer {
    chunks: VecDeque<Bytes>,
    /// Since when the first of them has waited.
    waiting_since: Instant,
    is_complete: bool,
    reader: Option<Waker>,
    /// The task that fills it. Aborting that cancels the reply's work in the engine.
    producer: Option<AbortHandle>,
}

/// The connection's end of one reply. It is dropped when the client leaves.
struct Reader {
    outbox: Outbox,
    id: ReplyId,
}

impl Outbox {
    pub fn new(max_bytes: usize) -> Self {
        let buffers = Buffers {
            by_id: HashMap::new(),
            last_id: 0,
            unread_bytes: 0,
            max_bytes,
        };
        Self(Arc::new(Mutex::new(buffers)))
    }

    pub fn unread_bytes(&self) -> usize {
        self.lock().unread_bytes
    }

    /// The same response, with a body that is produced without waiting for the client.
    pub fn buffer(&self, response: Response) -> Response {
        let known_length = response.body().size_hint().exact();
        if known_length.is_some_and(|length| length <= CHUNK_BYTES as u64) {
            return response;
        }
        let (mut head, body) = response.into_parts();
        if let Some(length) = known_length {
            head.headers.insert(CONTENT_LENGTH, length.into());
        }
        let id = self.lock().open();
        let producer = tokio::spawn(self.clone().produce(id, body));
        if let Some(buffer) = self.lock().by_id.get_mut(&id) {
            buffer.producer = Some(producer.abort_handle());
        }
        let reader = Reader {
            outbox: self.clone(),
            id,
        };
        let chunks = stream::poll_fn(move |context| reader.poll_chunk(context));
        Response::from_parts(head, Body::from_stream(chunks))
    }

    async fn produce(self, id: ReplyId, body: Body) {
        self.copy(id, body).await;
        self.lock().complete(id);
        // Replies that were too young to evict at the last push may stall later.
        while self.lock().is_over_budget() {
            tokio::time::sleep(STALL_TIME).await;
            self.lock().evict_stalled();
        }
    }

    async fn copy(&self, id: ReplyId, body: Body) {
        let mut data = body.into_data_stream();
        while let Some(Ok(bytes)) = data.next().await {
            self.lock().push(id, &bytes);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Buffers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Buffers {
    fn open(&mut self) -> ReplyId {
        self.last_id += 1;
        let buffer = Buffer {
            chunks: VecDeque::new(),
            waiting_since: Instant::now(),
            is_complete: false,
            reader: None,
            producer: None,
        };
        self.by_id.insert(self.last_id, buffer);
        self.last_id
    }

    fn push(&mut self, id: ReplyId, bytes: &[u8]) {
        let Some(buffer) = self.by_id.get_mut(&id) else {
            return;
        };
        if buffer.chunks.is_empty() {
            buffer.waiting_since = Instant::now();
        }
        // Each chunk is a copy, because a slice would keep all of `bytes` alive.
        let chunks = bytes.chunks(CHUNK_BYTES).map(Bytes::copy_from_slice);
        buffer.chunks.extend(chunks);
        buffer.wake_reader();
        self.unread_bytes += bytes.len();
        self.evict_stalled();
    }

    fn complete(&mut self, id: ReplyId) {
        if let Some(buffer) = self.by_id.get_mut(&id) {
            buffer.is_complete = true;
            buffer.wake_reader();
        }
    }

    fn is_over_budget(&self) -> bool {
        self.unread_bytes > self.max_bytes
    }

    fn evict_stalled(&mut self) {
        while self.is_over_budget()
            && let Some(id) = self.longest_stalled()
        {
            self.remove(id);
        }
    }

    fn longest_stalled(&self) -> Option<ReplyId> {
        let unread = self
            .by_id
            .iter()
            .filter(|(_, buffer)| !buffer.chunks.is_empty());
        let (&id, oldest) = unread.min_by_key(|(_, buffer)| buffer.waiting_since)?;
        (oldest.waiting_since.elapsed() >= STALL_TIME).then_some(id)
    }

    fn remove(&mut self, id: ReplyId) {
        let Some(mut buffer) = self.by_id.remove(&id) else {
            return;
        };
        self.unread_bytes -= buffer.chunks.iter().map(Bytes::len).sum::<usize>();
        if let Some(producer) = &buffer.producer {
            producer.abort();
        }
        buffer.wake_reader();
    }
}

impl Buffer {
    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Reader {
    fn poll_chunk(&self, context: &Context) -> Poll<Option<io::Result<Bytes>>> {
        let mut buffers = self.outbox.lock();
        let Some(buffer) = buffers.by_id.get_mut(&self.id) else {
            let evicted = io::Error::other("the client did not read its reply");
            return Poll::Ready(Some(Err(evicted)));
        };
        match buffer.chunks.pop_front() {
            Some(chunk) => {
                buffer.waiting_since = Instant::now();
                buffers.unread_bytes -= chunk.len();
                Poll::Ready(Some(Ok(chunk)))
            }
            None if buffer.is_complete => Poll::Ready(None),
            None => {
                buffer.reader = Some(context.waker().clone());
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
