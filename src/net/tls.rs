//! Reads the certificates and keys that an `ssl` block names.

use std::path::Path;

use salt_transport::{ClientCertificates, ClientTls, ServerTls, TlsError, TlsIdentity, TlsRoots};
use zeroize::Zeroizing;

use super::{CertReqs, SettingError, SslConfig};
use crate::runtime::tasks::blocking;

/// Runs one of the methods below, which block, if there is an `ssl` block.
pub(super) async fn load<T: Send + 'static>(
    ssl: Option<&SslConfig>,
    read: fn(&SslConfig) -> Result<T, SettingError>,
) -> Result<Option<T>, SettingError> {
    let Some(ssl) = ssl.cloned() else { return Ok(None) };
    blocking(move || read(&ssl)).await.map(Some)
}

impl SslConfig {
    pub(super) fn server(&self) -> Result<ServerTls, SettingError> {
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

    pub(super) fn client(&self) -> Result<ClientTls, SettingError> {
        let identity = self.identity()?;
        let tls = match self.cert_reqs {
            Some(CertReqs::None) => ClientTls::danger_unverified(identity),
            _ => ClientTls::new(self.roots()?.unwrap_or_else(TlsRoots::system), identity),
        };
        tls.map_err(|error| fault(None, "ca_certs", error))
    }

    /// A client with the master's own files.
    #[cfg(unix)]
    pub(super) fn tool(&self) -> Result<ClientTls, SettingError> {
        let identity = self.own_identity()?;
        ClientTls::beside_server(self.roots()?.unwrap_or_else(TlsRoots::empty), identity)
            .map_err(|error| fault(None, "ca_certs", error))
    }

    fn own_identity(&self) -> Result<TlsIdentity, SettingError> {
        let missing = || fault(None, "certfile", "expected the server's certificate");
        self.identity()?.ok_or_else(missing)
    }

    fn identity(&self) -> Result<Option<TlsIdentity>, SettingError> {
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

    fn roots(&self) -> Result<Option<TlsRoots>, SettingError> {
        let mut roots = None;
        for file in &self.ca_certs {
            let added = roots.get_or_insert_with(TlsRoots::empty).add_pem(&read(file, "ca_certs")?);
            added.map_err(|error| fault(Some(file), "ca_certs", error))?;
        }
        Ok(roots)
    }
}

fn read(file: &Path, option: &str) -> Result<Zeroizing<String>, SettingError> {
    crate::runtime::text::read(file).map(Zeroizing::new).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            fault(Some(file), option, format!("expected PEM text, not DER or PKCS#12: {error}"))
        }
        _ => fault(Some(file), option, error),
    })
}

fn fault(file: Option<&Path>, option: &str, cause: impl ToString) -> SettingError {
    let (file, option) = (file.map(Path::to_owned), format!("ssl.{option}"));
    SettingError::Invalid { file, option, cause: cause.to_string() }
}
