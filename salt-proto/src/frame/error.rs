use crate::msgpack;

/// A message this many times over the limit is not even read and discarded.
const DRAIN_FACTOR: u64 = 4;

/// A stream that cannot be read any further.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The peer speaks something else.
    #[error("the peer does not speak {0}; check that both sides have the same `transport`")]
    WrongProtocol(&'static str),
    /// The peer broke the framing rules.
    #[error("malformed frame: {0}")]
    Malformed(&'static str),
    /// A header announced far more than the limit.
    #[error("a message of {size} bytes is far over `max_message_size` ({limit})")]
    #[non_exhaustive]
    TooLarge {
        /// The size announced.
        size: u64,
        /// The limit in force.
        limit: usize,
    },
    /// A TCP frame is not valid MessagePack.
    #[error("malformed frame: {0}")]
    MessagePack(#[from] msgpack::Error),
}

/// Fails if a message of `size` bytes is too far over `limit` even to be read and discarded.
pub fn check_drainable(size: u64, limit: usize) -> Result<(), Error> {
    if size > (limit as u64).saturating_mul(DRAIN_FACTOR) {
        return Err(Error::TooLarge { size, limit });
    }
    Ok(())
}
