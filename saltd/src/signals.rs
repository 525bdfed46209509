//! The signals that ask a command to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Starts listening for Ctrl-C and SIGTERM, and gives a future that resolves at the first.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        futures_util::future::select(Box::pin(interrupt.recv()), Box::pin(terminate.recv())).await;
    })
}
