//! The side of a link that other tasks hold: its send queue and what keeps it open.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::lock::{Mutex, MutexGuard};
use bytes::{Buf, Bytes};

use crate::Error;
use crate::net::Stream;

/// Pieces handed to the kernel in one write.
const WRITE_BATCH: usize = 32;
/// What a queued piece costs besides its bytes, so that tiny ones count too.
const PIECE_OVERHEAD: usize = 64;
/// A queue that grew beyond this many slots gives them back once it is empty.
const IDLE_SLOTS: usize = 4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Handle(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
pub(super) struct Shared {
    queue: VecDeque<Bytes>,
    waker: Option<Waker>,
    pub(super) queued_bytes: usize,
    /// Requests that await their reply.
    pub(super) claims: usize,
    /// Set by each claim, and cleared by the idle check.
    pub(super) used: bool,
    pub(super) authenticated: bool,
    /// Close as soon as nothing is under way.
    pub(super) finishing: bool,
    pub(super) ended: Option<Error>,
}

impl Handle {
    pub(super) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock()
    }

    fn change(&self, change: impl FnOnce(&mut Shared)) {
        let mut shared = self.lock();
        change(&mut shared);
        let waker = shared.waker.take();
        drop(shared);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Queues the pieces of one message. The caller must bound the queue, with claims or a byte
    /// budget.
    pub(crate) fn send(&self, pieces: impl IntoIterator<Item = Bytes>) {
        self.change(|shared| shared.push(pieces));
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.lock().queued_bytes
    }

    /// Marks one more request as under way.
    pub(crate) fn claim(&self) -> Claim {
        self.lock().add_claim();
        Claim(self.clone())
    }

    /// As `claim`, if the link will stay open and has fewer than `limit` under way.
    pub(crate) fn try_claim(&self, limit: usize) -> Option<Claim> {
        let mut shared = self.lock();
        (shared.is_open() && shared.claims < limit).then(|| {
            shared.add_claim();
            Claim(self.clone())
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.lock().is_open()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.lock().ended.is_some()
    }

    pub(crate) fn authenticate(&self) {
        self.lock().authenticated = true;
    }

    pub(crate) fn finish(&self) {
        self.change(|shared| shared.finishing = true);
    }

    /// Ends the link now, and frees what it had queued.
    pub(crate) fn abort(&self, reason: Error) {
        self.change(|shared| shared.end(reason));
    }

    pub(crate) fn end_reason(&self) -> Error {
        self.lock().ended.clone().unwrap_or(Error::Closed)
    }
}

impl Shared {
    fn is_open(&self) -> bool {
        !self.finishing && self.ended.is_none()
    }

    fn add_claim(&mut self) {
        self.claims += 1;
        self.used = true;
    }

    pub(super) fn end(&mut self, reason: Error) {
        self.ended.get_or_insert(reason);
        (self.queue, self.queued_bytes) = (VecDeque::new(), 0);
    }

    pub(super) fn push(&mut self, pieces: impl IntoIterator<Item = Bytes>) {
        if self.ended.is_none() {
            for piece in pieces.into_iter().filter(|piece| !piece.is_empty()) {
                self.queued_bytes += piece.len() + PIECE_OVERHEAD;
                self.queue.push_back(piece);
            }
        }
    }

    pub(super) fn wake_on_change(&mut self, cx: &Context<'_>) {
        self.waker.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
    }

    /// Writes what the stream takes without waiting, and says whether that was anything.
    pub(super) fn write(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
    ) -> Result<bool, Error> {
        let mut progressed = false;
        while !self.queue.is_empty() {
            let mut slices = [IoSlice::new(&[]); WRITE_BATCH];
            slices
                .iter_mut()
                .zip(&self.queue)
                .for_each(|(slot, piece)| *slot = IoSlice::new(piece));
            let slices = slices.get(..self.queue.len()).unwrap_or(&slices);
            match Pin::new(&mut **stream).poll_write_vectored(cx, slices)? {
                Poll::Pending => return Ok(progressed),
                Poll::Ready(0) => return Err(Error::Closed),
                Poll::Ready(written) => self.consume(written),
            }
            progressed = true;
        }
        self.queue.shrink_to(IDLE_SLOTS);
        Ok(progressed)
    }

    fn consume(&mut self, mut written: usize) {
        self.queued_bytes -= written;
        while let Some(piece) = self.queue.front_mut() {
            if written < piece.len() {
                return piece.advance(written);
            }
            written -= piece.len();
            self.queued_bytes -= PIECE_OVERHEAD;
            self.queue.pop_front();
        }
    }
}

/// One request under way on a link.
#[derive(Debug)]
pub(crate) struct Claim(Handle);

impl Claim {
    pub(crate) fn link(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.change(|shared| shared.claims -= 1);
    }
}

/// The same bytes, which keep `held` alive until their last clone is sent or dropped.
pub(crate) fn holding(bytes: Bytes, held: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Holding { bytes, _held: held })
}

struct Holding<T> {
    bytes: Bytes,
    _held: T,
}

impl<T> AsRef<[u8]> for Holding<T> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
