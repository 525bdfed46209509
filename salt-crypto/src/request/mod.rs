//! Requests from a minion that has signed in, and their replies.

mod master;
mod minion;
mod reply;

use bytes::Bytes;
use salt_proto::Map;
use salt_proto::msgpack::{self, Style};

pub use master::{Checks, OpenError, Opened, Sealed, SignatureState};
pub use minion::{Pending, ReplyError, seal};
pub use reply::{PreparedReply, ReplySealer};

use crate::wire;

/// The packed reply to a request that did not open. A minion then signs in again and resends.
pub fn bad_load() -> Bytes {
    wire::pack_small(wire::BAD_LOAD)
}

/// A packed, unencrypted `{error: message}`, which anyone on the path can read.
///
/// It fails a stock minion's call and harms nothing, whereas an encrypted stand-in for a file reply
/// can make the minion empty the file.
pub fn plain_error(message: &str) -> Bytes {
    wire::pack_small(Map::new().with("error", message))
}

/// A [`plain_error`] for a request that is too large ever to be accepted. This library's minions
/// read it as [`ReplyError::TooLarge`], and do not send the request again.
pub fn too_large(message: &str) -> Bytes {
    wire::pack_small(Map::new().with("error", message).with(wire::TOO_LARGE, true))
}

/// Whether a packed reply is encrypted, which a master does only for a minion that proved itself.
/// This needs no key, and checks nothing.
pub fn looks_sealed(reply: &[u8]) -> bool {
    // Plain refusals are maps, or text that is shorter than the shortest crypticle.
    const SHORTEST: usize = 64;
    matches!(reply.first(), Some(0xc4..=0xc6 | 0xd9..=0xdb)) && reply.len() > SHORTEST
}

/// What a minion's signature covers, given the load without `nonce`, `tok` and `sig`.
fn signed_bytes(load: &Map) -> Result<Vec<u8>, msgpack::Error> {
    let mut packed = Vec::new();
    msgpack::pack_map_into(&mut packed, load, Style::Bin).map(|()| packed)
}
