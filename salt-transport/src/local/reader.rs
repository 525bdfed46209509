use std::io;
use std::path::Path;

use bytes::{Bytes, BytesMut};
use salt_proto::frame::{Decoded, event};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use crate::Error;

pub(super) const READERS_SOCKET: &str = "master_event_pub.ipc";
const READ_SIZE: usize = 16 << 10;

/// A reader's end of the bus, for any release's framing.
#[derive(Debug)]
pub struct EventReader {
    stream: UnixStream,
    input: BytesMut,
    decoder: event::Decoder,
    limit: usize,
}

impl EventReader {
    /// Connects to the bus of the master whose `sock_dir` is `folder`.
    ///
    /// Dropping the future gives up connecting.
    pub async fn connect(folder: &Path, max_message_size: usize) -> io::Result<Self> {
        Ok(Self::new(UnixStream::connect(folder.join(READERS_SOCKET)).await?, max_message_size))
    }

    pub(super) fn new(stream: UnixStream, limit: usize) -> Self {
        Self { stream, input: BytesMut::new(), decoder: event::Decoder::new(limit), limit }
    }

    /// The body of the next event. Only [`Error::TooLarge`] leaves the connection usable.
    ///
    /// Dropping the future loses no event.
    pub async fn next(&mut self) -> Result<Bytes, Error> {
        loop {
            let missing = match self.decoder.decode(&mut self.input)? {
                Decoded::Message(_, body) => return Ok(body),
                Decoded::Oversized(_, size) => {
                    return Err(Error::TooLarge { size, limit: self.limit });
                }
                Decoded::Incomplete(size) => size.saturating_sub(self.input.len()),
                _ => 0,
            };
            if self.input.is_empty() {
                // Frees the buffer of a large event.
                self.input = BytesMut::new();
            }
            if self.input.capacity() - self.input.len() <= missing {
                self.input.reserve(missing + READ_SIZE);
            }
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(Error::Closed);
            }
        }
    }
}
