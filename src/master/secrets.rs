//! The master's secrets: how they rotate, and which minions were given each publish key.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use salt_crypto::{EpochSecret, KeyId, MasterIdentity, SymmetricKey};
use salt_proto::MinionId;
use salt_transport::lock::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::runtime::tasks::FOREVER;

/// How long the last epoch's session keys still work: longer than a request takes with all its
/// retries. After it a minion is told to sign in again, and resends.
const EPOCH_OVERLAP: Duration = Duration::from_mins(5);
/// For how many publish keys the holders are remembered. A cluster can rotate more than once before
/// all its members have reported theirs.
const MAX_KEYS: usize = 4;

/// The secrets at one moment. A single master stores only the key pair.
#[derive(Clone)]
pub(super) struct Secrets {
    pub(super) identity: MasterIdentity,
    pub(super) publish_key: SymmetricKey,
    /// A subscriber may have signed in just before a rotation, and say hello just after.
    pub(super) earlier_publish_key: Option<SymmetricKey>,
    pub(super) epoch: EpochSecret,
    pub(super) earlier_epoch: Option<EpochSecret>,
    pub(super) epoch_began: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rotation {
    PublishKey,
    /// Replaces the publish key and every session key.
    Epoch,
    /// Erases the last epoch, so that its session keys stop working.
    EndOverlap,
}

impl Secrets {
    pub(super) fn generate(identity: MasterIdentity) -> Self {
        Self {
            identity,
            publish_key: SymmetricKey::generate(),
            earlier_publish_key: None,
            epoch: EpochSecret::generate(),
            earlier_epoch: None,
            epoch_began: Instant::now(),
        }
    }

    pub(super) fn epochs(&self) -> impl Iterator<Item = &EpochSecret> {
        [&self.epoch].into_iter().chain(&self.earlier_epoch)
    }

    pub(super) fn hello_keys(&self) -> impl Iterator<Item = &SymmetricKey> {
        [&self.publish_key].into_iter().chain(&self.earlier_publish_key)
    }

    /// The secrets after a rotation. `None` if what `seen` held has been replaced already, so that
    /// asking twice, or on two members at once, rotates once.
    pub(super) fn rotated(&self, rotation: Rotation, seen: &Self) -> Option<Self> {
        let is_due = match rotation {
            Rotation::PublishKey => self.publish_key == seen.publish_key,
            Rotation::Epoch => self.epoch == seen.epoch,
            Rotation::EndOverlap => self.epoch == seen.epoch && self.earlier_epoch.is_some(),
        };
        is_due.then(|| self.after(rotation))
    }

    pub(super) fn after(&self, rotation: Rotation) -> Self {
        let (identity, earlier_publish_key) =
            (self.identity.clone(), Some(self.publish_key.clone()));
        match rotation {
            Rotation::PublishKey => {
                Self { publish_key: SymmetricKey::generate(), earlier_publish_key, ..self.clone() }
            }
            Rotation::Epoch => {
                let earlier_epoch = Some(self.epoch.clone());
                Self { earlier_publish_key, earlier_epoch, ..Self::generate(identity) }
            }
            Rotation::EndOverlap => Self { earlier_epoch: None, ..self.clone() },
        }
    }

    /// The next rotation on the schedule, and when it is due. `lifetime` is `publish_session`.
    pub(super) fn next_rotation(&self, lifetime: Option<Duration>) -> (Instant, Rotation) {
        let lifetime = lifetime.unwrap_or(FOREVER).min(FOREVER);
        if self.earlier_epoch.is_some() && EPOCH_OVERLAP < lifetime {
            (self.epoch_began + EPOCH_OVERLAP, Rotation::EndOverlap)
        } else {
            (self.epoch_began + lifetime, Rotation::Epoch)
        }
    }
}

/// The secrets in force.
pub(super) struct Vault {
    secrets: watch::Sender<Arc<Secrets>>,
    /// Oldest key first. It is locked while the secrets are handed out or replaced.
    holders: Mutex<VecDeque<Holders>>,
}

/// The minions that signed in under one publish key. No other can have run a job sealed with it.
struct Holders {
    key: KeyId,
    minions: HashSet<MinionId>,
    /// False if a master may have handed the key out without this one learning of it.
    is_complete: bool,
    /// Those that signed in here, and that the rest of a cluster has yet to hear of.
    unreported: Vec<MinionId>,
}

impl Vault {
    pub(super) fn new(secrets: Secrets) -> Self {
        let mut holders = VecDeque::new();
        holders_of(&mut holders, secrets.publish_key.id()).is_complete = true;
        Self { secrets: watch::Sender::new(Arc::new(secrets)), holders: holders.into() }
    }

