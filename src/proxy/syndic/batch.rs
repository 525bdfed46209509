//! Gathers returns and events for one master above, and puts them in its outbox in batches.

use std::sync::Arc;
use std::time::Duration;

use salt_proto::commands::{FireEvents, PackedReturn, SyndicReturn, TaggedData};
use salt_proto::{MinionId, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};
use tracing::warn;

use crate::master::Returned;
use crate::minion::{CallError, CallErrorKind, Receipt, syndic_stand_in};
use crate::proxy::foreign::may_break_salt;
use crate::runtime::tasks::after;
use crate::{Minion, Pool, Session};

/// A stock master handles a batch in one go, and must be done before the request times out.
const MAX_BATCH_ITEMS: usize = 500;
/// Anything larger goes alone, so that it cannot take others over a size limit.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Minions below await their acknowledgements while a batch is gathered.
const MAX_BATCH_TIME: Duration = Duration::from_secs(1);
/// A batch with a return in it may go once nothing more has come for this long. Its minions await
/// their acknowledgements, and may send nothing more until they have them.
const MAX_SILENCE: Duration = Duration::from_millis(10);

type Enqueued = Result<Receipt, CallError>;
type NamedReturn = (MinionId, PackedReturn);

pub(super) enum Item {
    Event(TaggedData),
    Return(Arc<Returned>, oneshot::Sender<Enqueued>),
}

#[derive(Default)]
struct Batch {
    events: Vec<TaggedData>,
    returns: Vec<NamedReturn>,
    /// One for each return.
    waiters: Vec<oneshot::Sender<Enqueued>>,
    bytes: usize,
}

pub(super) struct Batcher {
    pub(super) minion: Minion,
    pub(super) to: Session,
    pub(super) pool: Pool,
    /// The announcements of jobs that came while the outbox was full.
    pub(super) overdue: mpsc::Receiver<TaggedData>,
}

impl Batcher {
    /// Ends once the senders are gone and everything is in the outbox.
    pub(super) async fn run(mut self, mut items: mpsc::Receiver<Item>, batch_time: Duration) {
        while let Some(first) = items.recv().await {
            let (due, latest) = (after(batch_time), after(MAX_BATCH_TIME));
            let (mut batch, mut next) = (Batch::default(), Some(first));
            while let Some(item) = next.take() {
                while let Ok(announcement) = self.overdue.try_recv() {
                    self.add(&mut batch, Item::Event(announcement)).await;
                }
                self.add(&mut batch, item).await;
                let earliest = if batch.returns.is_empty() { due } else { after(MAX_SILENCE) };
                next = tokio::select! {
                    biased;
                    _ = timeout_at(latest, self.turn(earliest.min(due))) => None,
                    item = items.recv() => item,
                };
            }
            self.flush(batch).await;
        }
    }

    /// The outbox sends one batch in each round trip. So a batch stays open until the one before it
    /// is delivered, or else many small ones would queue up behind a slow link.
    async fn turn(&self, earliest: Instant) {
        sleep_until(earliest).await;
        self.minion.calls_delivered(&self.to).await;
    }

    async fn add(&self, batch: &mut Batch, item: Item) {
        let max_bytes = MAX_BATCH_BYTES.min(self.to.config().max_message_size / 2);
        let mut flush_if_full = async |bytes: Option<usize>| {
            let bytes = bytes.unwrap_or(usize::MAX);
            if batch.events.len() + batch.returns.len() >= MAX_BATCH_ITEMS
                || batch.bytes.saturating_add(bytes) > max_bytes
            {
                self.flush(std::mem::take(batch)).await;
            }
            batch.bytes = batch.bytes.saturating_add(bytes);
        };
        match item {
            Item::Event(event) => {
                flush_if_full(size_of_value(&event.data).map(|size| size + event.tag.len())).await;
                batch.events.push(event);
            }
            Item::Return(returned, waiter) => {
                let result = returned.result.clone();
                flush_if_full(size_of_return(&result)).await;
                batch.returns.push((returned.minion.clone(), result));
                batch.waiters.push(waiter);
            }
        }
    }

    /// Events go first, so that a job's minions are named before they return. An item that cannot
    /// be sent, such as one that nests too deep, must cost no other: the rest then go singly.
    async fn flush(&self, Batch { events, returns, waiters, .. }: Batch) {
        if !events.is_empty() && self.send_events(&events).await.is_err() {
            for event in events.chunks(1) {
                if let Err(error) = self.send_events(event).await {
                    warn!("an event cannot go up: {error}");
                }
            }
        }
        if returns.is_empty() {
            return;
        }
        let together = self.send_returns(returns.clone()).await;
        for (one, waiter) in returns.into_iter().zip(waiters) {
            let _ = waiter.send(match &together {
                Err(error) if error.kind() == CallErrorKind::Unsendable => {
                    self.send_alone(one).await
                }
                outcome => outcome.clone(),
            });
        }
    }

    async fn send_events(&self, events: &[TaggedData]) -> Result<(), CallError> {
        let mut batch = FireEvents::default();
        batch.events = Some(events.into());
        batch.pretag = Some(format!("syndic/{}", self.minion.id()));
        self.minion.send(&self.to, batch).await
    }

    async fn send_returns(&self, returns: Vec<NamedReturn>) -> Enqueued {
        let (id, size) = (self.minion.id().clone(), returns.iter().map(|it| it.1.weight()).sum());
        let batch = self.pool.sized(size, move || SyndicReturn::new(&id, returns)).await;
        self.minion.enqueue(&self.to, batch).await
    }

    async fn send_alone(&self, (minion, result): NamedReturn) -> Enqueued {
        match self.send_returns(vec![(minion.clone(), result.clone())]).await {
            Err(error) if error.kind() == CallErrorKind::Unsendable => {
                let failure = syndic_stand_in(&minion, &result.jid, &result.fields, &error);
                self.send_returns(vec![(minion, failure.into())]).await
            }
            outcome => outcome,
        }
    }
}

/// `None` if the value must go alone, because a stock master may refuse a whole batch for it.
fn size_of_value(value: &Value) -> Option<usize> {
    (!may_break_salt(value)).then(|| value.weight())
}

fn size_of_return(result: &PackedReturn) -> Option<usize> {
    let is_risky = result.packed_value().may_break_salt()
        || result.fields.iter().any(|(_, field)| may_break_salt(field));
    (!is_risky).then(|| result.weight())
}
