//! Decides what becomes of the key in a sign-in.

mod case;
mod hook;
mod minion_limit;
mod rules;

use std::sync::Arc;

use salt_crypto::PublicKey;
use salt_proto::{Map, MinionId};

pub(crate) use self::case::Admission;
use self::case::{Attempt, Quota};
pub(crate) use self::hook::AcceptHook;
pub use self::hook::{Applicant, Verdict};
use self::minion_limit::MinionLimit;
use self::rules::{Decision, Rules};
use super::{KeyError, KeyRecord, KeyState, Keys};
use crate::config::MasterConfig;
use crate::runtime::pool::{Class, Pool};

/// A master's acceptance policy over its keys.
pub(crate) struct Gate {
    keys: Keys,
    rules: Arc<Rules>,
    hook: Option<AcceptHook>,
    limit: Option<MinionLimit>,
    quota: Arc<Quota>,
    pool: Pool,
}

impl Gate {
    pub(crate) fn new(
        keys: Keys,
        config: &MasterConfig,
        hook: Option<AcceptHook>,
        pool: Pool,
    ) -> Self {
        Self {
            rules: Arc::new(Rules::new(config)),
            hook,
            limit: config.max_minions.map(MinionLimit::new),
            quota: Arc::new(Quota::new(keys.clone(), config.max_pending_keys)),
            keys,
            pool,
        }
    }

    /// An accepted key is answered from memory without waiting. If the future is dropped, a write
    /// that has begun completes.
    pub(crate) async fn admit(&self, id: &MinionId, key: &PublicKey, grains: &Map) -> Admission {
        let limit = self.limit.as_ref();
        match self.decide(id, key, grains).await.unwrap_or_else(Admission::Failed) {
            Admission::Accepted if limit.is_some_and(|limit| !limit.try_add(id, &self.keys)) => {
                Admission::Full("max_minions")
            }
            admission => admission,
        }
    }

    /// Stops counting a minion toward `max_minions`, once it is known to have left.
    pub(crate) fn release(&self, id: &str) {
        if let Some(limit) = &self.limit {
            limit.remove(id);
        }
    }

    async fn decide(
        &self,
        id: &MinionId,
        key: &PublicKey,
        grains: &Map,
    ) -> Result<Admission, KeyError> {
        let entry = self.keys.ledger.entry(id.as_str());
        let decision = match &entry.main {
            Some(held) if held.state() != KeyState::Pending => Decision::Undecided,
            _ if self
                .limit
                .as_ref()
                .is_some_and(|limit| !limit.has_capacity_for(id, &self.keys)) =>
            {
                return Ok(Admission::Full("max_minions"));
            }
            // A key that differs from the pending one is denied anyway, so the hook is not asked.
            Some(held) if held.key() != Some(key) => self.apply_rules(id, grains).await,
            _ => match self.apply_rules(id, grains).await {
                Decision::Undecided => self.ask_hook(id, key, grains).await,
                decision => decision,
            },
        };
        let presented = KeyRecord::new(id.clone(), KeyState::Pending, key.clone());
        let attempt = Attempt {
            presented,
            decision,
            quota: Arc::clone(&self.quota),
            pool: self.pool.clone(),
        };
        match attempt.plan(&entry) {
            // A damaged key goes on to `edit`, which reads it again in case it has been repaired.
            (admission, None) if !matches!(admission, Admission::Failed(_)) => Ok(admission),
            _ => self.keys.ledger.edit(id, |edit| attempt.commit(edit)).await,
        }
    }

    async fn apply_rules(&self, id: &MinionId, grains: &Map) -> Decision {
        if !self.rules.reads_files() {
            return self.rules.apply(id, grains);
        }
        let (rules, id, grains) = (Arc::clone(&self.rules), id.clone(), grains.clone());
        // Anyone can cause this work, so it queues with the other work of sign-ins.
        self.pool.run(Class::SignIn, move || rules.apply(&id, &grains)).await
    }

    async fn ask_hook(&self, id: &MinionId, key: &PublicKey, grains: &Map) -> Decision {
        const BY: &str = "the acceptance hook";
        let Some(hook) = &self.hook else { return Decision::Undecided };
        let applicant = Applicant { id: id.clone(), key: key.clone(), grains: grains.clone() };
        match hook.ask(applicant).await {
            Verdict::Accept => Decision::Accept { by: BY, autosign_entry: None },
            Verdict::Reject => Decision::Reject { by: BY },
            Verdict::Pending => Decision::Undecided,
        }
    }
}
