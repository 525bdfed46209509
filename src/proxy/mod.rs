//! Brokers, syndics and proxy minions, which connect a master to machines that it does not serve
//! directly.
//!
//! | Type | Is |
//! |---|---|
//! | [`DeviceHost`] | Many minions in one process, for devices that cannot run one |
#![cfg_attr(
    feature = "master",
    doc = "| [`Broker`] | A relay for a site's minions, which holds no keys |",
    doc = "| [`Syndic`] | A master that passes a higher master's jobs on to its own minions |"
)]

#[cfg(feature = "master")]
mod broker;
mod devices;
#[cfg(feature = "master")]
mod foreign;
#[cfg(test)]
mod rig;
#[cfg(feature = "master")]
mod syndic;

#[cfg(feature = "master")]
pub use broker::{Broker, BrokerBuilder, BrokerError, SignInAttempt};
pub use devices::{AddDeviceError, DeviceHost};
#[cfg(feature = "master")]
pub use syndic::{Syndic, SyndicError};
