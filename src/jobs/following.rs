//! Delivers each return once to every caller that is waiting for its job.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use salt_proto::{Jid, MinionId};
use salt_transport::lock::Mutex;
use tokio::sync::mpsc;

use super::Returned;

/// The jobs whose returns somebody is waiting for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Followers(Arc<Mutex<HashMap<Jid, Vec<Follower>>>>);

#[derive(Debug)]
struct Follower {
    /// The sets below bound this channel: it gets at most two updates for each minion.
    returns: mpsc::UnboundedSender<Update>,
    returned_by: HashSet<MinionId>,
    expected: HashSet<MinionId>,
}

pub(crate) enum Update {
    Returned(Arc<Returned>),
    /// A syndic sent the job on to this minion, which has yet to return.
    Expected(MinionId),
}

impl Followers {
    pub(crate) fn follow(&self, jid: &Jid) -> Following {
        let (sender, returns) = mpsc::unbounded_channel();
        let follower =
            Follower { returns: sender, returned_by: HashSet::new(), expected: HashSet::new() };
        self.0.lock().entry(jid.clone()).or_default().push(follower);
        Following { followers: self.clone(), jid: jid.clone(), returns }
    }

    #[cfg(unix)]
    pub(crate) fn follows(&self, jid: &str) -> bool {
        self.0.lock().contains_key(jid)
    }

    pub(crate) fn deliver(&self, returned: &Arc<Returned>) {
        for follower in self.0.lock().get_mut(&returned.result.jid).into_iter().flatten() {
            if follower.returned_by.insert(returned.minion.clone()) {
                let _ = follower.returns.send(Update::Returned(Arc::clone(returned)));
            }
        }
    }

    pub(crate) fn expect(&self, jid: &Jid, minions: &[MinionId]) {
        for follower in self.0.lock().get_mut(jid).into_iter().flatten() {
            for minion in minions.iter().filter(|minion| !follower.returned_by.contains(*minion)) {
                if follower.expected.insert(minion.clone()) {
                    let _ = follower.returns.send(Update::Expected(minion.clone()));
                }
            }
        }
    }
}

/// The returns of one job, from now until this is dropped.
pub(crate) struct Following {
    followers: Followers,
    pub(crate) jid: Jid,
    pub(crate) returns: mpsc::UnboundedReceiver<Update>,
}

impl Drop for Following {
    fn drop(&mut self) {
        self.returns.close();
        let mut by_job = self.followers.0.lock();
        if let Some(followers) = by_job.get_mut(&self.jid) {
            followers.retain(|follower| !follower.returns.is_closed());
            if followers.is_empty() {
                by_job.remove(&self.jid);
            }
        }
    }
}
