//! Salt's `ssl` block, and the files that it names.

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
    /// The authorities to believe, from `ca_certs` and `verify_locations`. With none, a minion
    /// believes the system's.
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

#[cfg(feature = "tls")]
mod files {
    use std::path::Path;

    use salt_transport::{
        ClientCertificates, ClientTls, ServerTls, TlsError, TlsIdentity, TlsRoots,
    };
    use zeroize::Zeroizing;

    use super::{CertReqs, SslConfig};
    use crate::config::ConfigError;
    use crate::config::error::Cause;

    impl SslConfig {
        /// Blocks.
        pub(in crate::config) fn server(&self) -> Result<ServerTls, ConfigError> {
            let identity = self.own_identity()?;
            let clients = match (self.cert_reqs, self.roots()?) {
                (Some(CertReqs::None), _) | (None, None) => ClientCertificates::Ignored,
                (Some(CertReqs::Optional), Some(roots)) => ClientCertificates::Optional(roots),
                (_, Some(roots)) => ClientCertificates::Required(roots),
                (Some(_), None) => {
                    let expected = "expected the authorities that `cert_reqs` needs";
                    return Err(fault(None, "ca_certs", expected));
                }
            };
            ServerTls::new(identity, clients).map_err(|error| fault(None, "ca_certs", error))
        }

        /// Blocks.
        pub(in crate::config) fn client(&self) -> Result<ClientTls, ConfigError> {
            let identity = self.identity()?;
            let tls = match self.cert_reqs {
                Some(CertReqs::None) => ClientTls::danger_unverified(identity),
                _ => ClientTls::new(self.roots()?.unwrap_or_else(TlsRoots::system), identity),
            };
            tls.map_err(|error| fault(None, "ca_certs", error))
        }

        /// A client with the master's own files. Blocks.
        #[cfg(unix)]
        pub(in crate::config) fn tool(&self) -> Result<ClientTls, ConfigError> {
            let identity = self.own_identity()?;
            ClientTls::beside_server(self.roots()?.unwrap_or_else(TlsRoots::empty), identity)
                .map_err(|error| fault(None, "ca_certs", error))
        }

        fn own_identity(&self) -> Result<TlsIdentity, ConfigError> {
            let missing = || fault(None, "certfile", "expected the server's certificate");
            self.identity()?.ok_or_else(missing)
        }

        fn identity(&self) -> Result<Option<TlsIdentity>, ConfigError> {
            let (certfile, keyfile) = match (&self.certfile, &self.keyfile) {
                (Some(certfile), keyfile) => (certfile, keyfile.as_ref().unwrap_or(certfile)),
                (None, None) => return Ok(None),
                (None, _) => return Err(fault(None, "certfile", "expected it beside `keyfile`")),
            };
            let (chain, key) = (read(certfile, "certfile")?, read(keyfile, "keyfile")?);
            TlsIdentity::from_pem(&chain, &key).map(Some).map_err(|error| match error {
                TlsError::Key(_) => fault(Some(keyfile), "keyfile", error),
                _ => fault(Some(certfile), "certfile", error),
            })
        }

        fn roots(&self) -> Result<Option<TlsRoots>, ConfigError> {
            let mut roots = None;
            for file in &self.ca_certs {
                let added =
                    roots.get_or_insert_with(TlsRoots::empty).add_pem(&read(file, "ca_certs")?);
                added.map_err(|error| fault(Some(file), "ca_certs", error))?;
            }
            Ok(roots)
        }
    }

    fn read(file: &Path, option: &str) -> Result<Zeroizing<String>, ConfigError> {
        crate::runtime::text::read(file).map(Zeroizing::new).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidData => {
                fault(Some(file), option, format!("expected PEM text, not DER or PKCS#12: {error}"))
            }
            _ => fault(Some(file), option, error),
        })
    }

    fn fault(file: Option<&Path>, option: &str, cause: impl ToString) -> ConfigError {
        ConfigError::in_option(file, &format!("ssl.{option}"), Cause::Invalid(cause.to_string()))
    }
}
