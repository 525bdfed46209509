//! Binding ports, connecting to them, and the certificates and keys for TLS.

mod binder;
mod dialer;
mod error;
mod ssl;
#[cfg(feature = "tls")]
mod tls;

pub(crate) use binder::Binder;
pub(crate) use dialer::Dialer;
pub(crate) use error::SettingError;
pub use ssl::{CertReqs, SslConfig};
