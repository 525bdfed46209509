use std::io;

use salt_proto::Transport;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub(crate) type Stream = Box<dyn Io>;

pub(super) fn check_built(transport: Transport) -> io::Result<()> {
    if transport == Transport::WebSocket && !cfg!(feature = "ws") {
        let message = "the WebSocket transport needs the Cargo feature `ws`";
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(())
}
