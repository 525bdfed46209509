//! One request, through all of its attempts.

use std::error::Error;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use salt_crypto::request::{self, Pending, ReplyError};
use salt_crypto::sign_in::Accepted;
use salt_crypto::{CrypticleError, SealError, pillar};
use salt_proto::commands::PillarRequest;
use salt_proto::{Command, Map, Value, msgpack};

use super::size_limit::Closes;
use super::{Grant, Session};
use crate::minion::CallError;
use crate::minion::CallErrorKind::{self, *};
use crate::minion::metrics::{self, Stopwatch};
use crate::runtime::tasks::{blocking, sized};

/// A message up to this size adds nothing to the cost of an RSA operation.
const SMALL_BYTES: usize = 64 << 10;

pub(in crate::minion) struct Exchange {
    cmd: Arc<str>,
    /// Packed, which is compact and tells its size.
    load: Bytes,
    sealed: Option<Sealed>,
    may_have_been_carried_out: bool,
    closes: Closes,
}

#[derive(Clone)]
struct Sealed {
    envelope: Bytes,
    pending: Arc<Pending>,
    accepted: Accepted,
}

/// Why one transmission has no result.
struct AttemptError {
    kind: CallErrorKind,
    cause: Box<dyn Error + Send + Sync>,
    may_have_been_carried_out: bool,
    needs_sign_in: bool,
}

impl Exchange {
    pub(in crate::minion) fn new(
        session: &Session,
        cmd: &str,
        mut fields: Map,
    ) -> Result<Self, CallError> {
        fields.insert("cmd", cmd);
        if cmd == PillarRequest::NAME {
            // Asks for the sealed form of the reply.
            fields.insert("ver", "2");
        }
        let load = msgpack::pack(&fields.into()).map_err(|e| session.error(cmd, Unsendable, e))?;
        let (size, limit) = (load.len(), session.config().max_message_size);
        if size > limit {
            let cause = salt_transport::Error::TooLarge { size: size as u64, limit };
            return Err(session.error(cmd, Unsendable, cause));
        }
        Ok(Self::resume(cmd, load.into_boxed_slice().into()))
    }

    /// Continues with a stored [`load`](Self::load).
    pub(in crate::minion) fn resume(cmd: &str, load: Bytes) -> Self {
        let closes = Closes::default();
        Self { cmd: cmd.into(), load, sealed: None, may_have_been_carried_out: false, closes }
    }

    pub(in crate::minion) fn cmd(&self) -> &Arc<str> {
        &self.cmd
    }

    pub(in crate::minion) fn load(&self) -> &Bytes {
        &self.load
    }

    /// Whether a caller who is waiting should make another attempt after this error.
    pub(in crate::minion) fn is_worth_repeating(&self, error: &CallError) -> bool {
        match error.kind() {
            SignIn => error.sign_in().is_some_and(|error| !error.is_lasting()),
            Unreachable | NoReply => true,
            BadReply => !is_verdict(&*error.cause),
            _ => false,
        }
    }

    /// Sends the request, and sends it once more if the master only wanted a new sign-in.
    pub(in crate::minion) async fn attempt(
        &mut self,
        session: &Session,
    ) -> Result<Value, CallError> {
        let mut stale = 0;
        loop {
            let grant = match session.grant_after(stale).await {
                Ok(grant) => grant,
                Err(error) => return Err(self.error(session, AttemptError::new(SignIn, error))),
            };
            let was_sent_before = self.sealed.is_some();
            let stopwatch = Stopwatch::start();
            let outcome = self.transmit(session, &grant).await;
            metrics::attempt_ended(outcome.as_ref().err().map(|failed| failed.kind), stopwatch);
            let failed = match outcome {
                Ok(reply) => return Ok(reply),
                Err(failed) => failed,
            };
            self.may_have_been_carried_out |= failed.may_have_been_carried_out;
            if is_verdict(&*failed.cause) {
                // The master would answer the same bytes from memory.
                self.sealed = None;
            } else if failed.kind == BadReply && !failed.needs_sign_in {
                session.channel.client.retire_links();
            }
            if !failed.needs_sign_in || stale > 0 {
                return Err(self.error(session, failed));
            }
            if failed.may_have_been_carried_out {
                // Whether to send it again is the caller's decision.
                let _ = session.grant_after(grant.number).await;
                return Err(self.error(session, failed));
            }
            if was_sent_before {
                // Its time stamp may have outlived the master's `request_server_ttl`.
                self.sealed = None;
            }
            stale = grant.number;
        }
    }

