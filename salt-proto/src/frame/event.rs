//! Frames on a master's local event sockets: TCP frames whose body is a tag, two line feeds and a
//! packed map. Some releases put a length in front of each, on some sockets.

use bytes::{Buf, Bytes, BytesMut};

use super::{Decoded, Error, tcp};
use crate::msgpack::{self, Style};
use crate::{BusEvent, Map, PackedMap};

const TAG_END: &[u8] = b"\n\n";
const PREFIX_LEN: usize = 4;
/// How a frame starts. As the first byte of a length, it would announce over 2 GiB.
const TWO_ENTRIES: u8 = 0x82;
const MALFORMED: msgpack::Error = msgpack::Error::Expected("a tag, two line feeds and a map");

/// Splits a stream into the bodies of its frames, with or without length prefixes.
#[derive(Debug)]
pub struct Decoder {
    frames: tcp::Decoder,
    past_prefix: bool,
}

impl Decoder {
    /// A decoder for bodies of up to `max_message` bytes.
    pub fn new(max_message: usize) -> Self {
        Self { frames: tcp::Decoder::new(max_message), past_prefix: false }
    }

    /// Takes the next frame off `input`.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        if !self.past_prefix {
            match input.first() {
                Some(&TWO_ENTRIES) => {}
                // The frame's own structure says where it ends.
                _ if input.len() >= PREFIX_LEN => input.advance(PREFIX_LEN),
                _ => return Ok(Decoded::Incomplete(PREFIX_LEN)),
            }
        }
        let decoded = self.frames.decode(input)?;
        self.past_prefix = matches!(decoded, Decoded::Incomplete(_));
        Ok(match decoded {
            Decoded::Message(route, body) => Decoded::Message(route, tcp::publish_envelope(body)),
            other => other,
        })
    }
}

/// Frames a body, with or without its length in front.
pub fn encode(body: &[u8], length_prefix: bool) -> Result<Bytes, msgpack::Error> {
    let frame = tcp::encode_publish(body)?;
    if !length_prefix {
        return Ok(frame);
    }
    let length = u32::try_from(frame.len()).map_err(|_| msgpack::Error::TooLong)?;
    Ok([&length.to_be_bytes(), &*frame].concat().into())
}

/// The body that carries an event.
pub fn pack(tag: &str, data: &Map) -> Result<Vec<u8>, msgpack::Error> {
    let mut body = start_body(tag)?;
    msgpack::pack_map_into(&mut body, data, Style::Bin).map(|()| body)
}

/// The body that carries an event whose data is partly packed, such as a job's return.
pub fn pack_load(tag: &str, data: &PackedMap) -> Result<Vec<u8>, msgpack::Error> {
    let mut body = start_body(tag)?;
    data.pack_into(&mut body, Style::Bin).map(|()| body)
}

/// The event in a body.
pub fn unpack(body: &[u8]) -> Result<BusEvent, msgpack::Error> {
    let (tag, data) = split_body(body)?;
    Ok(BusEvent::new(tag, msgpack::unpack(data)?.into_map().ok_or(MALFORMED)?))
}

/// The tag and the data in a body. The data's `return` stays packed.
pub fn unpack_load(body: &Bytes) -> Result<(String, PackedMap), msgpack::Error> {
    let (tag, data) = split_body(body)?;
    Ok((tag, PackedMap::unpack(&body.slice_ref(data), &["return"])?))
}

fn start_body(tag: &str) -> Result<Vec<u8>, msgpack::Error> {
    if tag.contains("\n\n") || tag.ends_with('\n') {
        return Err(msgpack::Error::Expected("a tag that does not run into its two line feeds"));
    }
    Ok([tag.as_bytes(), TAG_END].concat())
}

fn split_body(body: &[u8]) -> Result<(String, &[u8]), msgpack::Error> {
    let end = body.windows(TAG_END.len()).position(|window| window == TAG_END);
    let (tag, rest) = end.and_then(|end| body.split_at_checked(end)).ok_or(MALFORMED)?;
    Ok((String::from_utf8_lossy(tag).into(), rest.strip_prefix(TAG_END).unwrap_or_default()))
}
