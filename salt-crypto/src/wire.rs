//! Constants, errors and field readers that all of the exchanges use.

use std::str::FromStr;

use bytes::Bytes;
use salt_proto::{Envelope, Excerpt, Map, Value, msgpack};

use crate::{Nonce, RsaError};

/// The protocol version that we prefer.
pub(crate) const VERSION: u32 = 3;
/// What a minion signs to make its `tok`.
pub(crate) const TOK_MESSAGE: &[u8] = b"salt";
pub(crate) const BAD_LOAD: &str = "bad load";
/// The flag that this library adds to a plain error. Stock Salt ignores it.
pub(crate) const TOO_LARGE: &str = "too_large";

const STR16: u8 = 0xda;
const STR32: u8 = 0xdb;

/// A message could not be made. Only that message is affected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SealError {
    /// The value cannot be packed.
    #[error(transparent)]
    Pack(#[from] msgpack::Error),
    /// An RSA operation failed.
    #[error(transparent)]
    Rsa(#[from] RsaError),
    /// A request or a reply is a map with the key `serial`.
    #[error("stock Salt takes a top-level `serial` for its replay counter: nest or rename it")]
    ReservedSerial,
}

/// A minion speaks a protocol whose requests carry no dependable identity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the minion speaks protocol {version}, but this master's minimum_auth_version is {VERSION} and \
     cannot be lowered: upgrade the minion to Salt 3006.12, 3007.4 or newer"
)]
pub struct OldProtocol {
    version: u32,
}

impl OldProtocol {
    pub(crate) fn check(envelope: &Envelope) -> Result<(), Self> {
        // The field arrived with protocol 2.
        match envelope.version.unwrap_or(1) {
            VERSION.. => Ok(()),
            version => Err(Self { version }),
        }
    }
}

pub(crate) fn refuse_serial(map: Option<&Map>) -> Result<(), SealError> {
    map.and_then(|map| map.get("serial")).map_or(Ok(()), |_| Err(SealError::ReservedSerial))
}

/// The named algorithm, or the default for peers that name none.
pub(crate) fn algorithm<A: FromStr + Default>(name: Option<&str>) -> Result<A, A::Err> {
    name.map_or_else(|| Ok(A::default()), str::parse)
}

pub(crate) fn bytes<'a>(map: &'a Map, key: &str) -> Option<&'a [u8]> {
    map.get(key)?.as_bytes()
}

pub(crate) fn text<'a>(map: &'a Map, key: &str) -> Option<&'a str> {
    map.get(key)?.as_str()
}

pub(crate) fn nonce(map: &Map) -> Option<Nonce> {
    Nonce::parse(bytes(map, "nonce")?)
}

pub(crate) fn excerpt(value: &Value) -> Excerpt {
    value.as_bytes().map_or_else(|| Excerpt::of(value.to_string()), Excerpt::of)
}

/// Packs a short, flat value of ours, which no limit can stop.
pub(crate) fn pack_small(value: impl Into<Value>) -> Bytes {
    msgpack::pack(&value.into()).unwrap_or_default().into()
}

/// The space that a crypticle needs in front of it to be packed as a `str` without a copy.
pub(crate) const HEADER_LEN: usize = 5;

/// Writes the header of a `str` into that space.
pub(crate) fn with_header(mut buffer: Vec<u8>) -> Result<Bytes, msgpack::Error> {
    let len = u32::try_from(buffer.len() - HEADER_LEN).map_err(|_| msgpack::Error::TooLong)?;
    let (header, start) = match len.to_be_bytes() {
        [0, 0, c, d] => ([0, 0, STR16, c, d], 2),
        [a, b, c, d] => ([STR32, a, b, c, d], 0),
    };
    buffer.split_at_mut(HEADER_LEN).0.copy_from_slice(&header);
    Ok(Bytes::from(buffer).slice(start..))
}

/// The content of a packed `str` or `bin` that is long enough to be a crypticle, without a copy.
pub(crate) fn long_string(packed: &[u8]) -> Option<&[u8]> {
    let (len, content) = match *packed {
        [0xd9 | 0xc4, d, ref content @ ..] => ([0, 0, 0, d], content),
        [STR16 | 0xc5, c, d, ref content @ ..] => ([0, 0, c, d], content),
        [STR32 | 0xc6, a, b, c, d, ref content @ ..] => ([a, b, c, d], content),
        _ => return None,
    };
    (u32::try_from(content.len()) == Ok(u32::from_be_bytes(len))).then_some(content)
}
