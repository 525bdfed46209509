//! Salt's TCP framing: packed `{head, body}` maps back to back, with no length prefix.

use bytes::{Buf, Bytes, BytesMut};

use super::zmtp::Control;
use super::{Decoded, Error, Route, check_drainable};
use crate::msgpack::{self, Limits, Reader, Scanner, Style, Writer};
use crate::{Map, Value};

/// The most that a frame may add to its body. Salt's `head` holds one UUID.
const MAX_OVERHEAD: usize = 512;
const EMPTY_MAP: u8 = 0x80;

/// A subscriber's heartbeat, which is this library's addition. Stock masters ignore any frame
/// whose `enc` is not `aes`. A stock minion would not, so a master pings only in return.
pub const PING: &[u8] = b"\x82\xa4head\x80\xa4body\x81\xa3enc\xa4ping";
/// The answer to [`PING`].
pub const PONG: &[u8] = b"\x82\xa4head\x80\xa4body\x81\xa3enc\xa4pong";

/// Splits a stream into frames. The payload of each is its `body`, still packed.
#[derive(Debug)]
pub struct Decoder {
    max_message: usize,
    heartbeats: bool,
    scanner: Scanner,
    /// How much of the current frame has been seen, whether still buffered or discarded.
    scanned: u64,
    /// Set while an oversized frame is being discarded.
    draining: Option<Route>,
}

impl Decoder {
    /// A decoder for bodies of up to `max_message` bytes.
    pub fn new(max_message: usize) -> Self {
        Self { max_message, heartbeats: false, scanner: Scanner::new(), scanned: 0, draining: None }
    }

    /// Reports [`PING`] and [`PONG`] as commands, as a publish link needs.
    #[must_use]
    pub fn with_heartbeats(self) -> Self {
        Self { heartbeats: true, ..self }
    }

    /// Whether a frame has begun and not ended.
    pub fn is_mid_message(&self) -> bool {
        self.scanned > 0
    }

    /// Takes the next frame off `input`.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        match input.first() {
            None if self.scanned == 0 => return Ok(Decoded::Incomplete(0)),
            Some(0x81..=0x8f) => {}
            _ if self.scanned == 0 => return Err(Error::WrongProtocol("Salt's TCP transport")),
            _ => {}
        }
        let start = if self.draining.is_some() { 0 } else { self.scanned as usize };
        let advanced = self.scanner.advance(input.get(start..).unwrap_or_default())?;
        self.scanned += advanced as u64;
        let size = self.scanned.saturating_add(self.scanner.missing());
        check_drainable(size, self.max_message.saturating_add(MAX_OVERHEAD))
            .map_err(|_| Error::TooLarge { size, limit: self.max_message })?;

        if self.draining.is_none() && size > self.max_message.saturating_add(MAX_OVERHEAD) as u64 {
            self.draining = Some(leading_head(input)?);
        }
        if self.draining.is_some() {
            input.advance(start + advanced);
        }
        if self.scanner.missing() > 0 {
            return Ok(Decoded::Incomplete(if self.draining.is_some() {
                0
            } else {
                size as usize
            }));
        }
        (self.scanner, self.scanned) = (Scanner::new(), 0);
        match self.draining.take() {
            Some(route) => Ok(Decoded::Oversized(route, size)),
            None => self.split(&input.split_to(size as usize).freeze()),
        }
    }

    fn split(&self, frame: &Bytes) -> Result<Decoded, Error> {
        match &**frame {
            PING if self.heartbeats => return Ok(Decoded::Control(Control::Ping(Bytes::new()))),
            PONG if self.heartbeats => return Ok(Decoded::Control(Control::Pong(Bytes::new()))),
            _ => {}
        }
        let mut reader = Reader::new(frame, Limits::CLEAR);
        let (mut route, mut body) = (Route::default(), None);
        for _ in 0..reader.map_len()? {
            match reader.raw().ok_or(Error::Malformed("a key is not text"))? {
                b"head" => route = read_head(&mut reader)?,
                b"body" => body = Some(reader.packed()?),
                _ => _ = reader.packed()?,
            }
        }
        let body = body.ok_or(Error::Malformed("it has no body"))?;
        Ok(match body.len() {
            len if len > self.max_message => Decoded::Oversized(route, len as u64),
            _ => Decoded::Message(route, frame.slice_ref(body)),
        })
    }
}

