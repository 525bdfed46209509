//! The accept loop of either port, which owns the tasks of its links.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::frame::zmtp::SocketType;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::{self, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use crate::link::{Framing, Handle, Link};
use crate::meter::{Held, count};
use crate::net::Stream;
use crate::{Capacity, Error, LinkOptions, Listener};

/// The pause after a failed accept, which usually means that descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A flood of connections is logged once in this time.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// How many connections are accepted ahead of a waiting command.
const ACCEPT_BATCH: usize = 1024;

#[derive(Debug)]
pub(crate) struct Acceptor {
    control: mpsc::Sender<Control>,
    task: AbortOnDropHandle<()>,
}

#[derive(Debug)]
enum Control {
    CatchUp(oneshot::Sender<()>),
    Finish(Duration),
}

impl Acceptor {
    /// `serve` is called as each link is accepted, and its future runs as the link's task.
    pub(crate) fn spawn<F>(
        listener: Listener,
        role: SocketType,
        options: Arc<LinkOptions>,
        capacity: Capacity,
        serve: impl Fn(Link, SocketAddr) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (control, commands) = mpsc::channel(1);
        let state = Loop {
            framing: listener.framing(role),
            role,
            options,
            capacity,
            serve,
            tasks: JoinSet::new(),
            links: BTreeMap::new(),
            next_warning: Instant::now(),
        };
        Self { control, task: AbortOnDropHandle::new(tokio::spawn(state.run(listener, commands))) }
    }

    /// Returns once the connections that were waiting have been accepted.
    pub(crate) async fn catch_up(&self) {
        let (done, wait) = oneshot::channel();
        if self.control.send(Control::CatchUp(done)).await.is_ok() {
            let _ = wait.await;
        }
    }

    /// Closes the port, then each link once it is idle, or after `grace` at the latest.
    pub(crate) async fn shutdown(&self, grace: Duration) {
        let _ = self.control.send(Control::Finish(grace)).await;
        self.control.closed().await;
    }

    pub(crate) fn abort(&self) {
        self.task.abort();
    }
}

/// Logs why a server's link ended.
pub(crate) fn log_end(peer: SocketAddr, result: Result<(), Error>) {
    let reason = match &result {
        Ok(()) | Err(Error::Closed) => "closed",
        Err(Error::Io(_)) => "io",
        Err(Error::TimedOut(_)) => "timeout",
        Err(Error::Overloaded(_)) => "overloaded",
        Err(Error::Handshake(_)) => "handshake",
        Err(Error::Frame(_) | Error::Unexpected(_) | Error::TooLarge { .. }) => "protocol",
    };
    count("salt_links_ended_total", &[("reason", reason)]);
    match result {
        Ok(()) | Err(Error::Closed) => debug!(%peer, "link closed"),
        Err(error @ Error::Io(_)) => debug!(%peer, %error, "link closed"),
        Err(error) => warn!(%peer, %error, "closing the link"),
    }
}

struct Loop<S> {
    framing: Framing,
    role: SocketType,
    options: Arc<LinkOptions>,
    capacity: Capacity,
    serve: S,
    tasks: JoinSet<()>,
    links: BTreeMap<task::Id, (Handle, OwnedSemaphorePermit, Held)>,
    next_warning: Instant,
}

impl<S, F> Loop<S>
where
    S: Fn(Link, SocketAddr) -> F,
    F: Future<Output = ()> + Send + 'static,
{
    async fn run(mut self, mut listener: Listener, mut commands: mpsc::Receiver<Control>) {
        let (mut paused_until, mut batch) = (None, 0);
        let grace = loop {
            let may_accept =
                paused_until.is_none() && (batch < ACCEPT_BATCH || commands.is_empty());
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next_with_id() => {
                    self.links.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                accepted = listener.accept(&self.options), if may_accept => match accepted {
                    Ok((stream, peer)) => {
                        batch += usize::from(!commands.is_empty());
                        self.admit(&listener, stream, peer);
                    }
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        self.refuse("accept_failed", &error);
                        paused_until = Some(Instant::now() + ACCEPT_PAUSE);
                    }
                },
                command = commands.recv() => match command {
                    Some(Control::CatchUp(done)) => (batch, _) = (0, done.send(())),
                    Some(Control::Finish(grace)) => break grace,
                    None => return,
                },
                () = sleep_until(paused_until.unwrap_or(self.next_warning)), if paused_until.is_some() => {
                    paused_until = None;
                }
            }
        };
        drop(listener);
        self.links.values().for_each(|(link, ..)| link.finish());
        let all_ended = async { while self.tasks.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(grace, all_ended).await;
        self.tasks.shutdown().await;
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    fn admit(&mut self, listener: &Listener, stream: Stream, peer: SocketAddr) {
        let Ok(slot) = Arc::clone(&self.capacity.0.connections).try_acquire_owned() else {
            return self.refuse("max_connections", &"`max_connections` is reached");
        };
        let capacity = Some(self.capacity.clone());
        let link = Link::new(stream, self.framing, self.role, self.options.clone(), capacity);
        #[cfg(feature = "tls")]
        let link = link.with_tls(listener.tls.clone());
        let handle = link.handle().clone();
        let task = self.tasks.spawn((self.serve)(link, peer));
        let port = if self.role == SocketType::Pub { "publishes" } else { "requests" };
        self.links.insert(task.id(), (handle, slot, Held::new("salt_links", &[("port", port)], 1)));
    }

    fn refuse(&mut self, reason: &'static str, cause: &dyn std::fmt::Display) {
        count("salt_links_refused_total", &[("reason", reason)]);
        if Instant::now() >= self.next_warning {
            self.next_warning = Instant::now() + WARNING_INTERVAL;
            warn!(%cause, "cannot accept connections");
        }
    }
}
