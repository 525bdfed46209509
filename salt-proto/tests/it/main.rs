//! Tests of the public API.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod commands;
mod envelopes;
mod frames;
mod ids;
mod jobs;
mod msgpack;
mod packed;
mod support;
mod targets;
mod values;
