use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use salt_crypto::SigningAlgorithm;
use salt_proto::Transport;
use salt_proto::target::Nodegroups;

use super::load::read;
use super::{ClusterConfig, DEFAULT_MAX_MESSAGE_SIZE, Faults, Options, SslConfig};

settings! {
    /// A master's settings. The fields have the names of Salt's options.
    ///
    /// Build it with [`new`](Self::new), or read Salt's files with [`load`](Self::load). The
    /// defaults are Salt's, except that TCP keepalive notices a dead peer sooner.
    ///
    /// ```
    /// # use saltstack_sdk::config::MasterConfig;
    /// let mut config = MasterConfig::new();
    /// config.interface = std::net::Ipv4Addr::LOCALHOST.into();
    /// config.pki_dir = Some("/var/lib/fleet/pki".into());
    /// assert_eq!((config.publish_port, config.ret_port), (4505, 4506));
    /// ```
    #[derive(Clone, Debug)]
    #[non_exhaustive]
    pub struct MasterConfig() {
        /// The `id` option, else the host's name with `_master` appended. Salt writes it into
        /// `.dfn`, and from 3008 names the master's key files after it, less that suffix.
        pub id: String = format!("{}_master", super::load::host_name()),
        /// The address to listen on. The default is every IPv4 address.
        pub interface: IpAddr = Ipv4Addr::UNSPECIFIED.into() => read::interface,
        /// Whether to use IPv6.
        pub ipv6: bool => read::flag,
        /// The port for requests, 4506. With 0 the system picks one.
        pub ret_port: u16 = 4506 => read::listen_port,
        /// The port for publishes, 4505. With 0 the system picks one.
        pub publish_port: u16 = 4505 => read::listen_port,
        /// The transport on those two ports.
        pub transport: Transport = Transport::ZeroMq => read::transport,
        /// Further transports, each on ports of its own.
        pub transport_opts: Vec<TransportOpts>,
        /// TLS on every TCP and WebSocket port.
        pub ssl: Option<SslConfig>,
        /// Whether ZeroMQ publishes carry a topic, so that only the targeted minions receive them.
        pub zmq_filtering: bool => read::flag,

        /// The folder of keys, in Salt's layout. `None` keeps them in memory.
        pub pki_dir: Option<PathBuf>,
        /// The cache folder. `None` writes no cache.
        pub cachedir: Option<PathBuf>,
        /// The folder of local event sockets, if any.
        pub sock_dir: Option<PathBuf>,

        /// The size of a newly made RSA key, 2048 bits.
        pub keysize: u32 = 2048 => read::keysize,
        /// Whether to accept every new minion's key.
        pub auto_accept: bool => read::flag,
        /// A file of id patterns whose keys are accepted.
        pub autosign_file: Option<PathBuf>,
        /// A file of id patterns whose keys are rejected.
        pub autoreject_file: Option<PathBuf>,
        /// A folder with one file per grain, listing the values that get a key accepted.
        pub autosign_grains_dir: Option<PathBuf>,
        /// How long an entry in `minions_autosign` holds, 120 minutes. `None` is for ever.
        pub autosign_timeout: Option<Duration> = Some(Duration::from_mins(120))
            => read::optional_minutes,
        /// Whether the autosign files may be writable by their group.
        pub permissive_pki_access: bool => read::flag,
        /// The most minions to serve. `None` is no limit.
        ///
        /// A minion counts from its sign-in until its key is removed, its TCP publish link ends, or
        /// it has not signed in for 48 hours.
        pub max_minions: Option<usize> => read::limit,
        /// The most keys that may await a decision, 10,000: anyone who reaches the port can add
        /// one. Not a Salt option.
        pub max_pending_keys: usize = 10_000 => read::count,

        /// Whether to present a signature of the master's public key by a separate signing key.
        pub master_sign_pubkey: bool => read::flag,
        /// The signing key's file name in `pki_dir`, without extension: `master_sign`.
        pub master_sign_key_name: String = "master_sign".into() => read::text,
        /// Whether that signature is read from a file, so that the signing key can stay elsewhere.
        pub master_use_pubkey_signature: bool => read::flag,
        /// That file's name in `pki_dir`. Salt's own is `master_pubkey_signature` up to 3007, and
        /// `<id>_pubkey_signature` from 3008.
        pub master_pubkey_signature: Option<String> => read::optional_text,
        /// Whether to sign publishes. On by default.
        pub sign_pub_messages: bool = true => read::flag,
        /// The algorithm for those signatures.
        pub publish_signing_algorithm: SigningAlgorithm => read::signing_algorithm,
        /// How often the symmetric keys rotate, 24 hours. `None` is never.
        pub publish_session: Option<Duration> = Some(Duration::from_hours(24))
            => read::optional_seconds,
        /// Whether the publish key rotates when a minion's key is removed. On by default.
        pub rotate_aes_key: bool = true => read::flag,
        /// The greatest age of a request. `None` is any age.
        pub request_server_ttl: Option<Duration> => read::optional_seconds,
        /// Whether to refuse unsigned returns.
        pub require_minion_sign_messages: bool => read::flag,
        /// Whether to refuse returns whose signature is wrong.
        pub drop_messages_signature_fail: bool => read::flag,

        /// How long to wait for returns before asking whether a job still runs, 5 seconds.
        pub timeout: Duration = Duration::from_secs(5) => read::seconds,
        /// How long to wait for the answer to that, 10 seconds.
        pub gather_job_timeout: Duration = Duration::from_secs(10) => read::seconds,
        /// Whether there are syndics below. Every job then goes to every minion, even if no
        /// accepted one matches. Add `services::Syndics` to hear their returns.
        pub order_masters: bool => read::flag,
        /// How long to give syndics to say which of their minions a job went to, 5 seconds.
        pub syndic_wait: Duration = Duration::from_secs(5) => read::seconds,
        /// Named targets.
        pub nodegroups: Nodegroups,
        /// Whether to remember grains and pillar, to predict who matches a target. On by default.
        pub minion_data_cache: bool = true => read::flag,

        /// Whether to probe idle connections. On by default.
        pub tcp_keepalive: bool = true => read::flag,
        /// The idle time before the first probe. `None` is 30 seconds: Salt's 300 is longer than
        /// many NATs and balancers remember a link.
        pub tcp_keepalive_idle: Option<Duration> => read::optional_seconds,
        /// The number of lost probes that ends a connection. `None` is 3.
        pub tcp_keepalive_cnt: Option<u32> => read::limit,
        /// The time between probes. `None` is 10 seconds.
        pub tcp_keepalive_intvl: Option<Duration> => read::optional_seconds,
        /// The largest message in bytes, 100 MiB. Not a Salt option.
        pub max_message_size: usize = DEFAULT_MAX_MESSAGE_SIZE => read::count,

        /// The cluster to be a member of, if any. Not a Salt option.
        pub nats_cluster: Option<ClusterConfig>,

        /// Every option as written, for services and for the application's own settings.
        pub options: Options,
        /// The in-memory host to use instead of sockets.
        #[cfg(any(test, feature = "testing"))]
        pub(crate) network: Option<salt_transport::memory::Host>,
    }
}

/// One more transport for a master to listen on: an entry of `transport_opts`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransportOpts {
    /// The transport.
    pub transport: Transport,
    /// The address to listen on.
    pub interface: IpAddr,
    /// The port for requests. With 0 the system picks one.
    pub ret_port: u16,
    /// The port for publishes. With 0 the system picks one.
    pub publish_port: u16,
    /// TLS on these ports.
    pub ssl: TransportSsl,
}

/// Whether one of a master's further transports uses TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportSsl {
    /// As the master's `ssl` says. ZeroMQ has no TLS.
    #[default]
    Inherit,
    /// It does not.
    Off,
    /// With these settings.
    Own(SslConfig),
}

impl TransportOpts {
    /// A transport on its own address and ports.
    pub fn new(transport: Transport, interface: IpAddr, ret_port: u16, publish_port: u16) -> Self {
        Self { transport, interface, ret_port, publish_port, ssl: TransportSsl::Inherit }
    }
}

impl MasterConfig {
    /// Salt's defaults, except that nothing is read from or written to disk.
    pub fn new() -> Self {
        Self::defaults()
    }
}

impl Default for MasterConfig {
    fn default() -> Self {
        Self::new()
    }
}
