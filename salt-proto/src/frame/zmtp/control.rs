use bytes::Bytes;

use super::header::{COMMAND, put_header};
use crate::frame::Error;

pub(super) const GREETING_LEN: usize = 64;
pub(super) const MECHANISM: &[u8; 20] = b"NULL\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
const MAX_PING_CONTEXT: usize = 16;

/// The role of one end of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SocketType {
    /// Sends requests. A peer's DEALER counts as this.
    Req,
    /// Answers requests. A peer's REP counts as this.
    Router,
    /// Sends publishes. A peer's XPUB counts as this.
    Pub,
    /// Receives publishes. A peer's XSUB counts as this.
    Sub,
}

impl SocketType {
    /// The role that the other end must have.
    pub fn counterpart(self) -> Self {
        match self {
            Self::Req => Self::Router,
            Self::Router => Self::Req,
            Self::Pub => Self::Sub,
            Self::Sub => Self::Pub,
        }
    }

    fn name(self) -> &'static [u8] {
        match self {
            Self::Req => b"REQ",
            Self::Router => b"ROUTER",
            Self::Pub => b"PUB",
            Self::Sub => b"SUB",
        }
    }

    fn parse(name: &[u8]) -> Option<Self> {
        match name {
            b"REQ" | b"DEALER" => Some(Self::Req),
            b"ROUTER" | b"REP" => Some(Self::Router),
            b"PUB" | b"XPUB" => Some(Self::Pub),
            b"SUB" | b"XSUB" => Some(Self::Sub),
            _ => None,
        }
    }
}

/// What ZeroMQ peers say to each other besides messages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// Opens the link. Only version 3.1 has heartbeats and subscription commands.
    Greeting {
        /// Whether the sender speaks 3.1 or later.
        v3_1: bool,
    },
    /// Ends the handshake.
    Ready(SocketType),
    /// A heartbeat, with bytes to echo.
    Ping(Bytes),
    /// The answer to a heartbeat.
    Pong(Bytes),
    /// Asks for the topics that start with these bytes.
    Subscribe(Bytes),
    /// Takes back a subscription.
    Cancel(Bytes),
    /// Says that a subscriber understands [notices](crate::frame::notice). This command is this
    /// library's own, and libzmq neither answers it nor passes it on.
    OfferProofs,
}

impl Control {
    /// The bytes to send.
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Greeting { v3_1 } => {
                let mut greeting = vec![0xff, 0, 0, 0, 0, 0, 0, 0, 1, 0x7f, 3, u8::from(*v3_1)];
                greeting.extend_from_slice(MECHANISM);
                greeting.resize(GREETING_LEN, 0);
                greeting.into()
            }
            Self::Ready(socket) => {
                let len = [0, 0, 0, socket.name().len() as u8];
                frame(COMMAND, &[b"\x05READY\x0bSocket-Type", &len, socket.name()])
            }
            Self::Ping(context) => frame(COMMAND, &[b"\x04PING\0\0", context]),
            Self::Pong(context) => frame(COMMAND, &[b"\x04PONG", context]),
            Self::Subscribe(topic) => frame(COMMAND, &[b"\x09SUBSCRIBE", topic]),
            Self::Cancel(topic) => frame(COMMAND, &[b"\x06CANCEL", topic]),
            Self::OfferProofs => frame(COMMAND, &[b"\x0aSALTPROOFS"]),
        }
    }

    /// The bytes to send to a 3.0 peer, which takes subscriptions as messages.
    pub fn encode_v3_0(&self) -> Bytes {
        match self {
            Self::Subscribe(topic) => frame(0, &[&[1], topic]),
            Self::Cancel(topic) => frame(0, &[&[0], topic]),
            other => other.encode(),
        }
    }

    /// Reads a subscription that came as a message, from a 3.0 peer or an XSUB socket.
    pub fn from_message(payload: &[u8]) -> Option<Self> {
        match payload.split_first()? {
            (1, topic) => Some(Self::Subscribe(Bytes::copy_from_slice(topic))),
            (0, topic) => Some(Self::Cancel(Bytes::copy_from_slice(topic))),
            _ => None,
        }
    }

    /// Commands that later versions may add give `None`.
    pub(super) fn parse(mut body: &[u8]) -> Result<Option<Self>, Error> {
        let name = field::<1>(&mut body)?;
        Ok(Some(match name {
            b"READY" => Self::Ready(socket_type(body)?),
            b"PING" => {
                let context = body.get(2..).filter(|context| context.len() <= MAX_PING_CONTEXT);
                Self::Ping(Bytes::copy_from_slice(context.ok_or(Error::Malformed("a bad PING"))?))
            }
            b"PONG" => Self::Pong(Bytes::copy_from_slice(body)),
            b"SUBSCRIBE" => Self::Subscribe(Bytes::copy_from_slice(body)),
            b"CANCEL" => Self::Cancel(Bytes::copy_from_slice(body)),
            b"SALTPROOFS" => Self::OfferProofs,
            b"ERROR" => return Err(Error::Malformed("the peer refused the ZeroMQ handshake")),
            _ => return Ok(None),
        }))
    }
}

fn socket_type(mut properties: &[u8]) -> Result<SocketType, Error> {
    while !properties.is_empty() {
        let (name, value) = (field::<1>(&mut properties)?, field::<4>(&mut properties)?);
        if name.eq_ignore_ascii_case(b"Socket-Type") {
            return SocketType::parse(value).ok_or(Error::Malformed("an unsupported socket type"));
        }
    }
    Err(Error::Malformed("READY names no socket type"))
}

/// A field whose length stands before it in `N` bytes.
fn field<'a, const N: usize>(input: &mut &'a [u8]) -> Result<&'a [u8], Error> {
    let len = input.split_off(..N).map(|len| len.iter().fold(0, |n, &b| n << 8 | usize::from(b)));
    len.and_then(|len| input.split_off(..len)).ok_or(Error::Malformed("a command is cut short"))
}

fn frame(flags: u8, parts: &[&[u8]]) -> Bytes {
    let mut frame = Vec::new();
    put_header(&mut frame, flags, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| frame.extend_from_slice(part));
    frame.into()
}
