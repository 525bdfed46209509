//! One minion's requests to one master.

mod channel;
mod exchange;
pub(crate) mod size_limit;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use salt_crypto::PrivateKey;
use salt_proto::commands::{FireEvents, JobReturn, PillarRequest};
use salt_proto::frame::notice::PROOF_MARK;
use salt_proto::msgpack::Style;
use salt_proto::{Command, CommandError, Layout, Map, MinionId, PackedMap, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) use self::channel::{Channel, Grant, MAX_PUBLISH_KEYS, SignInState};
pub(super) use self::exchange::Exchange;
use super::grains::Sources;
use super::profile::{Extras, Profile};
use super::{CallError, CallErrorKind, MinionEvent, SignInError, StartError};
use crate::config::{MasterAddress, MinionConfig};
use crate::runtime::events::Bus;

/// A client that signs in to one master as a minion and makes requests, such as for pillar or
/// files. Clones share its sign-in and its connections.
///
/// ```no_run
/// # use saltstack_sdk::{Failure, Map, Session, config::MinionConfig};
/// # async fn run() -> Result<(), Failure> {
/// let session = Session::connect(MinionConfig::load("/etc/salt")?).await?;
/// let pillar: Map = session.pillar().await?;
/// session.fire_event("myco/deploy/done", &pillar.get("release")).await?;
/// # Ok(()) }
/// ```
///
/// It signs in again when the master asks for that, and tries each request up to
/// `request_channel_tries` times. A retry repeats the same bytes, so this library's master answers
/// it without running the handler again. A stock master runs the handler again.
///
/// Dropping a request's future gives the request up. It may still be carried out, and its reply
/// reaches no other caller.
#[derive(Clone)]
pub struct Session {
    channel: Arc<Channel>,
    timeout: Duration,
    tries: u32,
}

impl Session {
    /// Signs in to the first configured master that lets this minion in, trying each once.
    ///
    /// The key is read from `pki_dir`, or made if there is none. Dropping the future leaves at most
    /// that key, and a pending key on the master.
    pub async fn connect(config: MinionConfig) -> Result<Self, StartError> {
        Self::connect_as(config, None).await
    }

    /// Like [`connect`](Self::connect), with this key in place of the one in `pki_dir`. Dropping
    /// the future leaves at most a pending key on the master.
    pub async fn connect_with_key(
        config: MinionConfig,
        key: PrivateKey,
    ) -> Result<Self, StartError> {
        Self::connect_as(config, Some(key)).await
    }

