//! One connection: framing, handshakes, heartbeats, time-outs and back-pressure.
//!
//! One task drives a [`Link`] by waiting for its next event, which also writes whatever other
//! tasks have queued through its [`Handle`].

mod codec;
mod handle;
mod handshake;
mod input;
mod watchdog;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use salt_proto::frame::zmtp::{Control, SocketType};
use salt_proto::frame::{Decoded, Route};
use tokio::io::{copy, split};

pub(crate) use codec::Framing;
pub(crate) use handle::{Claim, Handle, holding};

use crate::capacity::{Capacity, Charge};
use crate::net::Stream;
use crate::{Error, LinkOptions};
use codec::Decoder;
use input::Input;
use watchdog::Watchdog;

/// A client with this much of its replies unread is not read from either.
const MAX_UNREAD_REPLIES: usize = 64 << 10;
/// Subscribers send only a hello or subscriptions.
const MAX_FROM_SUBSCRIBER: usize = 8 << 10;

pub(crate) enum Event {
    Message { route: Route, payload: Bytes, charge: Option<Charge> },
    Oversized { route: Route, size: u64 },
    Control(Control),
}

pub(crate) struct Link {
    stream: Stream,
    #[cfg(feature = "tls")]
    tls: Option<crate::ServerTls>,
    framing: Framing,
    decoder: Decoder,
    input: Input,
    handle: Handle,
    watchdog: Watchdog,
    role: SocketType,
    options: Arc<LinkOptions>,
    /// Set on a server's links.
    capacity: Option<Capacity>,
    /// Whether to ping the peer.
    pings: bool,
    /// Whether the peer is known to answer pings, so that its silence means that it is gone.
    heartbeats: bool,
    /// Whether the stream may hold bytes that it has yet to send.
    unflushed: bool,
    /// Whether a WebSocket's handshake has agreed on proofs.
    agreed_on_proofs: bool,
}

impl Link {
    pub(crate) fn new(
        stream: Stream,
        framing: Framing,
        role: SocketType,
        options: Arc<LinkOptions>,
        capacity: Option<Capacity>,
    ) -> Self {
        let max_message =
            if role == SocketType::Pub { MAX_FROM_SUBSCRIBER } else { options.max_message_size };
        Self {
            stream,
            #[cfg(feature = "tls")]
            tls: None,
            framing,
            decoder: Decoder::new(framing, role, max_message),
            input: Input::default(),
            handle: Handle::default(),
            watchdog: Watchdog::new(options.heartbeat_interval),
            role,
            options,
            capacity,
            pings: framing == Framing::Tcp && role == SocketType::Sub,
            heartbeats: false,
            unflushed: false,
            agreed_on_proofs: false,
        }
    }

