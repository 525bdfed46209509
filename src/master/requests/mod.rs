//! From a request port to a handler, and back.

pub(crate) mod anonymous;
pub(crate) mod dispatch;
pub(crate) mod in_flight;
pub(crate) mod pillar;
pub(crate) mod replay;
pub(crate) mod request;
pub(crate) mod returns;
pub(crate) mod router;
pub(crate) mod tags;
