//! Salt's WebSocket transport: one packed value in each binary message.
//!
//! tungstenite reads and writes the handshake and the frame headers. The payloads stay in the
//! link's own buffers, so that they are budgeted, drained and shared as on the other transports.

mod decode;
mod encode;
mod upgrade;

pub(crate) use decode::Decoder;
pub(crate) use encode::{Side, encode_publish};
pub(crate) use upgrade::{accept, connect};

/// The frame decoder, for its fuzz target.
#[cfg(fuzzing)]
pub fn websocket_decoder(
    is_server: bool,
    max_message: usize,
) -> impl FnMut(&mut bytes::BytesMut) -> Result<salt_proto::frame::Decoded, crate::Error> {
    let mut decoder =
        Decoder::new(if is_server { Side::Server } else { Side::Client }, max_message);
    move |input| decoder.decode(input)
}