    async fn transmit(&mut self, session: &Session, grant: &Grant) -> Result<Value, AttemptError> {
        let sealed = match &self.sealed {
            Some(sealed) if has_same_keys(&sealed.accepted, &grant.accepted) => sealed.clone(),
            _ => {
                let sealed = self.seal(session, grant.accepted.clone()).await?;
                self.sealed.insert(sealed).clone()
            }
        };
        let reply = self.send(session, sealed.envelope).await?;
        let (size, pending) = (reply.len(), sealed.pending);
        if *self.cmd == *PillarRequest::NAME {
            let open = move || Ok(pillar::open(&pending, &reply)?.into());
            return with_rsa(session, size, open).await;
        }
        sized(size, move || Ok(pending.open(&reply)?)).await
    }

    async fn send(&mut self, session: &Session, envelope: Bytes) -> Result<Bytes, AttemptError> {
        let size = envelope.len();
        let error = match session.channel.client.request(envelope, session.timeout).await {
            Ok(reply) => {
                self.closes = Closes::default();
                return Ok(reply);
            }
            Err(error) => error,
        };
        let diagnosis = Box::pin(self.closes.diagnose(session, size, &error)).await;
        Err(diagnosis
            .map_or_else(|| error.into(), |too_large| AttemptError::new(Unsendable, too_large)))
    }

    async fn seal(&self, session: &Session, accepted: Accepted) -> Result<Sealed, AttemptError> {
        let (size, load) = (self.load.len(), self.load.clone());
        let seal = move || -> Result<Sealed, SealError> {
            let load = msgpack::unpack(&load)?.into_map().unwrap_or_default();
            let (envelope, pending) = request::seal(&accepted, load, SystemTime::now())?;
            Ok(Sealed { envelope, pending: Arc::new(pending), accepted })
        };
        let sealed = match session.config().minion_sign_messages {
            true => with_rsa(session, size, seal).await,
            false => sized(size, seal).await,
        };
        sealed.map_err(|error| AttemptError::new(Unsendable, error))
    }

    /// The error for a request that nobody will attempt again.
    pub(in crate::minion) fn abandon(&self, session: &Session, reason: &'static str) -> CallError {
        self.error(session, AttemptError::new(Abandoned, reason))
    }

    fn error(&self, session: &Session, failed: AttemptError) -> CallError {
        let error = CallError::new(session.master(), self.cmd.clone(), failed.kind, failed.cause);
        CallError { may_have_been_carried_out: self.may_have_been_carried_out, ..error }
    }
}

async fn with_rsa<T: Send + 'static>(
    session: &Session,
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if size <= SMALL_BYTES { session.profile().with_rsa(work).await } else { blocking(work).await }
}

/// Whether the master said that the request failed.
fn is_verdict(cause: &(dyn Error + 'static)) -> bool {
    matches!(cause.downcast_ref(), Some(ReplyError::Failed(_) | ReplyError::TooLarge(_)))
}

/// The master's key counts because a pillar is checked against it.
fn has_same_keys(old: &Accepted, new: &Accepted) -> bool {
    let same_request_key = match (old.session_key(), new.session_key()) {
        (None, None) => old.publish_key() == new.publish_key(),
        (old, new) => old == new,
    };
    same_request_key && old.master_key() == new.master_key()
}

impl AttemptError {
    fn new(kind: CallErrorKind, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let may_have_been_carried_out =
            matches!(kind, NoReply | BadReply | Failed | UnexpectedReply);
        Self { kind, cause: cause.into(), may_have_been_carried_out, needs_sign_in: false }
    }
}

impl From<salt_transport::RequestError> for AttemptError {
    fn from(error: salt_transport::RequestError) -> Self {
        let is_too_large = matches!(error.cause(), salt_transport::Error::TooLarge { .. });
        let kind = match (error.may_have_arrived(), is_too_large) {
            (false, false) => Unreachable,
            (false, true) => Unsendable,
            (true, false) => NoReply,
            (true, true) => UnexpectedReply,
        };
        Self::new(kind, error)
    }
}

impl From<ReplyError> for AttemptError {
    fn from(error: ReplyError) -> Self {
        if matches!(error, ReplyError::TooLarge(_)) {
            return Self::new(Unsendable, error);
        }
        let was_turned_away = matches!(error, ReplyError::BadLoad | ReplyError::ClusterRetry);
        let is_authentic = matches!(error, ReplyError::Crypticle(CrypticleError::Content(_)));
        Self {
            may_have_been_carried_out: !was_turned_away,
            needs_sign_in: error.needs_sign_in(),
            ..Self::new(if is_authentic { UnexpectedReply } else { BadReply }, error)
        }
    }
}

impl From<pillar::Error> for AttemptError {
    fn from(error: pillar::Error) -> Self {
        match error {
            pillar::Error::Reply(error) => error.into(),
            pillar::Error::NotPillar(_) => Self::new(Failed, error),
            _ => Self { needs_sign_in: error.needs_sign_in(), ..Self::new(BadReply, error) },
        }
    }
}
