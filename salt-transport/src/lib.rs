//! SaltStack's request and publish channels on tokio, over ZeroMQ, TCP or WebSocket.
//!
//! Everything here carries packed envelopes and knows nothing of keys or commands.
//!
//! | | Master's end | Minion's end |
//! |---|---|---|
//! | Requests | [`RequestServer`] | [`RequestClient`] |
//! | Publishes | [`Publisher`] | [`Subscriber`] |
//!
//! Each owns its tasks and stops them when dropped. On Unix, `EventServer` and `EventReader` are
//! the two ends of a master's local event bus. [`PublishTunnel`] passes a publish port through.
//!
//! ```
//! use std::time::Duration;
//!
//! use salt_proto::{Envelope, Load, Map, Transport};
//! use salt_transport::*;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let listener = Listener::bind(Transport::ZeroMq, "127.0.0.1:0".parse()?)?;
//! let endpoint = Endpoint::new(Transport::ZeroMq, "127.0.0.1", listener.local_addr().port());
//! let echo = |incoming: Incoming| incoming.responder.send(incoming.envelope.unwrap_or_default());
//! let _server = RequestServer::start(listener, LinkOptions::default(), Capacity::default(), echo);
//!
//! let client = RequestClient::new(endpoint, LinkOptions::default());
//! let request = Envelope::new(Load::Clear(Map::new().with("cmd", "ping"))).pack()?;
//! assert_eq!(client.request(request.clone(), Duration::from_secs(60)).await?, request);
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | TLS beneath TCP and WebSocket |
//! | `ws` | The WebSocket transport |
//! | `metrics` | Counters and gauges of links and of the publish backlog |
//! | `memory` | A network without sockets, for tests |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod acceptor;
mod backoff;
mod burst;
mod capacity;
mod client;
mod error;
mod link;
#[cfg(unix)]
mod local;
#[doc(hidden)]
pub mod lock;
#[cfg(feature = "memory")]
pub mod memory;
pub mod meter;
mod net;
mod options;
mod publisher;
mod server;
mod subscriber;
#[cfg(feature = "tls")]
mod tls;
mod tunnel;
#[cfg(feature = "ws")]
mod websocket;

pub use backoff::Backoff;
pub use capacity::{Capacity, ServerLimits};
pub use client::RequestClient;
pub use error::{Error, RequestError};
#[cfg(unix)]
pub use local::{EventReader, EventServer};
pub use net::{Endpoint, Listener};
pub use options::{IpVersions, Keepalive, LinkOptions};
pub use publisher::{Audience, PendingProof, Publisher, Reservation, SubscriberIdentity, Verifier};
pub use server::{Incoming, RequestServer, Responder};
pub use subscriber::{Greeter, Subscriber, SubscriberEvent, Topics};
#[cfg(feature = "tls")]
pub use tls::{ClientCertificates, ClientTls, ServerTls, TlsError, TlsIdentity, TlsRoots};
pub use tunnel::PublishTunnel;
#[cfg(all(fuzzing, feature = "ws"))]
pub use websocket::websocket_decoder;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
