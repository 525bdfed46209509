//! Gathering what happens below, and sending it up in batches.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use salt_proto::commands::{FireEvents, JobReturn, SyndicReturn, TaggedData};
use salt_proto::{Jid, Map, Value};
use tokio::time::timeout_at;
use tracing::warn;

use super::down::Origins;
use crate::config::{MasterAddress, MasterType};
use crate::master::{MasterEvent, Returned};
use crate::minion::syndic_stand_in;
use crate::proxy::foreign::may_break_salt;
use crate::runtime::tasks::{after, weight};
use crate::{Events, Minion, Session};

/// A stock master handles a batch in one go, and must be done before the request times out.
const MAX_BATCH_ITEMS: usize = 500;
/// Anything larger goes alone, so that it cannot take others over a size limit.
const MAX_BATCH_BYTES: usize = 1 << 20;

pub(super) struct Forwarder {
    minion: Minion,
    origins: Arc<Origins>,
    /// The master that was connected most recently.
    present: Option<Session>,
    batches: HashMap<MasterAddress, Batch>,
}

struct Batch {
    to: Session,
    events: Vec<TaggedData>,
    returns: Vec<Arc<Returned>>,
    bytes: usize,
}

impl Forwarder {
    pub(super) fn new(minion: Minion, origins: Arc<Origins>) -> Self {
        let present = minion.sessions().next().cloned();
        Self { minion, origins, present, batches: HashMap::new() }
    }

    /// Ends with the lower master, once everything is in the outbox.
    pub(super) async fn run(mut self, mut events: Events<MasterEvent>, batch_time: Duration) {
        while let Some(first) = events.next().await {
            let due = after(batch_time);
            self.take(first).await;
            // A time-out alone would never end a stream that is always ready.
            while due.elapsed().is_zero()
                && let Ok(Some(event)) = timeout_at(due, events.next()).await
            {
                self.take(event).await;
            }
            for batch in self.batches.values_mut() {
                batch.flush(&self.minion).await;
            }
        }
    }

    async fn take(&mut self, event: MasterEvent) {
        self.present = self.minion.session().or(self.present.take());
        match event {
            MasterEvent::Published(published) => {
                self.announce(&published.job.jid, published.selection.expected().collect()).await;
            }
            MasterEvent::Delegated(job) => {
                self.announce(&job.jid, job.minions.iter().collect()).await
            }
            MasterEvent::Returned(returned) => {
                let JobReturn { jid, value, fields, .. } = &*returned.result;
                let to = self.origins.of(jid).or_else(|| self.named_in(fields));
                let Some(to) = to.or(self.present.clone()) else { return };
                let parts = fields.iter().flat_map(|(name, field)| [name, field]).chain([value]);
                let bytes = parts.map(charge).fold(0, usize::saturating_add);
                self.room(to, bytes).await.returns.push(returned);
            }
            MasterEvent::Fired(fired) => {
                let mut data = fired.to_bus_data();
                // Above, only this tells whose event it is.
                data.insert("id", &fired.minion);
                for to in self.audience() {
                    self.push_event(to, fired.tag.clone(), data.clone()).await;
                }
            }
            MasterEvent::Missed(count) => {
                warn!(count, "returns or events were lost on their way up")
            }
            _ => {}
        }
    }

    /// Tells the sender of a job whom to wait for. Stock masters filter `salt/job/<jid>/new` out.
    async fn announce(&mut self, jid: &Jid, minions: Value) {
        if let Some(to) = self.origins.of(jid) {
            let data = Map::new().with("jid", jid).with("minions", minions);
            self.push_event(to, jid.to_string(), data).await;
        }
    }

    /// The master that a return's `master_id` names, for a job whose sender is forgotten, as after
    /// a restart. As in Salt, the id must be that master's entry in `syndic_master`.
    fn named_in(&self, fields: &Map) -> Option<Session> {
        let named: MasterAddress = fields.get("master_id")?.as_str()?.parse().ok()?;
        self.audience().into_iter().find(|session| {
            let port = named.port.unwrap_or(session.config().master_port);
            session.master().host == named.host && session.master().port == Some(port)
        })
    }

    /// The masters that are being served.
    fn audience(&self) -> Vec<Session> {
        match &self.present {
            Some(present) if present.config().master_type == MasterType::Failover => {
                vec![present.clone()]
            }
            _ => self.minion.sessions().cloned().collect(),
        }
    }

    async fn push_event(&mut self, to: Session, tag: String, data: Map) {
        let data = Value::from(data);
        self.room(to, charge(&data)).await.events.push(TaggedData::new(tag, data));
    }

    /// A master's batch, with room for one more item of this size.
    async fn room(&mut self, to: Session, bytes: usize) -> &mut Batch {
        let batch = self.batches.entry(to.master().clone());
        let batch = batch.or_insert(Batch { to, events: vec![], returns: vec![], bytes: 0 });
        let max_bytes = MAX_BATCH_BYTES.min(batch.to.config().max_message_size / 2);
        if batch.events.len() + batch.returns.len() >= MAX_BATCH_ITEMS
            || batch.bytes.saturating_add(bytes) > max_bytes
        {
            batch.flush(&self.minion).await;
        }
        batch.bytes = batch.bytes.saturating_add(bytes);
        batch
    }
}

impl Batch {
    /// Events go first, so that a job's minions are named before they return. An item that cannot
    /// be sent, such as one that nests too deep, must cost no other: the rest then go singly.
    async fn flush(&mut self, minion: &Minion) {
        self.bytes = 0;
        let (events, returns) = (take(&mut self.events), take(&mut self.returns));
        let send_events = |events: &[TaggedData]| {
            let mut batch = FireEvents::default();
            (batch.events, batch.pretag) =
                (Some(events.into()), Some(format!("syndic/{}", minion.id())));
            minion.send(&self.to, batch)
        };
        if !events.is_empty() && send_events(&events).await.is_err() {
            for event in events.chunks(1) {
                if let Err(error) = send_events(event).await {
                    warn!("an event cannot go up: {error}");
                }
            }
        }

        let named = |returned: &Arc<Returned>| (returned.minion.clone(), returned.result.unpack());
        let send = |returns: Vec<_>| minion.send(&self.to, SyndicReturn::new(minion.id(), returns));
        if !returns.is_empty() && send(returns.iter().map(named).collect()).await.is_err() {
            for returned in &returns {
                if let Err(error) = send(vec![named(returned)]).await {
                    let failure = syndic_stand_in(&returned.minion, &returned.result, &error);
                    let _ = send(vec![(returned.minion.clone(), failure)]).await;
                }
            }
        }
    }
}

/// How much of a batch a value takes: all of it, if the master above may refuse the whole for it.
fn charge(value: &Value) -> usize {
    if may_break_salt(value) { usize::MAX } else { weight(value) }
}
