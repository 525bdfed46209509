//! Runs stock Salt and this project's examples for tests, on loopback.
//!
//! Everything here panics on failure, and whatever it starts is stopped when its handle is dropped.
//! It uses none of the project's crates, so that it cannot share their mistakes.
//!
//! ```no_run
//! use testkit::{MasterDir, StockMaster, StockMinion, Transport, Version, json};
//!
//! async fn a_minion_answers(version: Version, transport: Transport) {
//!     let master = StockMaster::start(version, MasterDir::new(transport)).await;
//!     let dir = master.dir().minion("web1").with(json!({"grains": {"role": "web"}}));
//!     let _minion = StockMinion::start(version, dir).await;
//!     assert_eq!(master.salt(&["-G", "role:web", "test.ping"]).await, json!({"web1": true}));
//! }
//! testkit::matrix!(a_minion_answers);
//! # fn main() {}
//! ```

#![allow(clippy::expect_used, clippy::panic, reason = "a panic is how a test fails")]

mod cargo;
mod dirs;
mod example;
mod http;
#[path = "../../src/test_support/log.rs"]
mod log;
mod matrix;
mod port;
mod process;
mod relay;
mod servers;
mod stock;
mod tools;
mod version;
#[path = "../../src/test_support/wait.rs"]
mod wait;

pub use cargo::test_names;
pub use dirs::{ConfigDir, MasterDir, MinionDir, scratch};
pub use example::{example, saltd, saltd_program, spawn_example};
pub use http::HttpReply;
pub use log::Log;
pub use matrix::block_on;
pub use port::free_port;
pub use process::{Output, Process, is_running};
pub use relay::{Direction, Relay};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use servers::{Haproxy, Nats, http_status};
pub use stock::{Stock, StockMaster, StockMinion};
pub use tools::Tools;
pub use version::{Transport, Version};
pub use wait::{DEADLINE, eventually, eventually_some, within};
