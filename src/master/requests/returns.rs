//! Taking in returns, each one once.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::commands::JobReturn;
use salt_proto::{Excerpt, MinionId, Value};
use tokio::time::Instant;

use crate::Failure;
use crate::master::minions::registry::MinionEntry;
use crate::master::requests::router::REFUSED;
use crate::master::{MasterEvent, Request, Returned, Shared};

/// The jid with which a minion asks the master to give its job an id.
const UNPROMPTED: &str = "req";
/// How long a return is recognised if it comes again. Minions give up sooner.
const REMEMBER_FOR: Duration = Duration::from_secs(15 * 60);
/// How many of one minion's returns are remembered within that time.
const REMEMBER_AT_MOST: usize = 1024;

pub(crate) async fn receive(request: Request<JobReturn>) -> Result<Value, Failure> {
    let Request { origin, body: mut result } = request;
    let (shared, sender) = (&origin.master.shared, &origin.member);
    let minion = match result.fields.remove("resource_id").filter(|id| !id.is_nil()) {
        None => sender.id.clone(),
        Some(name) => {
            match MinionId::try_from(&name).ok().filter(|id| shared.manages(&sender.id, id)) {
                Some(resource) => resource,
                None => {
                    let resource = Excerpt::of(name.to_string());
                    tracing::warn!(%resource, "refused a return: the minion does not manage this resource");
                    return Ok(REFUSED);
                }
            }
        }
    };
    let unprompted = result.jid == UNPROMPTED;
    if unprompted {
        result.jid = shared.jids.next();
    }
    let returned = Returned { minion, result, unprompted };
    if !sender.state().returns.contains(shared.digest_of(&returned)) {
        shared.take_return(returned, origin.size, Some(sender)).await?;
    }
    Ok(Value::Nil)
}

impl Shared {
    /// Stores a return, then announces it. Without a `sender` it comes on a syndic's word.
    pub(crate) async fn take_return(
        &self,
        returned: Returned,
        size: usize,
        sender: Option<&MinionEntry>,
    ) -> Result<(), Failure> {
        if let Some(cluster) = &self.cluster {
            // Boxed, so that a single master's task stays small.
            return Box::pin(cluster.send_return(returned, size, sender.is_none())).await;
        }
        let returned = Arc::new(returned);
        for store in &self.running()?.hooks.store_returns {
            store(Arc::clone(&returned)).await?;
        }
        if sender.is_none_or(|sender| self.is_first_from(sender, &returned)) {
            let _guard = self.events.capacity().await;
            self.announce_return(Arc::clone(&returned));
        }
        for forward in &self.running()?.hooks.forward_returns {
            forward(Arc::clone(&returned)).await?;
        }
        Ok(())
    }

    pub(crate) fn is_first_from(&self, sender: &MinionEntry, returned: &Returned) -> bool {
        returned.result.is_uncached() || sender.state().returns.insert(self.digest_of(returned))
    }

    /// A minion returns a job once for itself, and once for each of its resources.
    fn digest_of(&self, returned: &Returned) -> u64 {
        self.hasher.hash_one((&returned.minion, &returned.result.jid))
    }

    pub(crate) fn announce_return(&self, returned: Arc<Returned>) {
        tracing::debug!(jid = %returned.result.jid, minion = %returned.minion, "took a return");
        self.followers.deliver(&returned);
        let size = returned.weight();
        self.events.emit_sized(MasterEvent::Returned(returned), size);
    }
}

/// The jobs that one minion has lately returned, as keyed hashes of their ids.
#[derive(Debug, Default)]
pub(crate) struct RecentReturns(VecDeque<(u64, Instant)>);

impl RecentReturns {
    fn contains(&self, digest: u64) -> bool {
        self.0.iter().any(|(known, _)| *known == digest)
    }

    pub(crate) fn insert(&mut self, digest: u64) -> bool {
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
