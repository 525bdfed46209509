use bytes::Bytes;
use salt_proto::frame::tcp;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::Error;

const BINARY: OpCode = OpCode::Data(Data::Binary);
const NORMAL_CLOSURE: [u8; 2] = 1000_u16.to_be_bytes();

/// Clients mask what they send, and servers do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Server,
}

impl Side {
    pub(crate) fn binary(self, payload: Bytes) -> [Bytes; 2] {
        match self {
            Self::Client => [self.frame(BINARY, &payload), Bytes::new()],
            Self::Server => [header(BINARY, None, payload.len()).into(), payload],
        }
    }

    pub(crate) fn ping(self) -> Bytes {
        self.frame(OpCode::Control(Control::Ping), &[])
    }

    pub(crate) fn pong(self, context: Bytes) -> Bytes {
        self.frame(OpCode::Control(Control::Pong), &context)
    }

    pub(crate) fn close(self) -> Bytes {
        self.frame(OpCode::Control(Control::Close), &NORMAL_CLOSURE)
    }

    fn frame(self, opcode: OpCode, payload: &[u8]) -> Bytes {
        // The mask guards proxies against payloads that a web page chooses. No web page chooses
        // ours, so it need not be unpredictable.
        let mask = (self == Self::Client).then(|| fastrand::u32(..).to_ne_bytes());
        let mut frame = header(opcode, mask, payload.len());
        let start = frame.len();
        frame.extend_from_slice(payload);
        apply_mask(frame.split_at_mut(start).1, mask);
        frame.into()
    }
}

pub(crate) fn encode_publish(packed: &[u8]) -> Result<Bytes, Error> {
    Ok(Side::Server.frame(BINARY, &tcp::publish_body(packed)?))
}

fn header(opcode: OpCode, mask: Option<[u8; 4]>, len: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Writing to a `Vec` cannot fail.
    let _ = FrameHeader { opcode, mask, ..FrameHeader::default() }.format(len as u64, &mut bytes);
    bytes
}

pub(super) fn apply_mask(payload: &mut [u8], mask: Option<[u8; 4]>) {
    let Some(mask) = mask else { return };
    let (words, rest) = payload.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut().zip(mask).for_each(|(byte, key)| *byte ^= key);
}
