use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use salt_crypto::{EncryptionAlgorithm, SigningAlgorithm};
use salt_proto::target::Nodegroups;
use salt_proto::{Map, MinionId, Transport, Value};

use super::load::read::{self, Read};
use super::{DEFAULT_MAX_MESSAGE_SIZE, Faults, MasterAddress, Options, SslConfig};

settings! {
    /// A minion's settings. The fields have the names of Salt's options.
    ///
    /// Build it with [`new`](Self::new), or read Salt's files with [`load`](Self::load). The
    /// defaults are Salt's, except that `sign_pub_messages` is on and TCP keepalive notices a dead
    /// peer sooner.
    ///
    /// ```
    /// # use saltstack_sdk::config::MinionConfig;
    /// let mut config = MinionConfig::new("web1".parse()?, "salt.example.org".parse()?);
    /// config.grains.insert("role", "web");
    /// assert_eq!(config.id.as_str(), "web1");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[derive(Clone)]
    #[non_exhaustive]
    pub struct MinionConfig(id: MinionId, master: MasterAddress) {
        /// This minion's name.
        pub id: MinionId = id,
        /// Its masters.
        pub master: Vec<MasterAddress> = vec![master],
        /// The request port of masters that name none, 4506.
        pub master_port: u16 = 4506 => read::port,
        /// The masters' publish port. `None` takes it from each sign-in.
        pub publish_port: Option<u16> => publish_port,
        /// How several masters are used.
        pub master_type: MasterType = MasterType::AllActive => master_type,
        /// Whether the masters are tried in random order.
        pub random_master: bool => read::flag,
        /// How often to check that the master is still there. `None` is no such check.
        pub master_alive_interval: Option<Duration> => read::optional_seconds,
        /// Whether failover returns to the first master once it is back.
        pub master_failback: bool => read::flag,
        /// How often to look for the first master. `None` takes `master_alive_interval`, or a
        /// minute.
        pub master_failback_interval: Option<Duration> => read::optional_seconds,
        /// The transport.
        pub transport: Transport = Transport::ZeroMq => read::transport,
        /// TLS beneath it. A master's certificate must name it as `master` does.
        pub ssl: Option<SslConfig>,
        /// `Some(true)` prefers a master's IPv6 addresses, `Some(false)` uses only IPv4.
        pub ipv6: Option<bool> => |value| read::flag(value).map(Some),
        /// Whether to subscribe to this minion's ZeroMQ topics only. Must match the master's
        /// setting.
        pub zmq_filtering: bool => read::flag,

        /// The folder of this minion's key and its master's. `None` keeps them in memory.
        pub pki_dir: Option<PathBuf>,
        /// The cache folder. `None` writes no cache.
        pub cachedir: Option<PathBuf>,

        /// The size of a newly made RSA key, 2048 bits.
        pub keysize: u32 = 2048 => read::keysize,
        /// The fingerprint that the master's key must have, instead of trusting the first one seen.
        pub master_finger: Option<salt_crypto::Fingerprint> => read::fingerprint,
        /// Whether a master's key must be signed by the signing key.
        pub verify_master_pubkey_sign: bool => read::flag,
        /// Whether to check that signature even for a key that is already known.
        pub always_verify_signature: bool => read::flag,
        /// The signing key's file name in `pki_dir`, without extension: `master_sign`.
        pub master_sign_key_name: String = "master_sign".into() => read::text,
        /// Whether publishes must be signed. On by default, unlike Salt: every minion holds the
        /// publish key, so any of them could forge an unsigned job.
        pub sign_pub_messages: bool = true => read::flag,
        /// Whether to sign returns.
        pub minion_sign_messages: bool => read::flag,
        /// The oldest protocol to speak: 3, or 2 for masters before Salt 3006.12 and 3007.4.
        pub minimum_auth_version: u32 = 3 => auth_version,
        /// How the master is asked to wrap keys.
        pub encryption_algorithm: EncryptionAlgorithm => encryption_algorithm,
        /// How the master is asked to sign.
        pub signing_algorithm: SigningAlgorithm => read::signing_algorithm,
        /// The grains to show when signing in, for the master's `autosign_grains_dir`.
        pub autosign_grains: Vec<String> => read::texts,

        /// The pause between sign-ins while the key is pending, 10 seconds.
        pub acceptance_wait_time: Duration = Duration::from_secs(10) => read::seconds,
        /// How far that pause grows. `None` keeps it constant.
        pub acceptance_wait_time_max: Option<Duration> => read::optional_seconds,
        /// Whether to try again after a rejection as after a pending key. Otherwise the pauses
        /// double, up to ten minutes. Unlike Salt's, the minion never exits: a rejection can be
        /// forged.
        pub rejected_retry: bool => read::flag,
        /// How long to wait for the answer to a sign-in, 5 seconds.
        pub auth_timeout: Duration = Duration::from_secs(5) => read::timeout,
        /// The time over which a fleet spreads its sign-ins after reconnecting, except on TCP or
        /// with failover: 10 seconds.
        pub random_reauth_delay: Duration = Duration::from_secs(10) => read::seconds,
        /// The first pause before reconnecting, 1 second (in files, milliseconds).
        pub recon_default: Duration = Duration::from_secs(1) => read::milliseconds,
        /// The longest pause before reconnecting, 10 seconds (in files, milliseconds).
        pub recon_max: Duration = Duration::from_secs(10) => read::milliseconds,
        /// Whether those pauses are randomised. On by default.
        pub recon_randomize: bool = true => read::flag,
        /// How long one attempt at a request may take, 60 seconds.
        pub request_channel_timeout: Duration = Duration::from_secs(60) => read::timeout,
        /// The number of attempts, 3.
        pub request_channel_tries: u32 = 3 => read::count,

        /// Whether to probe idle connections. On by default.
        pub tcp_keepalive: bool = true => read::flag,
        /// The idle time before the first probe. `None` is 30 seconds: Salt's 300 is longer than
        /// many NATs and balancers remember a link.
        pub tcp_keepalive_idle: Option<Duration> => read::optional_seconds,
        /// The number of lost probes that ends a connection. `None` is 3.
        pub tcp_keepalive_cnt: Option<u32> => read::limit,
        /// The time between probes. `None` is 10 seconds.
        pub tcp_keepalive_intvl: Option<Duration> => read::optional_seconds,

        /// Fixed grains: the `grains` file, overridden by the `grains` option.
        pub grains: Map,
        /// The environment to ask for.
        pub saltenv: Option<String> => read::optional_text,
        /// The pillar environment to ask for.
        pub pillarenv: Option<String> => read::optional_text,
        /// Named targets.
        pub nodegroups: Nodegroups,
        /// The most jobs to run at once. Further ones wait.
        pub process_count_max: Option<usize> => read::limit,
        /// The largest message in bytes, 100 MiB. Not a Salt option.
        pub max_message_size: usize = DEFAULT_MAX_MESSAGE_SIZE => read::count,
        /// The most returns and other requests to keep for a master, 10,000. At that limit, new
        /// jobs and requests wait. Not a Salt option.
        pub outbox_max_messages: usize = 10_000 => read::count,
        /// The most bytes of them, 256 MiB. Not a Salt option.
        pub outbox_max_bytes: usize = 256 << 20 => read::count,
        /// Whether to keep them in `cachedir`, if there is one, so that they survive a restart. On
        /// by default. Not a Salt option.
        pub outbox_on_disk: bool = true => read::flag,

        /// Every option as written, for the application's own settings.
        pub options: Options,
        /// The in-memory host to use instead of sockets.
        #[cfg(any(test, feature = "testing"))]
        pub(crate) network: Option<salt_transport::memory::Host>,
    }
}

