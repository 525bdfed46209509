//! A link's read buffer: empty while the link is idle, and paid for when it is large.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use tokio::io::ReadBuf;
use tokio_util::io::poll_read_buf;

use crate::Error;
use crate::capacity::{Budget, Share};
use crate::net::Stream;

/// What any link may buffer for free: a sign-in, or a pillar request with its grains.
const ALLOWANCE: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Input {
    pub(super) buffer: BytesMut,
    share: Option<Share>,
    waiting: Option<Pin<Box<dyn Future<Output = Option<Share>> + Send>>>,
}

impl Input {
    pub(super) fn is_waiting_for_room(&self) -> bool {
        self.waiting.is_some()
    }

    /// Reads once toward a message of at least `size` bytes.
    pub(super) fn poll_fill(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        size: usize,
        budget: Option<&Budget>,
    ) -> Poll<Result<(), Error>> {
        let read = if size > ALLOWANCE {
            // The slack covers the fields that follow a large load in its envelope.
            if let Some(budget) = budget {
                ready!(self.poll_pay(cx, size + ALLOWANCE, budget))?;
            }
            let missing = size.saturating_sub(self.buffer.len());
            if self.buffer.capacity() < size.max(self.buffer.len() + 1) {
                self.buffer.reserve(missing + ALLOWANCE);
            }
            let mut room = (&mut self.buffer).limit(missing + ALLOWANCE);
            ready!(poll_read_buf(Pin::new(&mut **stream), cx, &mut room))?
        } else {
            if self.buffer.is_empty() {
                self.buffer = BytesMut::new();
            }
            // Reading through the stack is what lets an idle link hold no buffer.
            let mut scratch = [MaybeUninit::uninit(); ALLOWANCE];
            let mut scratch = ReadBuf::uninit(&mut scratch);
            ready!(Pin::new(&mut **stream).poll_read(cx, &mut scratch))?;
            self.buffer.extend_from_slice(scratch.filled());
            scratch.filled().len()
        };
        Poll::Ready(if read == 0 { Err(Error::Closed) } else { Ok(()) })
    }

    fn poll_pay(
        &mut self,
        cx: &mut Context<'_>,
        size: usize,
        budget: &Budget,
    ) -> Poll<Result<(), Error>> {
        match &mut self.share {
            Some(share) if share.num_permits() * 1024 + ALLOWANCE >= size => {}
            Some(share) => {
                if !budget.try_grow(share, size) {
                    return Poll::Ready(Err(Error::Overloaded("no room to buffer the message")));
                }
            }
            None => {
                let waiting = self.waiting.get_or_insert_with(|| Box::pin(budget.take(size)));
                self.share = ready!(waiting.as_mut().poll(cx));
                self.waiting = None;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Lets go of a finished message's memory, and hands over what paid for it.
    pub(super) fn release(&mut self, size: usize) -> Option<Share> {
        if size > ALLOWANCE || self.share.is_some() {
            self.buffer = BytesMut::from(&*self.buffer);
        }
        self.waiting = None;
        self.share.take()
    }
}
