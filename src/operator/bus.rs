//! Reading a master's event bus, across its restarts.

use std::sync::Arc;
use std::time::Duration;

use salt_proto::frame::event;
use salt_proto::{BusEvent, EventKind};
use salt_transport::{Backoff, Error, EventReader};
use tokio_util::sync::CancellationToken;

use super::{ConnectError, Listening};
use crate::config::MasterConfig;
use crate::master::Returned;
use crate::runtime::tasks::{map_weight, sized};

/// What an [`Operator`](super::Operator) hears.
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

impl Listening {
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
            let event = match reader.next().await {
                Ok(body) => {
                    sized(body.len(), move || event::unpack(&body)).await.map_err(Error::from)
                }
                Err(error @ Error::TooLarge { .. }) => Err(error),
                Err(error) => return error,
            };
            match event {
                Ok(event) => {
                    self.deliver(&event);
                    let size = map_weight(&event.data);
                    self.events.emit_sized(OperatorEvent::Bus(Arc::new(event)), size);
                }
                Err(error) => {
                    tracing::warn!(%error, "skipped an event");
                    self.events.emit(OperatorEvent::Missed(1));
                }
            }
        }
    }

    fn deliver(&self, event: &BusEvent) {
        if let Some((_syndic, jid)) =
            event.tag.strip_prefix("syndic/").and_then(|t| t.split_once('/'))
            && let (Ok(jid), Some(names)) = (jid.parse(), event.data.get("minions"))
        {
            let names = names.as_list().unwrap_or_default().iter();
            let minions: Vec<_> = names.filter_map(|name| name.try_into().ok()).collect();
            self.followers.expect(&jid, &minions);
        }
        let jid = event.tag.strip_prefix("salt/job/").and_then(|rest| rest.split_once("/ret/"));
        if jid.is_some_and(|(jid, _)| self.followers.follows(jid))
            && let EventKind::Returned { minion, result, .. } = event.kind()
        {
            self.followers.deliver(&Arc::new(Returned::new(minion, result)));
        }
    }
}
