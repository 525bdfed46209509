use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::str::FromStr;

/// Where a minion finds a master: one entry of the `master` option.
///
/// ```
/// # use saltstack_sdk::config::MasterAddress;
/// let address: MasterAddress = "[::1]:4506".parse()?;
/// assert_eq!((address.host.as_str(), address.port), ("::1", Some(4506)));
/// # Ok::<(), saltstack_sdk::config::InvalidAddress>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MasterAddress {
    /// A host name or an IP address, without brackets.
    pub host: String,
    /// The request port. `None` means `master_port`.
    pub port: Option<u16>,
}

/// Text that is not a [`MasterAddress`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected `host`, `host:port` or `[IPv6 address]:port`, but {0}")]
pub struct InvalidAddress(&'static str);

impl FromStr for MasterAddress {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        let text = text.trim();
        if text.contains("://") {
            return Err(InvalidAddress("this is a URL"));
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
            _ => (text, None),
        };
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) if is_ipv6(inner) => inner,
            _ if is_ipv6(host) || is_name(host) => host,
            _ if host.is_empty() => return Err(InvalidAddress("the host is empty")),
            _ if host.contains([',', ' ']) => {
                return Err(InvalidAddress("this has a comma or a space; list masters as [a, b]"));
            }
            _ => return Err(InvalidAddress("the host is neither a name nor an IP address")),
        };
        let port = port.map(|port| {
            let port = port.parse().ok().filter(|&port| port != 0);
            port.ok_or(InvalidAddress("the port is not a number from 1 to 65535"))
        });
        Ok(Self { host: host.to_owned(), port: port.transpose()? })
    }
}

fn is_ipv6(host: &str) -> bool {
    let (address, zone) = host.split_once('%').unwrap_or((host, "0"));
    address.parse::<Ipv6Addr>().is_ok() && is_name(zone)
}

fn is_name(host: &str) -> bool {
    !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_'))
}

impl From<SocketAddr> for MasterAddress {
    fn from(address: SocketAddr) -> Self {
        let host = match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        };
        Self { host, port: Some(address.port()) }
    }
}

impl fmt::Display for MasterAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}
