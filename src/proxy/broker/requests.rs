//! Passing requests up, and their replies down.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_crypto::request::{looks_sealed, plain_error, too_large};
use salt_proto::msgpack::{self, Limits};
use salt_proto::{Envelope, Load, MinionId, Packed};
use salt_transport::meter::{Held, count};
use salt_transport::{Incoming, Responder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::uplink::ActiveUpstream;
use crate::minion::{STOCK_WEBSOCKET_LIMIT, hit_stock_websocket_limit};
use crate::runtime::hook::Hook;
use crate::runtime::tasks::{Tasks, catch_panic};

/// Requests that wait or are under way: one for each minion of a large site. Unencrypted requests,
/// such as sign-ins, have a separate limit of the same size.
pub(super) const MAX_QUEUED: usize = 4096;
/// How long a request waits for there to be an upstream. Its minion will soon send it again.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// Salt's `request_channel_timeout`: after that long in the queue, nobody wants the reply.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(60);
/// Above any time-out that a minion is likely to have.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);
/// Failures to connect, by one request, after which the upstream is given up.
const CONNECT_ATTEMPTS: u32 = 3;
const CONNECT_PAUSE: Duration = Duration::from_millis(500);
/// An upstream that replied this recently is kept, even if new links to it fail.
const RECENT: Duration = Duration::from_secs(10);
/// The version in the broker's own pings.
const PROTOCOL: i64 = 3;
/// Bytes of replies that minions have yet to read.
pub(super) const MAX_UNREAD_BYTES: usize = 256 << 20;
/// Smaller replies are bounded by each link, and still pass when that limit is reached.
const SMALL_REPLY_BYTES: usize = 4 << 10;

/// A minion's sign-in that a broker is about to forward. Nothing in it is authenticated, since only
/// the master can check a minion's key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SignInAttempt {
    /// The id that it claims.
    pub minion: MinionId,
    /// Where it came from, which may be another broker.
    pub peer: SocketAddr,
}

pub(super) struct Forwarder {
    upstream: watch::Receiver<Option<Arc<ActiveUpstream>>>,
    screen: Option<Hook<SignInAttempt, bool>>,
    tasks: Tasks,
    /// These two are separate, so that a storm of sign-ins cannot fill the queue of returns.
    clear_queue: Arc<Semaphore>,
    sealed_queue: Arc<Semaphore>,
    unread_bytes: Arc<Semaphore>,
}

/// The kind of request, as far as its envelope shows without decrypting it.
enum Kind {
    Sealed,
    /// With its id, if that is valid.
    SignIn(Option<MinionId>),
    OtherClear,
}

impl Forwarder {
    pub(super) fn new(
        upstream: watch::Receiver<Option<Arc<ActiveUpstream>>>,
        screen: Option<Hook<SignInAttempt, bool>>,
        tasks: Tasks,
    ) -> Self {
        let [clear_queue, sealed_queue] = [(); 2].map(|()| Semaphore::new(MAX_QUEUED).into());
        let unread_bytes = Semaphore::new(MAX_UNREAD_BYTES).into();
        Self { upstream, screen, tasks, clear_queue, sealed_queue, unread_bytes }
    }

    pub(super) fn receive(self: &Arc<Self>, Incoming { envelope, responder, .. }: Incoming) {
        let envelope = match envelope {
            Ok(envelope) => envelope,
            Err(error) => {
                warn!(peer = %responder.peer(), %error, "a request is refused");
                return responder.send(too_large(&error.to_string()));
            }
        };
        let Some(kind) = Kind::of(&envelope) else {
            return refuse(responder, "the request is not one of Salt's envelopes");
        };
        let queue = if let Kind::Sealed = kind { &self.sealed_queue } else { &self.clear_queue };
        let Ok(permit) = Arc::clone(queue).try_acquire_owned() else {
            return give_up(responder, "the queue is full");
        };
        self.tasks.spawn(Arc::clone(self).relay(kind, envelope, responder, permit));
    }

    async fn relay(
        self: Arc<Self>,
        kind: Kind,
        envelope: Bytes,
        responder: Responder,
        _permit: OwnedSemaphorePermit,
    ) {
        let _gauge = Held::new("salt_broker_queued", &[], 1);
        if let Err(reason) = self.screen(&kind, &responder).await {
            return refuse(responder, reason);
        }
        match self.forward(&kind, envelope, &responder).await {
            Ok(reply) => {
                if matches!(kind, Kind::Sealed) && looks_sealed(&reply) {
                    responder.authenticate();
                }
                self.pass_down(reply, responder);
            }
            Err(reason) => give_up(responder, reason),
        }
    }

