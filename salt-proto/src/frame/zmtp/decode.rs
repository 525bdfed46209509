use bytes::{Buf, BytesMut};

use super::control::{Control, GREETING_LEN, MECHANISM};
use super::header::{COMMAND, LONG, MORE, put_header};
use crate::frame::{Decoded, Error, Route, check_drainable};

/// READY carries a few short properties; the other commands are shorter still.
const MAX_COMMAND: u64 = 1024;
/// Each relay adds one identity of at most 255 bytes, usually 5. This also caps a message's
/// frames, since each takes at least two bytes.
const MAX_ROUTE: u64 = 2048;

/// Splits a ZeroMQ stream into its greeting, commands and messages.
///
/// The last frame of a message is its payload, and those before it are its route.
#[derive(Debug)]
pub struct Decoder {
    max_message: usize,
    state: State,
    route: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Greeting,
    Handshake,
    Frames,
    Draining { size: u64, left: u64 },
}

impl Decoder {
    /// A decoder for payloads of up to `max_message` bytes.
    pub fn new(max_message: usize) -> Self {
        Self { max_message, state: State::Greeting, route: Vec::new() }
    }

    /// Whether part of a message has been consumed, and its end has not.
    pub fn is_mid_message(&self) -> bool {
        !self.route.is_empty() || matches!(self.state, State::Draining { .. })
    }

    /// Takes the next item off `input`.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        loop {
            let step = match self.state {
                State::Greeting => Some(self.greeting(input)?),
                State::Handshake | State::Frames => self.frame(input)?,
                State::Draining { size, left } => Some(self.drain(input, size, left)),
            };
            if let Some(decoded) = step {
                return Ok(decoded);
            }
        }
    }

    fn greeting(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        let wrong = |at: usize, fits: fn(u8) -> bool| input.get(at).is_some_and(|&b| !fits(b));
        if wrong(0, |b| b == 0xff) || wrong(9, |b| b == 0x7f) || wrong(10, |major| major >= 3) {
            return Err(Error::WrongProtocol("ZeroMQ (ZMTP 3)"));
        }
        if input.len() < GREETING_LEN {
            return Ok(Decoded::Incomplete(GREETING_LEN));
        }
        if input.get(12..32) != Some(MECHANISM) {
            return Err(Error::Malformed("a ZeroMQ security mechanism other than NULL"));
        }
        let v3_1 = input.get(10..12) != Some(&[3, 0]);
        input.advance(GREETING_LEN);
        self.state = State::Handshake;
        Ok(Decoded::Control(Control::Greeting { v3_1 }))
    }

    /// `None` after a frame that gives the caller nothing yet.
    fn frame(&mut self, input: &mut BytesMut) -> Result<Option<Decoded>, Error> {
        let (flags, header, size) = match **input {
            [flags, ..] if flags > (MORE | LONG | COMMAND) => {
                return Err(Error::Malformed("reserved flags are set"));
            }
            [flags, len, ..] if flags & LONG == 0 => (flags, 2, u64::from(len)),
            [flags, a, b, c, d, e, f, g, h, ..] => {
                (flags, 9, u64::from_be_bytes([a, b, c, d, e, f, g, h]))
            }
            _ => return Ok(Some(Decoded::Incomplete(0))),
        };
        if flags & COMMAND != 0 {
            if size > MAX_COMMAND {
                return Err(Error::Malformed("a command is too long"));
            }
        } else if self.state == State::Handshake {
            return Err(Error::Malformed("a message before the handshake ended"));
        } else if flags & MORE != 0 {
            if size.saturating_add(self.route.len() as u64 + 2) > MAX_ROUTE {
                return Err(Error::Malformed(
                    "a message's leading frames are too many or too long",
                ));
            }
        } else if size > self.max_message as u64 {
            check_drainable(size, self.max_message)?;
            input.advance(header);
            self.state = State::Draining { size, left: size };
            return Ok(None);
        }

        let total = header.saturating_add(size as usize);
        if input.len() < total {
            return Ok(Some(Decoded::Incomplete(total)));
        }
        input.advance(header);
        let body = input.split_to(size as usize);
        if flags & COMMAND != 0 {
            // libzmq sends heartbeats even between the frames of a message.
            self.command(&body)
        } else if flags & MORE != 0 {
            put_header(&mut self.route, MORE, body.len());
            self.route.extend_from_slice(&body);
            Ok(None)
        } else {
            Ok(Some(Decoded::Message(self.take_route(), body.freeze())))
        }
    }

    fn command(&mut self, body: &[u8]) -> Result<Option<Decoded>, Error> {
        let command = Control::parse(body)?;
        if matches!(command, Some(Control::Ready(_))) != (self.state == State::Handshake) {
            return Err(Error::Malformed("READY must be the first command, and come once"));
        }
        self.state = State::Frames;
        Ok(command.map(Decoded::Control))
    }

    fn drain(&mut self, input: &mut BytesMut, size: u64, left: u64) -> Decoded {
        let skipped = left.min(input.len() as u64);
        input.advance(skipped as usize);
        if skipped < left {
            self.state = State::Draining { size, left: left - skipped };
            return Decoded::Incomplete(0);
        }
        self.state = State::Frames;
        Decoded::Oversized(self.take_route(), size)
    }

    fn take_route(&mut self) -> Route {
        Route(std::mem::take(&mut self.route).into())
    }
}
