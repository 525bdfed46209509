//! From a request port to a handler, and back.

mod anonymous;
mod built_in;
mod dispatch;
mod mark;
mod pillar;
mod reply;
mod request;
mod result;
mod router;
mod sealing;
pub(super) mod tags;

pub(super) use built_in::add_built_in;
pub(super) use dispatch::Dispatcher;
pub use request::{ClearRequest, Raw, Request};
pub use router::Next;
pub(super) use router::{Route, Router};
