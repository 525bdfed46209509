//! Finding out whether a daemon without a proof runs under the id of one that gives a proof.
//!
//! While that may be so, the id's jobs also go to anonymous subscribers. A roll call ends that.

mod file;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use salt_proto::MinionId;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::core::Core;
use super::minions::MinionEntry;

/// Doubts that arise within this time share one roll call.
const BETWEEN_DOUBTS: Duration = Duration::from_millis(100);
/// After an outage, a stock minion may take 11 seconds longer to reconnect than ours.
const RECONNECT_TIME: Duration = Duration::from_secs(15);
/// Long enough for a stock minion on a busy host to sign in, and then answer.
const ANSWER_TIME: Duration = Duration::from_secs(45);
/// How long after it has answered a namesake is called again, to see whether it has been stopped.
const CALL_AGAIN_AFTER: Duration = Duration::from_hours(1);

/// Recalls the namesakes of the master's last run, and keeps watch until it closes.
pub(super) async fn start(core: &Arc<Core>) {
    let (context, minions) = (&core.node.context, &core.node.minions);
    // Such a master sends every job to anonymous subscribers anyway.
    if context.config.order_masters {
        return;
    }
    if let Some(cachedir) = &context.config.cachedir {
        let file = file::NamesakeFile::new(cachedir, context.pool.clone());
        minions.recall_namesakes(file.load().await);
        context.spawn_until_closing(file.follow(minions.contested.subscribe()));
    }
    context.spawn_until_closing(settle_doubts(Arc::clone(core)));
    context.spawn_until_closing(call_namesakes(Arc::clone(core)));
}

/// Pings the proven links of the minions in doubt. An answer shows that the link is alive.
async fn settle_doubts(core: Arc<Core>) {
    let doubted = &core.node.minions.doubted;
    let mut changes = doubted.subscribe();
    while changes.wait_for(|ids| !ids.is_empty()).await.is_ok() {
        call(&core, doubted.send_replace(BTreeSet::new()).into_iter().collect()).await;
        sleep(BETWEEN_DOUBTS).await;
    }
}

/// Pings the contested ids on every link, and rules out the namesakes that stay silent.
async fn call_namesakes(core: Arc<Core>) {
    let minions = &core.node.minions;
    let (mut contested, mut answered) = (minions.contested.subscribe(), HashMap::new());
    while let Ok(ids) = contested.wait_for(|ids| !ids.is_empty()).await.map(|ids| ids.clone()) {
        answered.retain(|_, at: &mut Instant| at.elapsed() < CALL_AGAIN_AFTER);
        let due = ids.iter().filter(|id| !answered.contains_key(*id));
        let mut due: Vec<_> = due.filter_map(|id| Contest::of(&core, id)).collect();
        sleep(RECONNECT_TIME).await;
        due.retain(Contest::is_undisturbed);
        let earlier: Vec<_> = due.iter().map(|it| it.entry.state().daemons.namesake).collect();
        if due.is_empty() || !call(&core, due.iter().map(|it| it.entry.id.clone()).collect()).await
        {
            continue;
        }
        sleep(ANSWER_TIME).await;
        for (contest, earlier) in due.iter().zip(earlier) {
            if contest.is_undisturbed() && !minions.rule_out(&contest.entry, earlier) {
                let minion = &contest.entry.id;
                warn!(%minion, "two daemons run under this id, so its jobs are not kept private");
                answered.insert(minion.clone(), Instant::now());
            }
        }
    }
}

/// A contested id whose proven link ends at this master. In a cluster, that member does the calling.
struct Contest {
    entry: Arc<MinionEntry>,
    proofs: u32,
}

impl Contest {
    fn of(core: &Core, id: &MinionId) -> Option<Self> {
        let entry = core.accepted(id.as_str())?;
        let proofs = entry.state().daemons.proofs;
        Some(Self { entry, proofs }).filter(Self::is_undisturbed)
    }

    /// Whether it is still contested, and on the same link. An outage that ended that link may also
    /// have kept the namesake from answering.
    fn is_undisturbed(&self) -> bool {
        let state = self.entry.state();
        state.links > 0
            && state.has_proven_link()
            && state.daemons.proofs == self.proofs
            && !state.daemons.is_alone()
    }
}

/// Whether the roll call went out.
async fn call(core: &Core, minions: Vec<MinionId>) -> bool {
    let sent = core.send_roll_call(core.node.jids.next_roll_call(), minions).await;
    sent.inspect_err(|error| debug!(%error, "cannot ping the ids that may be shared")).is_ok()
}
