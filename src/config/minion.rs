use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use salt_crypto::{EncryptionAlgorithm, SigningAlgorithm};
use salt_proto::target::Nodegroups;
use salt_proto::{Map, MinionId, Transport};

use super::{DEFAULT_MAX_MESSAGE_SIZE, MasterAddress, Options, SslConfig};

/// A minion's settings, under Salt's option names and, but for `sign_pub_messages` and keepalive,
/// with Salt's defaults.
///
/// ```
/// # use saltstack_sdk::config::MinionConfig;
/// let mut config = MinionConfig::new("web1".parse()?, "salt.example.org".parse()?);
/// config.grains.insert("role", "web");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct MinionConfig {
    /// This minion's name.
    pub id: MinionId,
    /// Its masters.
    pub master: Vec<MasterAddress>,
    /// The request port of masters that name none, 4506.
    pub master_port: u16,
    /// The masters' publish port. `None` takes it from each sign-in.
    pub publish_port: Option<u16>,
    /// How several masters are used.
    pub master_type: MasterType,
    /// Whether the masters are tried in random order.
    pub random_master: bool,
    /// How often to check that the master is still there. `None` is no such check.
    pub master_alive_interval: Option<Duration>,
    /// Whether failover returns to the first master once it is back.
    pub master_failback: bool,
    /// How often to look for the first master. `None` takes `master_alive_interval`, or a minute.
    pub master_failback_interval: Option<Duration>,
    /// The transport.
    pub transport: Transport,
    /// TLS beneath it. A master's certificate must name it as `master` does.
    pub ssl: Option<SslConfig>,
    /// `Some(true)` prefers a master's IPv6 addresses, `Some(false)` uses only IPv4.
    pub ipv6: Option<bool>,
    /// Whether to subscribe to this minion's ZeroMQ topics only. Must match the master's setting.
    pub zmq_filtering: bool,

    /// The folder of this minion's key and its master's. `None` keeps them in memory.
    pub pki_dir: Option<PathBuf>,
    /// The cache folder. `None` writes no cache.
    pub cachedir: Option<PathBuf>,

    /// The size of a newly made RSA key, 2048 bits.
    pub keysize: u32,
    /// The fingerprint that the master's key must have, instead of trusting the first one seen.
    pub master_finger: Option<salt_crypto::Fingerprint>,
    /// Whether a master's key must be signed by the signing key.
    pub verify_master_pubkey_sign: bool,
    /// Whether to check that signature even for a key that is already known.
    pub always_verify_signature: bool,
    /// The signing key's file name in `pki_dir`, without extension: `master_sign`.
    pub master_sign_key_name: String,
    /// Whether publishes must be signed. On by default, unlike Salt: every minion holds the
    /// publish key, so any of them could forge an unsigned job.
    pub sign_pub_messages: bool,
    /// Whether to sign returns.
    pub minion_sign_messages: bool,
    /// The oldest protocol to speak: 3, or 2 for masters before Salt 3006.12 and 3007.4.
    pub minimum_auth_version: u32,
    /// How the master is asked to wrap keys.
    pub encryption_algorithm: EncryptionAlgorithm,
    /// How the master is asked to sign.
    pub signing_algorithm: SigningAlgorithm,
    /// The grains to show when signing in, for the master's `autosign_grains_dir`.
    pub autosign_grains: Vec<String>,

    /// The pause between sign-ins while the key is pending, 10 seconds.
    pub acceptance_wait_time: Duration,
    /// How far that pause grows. `None` keeps it constant.
    pub acceptance_wait_time_max: Option<Duration>,
    /// Whether to try again after a rejection as after a pending key. Otherwise the pauses double,
    /// up to ten minutes. Unlike Salt's, the minion never exits: a rejection can be forged.
    pub rejected_retry: bool,
    /// How long to wait for the answer to a sign-in, 5 seconds.
    pub auth_timeout: Duration,
    /// The time over which a fleet spreads its sign-ins after reconnecting, except on TCP or
    /// with failover: 10 seconds.
    pub random_reauth_delay: Duration,
    /// The first pause before reconnecting, 1 second (in files, milliseconds).
    pub recon_default: Duration,
    /// The longest pause before reconnecting, 10 seconds (in files, milliseconds).
    pub recon_max: Duration,
    /// Whether those pauses are randomised. On by default.
    pub recon_randomize: bool,
    /// How long one attempt at a request may take, 60 seconds.
    pub request_channel_timeout: Duration,
    /// The number of attempts, 3.
    pub request_channel_tries: u32,

    /// Whether to probe idle connections. On by default.
    pub tcp_keepalive: bool,
    /// The idle time before the first probe. `None` is 30 seconds: Salt's 300 is longer than
    /// many NATs and balancers remember a link.
    pub tcp_keepalive_idle: Option<Duration>,
    /// The number of lost probes that ends a connection. `None` is 3.
    pub tcp_keepalive_cnt: Option<u32>,
    /// The time between probes. `None` is 10 seconds.
    pub tcp_keepalive_intvl: Option<Duration>,

    /// Fixed grains: the `grains` file, overridden by the `grains` option.
    pub grains: Map,
    /// The environment to ask for.
    pub saltenv: Option<String>,
    /// The pillar environment to ask for.
    pub pillarenv: Option<String>,
    /// Named targets.
    pub nodegroups: Nodegroups,
    /// The most jobs to run at once. Further ones wait their turn.
    pub process_count_max: Option<usize>,
    /// The largest message in bytes, 100 MiB. Not a Salt option.
    pub max_message_size: usize,
    /// The most returns and other requests to keep for a master, 10,000. Not a Salt option.
    pub outbox_max_messages: usize,
    /// The most bytes of them, 256 MiB. Not a Salt option.
    pub outbox_max_bytes: usize,
    /// Whether to keep them in `cachedir` too, so that they survive a restart. Not a Salt option.
    pub outbox_on_disk: bool,

    /// Every option as written, for the application's own settings.
    pub options: Options,
    /// The in-memory host to use instead of sockets.
    #[cfg(any(test, feature = "testing"))]
    pub(crate) network: Option<salt_transport::memory::Host>,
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
        Self {
            id,
            master: vec![master],
            master_port: 4506,
            publish_port: None,
            master_type: MasterType::AllActive,
            random_master: false,
            master_alive_interval: None,
            master_failback: false,
            master_failback_interval: None,
            transport: Transport::ZeroMq,
            ssl: None,
            ipv6: None,
            zmq_filtering: false,
            pki_dir: None,
            cachedir: None,
            keysize: 2048,
            master_finger: None,
            verify_master_pubkey_sign: false,
            always_verify_signature: false,
            master_sign_key_name: "master_sign".into(),
            sign_pub_messages: true,
            minion_sign_messages: false,
            minimum_auth_version: 3,
            encryption_algorithm: EncryptionAlgorithm::default(),
            signing_algorithm: SigningAlgorithm::default(),
            autosign_grains: Vec::new(),
            acceptance_wait_time: Duration::from_secs(10),
            acceptance_wait_time_max: None,
            rejected_retry: false,
            auth_timeout: Duration::from_secs(5),
            random_reauth_delay: Duration::from_secs(10),
            recon_default: Duration::from_secs(1),
            recon_max: Duration::from_secs(10),
            recon_randomize: true,
            request_channel_timeout: Duration::from_secs(60),
            request_channel_tries: 3,
            tcp_keepalive: true,
            tcp_keepalive_idle: None,
            tcp_keepalive_cnt: None,
            tcp_keepalive_intvl: None,
            grains: Map::new(),
            saltenv: None,
            pillarenv: None,
            nodegroups: Nodegroups::default(),
            process_count_max: None,
            max_message_size: DEFAULT_MAX_MESSAGE_SIZE,
            outbox_max_messages: 10_000,
            outbox_max_bytes: 256 << 20,
            outbox_on_disk: false,
            options: Options::default(),
            #[cfg(any(test, feature = "testing"))]
            network: None,
        }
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
