//! Taking in returns, each one once.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::commands::{Ack, JobReturn};
use tokio::time::Instant;

use super::roster::Member;
use super::{MasterEvent, Request, Returned, Shared};
use crate::Failure;

/// The jid with which a minion asks the master to give its job an id.
const UNPROMPTED: &str = "req";
/// How long a return is recognised if it comes again. Minions give up sooner.
const REMEMBER_FOR: Duration = Duration::from_secs(15 * 60);
/// How many of one minion's returns are remembered within that time.
const REMEMBER_AT_MOST: usize = 1024;

pub(super) async fn receive(request: Request<JobReturn>) -> Result<Ack, Failure> {
    let Request { origin, body: mut result } = request;
    let (shared, minion) = (&origin.master.shared, &origin.member);
    let unprompted = result.jid == UNPROMPTED;
    if unprompted {
        result.jid = shared.jids.next();
    }
    if !minion.state().returns.contains(shared.hasher.hash_one(&result.jid)) {
        let returned = Returned { minion: minion.id.clone(), result, unprompted };
        shared.take_return(returned, origin.size, Some(minion)).await?;
    }
    Ok(Ack)
}

impl Shared {
    /// Stores a return, then announces it. Without a `sender` it comes on a syndic's word.
    pub(super) async fn take_return(
        &self,
        returned: Returned,
        size: usize,
        sender: Option<&Member>,
    ) -> Result<(), Failure> {
        if let Some(cluster) = &self.cluster {
            // Boxed, so that a single master's task stays small.
            return Box::pin(cluster.send_return(returned, size, sender.is_none())).await;
        }
        let returned = Arc::new(returned);
        for store in &self.running()?.hooks.store_returns {
            store(Arc::clone(&returned)).await?;
        }
        if sender.is_none_or(|sender| self.is_first_from(sender, &returned.result)) {
            self.announce_return(returned);
        }
        Ok(())
    }

    pub(super) fn is_first_from(&self, sender: &Member, result: &JobReturn) -> bool {
        result.is_uncached() || sender.state().returns.insert(self.hasher.hash_one(&result.jid))
    }

    pub(super) fn announce_return(&self, returned: Arc<Returned>) {
        tracing::debug!(jid = %returned.result.jid, minion = %returned.minion, "took a return");
        self.followers.deliver(&returned);
        let size = returned.weight();
        self.events.emit_sized(MasterEvent::Returned(returned), size);
    }
}

/// The jobs that one minion has lately returned, as keyed hashes of their ids.
#[derive(Debug, Default)]
pub(super) struct RecentReturns(VecDeque<(u64, Instant)>);

impl RecentReturns {
    fn contains(&self, digest: u64) -> bool {
        self.0.iter().any(|(known, _)| *known == digest)
    }

    pub(super) fn insert(&mut self, digest: u64) -> bool {
        if self.contains(digest) {
            return false;
        }
        let now = Instant::now();
        let expired = self.0.partition_point(|(_, at)| now - *at > REMEMBER_FOR);
        self.0.drain(..expired.max((self.0.len() + 1).saturating_sub(REMEMBER_AT_MOST)));
        self.0.push_back((digest, now));
        true
    }
}
