//! A job and its outcomes, for masters and operators alike.

pub(crate) mod batches;
pub(crate) mod following;
pub(crate) mod jid;
pub(crate) mod job;
pub(crate) mod outcomes;
pub(crate) mod tracker;