    async fn connect_as(config: MinionConfig, key: Option<PrivateKey>) -> Result<Self, StartError> {
        let events = Arc::new(Bus::new(MinionEvent::Missed));
        // Collecting grains runs programs and asks the resolver, and most requests need none.
        let grains = Sources { is_lazy: config.autosign_grains.is_empty(), ..Sources::default() };
        let profile =
            Profile::load(config, Extras { key, grains, ..Extras::default() }, events).await?;
        let mut failure = profile.config.options.invalid("master", "at least one master").into();
        for session in Self::for_each_master(&profile) {
            match session.channel.sign_in().await {
                Ok(_) => return Ok(session),
                // Keep the error of a master that answered, which tells more than a later failure.
                Err(_) if matches!(&failure, StartError::SignIn(first) if first.is_lasting()) => {}
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }

    /// Sessions that have yet to sign in, in the order in which to try them.
    pub(super) fn for_each_master(profile: &Arc<Profile>) -> Vec<Self> {
        let config = &profile.config;
        let mut sessions: Vec<Self> = Vec::with_capacity(config.master.len());
        for master in &config.master {
            let mut master = master.clone();
            master.port.get_or_insert(config.master_port);
            if sessions.iter().any(|session| *session.master() == master) {
                continue;
            }
            let channel = Arc::new(Channel::new(profile, master));
            let (timeout, tries) = (config.request_channel_timeout, config.request_channel_tries);
            sessions.push(Self { channel, timeout, tries });
        }
        if config.random_master {
            fastrand::shuffle(&mut sessions);
        }
        sessions
    }

    /// The minion's id.
    pub fn id(&self) -> &MinionId {
        &self.config().id
    }

    /// The master, with its request port.
    pub fn master(&self) -> &MasterAddress {
        &self.channel.master
    }

    /// The minion's settings.
    pub fn config(&self) -> &MinionConfig {
        &self.profile().config
    }

    /// The same session, with this in place of `request_channel_timeout` for each attempt.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The same session, with this in place of `request_channel_tries`. At least one is made.
    #[must_use]
    pub fn with_tries(&self, tries: u32) -> Self {
        Self { tries, ..self.clone() }
    }

    /// Signs in now, which tells whether the master still accepts this minion. Requests do so by
    /// themselves when they must. Dropping the future changes nothing.
    pub async fn sign_in_again(&self) -> Result<(), SignInError> {
        self.channel.sign_in().await.map(drop)
    }

    /// Makes a request, and gives its reply. If the future is dropped, it may still be carried out.
    pub async fn call<C: Command>(&self, command: C) -> Result<C::Reply, CallError> {
        self.decode(C::NAME, C::LAYOUT, self.call_packed(C::NAME, self.pack(command)?).await?)
    }

    /// Makes the request whose load is `cmd` and these fields, and gives the decrypted reply as it
    /// is. If the future is dropped, the request may still be carried out.
    pub async fn call_raw(&self, cmd: &str, fields: Map) -> Result<Value, CallError> {
        self.call_packed(cmd, self.pack_raw(cmd, fields.into())?).await
    }

    async fn call_packed(&self, cmd: &str, load: Bytes) -> Result<Value, CallError> {
        let mut exchange = Exchange::new(cmd);
        let (mut backoff, mut tries_left) = (self.profile().backoff(), self.tries);
        loop {
            tries_left = tries_left.saturating_sub(1);
            match Box::pin(exchange.attempt(&self.channel, &load, self.timeout)).await {
                Err(error) if tries_left > 0 && exchange.is_worth_repeating(&error) => {
                    tracing::debug!(minion = %self.id(), "{error}; trying again");
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Sends the grains, and gives this minion's pillar, fetched afresh. Dropping the future is safe.
    pub async fn pillar<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        self.profile().grains.complete().await;
        let pillar =
            self.call_packed(PillarRequest::NAME, self.pack(self.pillar_request())?).await?;
        self.decode(PillarRequest::NAME, Layout::Flat, pillar)
    }

    pub(super) fn pillar_request(&self) -> PillarRequest {
        let mut request = PillarRequest::default();
        request.grains = Map::clone(&self.profile().grains());
        request.saltenv.clone_from(&self.config().saltenv);
        request.pillarenv.clone_from(&self.config().pillarenv);
        request
    }

    /// Puts an event on the master's bus. If the future is dropped, it may still get there.
    pub async fn fire_event(
        &self,
        tag: &str,
        data: &(impl Serialize + ?Sized),
    ) -> Result<(), CallError> {
        let data = Value::encode(data);
        let data = data.map_err(|e| self.error(FireEvents::NAME, CallErrorKind::Unsendable, e))?;
        self.call(FireEvents::one(tag, data)).await.map(drop)
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }

    pub(super) fn profile(&self) -> &Profile {
        &self.channel.profile
    }

    /// The load of a request, packed, which is compact and tells its size.
    pub(super) fn pack<C: Command>(&self, command: C) -> Result<Bytes, CallError> {
        let load = command.encode().map_err(|e| self.error(C::NAME, CallErrorKind::Unsendable, e));
        drop(command);
        self.pack_raw(C::NAME, load?)
    }

    pub(super) fn pack_raw(&self, cmd: &str, mut load: PackedMap) -> Result<Bytes, CallError> {
        load.fields_mut().insert("cmd", cmd);
        if cmd == PillarRequest::NAME {
            // Asks for the sealed form of the reply.
            load.fields_mut().insert("ver", "2");
        }
        // The outbox stores the mark with a return, which after a restart may go out before any link.
        if matches!(cmd, JobReturn::NAME | PillarRequest::NAME)
            && self.channel.proves_id.load(Ordering::Relaxed)
        {
            load.fields_mut().insert(PROOF_MARK, true);
        }
        let load = load.pack(Style::Raw);
        let load = load.map_err(|error| self.error(cmd, CallErrorKind::Unsendable, error))?;
        let (size, limit) = (load.len(), self.config().max_message_size);
        if size > limit {
            let cause = salt_transport::Error::TooLarge { size: size as u64, limit };
            return Err(self.error(cmd, CallErrorKind::Unsendable, cause));
        }
        Ok(load.into_boxed_slice().into())
    }

    pub(super) fn decode<T: DeserializeOwned>(
        &self,
        cmd: &str,
        layout: Layout,
        reply: Value,
    ) -> Result<T, CallError> {
        // What a stock master sends for a handler that raised an exception or refused.
        let is_stock_failure = reply.as_str() == Some("") || reply.as_bool() == Some(false);
        layout.decode_reply(reply).map_err(|error| match error {
            CommandError::Failed(_) => self.error(cmd, CallErrorKind::Failed, error),
            CommandError::Unknown => self.error(cmd, CallErrorKind::UnknownCommand, error),
            _ if is_stock_failure => {
                self.error(cmd, CallErrorKind::Failed, "the master refused or failed: see its log")
            }
            _ => self.error(cmd, CallErrorKind::UnexpectedReply, error),
        })
    }

    pub(super) fn error(
        &self,
        cmd: &str,
        kind: CallErrorKind,
        cause: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> CallError {
        CallError::new(self.master(), cmd, kind, cause)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", self.id()).field("master", self.master()).finish()
    }
}
