//! Signing in, once for all who need it.

use salt_crypto::sign_in::{self, Accepted, Attempt, Outcome};
use tokio::sync::watch;
use tracing::debug;

use super::Session;
use crate::minion::{MinionEvent, SignInError, SignInErrorKind};

/// The keys from one sign-in.
#[derive(Clone)]
pub(in crate::minion) struct Grant {
    pub(in crate::minion) accepted: Accepted,
    /// Which of the session's sign-ins it came from, counted as they begin.
    pub(in crate::minion) number: u64,
}

/// How a session's sign-ins have gone.
#[derive(Default)]
pub(in crate::minion) struct SignInState {
    pub(in crate::minion) begun: u64,
    ended: u64,
    /// From the last that succeeded.
    pub(in crate::minion) grant: Option<Grant>,
    /// Set if the last one failed.
    pub(in crate::minion) error: Option<SignInError>,
}

impl Session {
    /// Signs in now, which tells whether the master still accepts this minion. Requests do so by
    /// themselves when they must. Dropping the future changes nothing.
    pub async fn sign_in_again(&self) -> Result<(), SignInError> {
        self.sign_in().await.map(drop)
    }

    pub(in crate::minion) fn grant(&self) -> Option<Grant> {
        self.channel.sign_ins.borrow().grant.clone()
    }

    /// Changes when a sign-in ends.
    pub(in crate::minion) fn sign_ins(&self) -> watch::Receiver<SignInState> {
        self.channel.sign_ins.subscribe()
    }

    /// A grant from a sign-in later than the one numbered `stale`.
    pub(in crate::minion) async fn grant_after(&self, stale: u64) -> Result<Grant, SignInError> {
        match self.grant() {
            Some(grant) if grant.number > stale => Ok(grant),
            _ => self.sign_in().await,
        }
    }

    /// Signs in, or shares the outcome of a sign-in that is under way.
    pub(in crate::minion) async fn sign_in(&self) -> Result<Grant, SignInError> {
        let sign_ins = &self.channel.sign_ins;
        let ended = sign_ins.borrow().ended;
        let _alone = self.channel.signing_in.lock().await;
        match &*sign_ins.borrow() {
            SignInState { ended: now, .. } if *now == ended => {}
            SignInState { error: Some(error), .. } => return Err(error.clone()),
            SignInState { grant: Some(grant), .. } => return Ok(grant.clone()),
            _ => {}
        }
        let mut number = 0;
        sign_ins.send_if_modified(|sign_ins| {
            sign_ins.begun += 1;
            number = sign_ins.begun;
            false
        });
        let outcome = Box::pin(self.present_key()).await.map(|accepted| Grant { accepted, number });
        sign_ins.send_modify(|sign_ins| {
            sign_ins.ended += 1;
            sign_ins.error = outcome.clone().err();
            sign_ins.grant = outcome.clone().ok().or(sign_ins.grant.take());
        });
        crate::minion::metrics::signed_in(outcome.as_ref().err().map(SignInError::kind));
        self.profile().events.emit(match &outcome {
            Ok(_) => {
                debug!(minion = %self.id(), master = %self.master(), "signed in");
                MinionEvent::SignedIn { master: self.master().clone() }
            }
            Err(error) => MinionEvent::SignInFailed(error.clone()),
        });
        outcome
    }

    async fn present_key(&self) -> Result<Accepted, SignInError> {
        let (profile, master) = (self.profile(), self.master());
        let own = self.grant().map(|grant| grant.accepted.master_key().clone());
        let rules = profile.master_keys.rules(own.as_ref()).await;
        let (request, attempt) = Attempt::start(&profile.credentials(), &rules)
            .map_err(|error| SignInError::new(master, SignInErrorKind::Local, error))?;
        let reply = self.channel.client.request_ahead(request, profile.config.auth_timeout).await;
        let reply = reply.map_err(|e| SignInError::new(master, SignInErrorKind::Unreachable, e))?;
        match profile.with_rsa(move || attempt.finish(&reply)).await {
            Ok(Outcome::Accepted(accepted)) => {
                profile.master_keys.adopt(master, own.as_ref(), accepted.master_key()).await?;
                Ok(accepted)
            }
            Ok(Outcome::Refused { refusal, .. }) => Err(SignInError::refused(master, refusal)),
            Err(error) => {
                use sign_in::Error::{ForgedRefusal, KeyChanged};
                if matches!(error, KeyChanged { .. } | ForgedRefusal(_)) {
                    profile.master_keys.reload().await;
                }
                self.channel.client.retire_links();
                Err(SignInError::disbelieved(master, error))
            }
        }
    }
}
