//! Putting events on Salt's event sockets.

use jiff::Timestamp;
use salt_proto::frame::event;
use salt_proto::{Map, PackedMap};
use salt_transport::EventServer;

use crate::services::SaltRelease;

/// Fields of a job's event that Salt's tools trust to come from the master. They say who else is
/// expected, that the job failed, or which minion returned.
const RESERVED_FIELDS: [&str; 7] =
    ["minions", "missing", "error", "resource_id", "syndic", "id", "cmd"];

/// The event sockets, for the listeners of one release.
#[derive(Debug)]
pub(super) struct Bus {
    pub(super) server: EventServer,
    pub(super) release: SaltRelease,
}

impl Bus {
    /// Stamps an event with the time, and waits until the sockets have capacity for it.
    pub(super) async fn fire(&self, tag: &str, data: impl Into<PackedMap>) {
        let offset = if self.release >= SaltRelease::V3008 { "+00:00" } else { "" };
        let stamp = format!("{}{offset}", Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f"));
        let mut data = data.into();
        data.fields_mut().insert("_stamp", stamp);
        match event::pack_load(tag, &data) {
            Ok(body) => self.server.fire(&body).await,
            Err(error) => tracing::warn!(%error, "cannot put an event on the bus"),
        }
    }
}

/// A minion's fields, without those that only a master may set.
pub(super) fn without_reserved(mut fields: Map) -> Map {
    for name in RESERVED_FIELDS {
        fields.remove(name);
    }
    fields
}
