//! TLS 1.2 and 1.3 beneath the TCP and WebSocket transports.

mod certificates;
mod verify;

use std::sync::Arc;
use std::{fmt, io};

use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use certificates::{TlsError, TlsIdentity, TlsRoots};

use crate::Error;
use crate::net::Stream;
use certificates::{provider, unusable};
use verify::{ClientVerifier, ServerVerifier};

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
    /// Trusts servers that `roots` vouch for, and presents `identity` to those that ask.
    pub fn new(roots: TlsRoots, identity: Option<TlsIdentity>) -> Result<Self, TlsError> {
        Self::with_verifier(ServerVerifier::new(Some(roots))?, identity)
    }

    /// For a tool that shares a server's files, and reaches it by an address that its certificate
    /// may not name. As [`new`](Self::new), but it also trusts a server that presents `identity`.
    pub fn beside_server(mut roots: TlsRoots, identity: TlsIdentity) -> Result<Self, TlsError> {
        let own = identity.0.end_entity_cert().map_err(unusable)?.clone().into_owned();
        // The verifier needs at least one root, and none may be configured.
        if roots.store.is_empty() {
            roots.store.add(own.clone()).map_err(unusable)?;
        }
        let mut verifier = ServerVerifier::new(Some(roots))?;
        verifier.own = Some(own);
        Self::with_verifier(verifier, Some(identity))
    }

    /// Trusts any server, as Salt's `CERT_NONE` does. Salt's own keys still prove the master.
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

fn handshake_error(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => {
            Error::Handshake("the peer does not speak TLS; set `ssl` on both sides".into())
        }
        Some(cause) => Error::Handshake(format!("TLS: {cause}")),
        None => error.into(),
    }
}
