use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Map, PackedMap, Value, ValueError};

/// A request that a minion can make of a master, with the type of its reply.
///
/// Salt's own are in [`commands`](crate::commands). Add yours in the same way:
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// #[derive(Serialize, Deserialize)]
/// struct Lease {
///     pool: String,
/// }
///
/// # use salt_proto::Command;
/// impl Command for Lease {
///     const NAME: &'static str = "lease";
///     type Reply = std::net::Ipv4Addr;
/// }
///
/// let load = Lease { pool: "office".into() }.encode()?;
/// assert_eq!(Lease::decode(load)?.pool, "office");
/// # Ok::<(), salt_proto::ValueError>(())
/// ```
pub trait Command: Serialize + DeserializeOwned + Send + 'static {
    /// The request's `cmd`.
    const NAME: &'static str;

    /// What the master answers.
    type Reply: Serialize + DeserializeOwned + Send + 'static;

    /// How the command and its reply are laid out.
    const LAYOUT: Layout = Layout::Nested;

    /// Whether carrying it out changes nothing. A master answers a repeat of any other request
    /// from memory, and runs its handler only once.
    const READ_ONLY: bool = false;

    /// The fields of the request's load. By default, serde makes them.
    ///
    /// A command that carries a [`Packed`](crate::Packed) value overrides this and
    /// [`decode`](Self::decode), so that the value is not unpacked on the way.
    fn encode(&self) -> Result<PackedMap, ValueError> {
        Self::LAYOUT.encode_request(self).map(PackedMap::from)
    }

    /// The command in the fields of a request's load. By default, serde reads them.
    fn decode(load: PackedMap) -> Result<Self, ValueError> {
        Self::LAYOUT.decode_request(load.into_map())
    }

    /// The value of a reply. The default is [`Value::encode`], which copies the reply, so a command
    /// whose reply is mostly bytes can override this and move them instead.
    fn encode_reply(reply: Self::Reply) -> Result<Value, ValueError> {
        Value::encode(&reply)
    }
}

/// How a [`Command`] and its reply are laid out in their loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// The command goes under `body`, clear of the fields that Salt gives a meaning. The reply is
    /// `{ok: …}` or `{error: …}`, so a stock master's `{}` is never taken for a success.
    Nested,
    /// The command's fields are those of the load, and the reply is bare: Salt's own commands.
    Flat,
}

/// A sealed reply that is not the command's result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// The master's handler failed, with this message.
    #[error("{0}")]
    Failed(String),
    /// The master gave the empty reply that stock Salt gives to commands that it does not know.
    #[error("the master does not know this command")]
    Unknown,
    /// The reply does not fit the command's reply type.
    #[error("unexpected reply: {0}")]
    Mismatch(#[from] ValueError),
}

impl Layout {
    /// The fields of a request's load.
    pub fn encode_request<T: Serialize>(self, command: &T) -> Result<Map, ValueError> {
        match (self, Value::encode(command)?) {
            (Self::Nested, body) => Ok(Map::new().with("body", body)),
            (Self::Flat, Value::Nil) => Ok(Map::new()),
            (Self::Flat, fields) => {
                fields.into_map().ok_or_else(|| ValueError::new("a flat command must be a struct"))
            }
        }
    }

    /// The command in the fields of a request's load.
    pub fn decode_request<T: DeserializeOwned>(self, mut fields: Map) -> Result<T, ValueError> {
        match self {
            Self::Nested => fields.remove("body").unwrap_or_default().decode(),
            Self::Flat => Value::Map(fields).decode(),
        }
    }

    /// The reply that carries a handler's result.
    pub fn encode_success(self, result: Value) -> Value {
        match self {
            Self::Nested => Map::new().with("ok", result).into(),
            Self::Flat => result,
        }
    }

    /// The reply that carries a handler's failure. A flat reply has no way to.
    pub fn encode_failure(self, message: &str) -> Option<Value> {
        (self == Self::Nested).then(|| Map::new().with("error", message).into())
    }

    /// The result in a reply.
    pub fn decode_reply<T: DeserializeOwned>(self, reply: Value) -> Result<T, CommandError> {
        if self == Self::Flat {
            return Ok(reply.decode()?);
        }
        let mut reply = reply.into_map().unwrap_or_default();
        match (reply.remove("ok"), reply.remove("error")) {
            (Some(result), None) => Ok(result.decode()?),
            (_, Some(Value::String(message))) => Err(CommandError::Failed(message)),
            _ => Err(CommandError::Unknown),
        }
    }
}
