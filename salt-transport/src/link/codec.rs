//! One interface to the transports' framing.

use bytes::{Bytes, BytesMut};
use salt_proto::Transport;
use salt_proto::frame::notice::Notice;
use salt_proto::frame::zmtp::{Control, SocketType};
use salt_proto::frame::{Decoded, Route, tcp, zmtp};

use crate::Error;
#[cfg(feature = "ws")]
use crate::websocket::{self, Side};

/// How one end of a link frames its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Framing {
    Zmtp,
    Tcp,
    #[cfg(feature = "ws")]
    WebSocket(Side),
}

impl Framing {
    /// A transport that this build lacks never gets as far as a link.
    #[cfg_attr(not(feature = "ws"), expect(unused_variables))]
    pub(crate) fn of(transport: Transport, role: SocketType) -> Self {
        match transport {
            Transport::Tcp => Self::Tcp,
            #[cfg(feature = "ws")]
            Transport::WebSocket => Self::WebSocket(match role {
                SocketType::Req | SocketType::Sub => Side::Client,
                _ => Side::Server,
            }),
            _ => Self::Zmtp,
        }
    }

    pub(crate) fn is_websocket(self) -> bool {
        !matches!(self, Self::Zmtp | Self::Tcp)
    }

    /// A request, reply or hello, in pieces to write.
    pub(crate) fn encode(self, route: &Route, packed: Bytes) -> Result<[Bytes; 2], Error> {
        Ok(match self {
            Self::Zmtp => [zmtp::encode_prefix(route, packed.len()), packed],
            Self::Tcp => tcp::encode(route, &packed)?,
            #[cfg(feature = "ws")]
            Self::WebSocket(side) => side.binary(packed),
        })
    }

    /// A message of a link that has agreed on proofs, which no TCP link does.
    pub(crate) fn encode_plain(self, message: Bytes) -> [Bytes; 2] {
        self.encode(&Route::default(), message).unwrap_or_default()
    }

    pub(crate) fn encode_notice(self, notice: &Notice) -> [Bytes; 2] {
        self.encode_plain(notice.pack())
    }

    /// The part of a publish that all subscribers share. ZeroMQ's prefix depends on the topic.
    pub(crate) fn encode_publish(self, packed: Bytes) -> Result<Bytes, Error> {
        Ok(match self {
            Self::Zmtp => packed,
            Self::Tcp => tcp::encode_publish(&packed)?,
            #[cfg(feature = "ws")]
            Self::WebSocket(_) => websocket::encode_publish(&packed)?,
        })
    }

    pub(super) fn ping(self) -> Bytes {
        match self {
            Self::Zmtp => Control::Ping(Bytes::new()).encode(),
            Self::Tcp => Bytes::from_static(tcp::PING),
            #[cfg(feature = "ws")]
            Self::WebSocket(side) => side.ping(),
        }
    }

    pub(super) fn pong(self, context: Bytes) -> Bytes {
        match self {
            Self::Zmtp => Control::Pong(context).encode(),
            Self::Tcp => Bytes::from_static(tcp::PONG),
            #[cfg(feature = "ws")]
            Self::WebSocket(side) => side.pong(context),
        }
    }

    /// What is sent before an orderly close.
    pub(super) fn close_frame(self) -> Bytes {
        match self {
            Self::Zmtp | Self::Tcp => Bytes::new(),
            #[cfg(feature = "ws")]
            Self::WebSocket(side) => side.close(),
        }
    }
}

pub(super) enum Decoder {
    Zmtp(zmtp::Decoder),
    Tcp(tcp::Decoder),
    #[cfg(feature = "ws")]
    WebSocket(websocket::Decoder),
}

impl Decoder {
    pub(super) fn new(framing: Framing, role: SocketType, max_message: usize) -> Self {
        // Allows for the header of the `bin` that a publish is wrapped in.
        let wrapped = max_message.saturating_add(if role == SocketType::Sub { 5 } else { 0 });
        match framing {
            Framing::Zmtp => Self::Zmtp(zmtp::Decoder::new(max_message)),
            Framing::Tcp if matches!(role, SocketType::Pub | SocketType::Sub) => {
                Self::Tcp(tcp::Decoder::new(wrapped).with_heartbeats())
            }
            Framing::Tcp => Self::Tcp(tcp::Decoder::new(max_message)),
            #[cfg(feature = "ws")]
            Framing::WebSocket(side) => Self::WebSocket(websocket::Decoder::new(side, wrapped)),
        }
    }

    pub(super) fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        match self {
            Self::Zmtp(decoder) => Ok(decoder.decode(input)?),
            Self::Tcp(decoder) => Ok(decoder.decode(input)?),
            #[cfg(feature = "ws")]
            Self::WebSocket(decoder) => decoder.decode(input),
        }
    }

    pub(super) fn is_mid_message(&self) -> bool {
        match self {
            Self::Zmtp(decoder) => decoder.is_mid_message(),
            Self::Tcp(decoder) => decoder.is_mid_message(),
            #[cfg(feature = "ws")]
            Self::WebSocket(decoder) => decoder.is_mid_message(),
        }
    }
}
