//! A master's events as Salt names and shapes them, for the event sockets and for reactions.

mod sink;
mod state_errors;
mod translator;

pub(super) use sink::Sink;
pub(super) use translator::Translator;
