//! MessagePack as Salt writes it.
//!
//! Nearly everywhere, Salt packs text and bytes alike as `str`, whether or not they are UTF-8, and
//! never uses `str8`. Reading takes either `str` or `bin`, and checks each limit before it allocates.
//!
//! ```
//! use salt_proto::{Value, msgpack};
//!
//! let packed = msgpack::pack(&Value::Bytes(vec![0xff]))?;
//! assert_eq!(packed, [0xa1, 0xff]);
//! assert_eq!(msgpack::unpack(&packed)?, Value::Bytes(vec![0xff]));
//! # Ok::<(), msgpack::Error>(())
//! ```

mod packed;
mod packed_map;
mod read;
mod scan;
mod token;
mod write;

pub use packed::Packed;
pub use packed_map::PackedMap;
pub(crate) use read::Reader;
pub use read::{unpack, unpack_within};
pub(crate) use scan::Scanner;
pub(crate) use token::Token;
pub use write::{Style, pack, pack_into, pack_map_into};
pub(crate) use write::{Writer, restyle};

/// Bounds on one packed value. Its size in bytes is bounded by whoever framed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// How deep lists and maps may nest.
    pub max_depth: usize,
    /// How many values there may be in all. One byte on the wire can cost 32 in memory, so the
    /// size of a message alone is too loose a bound.
    pub max_values: usize,
}

impl Limits {
    /// For what an authenticated peer sent. A large highstate return has some 100,000 values and
    /// nests about 10 deep.
    pub const DEFAULT: Self = Self { max_depth: 128, max_values: 8 << 20 };

    /// For unauthenticated messages. The largest legitimate one is a job that lists every minion.
    pub const CLEAR: Self = Self { max_depth: 128, max_values: 256 << 10 };
}

impl Default for Limits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// Bytes that are not the MessagePack expected, or a value that cannot be packed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes end in the middle of a value.
    #[error("the MessagePack data is cut short")]
    Truncated,
    /// Bytes are left after the value.
    #[error("bytes follow the end of the MessagePack value")]
    Trailing,
    /// The byte `0xc1`, which MessagePack never uses.
    #[error("the data is not MessagePack")]
    Reserved,
    /// Nested beyond [`Limits::max_depth`].
    #[error("lists and maps nest more than {0} deep")]
    TooDeep(usize),
    /// Beyond [`Limits::max_values`].
    #[error("the message holds more than {0} values")]
    TooManyValues(usize),
    /// A string, list or map too long for a 32-bit length.
    #[error("a value is too long for MessagePack")]
    TooLong,
    /// Valid MessagePack of another shape.
    #[error("expected {0}")]
    Expected(&'static str),
}
