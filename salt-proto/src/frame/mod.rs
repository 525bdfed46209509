//! Codecs that split a byte stream into messages, for ZeroMQ, Salt's TCP transport and the event
//! bus.
//!
//! Decoders consume from a buffer that the caller fills. They report a message's size as soon as
//! its header gives it away, so the caller can decide whether to buffer it.

mod error;
pub mod event;
pub mod notice;
pub mod tcp;
pub mod zmtp;

use bytes::Bytes;

pub use error::{Error, check_drainable};

/// What precedes a payload, and what a reply must echo: ZeroMQ's leading frames or TCP's `head`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route(Bytes);

/// One step of a decoder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decoded {
    /// More bytes are needed. The buffer will have to hold at least this many.
    Incomplete(usize),
    /// A whole message.
    Message(Route, Bytes),
    /// A message of this size was over the limit, and has been discarded to its end.
    Oversized(Route, u64),
    /// The link's own traffic: a heartbeat, or another of ZeroMQ's commands.
    Control(zmtp::Control),
}
