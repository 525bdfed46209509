//! The connection to NATS.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use async_nats::rustls::{ClientConfig, RootCertStore, crypto};
use async_nats::{Client, ConnectErrorKind, ConnectOptions};
use salt_transport::Backoff;
use zeroize::Zeroizing;

use super::error::{Error, retry};
use crate::config::ClusterConfig;
use crate::runtime::tasks::blocking;

const OLDEST_SERVER: [u32; 2] = [2, 10];
/// The client drops the connection after a few unanswered pings.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_RECONNECT_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_RECONNECT_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn connect(config: &ClusterConfig) -> Result<Client, Error> {
    let attempt = || async {
        options(config).await?.connect(&config.servers).await.map_err(|error| match error.kind() {
            ConnectErrorKind::Dns | ConnectErrorKind::Io | ConnectErrorKind::TimedOut => {
                Error::unavailable(format!("cannot connect to NATS: {error}"))
            }
            _ => Error::Connect(error.to_string()),
        })
    };
    let client = retry(config.timeout, attempt).await?;
    check_version(&client)?;
    Ok(client)
}

pub(super) fn check_version(client: &Client) -> Result<(), Error> {
    let version = client.server_info().version;
    let numbers = version.trim_start_matches('v').split('.').map(|part| part.parse().unwrap_or(0));
    if numbers.lt(OLDEST_SERVER) { Err(Error::OldServer(version)) } else { Ok(()) }
}

async fn options(config: &ClusterConfig) -> Result<ConnectOptions, Error> {
    let mut options = ConnectOptions::new()
        .name(format!("saltstack-sdk {}", config.name))
        .ignore_discovered_servers()
        .ping_interval(PING_INTERVAL)
        .reconnect_delay_callback(|attempt| {
            // The client counts from 1, and the pauses have stopped growing by the eighth.
            let mut backoff = Backoff::new(FIRST_RECONNECT_PAUSE, LONGEST_RECONNECT_PAUSE);
            (1..attempt.min(8)).fold(Duration::ZERO, |_, _| backoff.next_delay())
        });
    if let (Some(user), Some(password)) = (&config.user, &config.password) {
        options = options.user_and_password(user.clone(), password.clone());
    }
    if let Some(token) = &config.token {
        options = options.token(token.clone());
    }
    if let Some(path) = &config.credentials_file {
        let file = path.clone();
        let text = blocking(move || read(&file)).await?;
        options = options.credentials(&text).map_err(unusable(path))?;
    }
    let files = config.clone();
    let options = options.tls_client_config(blocking(move || tls(&files)).await?);
    let names_tls = config.servers.iter().any(|server| server.starts_with("tls://"));
    Ok(if names_tls || !config.ca_certs.is_empty() || config.certfile.is_some() {
        options.require_tls(true)
    } else {
        options.tls_optional()
    })
}

/// The client's own TLS set-up would use the process's default provider, and panic if that is ambiguous.
fn tls(config: &ClusterConfig) -> Result<ClientConfig, Error> {
    let mut roots = RootCertStore::empty();
    if config.ca_certs.is_empty() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    for path in &config.ca_certs {
        roots.add_parsable_certificates(certificates(path)?);
    }
    let builder =
        ClientConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::invalid)?;
    let builder = builder.with_root_certificates(roots);
    let (Some(certfile), Some(keyfile)) = (&config.certfile, &config.keyfile) else {
        return Ok(builder.with_no_client_auth());
    };
    let key =
        PrivateKeyDer::from_pem_slice(read(keyfile)?.as_bytes()).map_err(unusable(keyfile))?;
    builder.with_client_auth_cert(certificates(certfile)?, key).map_err(unusable(keyfile))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found =
        CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let found = found.map_err(unusable(path))?;
    if found.is_empty() { Err(unusable(path)("it holds no certificate")) } else { Ok(found) }
}

fn read(path: &Path) -> Result<Zeroizing<String>, Error> {
    crate::runtime::text::read(path).map(Zeroizing::new).map_err(unusable(path))
}

fn unusable<E: std::fmt::Display>(path: &Path) -> impl FnOnce(E) -> Error {
    move |error| Error::Connect(format!("cannot use {}: {error}", path.display()))
}
