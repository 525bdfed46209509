//! The channels, over loopback and over the in-memory network.

#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "tests")]

mod bursts;
#[cfg(unix)]
mod event_sockets;
mod libzmq;
mod liveness;
mod overload;
mod proofs;
mod publishes;
mod requests;
mod scripted;
mod support;
#[cfg(feature = "tls")]
mod tls;
