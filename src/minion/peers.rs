//! Reaching other minions through the master: the mine, and peer jobs.

use std::collections::BTreeMap;
use std::time::Duration;

use salt_proto::commands::{
    GetPeerReturns, MineEntry, MineGet, MineUpdate, PeerPublish, PeerReturn,
};
use salt_proto::{Arguments, Command, MinionId, Target};
use salt_transport::Backoff;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until};

use super::{CallError, CallErrorKind, Session};
use crate::runtime::tasks::after;

/// The pauses between asking for a peer job's returns. Stock minions ask every 300 ms.
const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_millis(500);

impl Session {
    /// Leaves a value in this minion's mine, under a function's name.
    ///
    /// If the future is dropped, the value may still be stored.
    pub async fn mine_send(&self, function: &str, entry: MineEntry) -> Result<(), CallError> {
        match self.call(MineUpdate::new(function, entry)).await? {
            true => Ok(()),
            false => Err(self.error(
                MineUpdate::NAME,
                CallErrorKind::Failed,
                "the master did not store it",
            )),
        }
    }

    /// The values that the minions of a target have left under a function's name, as far as this
    /// minion may read them. Dropping the future changes nothing.
    ///
    /// So that no minion can fail the call for all, a value that is not a `T` is left out, with a
    /// warning. It is an error only if no value is one.
    pub async fn mine_get<T: DeserializeOwned>(
        &self,
        target: &Target,
        function: &str,
    ) -> Result<BTreeMap<MinionId, T>, CallError> {
        let (mut values, mut type_error) = (BTreeMap::new(), None);
        for (id, value) in self.call(MineGet::new(target, function)).await? {
            // A stock master admits ids that nobody can target.
            let Ok(owner) = id.decode::<MinionId>() else { continue };
            match value.decode() {
                Ok(value) => _ = values.insert(owner, value),
                Err(error) => {
                    tracing::warn!(%owner, function, "left out a value of the mine that has the wrong type");
                    type_error = Some(error);
                }
            }
        }
        match type_error.filter(|_| values.is_empty()) {
            Some(error) => Err(self.error(MineGet::NAME, CallErrorKind::UnexpectedReply, error)),
            None => Ok(values),
        }
    }

    /// Runs a function on other minions, as the master's `peer` rules allow, and waits up to
    /// `timeout` for their returns. A minion that gave none has `None`.
    ///
    /// If the future is dropped, the job may still run.
    pub async fn peer_call(
        &self,
        target: &Target,
        function: &str,
        arguments: &Arguments,
        timeout: Duration,
    ) -> Result<BTreeMap<MinionId, Option<PeerReturn>>, CallError> {
        let deadline = after(timeout);
        let job = self.call(PeerPublish::new(target, function, arguments, timeout)).await?;
        let Some(jid) = job.jid else {
            let reason =
                "no minion matches the target, or the master's `peer` rules forbid the job";
            return Err(self.error(PeerPublish::NAME, CallErrorKind::Failed, reason));
        };
        let mut pauses = Backoff::new(FIRST_POLL, SLOWEST_POLL).jitter(false);
        loop {
            sleep_until(after(pauses.next_delay()).min(deadline)).await;
            let returns = self.call(GetPeerReturns::new(jid.clone())).await?;
            if Instant::now() >= deadline
                || job.minions.iter().all(|minion| returns.contains_key(minion.as_str()))
            {
                let silent = job.minions.into_iter().map(|minion| (minion, None));
                let returned = returns
                    .into_iter()
                    .filter_map(|(id, entry)| Some((id.parse().ok()?, Some(entry))));
                return Ok(silent.chain(returned).collect());
            }
        }
    }
}
