use std::io;
use std::sync::Arc;

use salt_proto::{frame, msgpack};

/// Why a link could not be made, or ended.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system's error, including a refused connection or an unknown host.
    #[error(transparent)]
    Io(Arc<io::Error>),
    /// The peer sent bytes that cannot be framed.
    #[error(transparent)]
    Frame(#[from] frame::Error),
    /// The peer sent something that is not allowed on this kind of link.
    #[error("unexpected traffic: {0}")]
    Unexpected(&'static str),
    /// The TLS or WebSocket handshake failed.
    #[error("the handshake failed: {0}")]
    Handshake(String),
    /// The peer closed the link.
    #[error("the peer closed the connection")]
    Closed,
    /// The peer was too slow. The text says what was awaited.
    #[error("timed out waiting for {0}")]
    TimedOut(&'static str),
    /// One message is over the limit. The link is not affected.
    #[error("a message of {size} bytes is over `max_message_size` ({limit})")]
    TooLarge {
        /// The size of the message.
        size: u64,
        /// The limit in force.
        limit: usize,
    },
    /// This end has no capacity for the link or its message.
    #[error("overloaded: {0}")]
    Overloaded(&'static str),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // Salt closes TLS without notice. Every message shows its own end, so nothing is hidden.
        if error.kind() == io::ErrorKind::UnexpectedEof {
            Self::Closed
        } else {
            Self::Io(Arc::new(error))
        }
    }
}

impl From<msgpack::Error> for Error {
    fn from(error: msgpack::Error) -> Self {
        Self::Frame(error.into())
    }
}

/// A request that got no reply.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct RequestError {
    pub(crate) cause: Error,
    pub(crate) sent: bool,
}

impl RequestError {
    /// The error for a request that was never sent.
    pub fn unsent(cause: Error) -> Self {
        Self { cause, sent: false }
    }

    /// What went wrong.
    pub fn cause(&self) -> &Error {
        &self.cause
    }

    /// Whether the server may have received the request. If not, sending it again is safe.
    pub fn may_have_arrived(&self) -> bool {
        self.sent
    }
}
