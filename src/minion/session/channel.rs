//! The connections to one master's request port, and the sign-in that all requests share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use salt_crypto::sign_in::{self, Accepted, Attempt, Outcome};
use salt_proto::{Envelope, Load, Map};
use tokio::sync::{Mutex, watch};
use tracing::debug;

use crate::config::MasterAddress;
use crate::minion::profile::Profile;
use crate::minion::sharing::Requests;
use crate::minion::{MinionEvent, SignInError, SignInErrorKind};

/// How many of a master's publish keys are kept, for publishes that were on their way meanwhile.
pub(in crate::minion) const MAX_PUBLISH_KEYS: usize = 4;

pub(in crate::minion) struct Channel {
    pub(super) profile: Arc<Profile>,
    pub(super) master: MasterAddress,
    pub(super) client: Requests,
    /// Whether the minion proves its id to this master, as far as its last publish link showed.
    pub(in crate::minion) proves_id: AtomicBool,
    sign_ins: watch::Sender<SignInState>,
    /// Held during a sign-in.
    signing_in: Mutex<()>,
}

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
    /// The latest grant of each recent publish key, oldest first. A master does not resend the
    /// jobs of a key that it has given out, so a busy link must not miss one.
    pub(in crate::minion) grants: Vec<Grant>,
    /// Set if the last sign-in failed.
    pub(in crate::minion) error: Option<SignInError>,
}

impl SignInState {
    /// The grant of the last sign-in that succeeded.
    pub(in crate::minion) fn grant(&self) -> Option<&Grant> {
        self.grants.last()
    }

    fn add(&mut self, grant: Grant) {
        self.grants.retain(|old| old.accepted.publish_key() != grant.accepted.publish_key());
        if self.grants.len() >= MAX_PUBLISH_KEYS {
            self.grants.remove(0);
        }
        self.grants.push(grant);
    }

    /// The outcome of the last sign-in, if more than `ended` have ended.
    fn outcome_after(&self, ended: u64) -> Option<Result<Grant, SignInError>> {
        let outcome = self.error.clone().map(Err).or_else(|| self.grant().cloned().map(Ok));
        outcome.filter(|_| self.ended > ended)
    }
}

impl Channel {
    pub(super) fn new(profile: &Arc<Profile>, master: MasterAddress) -> Self {
        Self {
            profile: Arc::clone(profile),
            client: profile.request_client(&master),
            master,
            proves_id: AtomicBool::default(),
            sign_ins: watch::Sender::default(),
            signing_in: Mutex::default(),
        }
    }

    pub(in crate::minion) fn grant(&self) -> Option<Grant> {
        self.sign_ins.borrow().grant().cloned()
    }

    /// The receiver is notified each time that a sign-in ends.
    pub(in crate::minion) fn sign_ins(&self) -> watch::Receiver<SignInState> {
        self.sign_ins.subscribe()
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
        let sign_ins = &self.sign_ins;
        let ended = sign_ins.borrow().ended;
        let _guard = self.signing_in.lock().await;
        if let Some(outcome) = sign_ins.borrow().outcome_after(ended) {
            return outcome;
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
            if let Ok(grant) = &outcome {
                sign_ins.add(grant.clone());
            }
        });
        crate::minion::metrics::signed_in(outcome.as_ref().err().map(SignInError::kind));
        self.profile.events.emit(match &outcome {
            Ok(_) => {
                debug!(minion = %self.profile.config.id, master = %self.master, "signed in");
                MinionEvent::SignedIn { master: self.master.clone() }
            }
            Err(error) => MinionEvent::SignInFailed(error.clone()),
        });
        outcome
    }

    /// Whether anything answers on the master's request port. It costs neither side any RSA.
    pub(in crate::minion) async fn is_answering(&self) -> bool {
        let mut ping = Envelope::new(Load::Clear(Map::new().with("cmd", "ping")));
        ping.version = self.grant().map(|grant| grant.accepted.protocol());
        let Ok(ping) = ping.pack() else { return false };
        self.client.request_ahead(ping, self.profile.config.auth_timeout).await.is_ok()
    }

    async fn present_key(&self) -> Result<Accepted, SignInError> {
        let (profile, master) = (&self.profile, &self.master);
        let own = self.grant().map(|grant| grant.accepted.master_key().clone());
        let rules = profile.trusted_keys.rules(own.as_ref()).await;
        let (request, attempt) = Attempt::start(&profile.credentials(), &rules)
            .map_err(|error| SignInError::new(master, SignInErrorKind::Local, error))?;
        let reply = self.client.request_ahead(request, profile.config.auth_timeout).await;
        let reply = reply.map_err(|e| SignInError::new(master, SignInErrorKind::Unreachable, e))?;
        match profile.with_rsa(reply.len(), move || attempt.finish(&reply)).await {
            Ok(Outcome::Accepted(accepted)) => {
                profile.trusted_keys.adopt(master, own.as_ref(), accepted.master_key()).await?;
                Ok(accepted)
            }
            Ok(Outcome::Refused { refusal, .. }) => Err(SignInError::refused(master, refusal)),
            Err(error) => {
                use sign_in::Error::{ForgedRefusal, KeyChanged};
                if matches!(error, KeyChanged { .. } | ForgedRefusal(_)) {
                    profile.trusted_keys.reload().await;
                }
                self.client.retire_links();
                Err(SignInError::unverified(master, error))
            }
        }
    }
}
