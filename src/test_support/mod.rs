//! Helpers for unit tests. They are here, and `testkit` borrows them, because a package has no
//! `testkit` and must still pass its tests.

#![allow(dead_code, unreachable_pub, reason = "testkit exports all of it")]

mod log;
mod wait;

pub(crate) use log::Log;
pub(crate) use wait::{eventually, within};
