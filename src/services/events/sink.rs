//! Where translated events go.

use jiff::Timestamp;
use salt_proto::{Map, PackedMap};

use crate::services::SaltRelease;

/// Fields of a job's event that Salt's tools trust to come from the master. They say who else is
/// expected, that the job failed, or which minion returned.
const RESERVED_FIELDS: [&str; 7] =
    ["minions", "missing", "error", "resource_id", "syndic", "id", "cmd"];

pub(in crate::services) trait Sink: Send {
    /// The release whose events it expects.
    fn release(&self) -> SaltRelease;

    /// Whether an event with this tag is worth making.
    fn wants(&self, tag: &str) -> bool;

    /// Waits until it has capacity for the event.
    fn take(&mut self, tag: &str, data: PackedMap) -> impl Future<Output = ()> + Send;
}

/// Makes an event if it is wanted, and stamps it with the time.
pub(super) async fn fire<D: Into<PackedMap>>(
    sink: &mut impl Sink,
    tag: &str,
    data: impl FnOnce() -> D,
) {
    if sink.wants(tag) {
        let offset = if sink.release() >= SaltRelease::V3008 { "+00:00" } else { "" };
        let stamp = format!("{}{offset}", Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f"));
        let mut data: PackedMap = data().into();
        data.fields_mut().insert("_stamp", stamp);
        sink.take(tag, data).await;
    }
}

/// A minion's fields, without those that only a master may set.
pub(super) fn without_reserved(mut fields: Map) -> Map {
    for name in RESERVED_FIELDS {
        fields.remove(name);
    }
    fields
}
