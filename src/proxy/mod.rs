//! What stands between a master and its minions.
//!
//! | Type | Is |
//! |---|---|
//! | [`Broker`] | A site relay that holds no keys |
//! | [`Syndic`] | A master toward its own minions, and a minion toward a higher master |
//! | [`DeviceHost`] | Many minions in one process, for devices that cannot run one |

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
