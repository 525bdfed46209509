use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use zeroize::Zeroizing;

use super::{ConfigError, Options};

/// How a master joins a cluster on NATS: the `nats_cluster` option. It needs the feature `nats`.
///
/// ```
/// # use saltstack_sdk::config::{ClusterConfig, MasterConfig};
/// # let secret = "0f".repeat(32);
/// let mut cluster = ClusterConfig::new("prod", ["nats://10.0.0.1:4222"], secret.parse()?);
/// cluster.found = true;
/// let mut config = MasterConfig::new();
/// config.nats_cluster = Some(cluster);
/// # Ok::<(), saltstack_sdk::config::InvalidClusterSecret>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// Up to 64 letters, digits, `-` and `_`. Clusters with different names can share NATS.
    pub name: String,
    /// The NATS servers, as `nats://host:port` or `tls://host:port`. No others are tried.
    pub servers: Vec<String>,
    /// The secret that encrypts every record. Whoever has it and can reach NATS controls the fleet.
    pub secret: ClusterSecret,
    /// How many NATS servers keep each record, 3. Read only on founding.
    pub replicas: usize,
    /// Whether to found the cluster if it has never existed.
    pub found: bool,
    /// A stock cluster's folder of keys, for the founder to import instead of `pki_dir`: the
    /// top-level option `cluster_pki_dir`.
    pub cluster_pki_dir: Option<PathBuf>,

    /// A NATS user.
    pub user: Option<String>,
    /// That user's password.
    pub password: Option<String>,
    /// A NATS token.
    pub token: Option<String>,
    /// A NATS `.creds` file.
    pub credentials_file: Option<PathBuf>,
    /// The certificate authorities to trust instead of the system's. Setting any makes TLS
    /// required.
    pub ca_certs: Vec<PathBuf>,
    /// This member's certificate. It makes TLS required.
    pub certfile: Option<PathBuf>,
    /// That certificate's private key.
    pub keyfile: Option<PathBuf>,

    /// How long NATS may take to acknowledge a write, 15 seconds: enough for it to elect a leader.
    pub timeout: Duration,
    /// How long known minions are served without NATS, 5 minutes. A key that is deleted elsewhere
    /// can stay in use here for that long.
    pub outage_limit: Duration,
    /// A port on `interface` that answers a balancer's HTTP checks: `/ready` and `/serving`.
    pub health_port: Option<u16>,
}

impl ClusterConfig {
    /// The settings of a member that joins, without credentials.
    pub fn new(
        name: impl Into<String>,
        servers: impl IntoIterator<Item = impl Into<String>>,
        secret: ClusterSecret,
    ) -> Self {
        Self {
            name: name.into(),
            servers: servers.into_iter().map(Into::into).collect(),
            secret,
            replicas: 3,
            found: false,
            cluster_pki_dir: None,
            user: None,
            password: None,
            token: None,
            credentials_file: None,
            ca_certs: Vec::new(),
            certfile: None,
            keyfile: None,
            timeout: Duration::from_secs(15),
            outage_limit: Duration::from_mins(5),
            health_port: None,
        }
    }

    #[cfg(not(feature = "nats"))]
    pub(crate) const NEEDS_FEATURE: &str = "`nats_cluster` needs a build with the feature `nats`";

    pub(crate) fn check(&self, options: &Options) -> Result<(), ConfigError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let is_address = |server: &String| {
            let address = server.strip_prefix("nats://").or(server.strip_prefix("tls://"));
            address.is_some_and(|address| !address.is_empty() && !address.contains('@'))
        };
        let rules = [
            (
                (1..=64).contains(&self.name.len()) && self.name.bytes().all(is_plain),
                ("name", "up to 64 letters, digits, `-` and `_`"),
            ),
            (
                !self.servers.is_empty() && self.servers.iter().all(is_address),
                ("servers", "a list of `nats://host:port` or `tls://host:port`, without passwords"),
            ),
            ((1..=5).contains(&self.replicas), ("replicas", "a number from 1 to 5")),
            (self.user.is_some() == self.password.is_some(), ("user", "`password` with it")),
            (self.certfile.is_some() == self.keyfile.is_some(), ("certfile", "`keyfile` with it")),
            (self.timeout >= Duration::from_secs(1), ("timeout", "at least 1 second")),
            (self.outage_limit >= self.timeout, ("outage_limit", "no less than `timeout`")),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, failure)| Err(options.invalid_in_cluster(failure)))
    }
}

/// Without the credentials.
impl fmt::Debug for ClusterConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterConfig")
            .field("name", &self.name)
            .field("found", &self.found)
            .finish_non_exhaustive()
    }
}

/// The secret that a cluster's members share. It parses from 64 hexadecimal digits.
#[derive(Clone)]
pub struct ClusterSecret(pub(crate) Zeroizing<[u8; 32]>);

/// Text that is no [`ClusterSecret`].
#[derive(Debug, thiserror::Error)]
#[error("a cluster's secret is 64 hexadecimal digits")]
#[non_exhaustive]
pub struct InvalidClusterSecret;

impl FromStr for ClusterSecret {
    type Err = InvalidClusterSecret;

    fn from_str(text: &str) -> Result<Self, InvalidClusterSecret> {
        let mut secret = Self(Zeroizing::default());
        hex::decode_to_slice(text, secret.0.as_mut_slice()).map_err(|_| InvalidClusterSecret)?;
        Ok(secret)
    }
}

impl fmt::Debug for ClusterSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClusterSecret(..)")
    }
}
