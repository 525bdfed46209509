//! Telling the requests of a daemon that proves its id from those of one that does not.

use salt_proto::commands::{FireEvents, JobReturn, PillarRequest};
use salt_proto::frame::notice::PROOF_MARK;
use salt_proto::{Command, Map, MinionId, Value};

use super::built_in::UNPROMPTED;
use super::tags::is_start;
use crate::master::minions::Sign;

/// Takes the mark out of a request, and gives what the request says of a namesake.
pub(super) fn take(minion: &MinionId, cmd: &str, fields: &mut Map) -> Sign {
    let is_marked = fields.remove(PROOF_MARK).is_some();
    let text = |name| fields.get(name).and_then(Value::as_str);
    match cmd {
        _ if is_marked => Sign::None,
        PillarRequest::NAME => Sign::Possible,
        FireEvents::NAME if text("tag").is_some_and(|tag| is_start(minion, tag)) => Sign::Certain,
        JobReturn::NAME if text("jid") != Some(UNPROMPTED) => Sign::Certain,
        _ => Sign::None,
    }
}