/// How a minion uses several masters: the `master_type` option.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MasterType {
    /// Serve all of them at once. Salt calls this `str`.
    #[default]
    AllActive,
    /// Serve one, and move to the next when it is lost.
    Failover,
}

impl MinionConfig {
    /// The defaults, except that nothing is read from or written to disk.
    pub fn new(id: MinionId, master: MasterAddress) -> Self {
        Self::defaults(id, master)
    }
}

/// Leaves out the grains, since one named in `autosign_grains` works as a password.
impl fmt::Debug for MinionConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MinionConfig")
            .field("id", &self.id)
            .field("master", &self.master)
            .field("master_port", &self.master_port)
            .field("master_type", &self.master_type)
            .field("transport", &self.transport)
            .field("pki_dir", &self.pki_dir)
            .field("cachedir", &self.cachedir)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

/// To Salt, 4506 here means "not set".
fn publish_port(value: &Value) -> Read<Option<u16>> {
    read::port(value).map(|port| Some(port).filter(|&port| port != 4506))
}

fn master_type(value: &Value) -> Read<MasterType> {
    match value.as_str() {
        Some("str") => Ok(MasterType::AllActive),
        Some("failover") => Ok(MasterType::Failover),
        _ => Err("`str` (all masters at once) or `failover`"),
    }
}

fn auth_version(value: &Value) -> Read<u32> {
    read::parsed(value).filter(|version| matches!(version, 2 | 3)).ok_or("2 or 3")
}

fn encryption_algorithm(value: &Value) -> Read<EncryptionAlgorithm> {
    read::parsed(value).ok_or("`OAEP-SHA1` or `OAEP-SHA224`")
}
