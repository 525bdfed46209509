//! Settings, built in code or loaded from Salt's own files.
//!
//! [`MasterConfig`] and [`MinionConfig`] hold what the roles need, as typed fields under Salt's
//! option names. [`Options`] holds everything that the files said.

#[macro_use]
mod settings;

mod address;
mod check;
mod cluster;
mod error;
mod known;
mod link;
mod load;
mod master;
mod minion;
mod options;
mod part;
mod spelling;
mod table;
mod upstream;
mod values;

pub use address::{InvalidAddress, MasterAddress};
pub use cluster::{ClusterConfig, ClusterSecret, InvalidClusterSecret};
pub use error::ConfigError;
pub(crate) use error::Faults;
pub(crate) use known::Known;
pub(crate) use load::{HostNames, expand_wildcards, host_name, read_grains};
pub use master::{MasterConfig, TransportOpts, TransportSsl};
pub use minion::{MasterType, MinionConfig};
pub use options::Options;
pub use part::Part;
pub use salt_crypto::{EncryptionAlgorithm, SigningAlgorithm};
#[cfg(all(unix, feature = "python"))]
pub(crate) use table::run_by_python;
pub use upstream::Upstream;
pub(crate) use values::{is_set, one_or_more, texts};

pub use crate::net::{CertReqs, SslConfig};
pub use crate::yaml::{YamlError, parse_arguments, parse_yaml};

/// Above the return of any real highstate.
const DEFAULT_MAX_MESSAGE_SIZE: usize = 100 << 20;
