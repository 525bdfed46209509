//! Masters, minions and proxies that speak [Salt](https://saltproject.io)'s protocol, on tokio.
//!
//! | To | Start at |
//! |---|---|
//! | Serve minions and send them jobs | [`Master`], then [`services`] and [`keys`] |
//! | Extend a master | [`master::Service`], [`master::JobStore`], [`services::FileSource`] |
//! | Authorise users | [`access`], [`services::ExternalAuth`] |
//! | Run jobs as a minion | [`Minion`] |
//! | Only make requests of a master | [`Session`] |
//! | Run jobs and read events on a running master | [`operator`] |
//! | Stand between masters and minions | [`proxy`] |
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
//! The Cargo features `master` and `minion` give the two roles, and `docs/architecture.md` lists
//! the others. The manual is in the package's `docs` folder.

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

/// Has the manual's code compiled.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;

    #[doc = include_str!("../docs/access.md")]
    struct Access;

    #[doc = include_str!("../docs/background.md")]
    struct Background;

    #[doc = include_str!("../docs/configuration.md")]
    struct Configuration;

    #[cfg(feature = "testing")]
    #[doc = include_str!("../docs/extending.md")]
    struct Extending;

    #[doc = include_str!("../docs/files.md")]
    struct Files;

    #[cfg(all(unix, feature = "cmd", feature = "salt-call"))]
    #[doc = include_str!("../docs/functions.md")]
    struct Functions;

    #[doc = include_str!("../docs/jobs.md")]
    struct Jobs;

    #[doc = include_str!("../docs/master.md")]
    struct Master;

    #[doc = include_str!("../docs/minion.md")]
    struct Minion;

    #[cfg(all(unix, feature = "python"))]
    #[doc = include_str!("../docs/moving.md")]
    struct Moving;

    #[doc = include_str!("../docs/pillar.md")]
    struct Pillar;

    #[doc = include_str!("../docs/proxies.md")]
    struct Proxies;

    #[doc = include_str!("../docs/services.md")]
    struct Services;
}
