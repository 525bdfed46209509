//! ZMTP 3.0 and 3.1 with the NULL mechanism: the part of ZeroMQ that Salt uses.

mod control;
mod decode;
mod header;

use bytes::Bytes;
use sha1::{Digest, Sha1};

pub use control::{Control, SocketType};
pub use decode::Decoder;

use self::header::{MORE, put_header};
use super::Route;
use crate::MinionId;

/// The topic of publishes for every minion, under `zmq_filtering`.
pub const BROADCAST_TOPIC: &[u8] = b"broadcast";
/// The topic on which syndics get the publishes that are addressed to named minions.
pub const SYNDIC_TOPIC: &[u8] = b"syndic";

/// The topic of publishes for one minion, under `zmq_filtering`.
pub fn minion_topic(id: &MinionId) -> Bytes {
    hex::encode(Sha1::digest(id.as_str())).into()
}

/// The route that a REQ socket puts before each request: one empty frame.
pub fn request_route() -> Route {
    Route(Bytes::from_static(&[MORE, 0]))
}

/// The route of a publish on `topic`.
pub fn topic_route(topic: &[u8]) -> Route {
    let mut frame = Vec::with_capacity(topic.len() + 9);
    put_header(&mut frame, MORE, topic.len());
    frame.extend_from_slice(topic);
    Route(frame.into())
}

/// What goes on the wire before a payload of `payload_len` bytes, which need not be copied.
pub fn encode_prefix(route: &Route, payload_len: usize) -> Bytes {
    let mut prefix = Vec::with_capacity(route.0.len() + 9);
    prefix.extend_from_slice(&route.0);
    put_header(&mut prefix, 0, payload_len);
    prefix.into()
}
