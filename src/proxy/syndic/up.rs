//! Decides which master above gets each return and event from below.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use salt_proto::commands::TaggedData;
use salt_proto::{Jid, Map, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::task::coop::unconstrained;
use tokio::time::sleep;
use tracing::warn;

use super::batch::{Batcher, Item};
use super::down::Origins;
use crate::config::{MasterAddress, MasterType};
use crate::master::{MasterEvent, Returned, Service, Setup};
use crate::runtime::tasks::Tasks;
use crate::{Events, Failure, Minion, Pool, Session};

/// How long an event waits for a master whose outbox is full, before it goes only to the others.
const MAX_EVENT_WAIT: Duration = Duration::from_secs(5);
/// The pause before an event is offered again, if no master's outbox could take it.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How many waiting events go ahead of one return. A flood of events must not starve the returns.
const MAX_EVENTS_AHEAD: usize = 1000;
/// How many jobs' announcements are kept for a master whose outbox is full.
const MAX_OVERDUE: usize = 1024;
const STOPPED: &str = "the syndic has stopped";

/// Asks for the queue of the master that is to get a return.
type Query = (Arc<Returned>, oneshot::Sender<mpsc::Sender<Item>>);

/// The service that makes the lower master acknowledge a return only once the outbox has it.
pub(super) struct Forward(pub(super) oneshot::Sender<Inputs>);

pub(super) struct Inputs {
    events: Events<MasterEvent>,
    queries: mpsc::Receiver<Query>,
}

impl Service for Forward {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let (router, queries) = mpsc::channel(1);
        let _ = self.0.send(Inputs { events: setup.master().subscribe(), queries });
        // A return that comes here twice goes up twice, and masters recognise the repeat.
        setup.forward_returns(async move |returned| {
            let ((answer, queue), (enqueued, receipt)) = (oneshot::channel(), oneshot::channel());
            router.send((Arc::clone(&returned), answer)).await.map_err(|_| STOPPED)?;
            let queue = queue.await.map_err(|_| STOPPED)?;
            queue.send(Item::Return(returned, enqueued)).await.map_err(|_| STOPPED)?;
            Ok(receipt.await.map_err(|_| STOPPED)??.durable().await?)
        });
        Ok(())
    }
}

pub(super) struct Router {
    minion: Minion,
    origins: Arc<Origins>,
    /// The master that was connected most recently.
    present: Option<Session>,
    destinations: HashMap<MasterAddress, Destination>,
}

/// Each master has a task of its own, so that a full outbox holds up no other master's returns.
struct Destination {
    queue: mpsc::Sender<Item>,
    overdue: mpsc::Sender<TaggedData>,
    /// Whether it could not take the last event.
    is_full: bool,
}

impl Router {
    pub(super) fn new(
        minion: Minion,
        origins: Arc<Origins>,
        batch_time: Duration,
        pool: &Pool,
        tasks: &Tasks,
    ) -> Self {
        let mut destinations = HashMap::new();
        for to in minion.sessions() {
            let ((queue, items), (overdue, late)) = (mpsc::channel(1), mpsc::channel(MAX_OVERDUE));
            destinations
                .insert(to.master().clone(), Destination { queue, overdue, is_full: false });
            let batcher = Batcher {
                minion: minion.clone(),
                to: to.clone(),
                pool: pool.clone(),
                overdue: late,
            };
            tasks.spawn(batcher.run(items, batch_time));
        }
        let present = minion.sessions().next().cloned();
        Self { minion, origins, present, destinations }
    }

    /// Ends with the lower master.
    pub(super) async fn run(mut self, Inputs { mut events, mut queries }: Inputs) {
        loop {
            tokio::select! {
                biased;
                Some((returned, answer)) = queries.recv() => {
                    // The master above must hear whom a job expects before it gets their returns.
                    for _ in 0..MAX_EVENTS_AHEAD {
                        let Some(Some(event)) = unconstrained(events.next()).now_or_never() else {
                            break;
                        };
                        self.route_event(event).await;
                    }
                    if let Some(queue) = self.route_return(&returned) {
                        let _ = answer.send(queue);
                    }
                }
                event = events.next() => match event {
                    Some(event) => self.route_event(event).await,
                    None => return,
                },
            }
        }
    }

    fn route_return(&mut self, returned: &Returned) -> Option<mpsc::Sender<Item>> {
        let (audience, result) = (self.audience(), &returned.result);
        let to = self.origins.of(&result.jid).or_else(|| named_in(&result.fields, audience));
        Some(self.destinations.get(to.or(self.present.clone())?.master())?.queue.clone())
    }

    async fn route_event(&mut self, event: MasterEvent) {
        match event {
            MasterEvent::Published(published) => {
                self.announce(&published.job.jid, published.selection.expected().collect()).await;
            }
            MasterEvent::Delegated(job) => {
                self.announce(&job.jid, job.minions.iter().collect()).await
            }
            MasterEvent::Fired(fired) => {
                // The master above can tell whose event it is only from this field.
                let data = fired.to_bus_data().with("id", &fired.minion);
                let event = TaggedData::new(fired.tag.clone(), data);
                loop {
                    let mut is_taken = false;
                    for to in self.audience() {
                        is_taken |= self.offer(&to, event.clone()).await;
                    }
                    if is_taken {
                        return;
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
            MasterEvent::Missed(count) => warn!(count, "events were lost on their way up"),
            _ => {}
        }
    }

    /// Tells the sender of a job whom to wait for. Stock masters filter `salt/job/<jid>/new` out.
    async fn announce(&mut self, jid: &Jid, minions: Value) {
        let Some(to) = self.origins.of(jid) else { return };
        let data = Map::new().with("jid", jid).with("minions", minions);
        let event = TaggedData::new(jid.to_string(), data);
        if !self.offer(&to, event.clone()).await
            && let Some(destination) = self.destinations.get(to.master())
            && destination.overdue.try_send(event).is_err()
        {
            warn!(%jid, "the master above will not hear which minions have this job");
        }
    }

    /// Tells whether the master's queue took the event.
    async fn offer(&mut self, to: &Session, event: TaggedData) -> bool {
        let Some(Destination { queue, is_full, .. }) = self.destinations.get_mut(to.master())
        else {
            return false;
        };
        let is_taken = match is_full {
            true => queue.try_send(Item::Event(event)).is_ok(),
            false => queue.send_timeout(Item::Event(event), MAX_EVENT_WAIT).await.is_ok(),
        };
        if !is_taken && !*is_full {
            warn!(master = %to.master(), "the outbox is full; events wait, or go to other masters");
        }
        *is_full = !is_taken;
        is_taken
    }

    /// The masters that are being served.
    fn audience(&mut self) -> Vec<Session> {
        self.present = self.minion.session().or(self.present.take());
        match &self.present {
            Some(present) if present.config().master_type == MasterType::Failover => {
                vec![present.clone()]
            }
            _ => self.minion.sessions().cloned().collect(),
        }
    }
}

/// The master that a return's `master_id` names, for a job whose sender is forgotten, as after a
/// restart. As in Salt, the id must be that master's entry in `syndic_master`.
fn named_in(fields: &Map, masters: Vec<Session>) -> Option<Session> {
    let named: MasterAddress = fields.get("master_id")?.as_str()?.parse().ok()?;
    masters.into_iter().find(|session| {
        let port = named.port.unwrap_or(session.config().master_port);
        session.master().host == named.host && session.master().port == Some(port)
    })
}
