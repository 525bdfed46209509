//! One request, through all of its attempts.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use salt_crypto::request::{self, Pending, ReplyError};
use salt_crypto::sign_in::Accepted;
use salt_crypto::{CrypticleError, SealError, pillar};
use salt_proto::commands::{PillarRequest, unpack_load};
use salt_proto::{Command, Value};

use super::channel::{Channel, Grant};
use super::size_limit::Closes;
use crate::minion::CallError;
use crate::minion::CallErrorKind::{self, *};
use crate::minion::metrics::{self, Stopwatch};

pub(in crate::minion) struct Exchange {
    cmd: Arc<str>,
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
    pub(in crate::minion) fn new(cmd: &str) -> Self {
        let closes = Closes::default();
        Self { cmd: cmd.into(), sealed: None, may_have_been_carried_out: false, closes }
    }

    pub(in crate::minion) fn may_have_been_carried_out(&self) -> bool {
        self.may_have_been_carried_out
    }

    /// Frees the encrypted copy of the load. The next attempt then sends other bytes.
    pub(in crate::minion) fn forget_sealed(&mut self) {
        self.sealed = None;
    }

    /// Whether a caller who is waiting should make another attempt after this error.
    pub(in crate::minion) fn is_worth_repeating(&self, error: &CallError) -> bool {
        match error.kind() {
            SignIn => error.sign_in().is_some_and(|error| !error.is_lasting()),
            Unreachable | NoReply => true,
            BadReply => !is_handler_failure(&*error.cause),
            _ => false,
        }
    }

    /// Sends the request, and sends it once more if the master only wanted a new sign-in.
    pub(in crate::minion) async fn attempt(
        &mut self,
        channel: &Channel,
        load: &Bytes,
        timeout: Duration,
    ) -> Result<Value, CallError> {
        let mut stale = 0;
        loop {
            let grant = match channel.grant_after(stale).await {
                Ok(grant) => grant,
                Err(error) => return Err(self.error(channel, AttemptError::new(SignIn, error))),
            };
            let was_sent_before = self.sealed.is_some();
            let stopwatch = Stopwatch::start();
            let outcome = self.transmit(channel, load, &grant, timeout).await;
            metrics::attempt_ended(outcome.as_ref().err().map(|failed| failed.kind), stopwatch);
            let failed = match outcome {
                Ok(reply) => return Ok(reply),
                Err(failed) => failed,
            };
            self.may_have_been_carried_out |= failed.may_have_been_carried_out;
            if is_handler_failure(&*failed.cause) {
                // The master would answer the same bytes with its cached failure, so seal it
                // afresh.
                self.sealed = None;
            } else if failed.kind == BadReply && !failed.needs_sign_in {
                channel.client.retire_links();
            }
            if !failed.needs_sign_in || stale > 0 {
                return Err(self.error(channel, failed));
            }
            if failed.may_have_been_carried_out {
                // Whether to send it again is the caller's decision.
                let _ = channel.grant_after(grant.number).await;
                return Err(self.error(channel, failed));
            }
            if was_sent_before {
                // Its time stamp may have outlived the master's `request_server_ttl`.
                self.sealed = None;
            }
            stale = grant.number;
        }
    }

    async fn transmit(
        &mut self,
        channel: &Channel,
        load: &Bytes,
        grant: &Grant,
        timeout: Duration,
    ) -> Result<Value, AttemptError> {
        let sealed = match &self.sealed {
            Some(sealed) if has_same_keys(&sealed.accepted, &grant.accepted) => sealed.clone(),
            _ => {
                let sealed = seal(channel, load.clone(), grant.accepted.clone()).await?;
                self.sealed.insert(sealed).clone()
            }
        };
        let reply = self.send(channel, sealed.envelope, timeout).await?;
        let (size, pending) = (reply.len(), sealed.pending);
        if *self.cmd == *PillarRequest::NAME {
            let open = move || Ok(pillar::open(&pending, &reply)?.into());
            return channel.profile.with_rsa(size, open).await;
        }
        channel.profile.pool().sized(size, move || Ok(pending.open(&reply)?)).await
    }

    async fn send(
        &mut self,
        channel: &Channel,
        envelope: Bytes,
        timeout: Duration,
    ) -> Result<Bytes, AttemptError> {
        let size = envelope.len();
        let error = match channel.client.request(envelope, timeout).await {
            Ok(reply) => {
                self.closes = Closes::default();
                return Ok(reply);
            }
            Err(error) => error,
        };
        let diagnosis = Box::pin(self.closes.diagnose(channel, size, timeout, &error)).await;
        Err(diagnosis
            .map_or_else(|| error.into(), |too_large| AttemptError::new(Unsendable, too_large)))
    }

    /// The error for a request that nobody will attempt again.
    pub(in crate::minion) fn abandon(&self, channel: &Channel, cause: std::io::Error) -> CallError {
        self.error(channel, AttemptError::new(Abandoned, cause))
    }

    fn error(&self, channel: &Channel, failed: AttemptError) -> CallError {
        let error = CallError::new(&channel.master, self.cmd.clone(), failed.kind, failed.cause);
        CallError { may_have_been_carried_out: self.may_have_been_carried_out, ..error }
    }
}

async fn seal(channel: &Channel, load: Bytes, accepted: Accepted) -> Result<Sealed, AttemptError> {
    let (profile, size) = (&channel.profile, load.len());
    let seal = move || -> Result<Sealed, SealError> {
        let (envelope, pending) = request::seal(&accepted, unpack_load(&load)?, SystemTime::now())?;
        Ok(Sealed { envelope, pending: Arc::new(pending), accepted })
    };
    let sealed = match profile.config.minion_sign_messages {
        true => profile.with_rsa(size, seal).await,
        false => profile.pool().sized(size, seal).await,
    };
    sealed.map_err(|error| AttemptError::new(Unsendable, error))
}

/// Whether the master said that the request failed.
fn is_handler_failure(cause: &(dyn Error + 'static)) -> bool {
    matches!(cause.downcast_ref(), Some(ReplyError::Failed(_)))
}

/// The master's key is compared too, because a pillar is checked against it.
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
        let was_refused = matches!(error, ReplyError::BadLoad | ReplyError::ClusterRetry);
        let is_authentic = matches!(error, ReplyError::Crypticle(CrypticleError::Content(_)));
        Self {
            may_have_been_carried_out: !was_refused,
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
