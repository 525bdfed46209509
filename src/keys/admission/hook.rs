//! The application's hook, which decides on the keys that no rule has decided on.

use std::fmt;
use std::time::Duration;

use salt_crypto::PublicKey;
use salt_proto::{Map, MinionId};
use tokio::sync::Semaphore;
use tracing::warn;

use crate::Failure;
use crate::keys::store::with_time_limit;
use crate::runtime::hook::{Hook, hook};

/// A minion's usual pause between sign-ins. By then it has given up on this answer.
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// Anyone who reaches the port can cause a call. Beyond this many concurrent calls, a key stays
/// pending until its minion's next sign-in.
const MAX_HOOK_CALLS: usize = 64;

/// A minion that asks to have its key accepted.
///
/// Nothing here is proven: anyone can send any id, key and grains. Compare the key with one that
/// you know, or treat a grain as a password.
#[derive(Clone)]
pub struct Applicant {
    pub(super) id: MinionId,
    pub(super) key: PublicKey,
    pub(super) grains: Map,
}

impl Applicant {
    /// The id that it claims.
    pub fn id(&self) -> &MinionId {
        &self.id
    }

    /// The key that it shows.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// The grains that its `autosign_grains` setting names.
    pub fn grains(&self) -> &Map {
        &self.grains
    }
}

/// Leaves out the grains, which may be passwords.
impl fmt::Debug for Applicant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Applicant");
        debug.field("id", &self.id).field("key", &self.key).finish_non_exhaustive()
    }
}

/// What to do with an [`Applicant`]'s key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Accept it.
    Accept,
    /// Reject it. The id is refused until its key is deleted or accepted.
    Reject,
    /// Leave it pending. The question comes again at the minion's next sign-in.
    Pending,
}

pub(crate) struct AcceptHook {
    ask: Hook<Applicant, Verdict>,
    calls: Semaphore,
}

impl AcceptHook {
    pub(crate) fn new<F, Fut>(decide: F) -> Self
    where
        F: FnOnce(Applicant) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Verdict, Failure>> + Send + 'static,
    {
        Self { ask: hook(decide), calls: Semaphore::new(MAX_HOOK_CALLS) }
    }

    pub(super) async fn ask(&self, applicant: Applicant) -> Verdict {
        let id = applicant.id.clone();
        let outcome = match self.calls.try_acquire() {
            Ok(_permit) => {
                with_time_limit(HOOK_TIMEOUT, async { (self.ask)(applicant).await }).await
            }
            Err(_) => Err(format!("{MAX_HOOK_CALLS} calls are under way").into()),
        };
        outcome.unwrap_or_else(|failure| {
            warn!("the key of minion {id} stays pending, as the acceptance hook failed: {failure}");
            Verdict::Pending
        })
    }
}
