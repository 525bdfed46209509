//! Tests through the public API.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod backplane;
#[cfg(feature = "nats")]
mod cluster;
mod config;
mod docs;
mod examples;
mod files;
#[cfg(feature = "testing")]
mod jobs;
mod master;
mod minion;
mod observing;
mod pillar;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod process;
#[cfg(unix)]
mod services;
mod ssl;
mod stored;
#[cfg(feature = "testing")]
mod testing;
