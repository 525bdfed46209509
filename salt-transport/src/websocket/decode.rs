use std::io::Cursor;

use bytes::{Buf, Bytes, BytesMut};
use salt_proto::frame::zmtp;
use salt_proto::frame::{self, Decoded, Route};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::encode::{Side, apply_mask};
use crate::Error;

const MAX_CONTROL_PAYLOAD: u64 = 125;

/// Splits a stream into binary messages and heartbeats.
///
/// Fragments are joined at the front of the caller's buffer, which thus accounts for all of them.
#[derive(Debug)]
pub(crate) struct Decoder {
    side: Side,
    max_message: usize,
    /// The size of the current message's fragments so far, if one has begun.
    size: Option<u64>,
    /// How many bytes at the front of the buffer are joined fragments.
    joined: usize,
    /// Where the next frame starts. What lies between `joined` and here is spent.
    cursor: usize,
    /// What is left of a frame that is being discarded, and whether it ends its message.
    draining: Option<(u64, bool)>,
}

impl Decoder {
    pub(crate) fn new(side: Side, max_message: usize) -> Self {
        Self { side, max_message, size: None, joined: 0, cursor: 0, draining: None }
    }

    pub(crate) fn is_mid_message(&self) -> bool {
        self.size.is_some()
    }

    /// A close frame gives [`Error::Closed`].
    pub(crate) fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        loop {
            let step = match self.draining.take() {
                Some((left, is_final)) => self.drain(input, left, is_final),
                None => self.frame(input)?,
            };
            if let Some(decoded) = step {
                return Ok(decoded);
            }
        }
    }

    /// `None` after a frame that gives the caller nothing yet.
    fn frame(&mut self, input: &mut BytesMut) -> Result<Option<Decoded>, Error> {
        let mut rest = Cursor::new(input.get(self.cursor..).unwrap_or_default());
        let parsed = FrameHeader::parse(&mut rest).map_err(|_| malformed("an unknown opcode"))?;
        let header_len = rest.position() as usize;
        let Some((header, len)) = parsed else { return Ok(Some(self.wait_for(input, 0))) };
        self.check(&header, len)?;

        let size = self.size.unwrap_or(0).saturating_add(len);
        if matches!(header.opcode, OpCode::Data(_)) && size > self.max_message as u64 {
            frame::check_drainable(size, self.max_message)?;
            input.advance(self.cursor + header_len);
            (self.joined, self.cursor) = (0, 0);
            (self.size, self.draining) = (Some(size), Some((len, header.is_final)));
            return Ok(None);
        }
        let start = self.cursor + header_len;
        let end = start.saturating_add(len as usize);
        let Some(payload) = input.get_mut(start..end) else {
            return Ok(Some(self.wait_for(input, end - self.cursor)));
        };
        apply_mask(payload, header.mask);
        self.cursor = end;
        let command = match header.opcode {
            OpCode::Control(Control::Ping) => zmtp::Control::Ping(Bytes::copy_from_slice(payload)),
            OpCode::Control(Control::Pong) => zmtp::Control::Pong(Bytes::new()),
            OpCode::Control(_) => return Err(Error::Closed),
            OpCode::Data(_) => return Ok(self.join(input, start, header.is_final)),
        };
        Ok(Some(Decoded::Control(command)))
    }

    fn check(&self, header: &FrameHeader, len: u64) -> Result<(), Error> {
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(malformed("reserved flags are set"));
        }
        if header.mask.is_some() != (self.side == Side::Server) {
            return Err(malformed("clients must mask their frames, and servers must not"));
        }
        match (header.opcode, self.size) {
            (OpCode::Control(_), _) if header.is_final && len <= MAX_CONTROL_PAYLOAD => Ok(()),
            (OpCode::Control(_), _) => Err(malformed("a control frame is too long")),
            (OpCode::Data(Data::Binary), None) | (OpCode::Data(Data::Continue), Some(_)) => Ok(()),
            (OpCode::Data(Data::Text), _) => Err(Error::Unexpected("a text message")),
            (OpCode::Data(_), _) => Err(malformed("a fragment is out of place")),
        }
    }

    /// Adds the payload between `start` and the cursor to the message.
    fn join(&mut self, input: &mut BytesMut, start: usize, is_final: bool) -> Option<Decoded> {
        let len = self.cursor - start;
        if self.joined == 0 {
            input.advance(start);
            self.cursor = len;
        } else {
            input.copy_within(start..self.cursor, self.joined);
        }
        self.joined += len;
        self.size = (!is_final).then_some(self.joined as u64);
        is_final.then(|| {
            let mut message = input.split_to(std::mem::take(&mut self.cursor));
            message.truncate(std::mem::take(&mut self.joined));
            Decoded::Message(Route::default(), message.freeze())
        })
    }

    /// Frees the spent bytes: once per read, not per frame, so that tiny frames cost little.
    fn wait_for(&mut self, input: &mut BytesMut, frame_len: usize) -> Decoded {
        if self.cursor > self.joined {
            input.copy_within(self.cursor.., self.joined);
            input.truncate(input.len() - (self.cursor - self.joined));
            self.cursor = self.joined;
        }
        Decoded::Incomplete(self.joined.saturating_add(frame_len))
    }

    fn drain(&mut self, input: &mut BytesMut, left: u64, is_final: bool) -> Option<Decoded> {
        let skipped = left.min(input.len() as u64);
        input.advance(skipped as usize);
        if skipped < left {
            self.draining = Some((left - skipped, is_final));
            return Some(Decoded::Incomplete(0));
        }
        self.size.take_if(|_| is_final).map(|size| Decoded::Oversized(Route::default(), size))
    }
}