    pub(super) fn secrets(&self) -> Arc<Secrets> {
        Arc::clone(&self.secrets.borrow())
    }

    pub(super) fn changes(&self) -> watch::Receiver<Arc<Secrets>> {
        self.secrets.subscribe()
    }

    /// The secrets for a sign-in. From now on the minion counts as holding the publish key.
    pub(super) fn hand_out(&self, minion: &MinionId) -> Arc<Secrets> {
        let mut all = self.holders.lock();
        let secrets = self.secrets();
        let holders = holders_of(&mut all, secrets.publish_key.id());
        if holders.minions.insert(minion.clone()) {
            holders.unreported.push(minion.clone());
        }
        secrets
    }

    /// Replace a publish key only through the publisher, which keeps jobs and keys in order.
    pub(super) fn install(&self, secrets: Secrets) {
        let mut all = self.holders.lock();
        if secrets.publish_key != self.secrets().publish_key {
            holders_of(&mut all, secrets.publish_key.id()).is_complete = true;
        }
        self.secrets.send_replace(Arc::new(secrets));
    }

    /// Whoever gets a revoked id next must not be sent the jobs of its last holder.
    pub(super) fn exclude_from_resends(&self, minion: &MinionId) {
        for holders in self.holders.lock().iter_mut() {
            holders.minions.insert(minion.clone());
        }
    }

    /// Those of `minions` that never signed in under a key. `None` if that is not known for sure.
    pub(super) fn never_held(&self, key: KeyId, minions: &[MinionId]) -> Option<Vec<MinionId>> {
        let all = self.holders.lock();
        let holders = all.iter().find(|holders| holders.key == key && holders.is_complete)?;
        Some(minions.iter().filter(|id| !holders.minions.contains(*id)).cloned().collect())
    }

    /// Whether the minion has signed in under an earlier publish key, and not under this one.
    pub(super) fn holds_only_earlier(&self, key: KeyId, minion: &MinionId) -> bool {
        let all = self.holders.lock();
        let latest = all.iter().rev().find(|holders| holders.minions.contains(minion));
        latest.is_some_and(|holders| holders.key != key)
    }
}

/// The members of a cluster tell each other whom they gave a key.
#[cfg(feature = "nats")]
impl Vault {
    /// The key in force, and the holders that are new since the last call.
    pub(super) fn take_unreported(&self) -> (KeyId, Vec<(KeyId, Vec<MinionId>)>) {
        let mut all = self.holders.lock();
        let with_new = all.iter_mut().filter(|holders| !holders.unreported.is_empty());
        let new = with_new.map(|it| (it.key, std::mem::take(&mut it.unreported)));
        (self.secrets().publish_key.id(), new.collect())
    }

    /// Whether `key` replaced `earlier`, at once or through others.
    pub(super) fn is_later(&self, key: KeyId, earlier: KeyId) -> bool {
        let all = self.holders.lock();
        let position = |key| all.iter().position(|holders| holders.key == key);
        position(key) > position(earlier)
    }

    pub(super) fn add_holders(&self, key: KeyId, minions: Vec<MinionId>) {
        holders_of(&mut self.holders.lock(), key).minions.extend(minions);
    }

    /// Notes that some holders of the keys so far may never be reported.
    pub(super) fn doubt_holders(&self) {
        self.holders.lock().iter_mut().for_each(|holders| holders.is_complete = false);
    }
}

fn holders_of(all: &mut VecDeque<Holders>, key: KeyId) -> &mut Holders {
    let at = all.iter().position(|holders| holders.key == key).unwrap_or_else(|| {
        if all.len() >= MAX_KEYS {
            all.pop_front();
        }
        let (minions, unreported) = Default::default();
        all.push_back(Holders { key, minions, is_complete: false, unreported });
        all.len() - 1
    });
    &mut all[at]
}
