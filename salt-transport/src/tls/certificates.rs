//! Reading certificates and private keys.

use std::fmt;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

/// Certificates or a key that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The fault is in a certificate.
    #[error("{0}")]
    Certificate(String),
    /// The fault is in the private key.
    #[error("{0}")]
    Key(String),
}

/// A certificate chain and its private key.
#[derive(Clone)]
pub struct TlsIdentity(pub(super) Arc<CertifiedKey>);

impl TlsIdentity {
    /// Reads PEM text. The chain starts with its owner's certificate. One text may hold both.
    pub fn from_pem(chain: &str, key: &str) -> Result<Self, TlsError> {
        let chain = certificates(chain)?;
        let fault = |cause: &str| TlsError::Key(cause.to_owned());
        if key.contains("ENCRYPTED PRIVATE KEY") || key.contains("4,ENCRYPTED") {
            return Err(fault("the private key has a passphrase; remove it with `openssl pkey`"));
        }
        let key = PrivateKeyDer::from_pem_slice(unindented(key).as_bytes())
            .map_err(|_| fault("there is no whole private key in PEM form"))?;
        let key = provider().key_provider.load_private_key(key).map_err(|_| {
            fault("the private key is not RSA of 2048 bits or more, ECDSA or Ed25519")
        })?;
        let identity = CertifiedKey::new(chain, key);
        match identity.keys_match() {
            Ok(()) => Ok(Self(Arc::new(identity))),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(fault("the private key does not belong to the first certificate"))
            }
            Err(error) => Err(TlsError::Certificate(format!(
                "the certificate is not valid X.509 version 3 with a subjectAltName ({error})"
            ))),
        }
    }

    pub(super) fn resolver(self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.into())
    }
}

impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsIdentity").finish_non_exhaustive()
    }
}

/// The authorities whose certificates are trusted. A self-signed certificate may be its own.
#[derive(Clone, Debug)]
pub struct TlsRoots {
    pub(super) store: RootCertStore,
    pub(super) certificates: Vec<CertificateDer<'static>>,
}

impl TlsRoots {
    /// No authority yet.
    pub fn empty() -> Self {
        Self { store: RootCertStore::empty(), certificates: Vec::new() }
    }

    /// The operating system's authorities. Blocks.
    pub fn system() -> Self {
        let mut roots = Self::empty();
        roots.store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    }

    /// Adds each certificate in PEM text.
    pub fn add_pem(&mut self, text: &str) -> Result<(), TlsError> {
        for certificate in certificates(text)? {
            self.store.add(certificate.clone()).map_err(unusable)?;
            self.certificates.push(certificate);
        }
        Ok(())
    }
}

/// Named here, so that the process's default provider is neither needed nor set.
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(unindented(text).as_bytes()).collect();
    let cause = match found {
        Ok(found) if !found.is_empty() => return Ok(found),
        Ok(_) => "there is no certificate in PEM form",
        Err(_) => "a certificate is cut short or damaged",
    };
    Err(TlsError::Certificate(cause.into()))
}

/// PEM that was pasted from YAML or mail has spaces around its lines, and files that were joined
/// may share one.
fn unindented(text: &str) -> zeroize::Zeroizing<String> {
    let mut clean = String::with_capacity(text.len() * 2 + 1);
    for line in text.lines().flat_map(|line| line.split_inclusive("-----BEGIN")) {
        let (line, begins) =
            line.strip_suffix("-----BEGIN").map_or((line, false), |line| (line, true));
        let continues = clean.ends_with("-----BEGIN");
        clean.push_str(if continues { line.trim_end() } else { line.trim() });
        clean.push_str(if begins { "\n-----BEGIN" } else { "\n" });
    }
    clean.into()
}

pub(super) fn unusable(error: impl fmt::Display) -> TlsError {
    TlsError::Certificate(error.to_string())
}
