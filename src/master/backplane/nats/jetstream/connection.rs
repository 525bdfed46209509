//! Telling a request that NATS will never answer from one that is queued on a slow link.
//!
//! All requests and deliveries share one TCP connection, so an answer can be late by however long
//! the bytes ahead of it take. A fixed time-out would repeat requests just when the link is full.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::{self, Context};
use salt_transport::lock::Mutex;
use tokio::time::{Instant, sleep};

use super::error::Error;
use crate::runtime::tasks::FOREVER;

/// How long a server may take to answer. A request to a leader that has just died is never
/// answered.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// A link that brings this much within [`SILENCE_LIMIT`] is busy. Keep-alive traffic is far less.
const BUSY_BYTES: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct Connection {
    context: Context,
    /// When the newest request that has been answered was sent.
    answered: Arc<Mutex<Instant>>,
}

impl Connection {
    pub(super) fn new(client: Client) -> Self {
        let mut context = jetstream::new(client);
        context.set_timeout(FOREVER);
        Self { context, answered: Arc::new(Instant::now().into()) }
    }

    pub(super) fn client(&self) -> Client {
        self.context.client()
    }

    /// Fails while disconnected. The client would otherwise keep a request, and send it long after
    /// its caller gave up. Requests have no time-out, so await them through [`answer`](Self::answer).
    pub(super) fn context(&self) -> Result<&Context, Error> {
        match self.client().connection_state() {
            State::Connected => Ok(&self.context),
            _ => Err(Error::unavailable("NATS is unreachable")),
        }
    }

    /// Sends a request and awaits its answer, until [`silence`](Self::silence).
    pub(super) fn answer<T>(
        &self,
        request: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, Error>> {
        // The client's futures are large, and unboxed they would be part of every caller's.
        self.answer_behind(Box::pin(request), || None)
    }

    /// The same for a request that the server queues. `progress` gives the time at which the server
    /// finished one that was ahead of it, and the wait is counted from then.
    pub(super) async fn answer_behind<T>(
        &self,
        request: impl Future<Output = T>,
        progress: impl Fn() -> Option<Instant>,
    ) -> Result<T, Error> {
        let sent = Instant::now();
        let answer = tokio::select! {
            biased;
            answer = request => answer,
            error = self.silence(progress) => return Err(error),
        };
        let mut answered = self.answered.lock();
        *answered = sent.max(*answered);
        Ok(answer)
    }

    /// Resolves when an answer that is awaited from now on must be considered lost: the connection
    /// broke, or the link was idle for [`SILENCE_LIMIT`], or a request that was sent that much
    /// later has been answered.
    pub(super) async fn silence(&self, progress: impl Fn() -> Option<Instant>) -> Error {
        let counters = self.client().statistics();
        let (connects, mut bytes) =
            (counters.connects.load(Relaxed), counters.in_bytes.load(Relaxed));
        // Idle time is counted in checks, so that a pause of this process does not add to it.
        let (mut since, mut idle) = (Instant::now(), Duration::ZERO);
        while idle < SILENCE_LIMIT && *self.answered.lock() < since + SILENCE_LIMIT {
            sleep(CHECK_EVERY).await;
            if self.context().is_err() || counters.connects.load(Relaxed) != connects {
                return Error::unavailable("the connection to NATS was lost");
            }
            idle += CHECK_EVERY;
            let received = counters.in_bytes.load(Relaxed);
            if received.wrapping_sub(bytes) >= BUSY_BYTES {
                (bytes, idle) = (received, Duration::ZERO);
            }
            if let Some(time) = progress().filter(|time| *time > since) {
                (since, idle) = (time, Duration::ZERO);
            }
        }
        Error::unavailable("NATS did not answer")
    }
}
