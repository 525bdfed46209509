//! The events that one member passes on to the others.

use std::sync::Arc;

use tracing::warn;

use super::jetstream::records::{Event, Packed};
use crate::Failure;
use crate::master::node::Node;
use crate::master::{Delegated, FiredEvent, MasterEvent, SignInOutcome};

/// The outcomes' names in the log, which are part of its format.
const OUTCOMES: [(SignInOutcome, &str); 5] = [
    (SignInOutcome::Accepted, "accepted"),
    (SignInOutcome::Pending, "pending"),
    (SignInOutcome::Rejected, "rejected"),
    (SignInOutcome::Denied, "denied"),
    (SignInOutcome::Full, "full"),
];

/// Announces another member's event here.
pub(super) fn import(node: &Node, event: Event) -> Result<(), Failure> {
    let (event, size) = match event {
        Event::SignIn { minion, outcome, peer } => {
            let known = OUTCOMES.into_iter().find(|(_, name)| *name == outcome);
            let Some((outcome, _)) = known else { return Ok(()) };
            (MasterEvent::SignIn { minion, outcome, peer: peer.parse()? }, 0)
        }
        Event::Started { minion } => (MasterEvent::MinionStarted(minion), 0),
        Event::Fired { minion, tag, data, batched, fields } => {
            let fields = fields.map(|fields| fields.unpack()).transpose()?.unwrap_or_default();
            let event = FiredEvent { minion, tag, data: data.unpack()?, batched, fields };
            let size = event.weight();
            (MasterEvent::Fired(Arc::new(event)), size)
        }
        Event::Delegated { syndic, jid, minions } => {
            node.intake.followers.expect(&jid, &minions);
            let size = size_of_val(minions.as_slice());
            (MasterEvent::Delegated(Arc::new(Delegated { syndic, jid, minions })), size)
        }
    };
    node.context.events.relay(event, size);
    Ok(())
}

/// Returns `None` for events that every member produces by itself.
pub(super) fn export(event: MasterEvent) -> Option<Event> {
    Some(match event {
        MasterEvent::SignIn { minion, outcome, peer } => {
            let (_, name) = OUTCOMES.into_iter().find(|(known, _)| *known == outcome)?;
            Event::SignIn { minion, outcome: name.into(), peer: peer.to_string() }
        }
        MasterEvent::MinionStarted(minion) => Event::Started { minion },
        MasterEvent::Fired(event) => {
            let packed =
                Packed::new(&event.data).and_then(|d| Ok((d, Packed::new(&event.fields)?)));
            let (data, fields) =
                packed.inspect_err(|error| warn!(%error, "cannot share an event")).ok()?;
            Event::Fired {
                minion: event.minion.clone(),
                tag: event.tag.clone(),
                data,
                batched: event.batched,
                fields: Some(fields),
            }
        }
        MasterEvent::Delegated(delegated) => {
            let Delegated { syndic, jid, minions } = Arc::unwrap_or_clone(delegated);
            Event::Delegated { syndic, jid, minions }
        }
        _ => return None,
    })
}
