//! What the targets for frame decoders share.

use bytes::BytesMut;
use salt_proto::frame::{Decoded, Error};

/// Small, so that short inputs reach it.
pub const MAX_MESSAGE: usize = 300;

/// The items of a stream, and whether it then broke.
#[derive(Debug, Default, PartialEq)]
pub struct Transcript {
    pub items: Vec<Decoded>,
    pub broken: bool,
}

/// Feeds a decoder `chunk` bytes at a time. Between reads it must hold, and ask for, no more than
/// `max_buffered` bytes.
pub fn feed(
    stream: &[u8],
    chunk: usize,
    max_buffered: usize,
    mut decode: impl FnMut(&mut BytesMut) -> Result<Decoded, Error>,
) -> Transcript {
    let (mut buffer, mut items) = (BytesMut::new(), Vec::new());
    for read in stream.chunks(chunk) {
        buffer.extend_from_slice(read);
        loop {
            match decode(&mut buffer) {
                Ok(Decoded::Incomplete(wanted)) => {
                    assert!(wanted.max(buffer.len()) <= max_buffered);
                    break;
                }
                Ok(item) => items.push(item),
                Err(_) => return Transcript { items, broken: true },
            }
        }
    }
    Transcript { items, broken: false }
}
