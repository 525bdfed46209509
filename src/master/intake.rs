//! Applying a return: it is stored, announced once, and forwarded. Only then is it acknowledged.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{join, maybe_done};
use hashlink::LruCache;
use salt_transport::Backoff;
use salt_transport::lock::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::context::Context;
use super::minions::{MinionEntry, Registry, Stage};
use super::roll_call::RollCall;
use super::{MasterEvent, Returned};
use crate::Failure;
use crate::jobs::{Followers, is_roll_call};
use crate::runtime::hook::{self, Hook};

/// Listeners expect to find a return in the job cache, so they wait for the store. If that takes
/// longer than this, `salt` would give the minion up, and the return is announced meanwhile.
const ANNOUNCE_WITHIN: Duration = Duration::from_secs(5);
/// How long a failing hook is retried while the minion waits. A stock minion has given up by then.
const RETRY_FOR: Duration = Duration::from_mins(2);
/// A hook that takes longer than this is cut off, so that it cannot hold its requests for ever.
const HOOK_TIMEOUT: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How many returns are remembered for minions below syndics and for resources, all together.
const MAX_REMEMBERED: usize = 100_000;

type InProgress = Mutex<HashMap<u64, Weak<Pending>>>;

pub(super) struct Intake {
    pub(super) followers: Followers,
    context: Arc<Context>,
    minions: Arc<Registry>,
    roll_call: Arc<RollCall>,
    /// By digest, so that a repeat waits for the first copy and shares its work.
    in_progress: Arc<InProgress>,
    /// The recent returns that belong to no minion's entry.
    remembered: Mutex<LruCache<u64, Stage>>,
    next_stamp: AtomicU64,
}

/// A return that has yet to be stored, announced or forwarded.
pub(super) struct Pending {
    pub(super) returned: Arc<Returned>,
    #[cfg(feature = "nats")]
    pub(super) is_reported: bool,
    /// Tells apart the returns that have no jid of their own.
    #[cfg(feature = "nats")]
    pub(super) stamp: u64,
    /// Whether it came in through another member of the cluster.
    is_relayed: bool,
    /// Set once the backplane has the return.
    pub(super) submitted: OnceCell<()>,
    digest: u64,
    /// The entry that remembers the return.
    sender: Option<Arc<MinionEntry>>,
    progress: tokio::sync::Mutex<Progress>,
    in_progress: Arc<InProgress>,
}

/// What a cluster knows of a return that has been tracked before, on this master or another.
#[derive(Clone, Copy)]
pub(super) struct Logged {
    pub(super) stamp: u64,
    pub(super) is_relayed: bool,
}

/// The lists hold the indices of the hooks that have succeeded, which are not called again.
#[derive(Default)]
struct Progress {
    stored: Vec<usize>,
    is_announced: bool,
    forwarded: Vec<usize>,
}

impl Intake {
    pub(super) fn new(
        context: Arc<Context>,
        minions: Arc<Registry>,
        roll_call: Arc<RollCall>,
    ) -> Self {
        Self {
            followers: Followers::default(),
            // Random, so that the members of a cluster do not use the same stamps.
            next_stamp: AtomicU64::new(context.hasher.hash_one(())),
            context,
            minions,
            roll_call,
            in_progress: Arc::default(),
            remembered: LruCache::new(MAX_REMEMBERED).into(),
        }
    }

    /// What is left to do for a return. `None` if it repeats one that has been dealt with.
    pub(super) fn track(
        &self,
        returned: Returned,
        is_reported: bool,
        logged: Option<Logged>,
    ) -> Option<Arc<Pending>> {
        let Returned { minion, result, .. } = &returned;
        let new_stamp = || self.next_stamp.fetch_add(1, Ordering::Relaxed);
        let stamp =
            if result.is_uncached() { logged.map_or_else(new_stamp, |it| it.stamp) } else { 0 };
        let digest = self.context.hasher.hash_one((minion, &result.jid, is_reported, stamp));
        let sender = (!is_reported).then(|| self.minions.accepted(minion.as_str())).flatten();

        let mut in_progress = self.in_progress.lock();
        if let Some(pending) = in_progress.get(&digest).and_then(Weak::upgrade) {
            return Some(pending);
        }
        let stage = match &sender {
            Some(sender) => sender.state().returns.get(digest),
            None => self.remembered.lock().get(&digest).copied(),
        };
        if stage == Some(Stage::Done) {
            return None;
        }
        let pending = Arc::new(Pending {
            returned: Arc::new(returned),
            #[cfg(feature = "nats")]
            is_reported,
            #[cfg(feature = "nats")]
            stamp,
            is_relayed: logged.is_some_and(|it| it.is_relayed),
            submitted: OnceCell::new(),
            digest,
            sender,
            progress: Progress { is_announced: stage.is_some(), ..Progress::default() }.into(),
            in_progress: Arc::clone(&self.in_progress),
        });
        in_progress.insert(digest, Arc::downgrade(&pending));
        Some(pending)
    }

