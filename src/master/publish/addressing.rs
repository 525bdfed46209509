//! Which links a job goes to, and how a long list of ids is cut into parts.

use std::sync::Arc;

use salt_proto::{Map, MinionId, Transport, Value};
use salt_transport::Audience;

use super::selector::Selector;
use crate::jobs::is_roll_call;
use crate::master::context::Context;
use crate::master::{Ports, Published};

/// The ids in one part of a long list.
const MAX_LISTED: usize = 256;
/// All parts must fit in the publish backlog at once. With these limits they take a quarter of its
/// default size.
const MAX_PARTS: usize = 1024;
const MAX_REPEATED_BYTES: usize = 32 << 10;

/// One publish of a job.
pub(super) struct Part {
    pub(super) load: Map,
    pub(super) recipients: Recipients,
    pub(super) is_roll_call: bool,
}

pub(super) enum Recipients {
    /// Whoever subscribes, with an accepted key or without.
    Subscribers,
    /// The whole fleet, of which these are the accepted ids.
    Fleet(Arc<[MinionId]>),
    Listed(Vec<MinionId>),
}

impl Recipients {
    /// How many ids an address may have to name.
    pub(super) fn named(&self) -> usize {
        match self {
            Self::Subscribers => 0,
            Self::Fleet(ids) => ids.len(),
            Self::Listed(ids) => ids.len(),
        }
    }
}

impl Part {
    /// Anonymous subscribers get a publish only if one of them may be among its recipients. Ask just
    /// before sending it, since links come and go.
    pub(super) fn audience(&self, selector: &Selector) -> Audience<'_> {
        let are_proven = |ids: &[MinionId]| {
            // A syndic gives no proof, and often shares its id with a minion that does.
            !selector.context.config.order_masters
                && ids.iter().all(|id| selector.minions.is_proven(id, self.is_roll_call))
        };
        match &self.recipients {
            Recipients::Fleet(ids) if are_proven(ids) => Audience::Identified(ids),
            Recipients::Listed(ids) if are_proven(ids) => Audience::Identified(ids),
            Recipients::Listed(ids) => Audience::Minions(ids),
            Recipients::Subscribers | Recipients::Fleet(_) => Audience::Everyone,
        }
    }
}

/// The publishes that carry a job to its recipients, of which `None` is all.
///
/// With a list of ids as its target, every minion would be sent every id, which costs the square of
/// their number. So those that can be addressed get only a part of the list.
pub(super) fn parts(
    selector: &Selector,
    published: &Published,
    recipients: Option<&[MinionId]>,
    may_split: bool,
) -> Vec<Part> {
    let (mut load, is_roll_call) = (published.job.to_load(), is_roll_call(&published.job.jid));
    let Some(ids) = recipients else {
        let recipients = Recipients::Fleet(selector.minions.keys.accepted_ids());
        return vec![Part { load, recipients, is_roll_call }];
    };
    let (mut addressed, mut others) = (Vec::new(), Vec::new());
    if may_split && is_worth_splitting(&selector.context, published, ids) {
        let addresses_all = addresses_all(&selector.context);
        let is_addressed =
            |id: &MinionId| addresses_all || selector.minions.is_proven(id, is_roll_call);
        (addressed, others) = ids.iter().cloned().partition(is_addressed);
    }
    if addressed.is_empty() {
        return vec![Part { load, recipients: Recipients::Listed(ids.to_vec()), is_roll_call }];
    }
    load.remove("tgt");
    let part = |ids: &[MinionId]| Part {
        load: load.clone().with("tgt", Value::from_iter(ids)),
        recipients: Recipients::Listed(ids.to_vec()),
        is_roll_call,
    };
    let rest = (!others.is_empty()).then_some(others.as_slice());
    addressed.chunks(MAX_LISTED).chain(rest).map(part).collect()
}

fn is_worth_splitting(context: &Context, published: &Published, ids: &[MinionId]) -> bool {
    let Published { job, selection, .. } = published;
    job.target.listed().is_some()
        && (MAX_LISTED + 1..=MAX_LISTED * MAX_PARTS).contains(&ids.len())
        // Syndics and the minions that manage resources need names besides their own.
        && !context.config.order_masters
        && ids == selection.matched
        && job.calls.arg().weight() <= MAX_REPEATED_BYTES
}

/// Whether even stock minions get only the publishes that name them.
fn addresses_all(context: &Context) -> bool {
    context.ports.iter().all(|Ports { transport, .. }| match transport {
        Transport::Tcp => true,
        Transport::ZeroMq => context.config.zmq_filtering,
        _ => false,
    })
}
