//! A master and minions that run in memory, for testing your own handlers, functions and services.
//!
//! They speak the real protocol, but open no port, touch no file and make no key. They work under
//! tokio's paused clock, and stop when the last handle to each is dropped.

mod fleet;
mod pair;
mod site;

pub use fleet::Fleet;
pub use pair::Pair;