    /// Makes [`accept`](Self::accept) start with TLS.
    #[cfg(feature = "tls")]
    pub(crate) fn with_tls(mut self, tls: Option<crate::ServerTls>) -> Self {
        self.tls = tls;
        self
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(crate) fn options(&self) -> &LinkOptions {
        &self.options
    }

    pub(crate) fn has_heartbeats(&self) -> bool {
        self.heartbeats
    }

    pub(crate) fn has_agreed_on_proofs(&self) -> bool {
        self.agreed_on_proofs
    }

    pub(crate) fn command(&self, command: &Control) {
        self.handle.send([if self.heartbeats { command.encode() } else { command.encode_v3_0() }]);
    }

    /// The next event, or `None` once the link has finished in good order. Cancel safe.
    pub(crate) async fn next(&mut self) -> Result<Option<Event>, Error> {
        poll_fn(|cx| self.poll_next(cx, true)).await
    }

    /// Like `next`, but skips control frames.
    pub(crate) async fn next_message(&mut self) -> Result<Option<Event>, Error> {
        loop {
            match self.next().await? {
                Some(Event::Control(_)) => {}
                other => return Ok(other),
            }
        }
    }

    /// Writes and pings without reading, until the link fails. Cancel safe.
    pub(crate) async fn pause(&mut self) -> Error {
        poll_fn(|cx| self.poll_next(cx, false)).await.err().unwrap_or(Error::Closed)
    }

    /// Passes bytes between this link's stream and another, until either ends.
    pub(crate) async fn splice(&mut self, other: Stream) -> Result<(), Error> {
        let (mut from_peer, mut to_peer) = split(&mut self.stream);
        let (mut from_other, mut to_other) = split(other);
        tokio::select! {
            biased;
            ended = copy(&mut from_peer, &mut to_other) => ended?,
            ended = copy(&mut from_other, &mut to_peer) => ended?,
        };
        Ok(())
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        wants_input: bool,
    ) -> Poll<Result<Option<Event>, Error>> {
        loop {
            let may_read = self.write(cx)? && wants_input;
            if !may_read {
                let _ = self.input.poll_capacity(cx);
            }
            // Time-outs are checked first, or a peer that never pauses would escape them.
            if self.watchdog.poll_tick(cx) {
                self.check_timeouts(may_read)?;
            } else if may_read && let Poll::Ready(event) = self.poll_read(cx)? {
                match event {
                    Event::Control(Control::Ping(context)) => self.answer_ping(context),
                    event => {
                        // Only a master that has heartbeats answers a TCP subscriber.
                        self.heartbeats |= self.framing == Framing::Tcp
                            && matches!(event, Event::Control(Control::Pong(_)));
                        return Poll::Ready(Ok(Some(event)));
                    }
                }
            } else if self.has_finished() {
                self.send_close(cx);
                return Poll::Ready(Ok(None));
            } else {
                return Poll::Pending;
            }
        }
    }

    /// Turns heartbeats on in both directions once a peer pings. A peer that merely answers pings
    /// does not count: a stock WebSocket minion answers only while it is not busy.
    fn answer_ping(&mut self, context: Bytes) {
        self.heartbeat(self.framing.pong(context));
        if !self.heartbeats {
            (self.pings, self.heartbeats) = (true, true);
            self.handle.send([self.framing.ping()]);
        }
    }

    /// Tries once and does not wait, since no peer depends on an orderly close.
    fn send_close(&mut self, cx: &mut Context<'_>) {
        let _ = Pin::new(&mut *self.stream).poll_write(cx, &self.framing.close_frame());
        let _ = Pin::new(&mut *self.stream).poll_shutdown(cx);
    }

    /// Writes what is queued, and says whether the peer may be read from.
    fn write(&mut self, cx: &mut Context<'_>) -> Result<bool, Error> {
        let mut shared = self.handle.lock();
        if let Some(reason) = &shared.ended {
            return Err(reason.clone());
        }
        shared.wake_on_change(cx);
        if shared.write(&mut self.stream, cx)? {
            self.watchdog.unread.reset();
            self.unflushed = true;
            if shared.queued_bytes > 0 {
                // The peer is working through a backlog, and our ping is behind it.
                self.watchdog.silent.reset();
            }
        }
        if self.unflushed {
            self.unflushed = Pin::new(&mut *self.stream).poll_flush(cx)?.is_pending();
        }
        Ok(match &self.capacity {
            Some(capacity) if self.role == SocketType::Router => {
                // WebSocket replies carry no id, so they must go out in order.
                let most = capacity.0.limits.max_requests_per_link;
                shared.claims < if self.framing.is_websocket() { 1 } else { most }
                    && shared.queued_bytes < MAX_UNREAD_REPLIES
            }
            _ => true,
        })
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        let event = loop {
            match self.decoder.decode(&mut self.input.buffer)? {
                Decoded::Incomplete(size) => {
                    let buffers = self.capacity.as_ref().map(|Capacity(pools)| {
                        let authenticated = self.handle.lock().authenticated;
                        if authenticated { &pools.authenticated } else { &pools.anonymous }
                    });
                    std::task::ready!(self.input.poll_fill(&mut self.stream, cx, size, buffers))?;
                    self.watchdog.silent.reset();
                }
                Decoded::Message(route, payload) => {
                    let mut charge = self.input.release(payload.len());
                    if let Some(charge) = &mut charge {
                        charge.received(payload.len());
                    }
                    break Event::Message { route, payload, charge };
                }
                Decoded::Oversized(route, size) => {
                    self.input.release(usize::MAX);
                    break Event::Oversized { route, size };
                }
                Decoded::Control(command) => return Poll::Ready(Ok(Event::Control(command))),
                _ => return Poll::Ready(Err(Error::Unexpected("an unknown kind of frame"))),
            }
        };
        self.watchdog.receiving.reset();
        Poll::Ready(Ok(event))
    }

    /// Any traffic is a sign of life, so nothing is added to a queue that holds some. A peer thus
    /// cannot fill the queue by pinging.
    fn heartbeat(&self, frame: Bytes) {
        let mut shared = self.handle.lock();
        if shared.queued_bytes == 0 {
            shared.push([frame]);
        }
    }

    fn is_mid_message(&self) -> bool {
        !self.input.buffer.is_empty() || self.decoder.is_mid_message()
    }

    fn has_finished(&self) -> bool {
        let mut shared = self.handle.lock();
        let busy = shared.claims > 0 || shared.queued_bytes > 0 || self.unflushed;
        let finished = shared.finishing && !busy && !self.is_mid_message();
        if finished {
            shared.end(Error::Closed);
        }
        finished
    }

    fn check_timeouts(&mut self, may_read: bool) -> Result<(), Error> {
        let (mid_message, options) = (self.is_mid_message(), &*self.options);
        let listening = may_read && !self.input.is_waiting_for_capacity();
        let (mut shared, dog) = (self.handle.lock(), &mut self.watchdog);
        dog.silent.count_if(listening && (self.heartbeats || mid_message));
        // A busy server leaves a large request unread, and each request has its own time-out.
        let must_read = self.role != SocketType::Req;
        dog.unread.count_if(must_read && (shared.queued_bytes > 0 || self.unflushed));
        dog.receiving.count_if(mid_message && may_read);
        dog.unused
            .count_if(!std::mem::take(&mut shared.used) && shared.claims == 0 && !mid_message);

        if dog.exceeds(dog.silent, options.stall_timeout) {
            return Err(Error::TimedOut(if mid_message {
                "the rest of a message"
            } else {
                "a heartbeat"
            }));
        }
        if dog.exceeds(dog.unread, options.stall_timeout) {
            return Err(Error::TimedOut("the peer to read"));
        }
        if let Some(Capacity(pools)) = &self.capacity {
            let limit = match shared.authenticated {
                true => pools.limits.authenticated_message_timeout,
                false => pools.limits.anonymous_message_timeout,
            };
            if dog.exceeds(dog.receiving, limit) {
                return Err(Error::TimedOut("the end of a message"));
            }
        }
        shared.finishing |= match self.role {
            SocketType::Req => dog.exceeds(dog.unused, options.idle_timeout),
            // A stock WebSocket minion opens a link for each request, and may never close it.
            SocketType::Router if !shared.authenticated || self.framing.is_websocket() => {
                dog.exceeds(dog.unused, options.idle_timeout.saturating_mul(2))
            }
            _ => false,
        };
        drop(shared);
        if self.pings {
            self.heartbeat(self.framing.ping());
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.handle.abort(Error::Closed);
    }
}
