//! Connections in memory.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use crate::lock::Mutex;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::LinkOptions;
use crate::net::Stream;

/// The bytes that a writer may be ahead of its reader.
const WINDOW: usize = 256 << 10;

pub(super) type HostId = u32;

/// Two hosts, the lower first.
pub(super) type Pair = (HostId, HostId);

/// A network's connections, and the state of the paths that they run on.
#[derive(Default)]
pub(super) struct Wiring {
    pub(super) paths: BTreeMap<Pair, Path>,
    pub(super) wires: BTreeMap<u64, Wire>,
    last_wire: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Path {
    pub(super) delay: Duration,
    pub(super) partitioned_since: Option<Instant>,
}

pub(super) struct Wire {
    pub(super) hosts: Pair,
    pub(super) is_reset: bool,
    pub(super) silent_since: Option<Instant>,
    /// Toward the client, and toward the server.
    pipes: [Pipe; 2],
}

#[derive(Default)]
struct Pipe {
    /// Bytes and when each arrives. An empty chunk is the end of the stream.
    chunks: VecDeque<(Instant, Bytes)>,
    len: usize,
    reader: Option<Waker>,
    writer: Option<Waker>,
    reader_is_gone: bool,
}

impl Wire {
    pub(super) fn wake(&mut self) {
        for pipe in &mut self.pipes {
            wake(&mut pipe.reader);
            wake(&mut pipe.writer);
        }
    }
}

fn wake(waker: &mut Option<Waker>) {
    waker.take().into_iter().for_each(Waker::wake);
}

pub(crate) struct End {
    wiring: Arc<Mutex<Wiring>>,
    pub(super) wire: u64,
    is_server: bool,
    /// How long a partition may last before keepalive gives up.
    keepalive_limit: Option<Duration>,
    timers: [Option<Pin<Box<Sleep>>>; 2],
}

/// A wire as one of its ends sees it.
struct View<'a> {
    incoming: &'a mut Pipe,
    outgoing: &'a mut Pipe,
    path: Path,
    /// When keepalive gives up on the present partition.
    deadline: Option<Instant>,
}

/// What an operation came to: its result, or the latest time to try again.
enum Step<T> {
    Done(io::Result<T>),
    Wait(Option<Instant>),
}

impl End {
    /// The client's end and the server's end of a new connection.
    pub(super) fn connect(wiring: &Arc<Mutex<Wiring>>, hosts: Pair) -> [Self; 2] {
        let mut state = wiring.lock();
        state.last_wire += 1;
        let (wire, pipes) = (state.last_wire, Default::default());
        state.wires.insert(wire, Wire { hosts, is_reset: false, silent_since: None, pipes });
        [false, true].map(|is_server| Self {
            wiring: Arc::clone(wiring),
            wire,
            is_server,
            keepalive_limit: None,
            timers: [None, None],
        })
    }

    pub(crate) fn into_stream(mut self, options: &LinkOptions) -> Stream {
        self.keepalive_limit = options.keepalive.map(|keepalive| keepalive.clamped().bound());
        Box::new(self)
    }

    fn view<T>(&self, look: impl FnOnce(View<'_>, bool) -> T) -> Option<T> {
        let state = &mut *self.wiring.lock();
        let wire = state.wires.get_mut(&self.wire)?;
        let mut path = state.paths.get(&wire.hosts).copied().unwrap_or_default();
        path.partitioned_since = path.partitioned_since.into_iter().chain(wire.silent_since).min();
        let deadline =
            path.partitioned_since.zip(self.keepalive_limit).map(|(since, time)| since + time);
        let [down, up] = &mut wire.pipes;
        let (incoming, outgoing) = if self.is_server { (up, down) } else { (down, up) };
        Some(look(View { incoming, outgoing, path, deadline }, wire.is_reset))
    }

    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        is_write: bool,
        mut attempt: impl FnMut(View<'_>, &Waker) -> Step<T>,
    ) -> Poll<io::Result<T>> {
        let budget = ready!(coop::poll_proceed(cx));
        loop {
            let step = self.view(|view, is_reset| match view.deadline {
                _ if is_reset => Step::Done(Err(ErrorKind::ConnectionReset.into())),
                Some(due) if due <= Instant::now() => Step::Done(Err(ErrorKind::TimedOut.into())),
                _ => attempt(view, cx.waker()),
            });
            let [read_timer, write_timer] = &mut self.timers;
            let timer = if is_write { write_timer } else { read_timer };
            *timer = None;
            match step.unwrap_or(Step::Done(Err(ErrorKind::NotConnected.into()))) {
                Step::Done(result) => {
                    budget.made_progress();
                    return Poll::Ready(result);
                }
                Step::Wait(None) => return Poll::Pending,
                Step::Wait(Some(due)) => {
                    ready!(timer.insert(Box::pin(sleep_until(due))).as_mut().poll(cx));
                }
            }
        }
    }
}

impl View<'_> {
    fn send(&mut self, bytes: Bytes) {
        self.outgoing.len += bytes.len();
        self.outgoing.chunks.push_back((Instant::now() + self.path.delay, bytes));
        wake(&mut self.outgoing.reader);
    }
}

impl AsyncRead for End {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(cx, false, |View { incoming, path, deadline, .. }, waker| {
            incoming.reader = Some(waker.clone());
            let next = incoming.chunks.front_mut().filter(|_| path.partitioned_since.is_none());
            let Some((due, chunk)) = next else { return Step::Wait(deadline) };
            if *due > Instant::now() {
                return Step::Wait(Some(*due));
            }
            let taken = chunk.split_to(chunk.len().min(buffer.remaining()));
            buffer.put_slice(&taken);
            if chunk.is_empty() && !taken.is_empty() {
                incoming.chunks.pop_front();
            }
            incoming.len -= taken.len();
            wake(&mut incoming.writer);
            Step::Done(Ok(()))
        })
    }
}

impl AsyncWrite for End {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(cx, true, |mut view, waker| {
            let free = WINDOW - view.outgoing.len;
            // While the window is open, the bytes vanish, and the writer learns of the close by reading.
            if free == 0 && view.outgoing.reader_is_gone && view.path.partitioned_since.is_none() {
                return Step::Done(Err(ErrorKind::BrokenPipe.into()));
            }
            if free == 0 {
                view.outgoing.writer = Some(waker.clone());
                return Step::Wait(view.deadline);
            }
            let taken = bytes.get(..free).unwrap_or(bytes);
            if !taken.is_empty() {
                view.send(Bytes::copy_from_slice(taken));
            }
            Step::Done(Ok(taken.len()))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.view(|mut view, _| view.send(Bytes::new()));
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let is_last = self.view(|mut view, _| {
            view.send(Bytes::new());
            view.incoming.reader_is_gone = true;
            wake(&mut view.incoming.writer);
            view.outgoing.reader_is_gone
        });
        if is_last == Some(true) {
            self.wiring.lock().wires.remove(&self.wire);
        }
    }
}
