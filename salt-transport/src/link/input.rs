//! A link's read buffer: empty while the link is idle, and charged to the server when it is large.

use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, BytesMut};
use tokio::io::ReadBuf;
use tokio_util::io::poll_read_buf;

use crate::Error;
use crate::capacity::{Buffers, Charge};
use crate::net::Stream;

/// What any link may buffer without a charge: a sign-in, or a pillar request with its grains.
const ALLOWANCE: usize = 16 << 10;
/// What a server reads of a request before it knows the size. Each waiting link holds this much.
const FIRST_READ: usize = 4 << 10;

#[derive(Default)]
pub(super) struct Input {
    pub(super) buffer: BytesMut,
    charge: Option<Charge>,
    waiting: Option<Pin<Box<dyn Future<Output = Option<Charge>> + Send>>>,
}

impl Input {
    pub(super) fn is_waiting_for_capacity(&self) -> bool {
        self.waiting.is_some()
    }

    /// Drives the wait for capacity, if there is one. Other links may be in line behind this one.
    pub(super) fn poll_capacity(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(waiting) = &mut self.waiting {
            self.charge = ready!(waiting.as_mut().poll(cx));
            self.waiting = None;
        }
        Poll::Ready(())
    }

    /// Reads once toward a message of at least `size` bytes.
    pub(super) fn poll_fill(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        size: usize,
        buffers: Option<&Buffers>,
    ) -> Poll<Result<(), Error>> {
        let read = if size > ALLOWANCE {
            // The slack covers the fields that follow a large load in its envelope.
            if let Some(buffers) = buffers {
                ready!(self.poll_charge(cx, size + ALLOWANCE, buffers))?;
            }
            let missing = size.saturating_sub(self.buffer.len());
            if self.buffer.capacity() < size.max(self.buffer.len() + 1) {
                self.buffer.reserve(missing + ALLOWANCE);
            }
            let mut spare = (&mut self.buffer).limit(missing + ALLOWANCE);
            ready!(poll_read_buf(Pin::new(&mut **stream), cx, &mut spare))?
        } else {
            if self.buffer.is_empty() {
                self.buffer = BytesMut::new();
            }
            // Reading into a buffer on the stack first means that an idle link holds no heap
            // buffer.
            let mut scratch = [MaybeUninit::uninit(); ALLOWANCE];
            let is_first = buffers.is_some() && self.buffer.is_empty();
            let (scratch, _) = scratch.split_at_mut(if is_first { FIRST_READ } else { ALLOWANCE });
            let mut scratch = ReadBuf::uninit(scratch);
            ready!(Pin::new(&mut **stream).poll_read(cx, &mut scratch))?;
            self.buffer.extend_from_slice(scratch.filled());
            scratch.filled().len()
        };
        Poll::Ready(if read == 0 { Err(Error::Closed) } else { Ok(()) })
    }

    fn poll_charge(
        &mut self,
        cx: &mut Context<'_>,
        size: usize,
        buffers: &Buffers,
    ) -> Poll<Result<(), Error>> {
        if let Some(charge) = &mut self.charge {
            let fits = charge.bytes() + ALLOWANCE >= size || buffers.try_grow(charge, size);
            let full = Error::Overloaded("no capacity to buffer the message");
            return Poll::Ready(if fits { Ok(()) } else { Err(full) });
        }
        self.waiting.get_or_insert_with(|| Box::pin(buffers.charge(size)));
        self.poll_capacity(cx).map(Ok)
    }

    /// Detaches the buffer from a finished message of `size` bytes, and gives the message's charge.
    pub(super) fn release(&mut self, size: usize) -> Option<Charge> {
        if size > ALLOWANCE || self.charge.is_some() {
            self.buffer = BytesMut::from(&*self.buffer);
        }
        self.waiting = None;
        self.charge.take()
    }
}
