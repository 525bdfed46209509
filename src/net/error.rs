//! Settings with which no connection can be made.

use salt_proto::Transport;

use super::SslConfig;

/// It reaches the user as a `ConfigError`.
#[derive(Debug)]
pub(crate) enum SettingError {
    Unsupported {
        option: &'static str,
        reason: &'static str,
    },
    #[cfg(feature = "tls")]
    Invalid {
        file: Option<std::path::PathBuf>,
        option: String,
        cause: String,
    },
}

pub(super) fn check_support(
    transport: Transport,
    ssl: Option<&SslConfig>,
) -> Result<(), SettingError> {
    let (option, reason) = match (transport, ssl) {
        (Transport::WebSocket, _) if !cfg!(feature = "ws") => {
            ("transport", "`ws` needs a build with the Cargo feature `ws`")
        }
        (Transport::ZeroMq, Some(_)) => {
            ("ssl", "ZeroMQ links would not use TLS; set `transport` to `tcp` or `ws`")
        }
        (_, Some(_)) if !cfg!(feature = "tls") => {
            ("ssl", "TLS needs a build with the Cargo feature `tls`")
        }
        _ => return Ok(()),
    };
    Err(SettingError::Unsupported { option, reason })
}
