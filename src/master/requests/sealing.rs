//! Sealing large replies off the runtime, several at once if several are waiting.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use salt_crypto::SealError;
use salt_crypto::request::{PreparedReply, ReplySealer};
use salt_proto::Value;
use salt_transport::lock::Mutex;
use tokio::sync::oneshot;

use super::result::Reply;
use crate::master::context::Context;
use crate::runtime::pool::{Class, Pool};
use crate::runtime::spares::Spares;
use crate::runtime::tasks::MAX_INLINE_BYTES;

/// Buffers are sized in steps of this, so that those of similar replies fit one another.
const BUFFER_STEP: usize = 64 << 10;

type Sealed = Result<Bytes, SealError>;

#[derive(Default)]
pub(super) struct Sealing(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    /// Their requests bound their number.
    waiting: VecDeque<Waiting>,
    /// The tasks that seal batch after batch until none is left.
    workers: usize,
}

struct Waiting {
    reply: Reply,
    size: usize,
    sealer: Arc<ReplySealer>,
    done: oneshot::Sender<Sealed>,
}

impl Sealing {
    /// A reply waits for at most the batch that is under way, and never for company. `None` if the
    /// master has stopped.
    pub(super) async fn seal(
        &self,
        context: &Context,
        reply: Reply,
        sealer: &Arc<ReplySealer>,
    ) -> Option<Sealed> {
        let size = reply.size();
        if size <= MAX_INLINE_BYTES {
            return Some(reply.prepare(sealer, Vec::new()).and_then(PreparedReply::seal));
        }
        let (done, sealed) = oneshot::channel();
        if self.0.lock().push(Waiting { reply, size, sealer: Arc::clone(sealer), done }) {
            let (queue, pool) = (Arc::clone(&self.0), context.pool.clone());
            context.requests.spawn(work(queue, pool, Arc::clone(&context.spares)));
        }
        sealed.await.ok()
    }
}

impl Queue {
    /// Says whether to start another worker, which pays only if all of them get full batches.
    fn push(&mut self, reply: Waiting) -> bool {
        self.waiting.push_back(reply);
        let needs_worker = self.waiting.len() > self.workers * 2 * PreparedReply::BATCH;
        self.workers += usize::from(needs_worker);
        needs_worker
    }

    /// Says whether a worker should end. The last stays for as long as any reply waits.
    fn retire(&mut self) -> bool {
        let is_spare = self.waiting.len() <= (self.workers - 1) * PreparedReply::BATCH;
        self.workers -= usize::from(is_spare);
        is_spare
    }
}

async fn work(queue: Arc<Mutex<Queue>>, pool: Pool, spares: Arc<Spares>) {
    while !queue.lock().retire() {
        let (queue, spares) = (Arc::clone(&queue), Arc::clone(&spares));
        let batch = pool.run(Class::Messages, move || seal_batch(&queue, &spares));
        // A panic must cost only its batch, since the queue counts on this worker.
        let _ = AssertUnwindSafe(batch).catch_unwind().await;
    }
}

fn seal_batch(queue: &Mutex<Queue>, spares: &Arc<Spares>) {
    let (mut prepared, mut senders) = (Vec::new(), Vec::new());
    while prepared.len() < PreparedReply::BATCH {
        let Some(Waiting { reply, size, sealer, done }) = queue.lock().waiting.pop_front() else {
            break;
        };
        let buffer = spares.take(size.next_multiple_of(BUFFER_STEP) + BUFFER_STEP / 2);
        match reply.prepare(&sealer, buffer) {
            Ok(reply) => {
                prepared.push(reply);
                senders.push(done);
            }
            Err(error) => _ = done.send(Err(error)),
        }
        // Such as the content of a file's chunk.
        if let Reply::Value(Value::Map(fields)) = reply {
            for (_, field) in fields {
                if let Value::Bytes(buffer) = field {
                    spares.give(buffer);
                }
            }
        }
    }
    for (sealed, done) in PreparedReply::seal_all(prepared).into_iter().zip(senders) {
        let _ = done.send(sealed.map(|bytes| spares.lend(bytes)));
    }
}
