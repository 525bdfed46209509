//! Tests against stock Salt.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod broker;
#[cfg(feature = "nats")]
mod cluster;
mod config;
mod devices;
mod extended;
mod files;
mod master;
mod minion;
mod modules;
mod pillar;
mod saltd;
mod services;
mod syndic;
#[cfg(all(feature = "tls", feature = "ws"))]
mod tls;