/// Copied, so that a reply that is slow in coming does not pin the whole request.
fn read_head(reader: &mut Reader<'_>) -> Result<Route, Error> {
    match reader.packed()? {
        head if head.len() > MAX_OVERHEAD => Err(Error::Malformed("its head is too long")),
        head => Ok(Route(Bytes::copy_from_slice(head))),
    }
}

/// Salt writes `head` first, so an oversized request can still be answered.
fn leading_head(start: &[u8]) -> Result<Route, Error> {
    let mut reader = Reader::new(start, Limits::CLEAR);
    reader.map_len()?;
    match reader.raw() {
        Some(b"head") => read_head(&mut reader),
        _ => Err(Error::Malformed("it is oversized and does not start with its head")),
    }
}

/// The route of a request that is told from others by `id`.
pub fn request_route(id: u64) -> Route {
    let head = msgpack::pack(&Map::new().with("mid", id).into());
    Route(head.unwrap_or_default().into())
}

/// The `id` that a reply echoes from [`request_route`].
pub fn request_id(route: &Route) -> Option<u64> {
    msgpack::unpack(&route.0).ok()?.get("mid").and_then(Value::as_u64)
}

/// Frames a packed request, reply or hello, in two pieces to be written one after the other. A
/// sealed reply is not copied.
pub fn encode(route: &Route, packed: &Bytes) -> Result<[Bytes; 2], msgpack::Error> {
    // A body that is not exactly one value would swallow or forge the frames that follow it.
    let mut reader = Reader::new(packed, Limits::DEFAULT);
    reader.packed()?;
    reader.finish()?;
    let binary =
        Reader::new(packed, Limits::DEFAULT).raw().filter(|raw| str::from_utf8(raw).is_err());
    if let Some(binary) = binary {
        let mut frame = start_frame(route, 0)?;
        Writer { out: &mut frame, style: Style::Bin }.bin_len(binary.len())?;
        return Ok([frame.into(), packed.slice_ref(binary)]);
    }
    let mut frame = start_frame(route, packed.len())?;
    msgpack::restyle(&mut frame, packed, Style::Bin, true)?;
    Ok([frame.into(), Bytes::new()])
}

/// Frames a packed publish in the form that every Salt version reads.
pub fn encode_publish(packed: &[u8]) -> Result<Bytes, msgpack::Error> {
    let mut frame = start_frame(&Route::default(), packed.len())?;
    Writer { out: &mut frame, style: Style::Bin }.bytes(packed)?;
    Ok(frame.into())
}

/// Wraps a packed publish in a MessagePack `bin`, which is how it travels on TCP and on WebSocket.
pub fn publish_body(packed: &[u8]) -> Result<Vec<u8>, msgpack::Error> {
    let mut body = Vec::with_capacity(packed.len() + 5);
    Writer { out: &mut body, style: Style::Bin }.bytes(packed).map(|()| body)
}

/// The packed envelope in a publish's body: Salt 3006 sends it as it is, later ones pack it twice.
pub fn publish_envelope(body: Bytes) -> Bytes {
    match Reader::new(&body, Limits::CLEAR).raw() {
        Some(inner) => body.slice_ref(inner),
        None => body,
    }
}

fn start_frame(route: &Route, body_len: usize) -> Result<Vec<u8>, msgpack::Error> {
    let mut frame = Vec::with_capacity(route.0.len() + body_len + 24);
    let mut writer = Writer { out: &mut frame, style: Style::Bin };
    writer.map_len(2)?;
    writer.text("head")?;
    writer.out.extend_from_slice(if route.0.is_empty() { &[EMPTY_MAP] } else { &route.0 });
    writer.text("body")?;
    Ok(frame)
}
