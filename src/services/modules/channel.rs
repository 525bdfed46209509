//! Messages to and from a Python process: a length of four bytes, then MessagePack.

use std::io;
use std::os::fd::OwnedFd;

use salt_proto::Value;
use salt_proto::msgpack::{self, Style};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::Pool;

/// The limit on one pillar, and above any real result.
const MAX_MESSAGE_BYTES: u32 = 256 << 20;

pub(super) enum Message {
    /// The plug-in that runs from now on.
    At(String),
    /// The helper has leaked, and is to be replaced after this task.
    Retire,
    /// The task's result, or the exception that it raised.
    Done(Result<Value, String>),
}

/// Dropping it makes the launcher end the process at the other end.
pub(super) struct Channel {
    pub(super) socket: UnixStream,
    pool: Pool,
}

impl Channel {
    /// A channel, and the socket for the process.
    pub(super) fn pair(pool: &Pool) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((Self { socket: UnixStream::from_std(ours)?, pool: pool.clone() }, theirs.into()))
    }

    pub(super) async fn send(&mut self, message: Value) -> io::Result<()> {
        let frame = frame(&self.pool, message).await?;
        self.socket.write_all(&frame).await
    }

    pub(super) async fn receive(&mut self) -> io::Result<Message> {
        let size = self.socket.read_u32().await?;
        if size > MAX_MESSAGE_BYTES {
            return Err(invalid(format!("it is over {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        let mut packed = vec![0; size as usize];
        self.socket.read_exact(&mut packed).await?;
        let message = self.pool.sized(packed.len(), move || msgpack::unpack(&packed)).await;
        let Value::List(parts) = message.map_err(invalid)? else { return Err(invalid("no list")) };
        let [kind, value] = parts.try_into().map_err(|_| invalid("no pair"))?;
        let text = |value: Value| value.decode().map_err(invalid);
        match kind.as_str() {
            Some("at") => Ok(Message::At(text(value)?)),
            Some("retire") => Ok(Message::Retire),
            Some("ok") => Ok(Message::Done(Ok(value))),
            Some("error") => Ok(Message::Done(Err(text(value)?))),
            _ => Err(invalid("it is of an unknown kind")),
        }
    }
}

/// A message as it is sent.
pub(super) async fn frame(pool: &Pool, message: Value) -> io::Result<Vec<u8>> {
    let size = message.weight();
    let pack = move || {
        let mut frame = vec![0; 4];
        msgpack::pack_into(&mut frame, &message, Style::Bin).map_err(invalid)?;
        let size = u32::try_from(frame.len() - 4).map_err(invalid)?;
        frame.splice(..4, size.to_be_bytes());
        Ok(frame)
    };
    pool.sized(size, pack).await
}

fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}
