//! How a stock minion treats a job for its resources.

use std::collections::{HashMap, HashSet};

use salt_proto::{Calls, Target};

use super::Resources;
use crate::jobs::{PublishError, Selection};

/// A minion runs these functions only for itself, whatever the target.
const NOT_FOR_RESOURCES: [&str; 11] = [
    "saltutil.find_job",
    "saltutil.is_running",
    "saltutil.kill_job",
    "saltutil.refresh_grains",
    "saltutil.running",
    "saltutil.signal_job",
    "saltutil.sync_all",
    "saltutil.sync_grains",
    "saltutil.sync_modules",
    "saltutil.term_job",
    "sys.reload_modules",
];
/// If a list names one of its resources, a minion runs these for itself as well, and does not say so.
const ALSO_FOR_THE_HOST: [&str; 5] =
    ["state.apply", "state.highstate", "state.single", "state.sls", "state.sls_id"];

impl Resources {
    /// Leaves out the resources that would not run a job, and gives the target to send it with.
    ///
    /// Access rules and batches turn any target into a list, which must not make a minion run a
    /// state that was meant, or allowed, only for its resources.
    pub(crate) fn fit_job(
        &self,
        target: Target,
        calls: &Calls,
        selection: &mut Selection,
    ) -> Result<Target, PublishError> {
        let function = match calls {
            Calls::One(call) if !NOT_FOR_RESOURCES.contains(&&*call.function) => &*call.function,
            _ => {
                selection.matched.retain(|id| self.hosts_of(id.as_str()).is_empty());
                return Ok(target);
            }
        };
        if target.listed().is_none() || !ALSO_FOR_THE_HOST.contains(&function) {
            return Ok(target);
        }
        let (mut by_host, mut minions) = (HashMap::<_, HashSet<_>>::new(), HashSet::new());
        for id in &selection.matched {
            let hosts = self.hosts_of(id.as_str());
            if hosts.is_empty() {
                minions.insert(id);
            }
            for host in hosts {
                by_host.entry(host).or_default().insert(id);
            }
        }
        if by_host.keys().all(|host| minions.contains(host)) {
            return Ok(target);
        }
        // A minion leaves itself out only if every term of the target is a `T@`.
        let mut terms = Vec::new();
        for (host, ids) in by_host {
            let record = self.registry.of(&host);
            let listed = record.resources.iter().filter(|resource| ids.contains(&resource.id));
            terms.extend(listed.map(|resource| format!("T@{}:{}", resource.kind, resource.id)));
        }
        let names_others = self.has_syndics && !selection.missing.is_empty();
        if !minions.is_empty() || names_others {
            let reason = format!(
                "`{function}` for a list of both minions and resources would also run on the \
                 minions that manage those resources; send it to each kind separately"
            );
            return Err(PublishError::Refused(reason.into()));
        }
        terms.sort_unstable();
        Ok(Target::compound(terms.join(" or ")))
    }
}
