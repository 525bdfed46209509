//! Masters, minions and proxies that speak [Salt](https://saltproject.io)'s protocol, on tokio.
//!
//! | To | Start at |
//! |---|---|
#![cfg_attr(
    feature = "master",
    doc = "| Serve minions and send them jobs | [`Master`], then [`services`] and [`keys`] |",
    doc = "| Extend a master | [`master::Service`], [`master::JobStore`], [`services::FileSource`] |",
    doc = "| Authorise users | [`access`], [`services::ExternalAuth`] |"
)]
#![cfg_attr(
    all(unix, feature = "master"),
    doc = "| Run jobs and read events on a running master | [`operator`] |"
)]
#![cfg_attr(
    feature = "minion",
    doc = "| Run jobs as a minion | [`Minion`] |",
    doc = "| Only make requests of a master | [`Session`] |",
    doc = "| Stand between masters and minions | [`proxy`] |"
)]
//! | Read Salt's configuration | [`config`] |
//! | Test your own handlers and functions | `testing::Pair` and `testing::Fleet`, with the feature `testing` |
//!
//! ```
//! use saltstack_sdk::config::{MasterConfig, MinionConfig};
//! use saltstack_sdk::master::Outcome;
//! use saltstack_sdk::minion::Context;
//! use saltstack_sdk::{Failure, Job, Master, Minion, Target};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Failure> {
//!     let mut config = MasterConfig::new();
//!     config.interface = [127, 0, 0, 1].into();
//!     (config.ret_port, config.publish_port, config.auto_accept) = (0, 0, true);
//!     let master = Master::builder(config).start().await?;
//!
//!     let minion = Minion::builder(MinionConfig::new("web1".parse()?, master.local_addr().into()))
//!         .function("text.shout", async |_: Context, text: String| Ok(text.to_uppercase()))
//!         .start()
//!         .await?;
//!     minion.connected().await;
//!
//!     let job = Job::new(Target::glob("web*"), "text.shout").arg("hello");
//!     let Some(Outcome::Returned(returned)) = master.publish(job).await?.next().await else {
//!         return Err("no return".into());
//!     };
//!     assert_eq!(returned.result.value.as_str(), Some("HELLO"));
//!     Ok(())
//! }
//! ```
//!
//! # Cargo features
//!
//! `master` and `minion` give the two roles. They are on by default, and so are `cmd`, `salt-call`
//! and `schedule` for a minion, `jinja` for pillar, `aws-lc` for fast RSA, `gzip`, `json` and
//! `anyhow`. These are off by default:
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | Salt's `ssl` option |
//! | `ws` | The WebSocket transport |
//! | `nats` | A cluster of masters |
//! | `python` | An installed Salt's plug-ins on a master, such as gitfs and external pillar |
//! | `metrics` | Counters and histograms on the `metrics` facade |
//! | `testing` | A master and minions in memory, for your own tests |
//!
//! The manual, with a guide for each task, is in the `docs` folder of this crate's source.

#![cfg_attr(docsrs, feature(doc_cfg))]
// Each role uses only a part of what the two share. The build with every feature finds dead code.
#![cfg_attr(
    not(all(
        unix,
        feature = "master",
        feature = "cmd",
        feature = "salt-call",
        feature = "schedule"
    )),
    allow(dead_code, unreachable_pub, unused_imports)
)]

#[cfg(feature = "master")]
pub mod access;
pub mod config;
#[cfg(feature = "master")]
mod jobs;
pub mod keys;
#[cfg(all(doctest, feature = "master", feature = "minion"))]
mod manual;
#[cfg(feature = "master")]
pub mod master;
#[cfg(feature = "minion")]
pub mod minion;
mod net;
#[cfg(all(unix, feature = "master"))]
pub mod operator;
#[cfg(feature = "minion")]
pub mod proxy;
mod runtime;
#[cfg(feature = "master")]
pub mod services;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod test_support;
#[cfg(feature = "testing")]
pub mod testing;
mod yaml;

#[cfg(feature = "master")]
pub use master::{Job, Master, Request};
#[cfg(feature = "minion")]
pub use minion::{Minion, Session};
pub use runtime::adapt::{Adaptable, adapt};
pub use runtime::events::Events;
pub use runtime::failure::Failure;
pub use runtime::pool::Pool;
pub use salt_proto::{
    Arguments, Call, Calls, Command, InvalidId, Jid, Map, MinionId, Publication, StateReport,
    StateResult, Target, Transport, Value, ValueError, Variadic, commands, target,
};
pub use {salt_crypto as crypto, salt_proto as proto, salt_transport as transport};
