//! rustls's checks of certificates, and the two cases in which Salt's users expect otherwise.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::certificates::{TlsError, TlsRoots, provider, unusable};

/// The peer's proof that it holds its certificate's key is always checked, and in one way.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

/// `openssl req -x509` marks a self-signed certificate as an authority, which webpki refuses to
/// see used directly. It gives that error only after it has checked the dates.
fn is_trusted_itself(
    error: &Error,
    certificate: &CertificateDer<'_>,
    trusted: &[CertificateDer<'_>],
) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(cause)) = error else { return false };
    matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        && trusted.contains(certificate)
}

#[derive(Debug)]
pub(super) struct ServerVerifier {
    /// `None` trusts any certificate.
    chains: Option<Arc<WebPkiServerVerifier>>,
    trusted: Vec<CertificateDer<'static>>,
    /// Trusted under any name.
    pub(super) own: Option<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    pub(super) fn new(roots: Option<TlsRoots>) -> Result<Self, TlsError> {
        let algorithms = provider().signature_verification_algorithms;
        let Some(TlsRoots { store, certificates }) = roots else {
            return Ok(Self { chains: None, trusted: Vec::new(), own: None, algorithms });
        };
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider()).build();
        Ok(Self {
            chains: Some(chains.map_err(unusable)?),
            trusted: certificates,
            own: None,
            algorithms,
        })
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chains = self.chains.as_ref().filter(|_| self.own.as_ref() != Some(certificate));
        let Some(chains) = chains else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(error) if is_trusted_itself(&error, certificate, &self.trusted) => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    signature_checks!();
}

#[derive(Debug)]
pub(super) struct ClientVerifier {
    chains: Arc<dyn ClientCertVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    required: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub(super) fn new(roots: TlsRoots, required: bool) -> Result<Self, TlsError> {
        let chains = WebPkiClientVerifier::builder_with_provider(roots.store.into(), provider());
        Ok(Self {
            chains: chains.build().map_err(unusable)?,
            trusted: roots.certificates,
            required,
            algorithms: provider().signature_verification_algorithms,
        })
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.chains.verify_client_cert(certificate, intermediates, now) {
            Err(error) if is_trusted_itself(&error, certificate, &self.trusted) => {
                Ok(ClientCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    signature_checks!();
}