    fn pass_down(&self, reply: Bytes, responder: Responder) {
        if reply.len() <= SMALL_REPLY_BYTES {
            return responder.send(reply);
        }
        let bytes = reply.len().min(MAX_UNREAD_BYTES) as u32;
        match Arc::clone(&self.unread_bytes).try_acquire_many_owned(bytes) {
            Ok(permit) => responder.send_holding(reply, permit),
            Err(_) => give_up(responder, "too many replies are unread"),
        }
    }

    async fn screen(&self, kind: &Kind, responder: &Responder) -> Result<(), &'static str> {
        let (Some(screen), Kind::SignIn(minion)) = (&self.screen, kind) else { return Ok(()) };
        let minion = minion.clone().ok_or("the minion's id is not valid")?;
        let attempt = SignInAttempt { minion: minion.clone(), peer: responder.peer() };
        match timeout(QUEUE_TIMEOUT, catch_panic(async { screen(attempt).await })).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Ok(false)) => {}
            Ok(Err(error)) => warn!(%minion, %error, "screening a sign-in failed"),
            Err(_) => warn!(%minion, "screening a sign-in timed out"),
        }
        Err("the broker does not admit this minion")
    }

    /// Sends the request at most once.
    async fn forward(
        &self,
        kind: &Kind,
        envelope: Bytes,
        responder: &Responder,
    ) -> Result<Bytes, &'static str> {
        let deadline = crate::runtime::tasks::after(QUEUE_TIMEOUT);
        let mut failures = 0;
        loop {
            let upstream = self.upstream().await.ok_or("there is no upstream")?;
            let permits = async {
                let sign_in = match kind {
                    Kind::Sealed => None,
                    _ => Some(upstream.sign_in_permits.acquire().await.ok()?),
                };
                Some((sign_in, upstream.permits.acquire().await.ok()?))
            };
            let permits = tokio::time::timeout_at(deadline, permits).await;
            let Some(permits) = permits.map_err(|_| "the upstream is too slow")? else { continue };
            if !responder.is_connected() {
                return Err("its sender has left");
            }
            match upstream.client.request(envelope.clone(), REPLY_TIMEOUT).await {
                Ok(reply) => {
                    *upstream.last_reply.lock() = Some(Instant::now());
                    return Ok(reply);
                }
                Err(error) if error.may_have_arrived() => {
                    let send = |ping| upstream.client.request(ping, QUEUE_TIMEOUT);
                    if hit_stock_websocket_limit(envelope.len(), &error, PROTOCOL, send).await {
                        return Ok(too_large_for_upstream(envelope.len()));
                    }
                    return Err("the upstream did not answer");
                }
                Err(_) => failures += 1,
            }
            drop(permits);
            if failures == CONNECT_ATTEMPTS {
                if upstream.last_reply.lock().is_none_or(|at| at.elapsed() > RECENT) {
                    upstream.unreachable.notify_one();
                }
                return Err("the upstream cannot be reached");
            }
            sleep(CONNECT_PAUSE).await;
        }
    }

    async fn upstream(&self) -> Option<Arc<ActiveUpstream>> {
        let mut upstream = self.upstream.clone();
        timeout(OUTAGE_TIMEOUT, upstream.wait_for(Option::is_some)).await.ok()?.ok()?.clone()
    }
}

impl Kind {
    fn of(packed: &Bytes) -> Option<Self> {
        msgpack::unpack_within(packed, Limits::CLEAR).ok()?;
        // A stock TCP master would close the link that the whole site shares.
        Packed::new(packed.clone()).ok().filter(|all| !all.may_break_salt())?;
        match Envelope::unpack(packed).ok()?.load {
            Load::Sealed(_) => Some(Self::Sealed),
            // Salt reads some other types as text, which would let a sign-in pass unseen.
            Load::Clear(load) if load.iter().all(|(key, _)| key.as_str().is_some()) => {
                let id = || load.get("id")?.as_str()?.parse().ok();
                let is_sign_in = load.get("cmd")?.as_str()? == "_auth";
                Some(if is_sign_in { Self::SignIn(id()) } else { Self::OtherClear })
            }
            _ => None,
        }
    }
}

/// Without this reply, the minion would send the request again for ever.
fn too_large_for_upstream(size: usize) -> Bytes {
    let error = salt_transport::Error::TooLarge { size: size as u64, limit: STOCK_WEBSOCKET_LIMIT };
    let reason = format!("{error}: it is over the 4 MiB that a stock WebSocket master takes");
    warn!(reason, "a request is refused");
    too_large(&reason)
}

/// An unencrypted error fails a stock minion's call, and has no other effect on it.
fn refuse(responder: Responder, reason: &str) {
    warn!(peer = %responder.peer(), reason, "a request is refused");
    responder.send(plain_error(reason));
}

/// Sends no reply, so that the minion tries again. It would take any reply as final.
fn give_up(responder: Responder, reason: &str) {
    debug!(peer = %responder.peer(), reason, "a request is dropped");
    count("salt_broker_dropped_total", &[]);
    responder.abandon();
}