    /// Outwaits a short failure of a store, since a stock minion would drop the return.
    pub(super) async fn apply_with_retries(&self, pending: &Pending) -> Result<(), Failure> {
        let (began, mut backoff) = (Instant::now(), Backoff::new(FIRST_RETRY, LONGEST_RETRY));
        let mut outcome = self.apply(pending, true).await;
        if let Err(error) = &outcome {
            warn!(%error, "cannot store a return yet, so the minion waits");
        }
        while outcome.is_err() && began.elapsed() < RETRY_FOR {
            let pause = sleep(backoff.next_delay());
            let Some(()) = self.context.closing.run_until_cancelled(pause).await else { break };
            outcome = self.apply(pending, true).await;
        }
        outcome
    }

    /// Makes one attempt at each step that has yet to succeed. A failing step does not hold up the
    /// others. A return that is not `is_live` is too old to be announced, and is only stored.
    pub(super) async fn apply(&self, pending: &Pending, is_live: bool) -> Result<(), Failure> {
        let (hooks, returned) = (self.context.hooks()?, &pending.returned);
        let is_roll_call = is_roll_call(&returned.result.jid);
        // A return shows that the proven link is alive, or has already made a namesake known to the
        // member that took it. The other members may not know yet, so they wait for the roll call.
        let settles_doubt = is_roll_call || !(returned.unprompted || pending.is_relayed);
        if let Some(sender) = pending.sender.as_ref().filter(|_| is_live && settles_doubt) {
            sender.state().daemons.is_in_doubt = false;
        }
        if is_roll_call {
            if is_live && pending.sender.is_some() {
                self.roll_call.answered(&returned.minion, &returned.result.jid);
            }
            return Ok(());
        }
        let progress = timeout(RETRY_FOR, pending.progress.lock()).await;
        let mut progress =
            progress.map_err(|_| "an earlier copy of the return is still waiting")?;
        let Progress { stored, is_announced, forwarded } = &mut *progress;
        let mut storing = pin!(maybe_done(call_remaining(&hooks.store_returns, stored, returned)));
        if is_live && !*is_announced {
            let _ = timeout(ANNOUNCE_WITHIN, storing.as_mut()).await;
            // Ahead of any wait for a subscriber, which would make the minion look silent.
            self.followers.deliver(returned);
            let announcing = async {
                let _guard = self.context.events.capacity().await;
                self.announce(pending);
                *is_announced = true;
            };
            join(storing.as_mut(), announcing).await;
        }
        storing.as_mut().await;
        let stored = storing.take_output().unwrap_or(Ok(()));
        if !*is_announced {
            return stored;
        }
        stored.and(call_remaining(&hooks.forward_returns, forwarded, returned).await)?;
        self.remember(pending, Stage::Done);
        Ok(())
    }

    fn announce(&self, pending: &Pending) {
        let returned = &pending.returned;
        debug!(jid = %returned.result.jid, minion = %returned.minion, "took a return");
        self.remember(pending, Stage::Announced);
        let event = MasterEvent::Returned(Arc::clone(returned));
        self.context.events.deliver(event, returned.weight(), pending.is_relayed);
    }

    fn remember(&self, pending: &Pending, stage: Stage) {
        match &pending.sender {
            Some(sender) => sender.state().returns.set(pending.digest, stage),
            None => _ = self.remembered.lock().insert(pending.digest, stage),
        }
    }
}

/// Calls each hook that has yet to succeed, and gives the first failure.
async fn call_remaining(
    hooks: &[Hook<Arc<Returned>, ()>],
    succeeded: &mut Vec<usize>,
    returned: &Arc<Returned>,
) -> Result<(), Failure> {
    let mut outcome = Ok(());
    for (index, hook) in hooks.iter().enumerate() {
        if !succeeded.contains(&index) {
            let called = timeout(HOOK_TIMEOUT, hook::call(hook, Arc::clone(returned))).await;
            let cut_off = |_| Err(format!("a service held a return for {HOOK_TIMEOUT:?}").into());
            match called.unwrap_or_else(cut_off) {
                Ok(()) => succeeded.push(index),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
    }
    outcome
}

impl Drop for Pending {
    fn drop(&mut self) {
        let mut in_progress = self.in_progress.lock();
        // A repeat may have taken the slot since the last reference to this one went.
        if in_progress.get(&self.digest).is_some_and(|slot| slot.strong_count() == 0) {
            in_progress.remove(&self.digest);
        }
    }
}