fn malformed(cause: &'static str) -> Error {
    frame::Error::Malformed(cause).into()
}

#[cfg(test)]
mod tests {
    use tungstenite::protocol::frame::Frame;

    use super::*;

    fn client_frame(opcode: OpCode, is_final: bool, payload: &[u8]) -> Vec<u8> {
        let header =
            FrameHeader { opcode, is_final, mask: Some([1, 2, 3, 4]), ..Default::default() };
        let mut bytes = Vec::new();
        Frame::from_payload(header, Bytes::copy_from_slice(payload)).format(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn fragments_and_pings_decode_however_the_bytes_are_split() {
        const LIMIT: usize = 300;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut stream, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..5 {
                let (mut message, fragments) = (Vec::new(), random.usize(1..5));
                for index in 0..fragments {
                    if random.bool() {
                        stream.extend(client_frame(OpCode::Control(Control::Ping), true, b"hi"));
                        expected.push(Decoded::Control(zmtp::Control::Ping("hi".into())));
                    }
                    let len = random.usize(0..200) * random.usize(0..2);
                    let part: Vec<_> = (0..len).map(|_| random.u8(..)).collect();
                    let data = if index == 0 { Data::Binary } else { Data::Continue };
                    stream.extend(client_frame(OpCode::Data(data), index + 1 == fragments, &part));
                    message.extend(part);
                }
                expected.push(match message.len() {
                    len if len > LIMIT => Decoded::Oversized(Route::default(), len as u64),
                    _ => Decoded::Message(Route::default(), message.into()),
                });
            }

            let mut decoder = Decoder::new(Side::Server, LIMIT);
            let (mut input, mut found) = (BytesMut::new(), Vec::new());
            for chunk in stream.chunks(random.usize(1..400)) {
                input.extend_from_slice(chunk);
                loop {
                    match decoder.decode(&mut input).unwrap() {
                        Decoded::Incomplete(_) => break,
                        decoded => found.push(decoded),
                    }
                }
                assert!(input.len() <= LIMIT + 14, "seed {seed}");
            }
            assert_eq!(found, expected, "seed {seed}");
            assert!(input.is_empty() && !decoder.is_mid_message(), "seed {seed}");
        }
    }

    #[test]
    fn frames_that_break_the_rules_are_named() {
        let cases: [(&[u8], &str); 6] = [
            (b"\x82\x00", "must mask"),
            (b"\xc2\x80\0\0\0\0", "reserved flags"),
            (b"\x81\x80\0\0\0\0", "a text message"),
            (b"\x80\x80\0\0\0\0", "out of place"),
            (b"\x89\xfe\x01\x00\0\0\0\0", "too long"),
            (b"\x82\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0", "far over"),
        ];
        for (bytes, cause) in cases {
            let error = Decoder::new(Side::Server, 100).decode(&mut bytes.into()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
