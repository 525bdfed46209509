//! TLS 1.2 and 1.3 beneath the TCP and WebSocket transports.

mod verify;

use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Error;
use crate::net::Stream;
use verify::{ClientVerifier, ServerVerifier};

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
pub struct TlsIdentity(Arc<CertifiedKey>);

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

    fn resolver(self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.into())
    }
}

impl fmt::Debug for TlsIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsIdentity").finish_non_exhaustive()
    }
}

/// The authorities whose certificates are believed. A self-signed certificate may be its own.
#[derive(Clone, Debug)]
pub struct TlsRoots {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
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

/// What a server asks of its clients.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ClientCertificates {
    /// No certificate: Salt's `CERT_NONE`.
    Ignored,
    /// A valid certificate or none: `CERT_OPTIONAL`.
    Optional(TlsRoots),
    /// A valid certificate: `CERT_REQUIRED`.
    Required(TlsRoots),
}

/// A listener's TLS settings. Clones are cheap.
#[derive(Clone)]
pub struct ServerTls(Arc<ServerConfig>);

impl ServerTls {
    /// Presents `identity` to every client.
    pub fn new(identity: TlsIdentity, clients: ClientCertificates) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let verifier = |roots, required| ClientVerifier::new(roots, required).map(Arc::new);
        let builder = match clients {
            ClientCertificates::Ignored => builder.with_no_client_auth(),
            ClientCertificates::Optional(roots) => {
                builder.with_client_cert_verifier(verifier(roots, false)?)
            }
            ClientCertificates::Required(roots) => {
                builder.with_client_cert_verifier(verifier(roots, true)?)
            }
        };
        let mut config = builder.with_cert_resolver(identity.resolver());
        // Salt never resumes a session, and a resumed one would outlive its certificate.
        (config.session_storage, config.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Self(Arc::new(config)))
    }

    pub(crate) async fn accept(&self, plain: Stream) -> Result<Stream, Error> {
        let accepted = TlsAcceptor::from(self.0.clone()).accept(plain).await;
        Ok(Box::new(accepted.map_err(handshake_error)?))
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerTls").finish_non_exhaustive()
    }
}

/// An endpoint's TLS settings. Clones are cheap, and equal.
#[derive(Clone)]
pub struct ClientTls(Arc<ClientConfig>);

impl ClientTls {
    /// Believes servers that `roots` vouch for, and presents `identity` to those that ask.
    pub fn new(roots: TlsRoots, identity: Option<TlsIdentity>) -> Result<Self, TlsError> {
        Self::with_verifier(ServerVerifier::new(Some(roots))?, identity)
    }

    /// For a tool that shares a server's files, and reaches it by an address that its certificate
    /// may not name. As [`new`](Self::new), but it also believes a server that presents `identity`.
    pub fn beside_server(mut roots: TlsRoots, identity: TlsIdentity) -> Result<Self, TlsError> {
        let own = identity.0.end_entity_cert().map_err(unusable)?.clone().into_owned();
        // There may be no other, and the verifier needs one.
        if roots.store.is_empty() {
            roots.store.add(own.clone()).map_err(unusable)?;
        }
        let mut verifier = ServerVerifier::new(Some(roots))?;
        verifier.own = Some(own);
        Self::with_verifier(verifier, Some(identity))
    }

    /// Believes any server, as Salt's `CERT_NONE` does. Salt's own keys still prove the master.
    pub fn danger_unverified(identity: Option<TlsIdentity>) -> Result<Self, TlsError> {
        Self::with_verifier(ServerVerifier::new(None)?, identity)
    }

    fn with_verifier(
        verifier: ServerVerifier,
        identity: Option<TlsIdentity>,
    ) -> Result<Self, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
            None => builder.with_no_client_auth(),
        };
        // As on the server: a resumed session would outlive its certificate.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self(Arc::new(config)))
    }

    pub(crate) async fn connect(&self, host: &str, plain: Stream) -> Result<Stream, Error> {
        let (without_zone, _) = host.split_once('%').unwrap_or((host, ""));
        let name = ServerName::try_from(without_zone.to_owned())
            .map_err(|_| Error::Handshake("TLS: no certificate can name this host".into()))?;
        let connected = TlsConnector::from(self.0.clone()).connect(name, plain).await;
        Ok(Box::new(connected.map_err(handshake_error)?))
    }
}

impl fmt::Debug for ClientTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientTls").finish_non_exhaustive()
    }
}

impl PartialEq for ClientTls {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for ClientTls {}

/// Named here, so that the process's default provider is neither needed nor set.
fn provider() -> Arc<CryptoProvider> {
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

fn unusable(error: impl fmt::Display) -> TlsError {
    TlsError::Certificate(error.to_string())
}

fn handshake_error(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => {
            Error::Handshake("the peer does not speak TLS; set `ssl` on both sides".into())
        }
        Some(cause) => Error::Handshake(format!("TLS: {cause}")),
        None => error.into(),
    }
}
