//! SaltStack's wire formats and target matching. No sockets, keys or clocks.
//!
//! From the outside in, a message is a [`frame`], an [`Envelope`] in [`msgpack`], and a load: a
//! [`Command`] or a [`Publication`], made of [`Value`]s. `salt-crypto` seals and opens the loads.
//!
//! ```
//! use bytes::BytesMut;
//! use salt_proto::frame::{Decoded, tcp};
//! use salt_proto::{Envelope, Load, Map};
//!
//! let sent = Envelope::new(Load::Clear(Map::new().with("cmd", "ping")));
//! let mut stream = BytesMut::from(&*tcp::encode_publish(&sent.pack()?)?);
//!
//! let Decoded::Message(_, body) = tcp::Decoder::new(1 << 20).decode(&mut stream)? else {
//!     return Err("no whole frame yet".into());
//! };
//! assert_eq!(Envelope::unpack(&tcp::publish_envelope(body))?, sent);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

mod command;
pub mod commands;
mod envelope;
mod event;
mod excerpt;
pub mod frame;
mod id;
mod job;
pub mod msgpack;
pub mod python;
pub mod scalar;
mod state;
pub mod target;
mod transport;
mod value;

pub use command::{Command, CommandError, Layout};
pub use envelope::{Envelope, Load};
pub use event::{BusEvent, EventKind, KeyAction, SignInOutcome};
pub use excerpt::Excerpt;
pub use id::{InvalidId, Jid, MinionId};
pub use job::{Arguments, Call, Calls, InvalidJob, Publication, Variadic};
pub use msgpack::{Packed, PackedMap};
pub use state::{StateReport, StateResult};
pub use target::Target;
pub use transport::{Transport, UnknownTransport};
pub use value::{Entries, IntoEntries, Map, Value, ValueError};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
