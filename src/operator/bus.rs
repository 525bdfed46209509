//! Reading a master's event bus, across its restarts.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_proto::commands::PackedReturn;
use salt_proto::frame::event;
use salt_proto::{BusEvent, PackedMap, msgpack};
use salt_transport::lock::Mutex;
use salt_transport::{Backoff, Error, EventReader};
use tokio_util::sync::CancellationToken;

use super::ConnectError;
use crate::Pool;
use crate::config::MasterConfig;
use crate::jobs::{Followers, Returned};
use crate::runtime::events::Bus;

/// An event of an [`Operator`](super::Operator).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum OperatorEvent {
    /// An event of the master. [`BusEvent::kind`] reads Salt's own.
    Bus(Arc<BusEvent>),
    /// The connection ended. Events are lost until it is back.
    #[non_exhaustive]
    Disconnected {
        /// Why.
        reason: String,
    },
    /// The connection is back.
    Reconnected,
    /// This many events were lost, because this reader fell behind or they could not be read.
    Missed(u64),
}

pub(super) async fn connect(config: &MasterConfig) -> Result<EventReader, ConnectError> {
    let folder =
        config.sock_dir.clone().ok_or_else(|| config.options.invalid("sock_dir", "a folder"))?;
    let reader = EventReader::connect(&folder, config.max_message_size).await;
    reader.map_err(|source| ConnectError::Bus { folder, source })
}

/// What the task that reads the bus shares with the rest of an operator.
pub(super) struct BusListener {
    pub(super) config: MasterConfig,
    pub(super) events: Bus<OperatorEvent>,
    pub(super) followers: Followers,
    pub(super) pool: Pool,
    /// Cancelled when the present connection to the bus ends.
    pub(super) connection: Mutex<CancellationToken>,
}

impl BusListener {
    pub(super) fn new(config: MasterConfig) -> Self {
        let (followers, pool, connection) = Default::default();
        Self { config, events: Bus::new(OperatorEvent::Missed), followers, pool, connection }
    }

    pub(super) async fn read(self: Arc<Self>, mut reader: EventReader) {
        loop {
            let error = self.read_to_end(reader).await;
            tracing::warn!(%error, "lost the master's event bus");
            self.connection.lock().cancel();
            self.events.emit(OperatorEvent::Disconnected { reason: error.to_string() });
            let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
            reader = loop {
                tokio::time::sleep(backoff.next_delay()).await;
                if let Ok(reader) = connect(&self.config).await {
                    break reader;
                }
            };
            *self.connection.lock() = CancellationToken::new();
            self.events.emit(OperatorEvent::Reconnected);
        }
    }

    async fn read_to_end(&self, mut reader: EventReader) -> Error {
        loop {
            let outcome = match reader.next().await {
                Ok(body) => self.dispatch(body).await.map_err(Error::from),
                Err(error @ Error::TooLarge { .. }) => Err(error),
                Err(error) => return error,
            };
            if let Err(error) = outcome {
                tracing::warn!(%error, "skipped an event");
                self.events.emit(OperatorEvent::Missed(1));
            }
        }
    }

    /// A return stays packed for those who follow its job, and is unpacked only for event streams.
    async fn dispatch(&self, body: Bytes) -> Result<(), msgpack::Error> {
        let size = body.len();
        let (tag, data) = self.pool.sized(size, move || event::unpack_load(&body)).await?;
        self.notify_followers(&tag, &data);
        if self.events.has_readers() {
            let data = self.pool.sized(size, move || data.into_map()).await;
            let (weight, _guard) = (data.weight(), self.events.capacity().await);
            self.events.emit_sized(OperatorEvent::Bus(BusEvent::new(tag, data).into()), weight);
        }
        Ok(())
    }

    fn notify_followers(&self, tag: &str, data: &PackedMap) {
        if let Some((_syndic, jid)) = tag.strip_prefix("syndic/").and_then(|t| t.split_once('/'))
            && let (Ok(jid), Some(names)) = (jid.parse(), data.fields().get("minions"))
        {
            let names = names.as_list().unwrap_or_default().iter();
            let minions: Vec<_> = names.filter_map(|name| name.try_into().ok()).collect();
            self.followers.expect(&jid, &minions);
        }
        if let Some((jid, rest)) = tag.strip_prefix("salt/job/").and_then(|t| t.split_once('/'))
            && self.followers.follows(jid)
            && let Some(Ok(minion)) = rest.strip_prefix("ret/").map(str::parse)
            && let Ok(result) = PackedReturn::from_load(data.clone())
        {
            self.followers.deliver(&Arc::new(Returned::new(minion, result)));
        }
    }
}
