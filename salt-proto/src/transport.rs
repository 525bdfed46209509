use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Excerpt;

/// How messages are framed on a connection: Salt's `transport` option.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// ZeroMQ, Salt's default.
    #[default]
    ZeroMq,
    /// Salt's own framing on TCP.
    Tcp,
    /// WebSocket, from Salt 3007 on.
    WebSocket,
}

/// A name that is not a supported [`Transport`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected the transport `zeromq`, `tcp` or `ws`, found {0}")]
pub struct UnknownTransport(Excerpt);

impl FromStr for Transport {
    type Err = UnknownTransport;

    fn from_str(name: &str) -> Result<Self, UnknownTransport> {
        match name.trim().to_ascii_lowercase().as_str() {
            "zeromq" => Ok(Self::ZeroMq),
            "tcp" => Ok(Self::Tcp),
            "ws" => Ok(Self::WebSocket),
            _ => Err(UnknownTransport(Excerpt::of(name))),
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ZeroMq => "zeromq",
            Self::Tcp => "tcp",
            Self::WebSocket => "ws",
        })
    }
}

impl Serialize for Transport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Transport {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
