//! Salt's `ssl` block.

use std::path::PathBuf;

/// TLS for the TCP and WebSocket transports. It needs the Cargo feature `tls`.
///
/// The files are PEM, and are read when the master or minion starts.
///
/// ```
/// # use saltstack_sdk::config::{MasterConfig, SslConfig};
/// let mut ssl = SslConfig::default();
/// ssl.certfile = Some("/etc/pki/salt.crt".into());
/// ssl.keyfile = Some("/etc/pki/salt.key".into());
/// let mut config = MasterConfig::new();
/// (config.transport, config.ssl) = (saltstack_sdk::Transport::Tcp, Some(ssl));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SslConfig {
    /// This end's certificate, then any intermediate ones. A master must have it.
    pub certfile: Option<PathBuf>,
    /// Its private key, without a passphrase. `None` looks in `certfile`.
    pub keyfile: Option<PathBuf>,
    /// The certificate authorities to trust, from `ca_certs` and `verify_locations`. With none, a
    /// minion trusts the system's.
    pub ca_certs: Vec<PathBuf>,
    /// What is asked of the peer. `None` requires a valid certificate, except on a master
    /// without `ca_certs`.
    pub cert_reqs: Option<CertReqs>,
}

/// The `cert_reqs` option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CertReqs {
    /// `CERT_NONE`: the peer's certificate is not checked.
    None,
    /// `CERT_OPTIONAL`: a minion may have none. A master is checked all the same.
    Optional,
    /// `CERT_REQUIRED`.
    Required,
}
