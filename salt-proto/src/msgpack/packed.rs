use std::fmt;

use bytes::{Buf, Bytes};

use super::read::{Reader, Summary, unpack};
use super::write::{Style, pack, restyle};
use super::{Error, Limits, Token};
use crate::Value;

/// One MessagePack value that has been validated but not unpacked. Clones share its bytes.
///
/// Unpacking allocates for every string, list and map, which makes it the main cost of a large
/// return. A `Packed` can be stored or passed on for the price of a copy.
///
/// ```
/// # use salt_proto::{Map, Packed, Value};
/// let packed = Packed::of(&Map::new().with("ports", vec![80, 443]).into())?;
/// let ports = packed.get("ports").map(|ports| ports.unpack());
/// assert_eq!(ports, Some(Value::from(vec![80, 443])));
/// # Ok::<(), salt_proto::msgpack::Error>(())
/// ```
#[derive(Clone)]
pub struct Packed {
    bytes: Bytes,
    summary: Summary,
}

impl Packed {
    /// Validates the bytes without allocating. It accepts and refuses what [`unpack`] does.
    pub fn new(bytes: Bytes) -> Result<Self, Error> {
        let mut reader = Reader::new(&bytes, Limits::DEFAULT);
        let (_, summary) = reader.validate(0)?;
        reader.finish()?;
        Ok(Self { bytes, summary })
    }

    /// Packs a value.
    pub fn of(value: &Value) -> Result<Self, Error> {
        Self::new(pack(value)?.into_boxed_slice().into())
    }

    /// Takes the next value of a reader over `whole`, where it lies `depth` levels down.
    pub(crate) fn read(reader: &mut Reader, whole: &Bytes, depth: usize) -> Result<Self, Error> {
        let (bytes, summary) = reader.validate(depth)?;
        Ok(Self { bytes: whole.slice_ref(bytes), summary })
    }

    /// Copies the value out of a buffer of `buffer_len` bytes if it is the smaller part of it, so
    /// that it never keeps much more memory alive than its own length.
    pub(crate) fn release(self, buffer_len: usize) -> Self {
        if self.len() >= buffer_len / 2 {
            return self;
        }
        Self { bytes: Bytes::copy_from_slice(&self.bytes), ..self }
    }

    /// The bytes as they were given, in either [`Style`].
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes as they were given, without a copy.
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The number of bytes.
    #[expect(clippy::len_without_is_empty, reason = "every value has at least one byte")]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// About how many bytes of memory [`unpack`](Self::unpack) would take.
    pub fn unpacked_weight(&self) -> usize {
        self.summary.weight
    }

    /// Whether Salt could fail to unpack this: it holds an extension, whose content Salt parses, or
    /// it has a list or a map as a key, which Python does not allow.
    pub fn may_break_salt(&self) -> bool {
        self.summary.may_break_salt
    }

    /// Unpacks the value.
    pub fn unpack(&self) -> Value {
        // This cannot fail, because the bytes were validated under the same limits.
        unpack(&self.bytes).unwrap_or_default()
    }

    /// The text, if this is text.
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(Reader::new(&self.bytes, Limits::DEFAULT).raw()?).ok()
    }

    /// The entry of a map. If the key is repeated this is its last value, as it is when unpacked.
    pub fn get(&self, key: &str) -> Option<Self> {
        let found = self.entries().filter(|(known, _)| known.as_str() == Some(key));
        found.last().map(|(_, value)| value)
    }

    /// The keys and values of a map, or nothing if this is not a map. They share its bytes. A key
    /// that the bytes repeat appears each time.
    pub fn entries(&self) -> impl Iterator<Item = (Self, Self)> + use<> {
        let mut members = self.members(|token| matches!(token, Token::Map(_)));
        std::iter::from_fn(move || members.next().zip(members.next()))
    }

    /// The items of a list, or nothing if this is not a list. They share its bytes.
    pub fn items(&self) -> impl Iterator<Item = Self> + use<> {
        self.members(|token| matches!(token, Token::List(_)))
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(Token::read(&mut self.as_bytes()), Ok(Token::List(_)))
    }

    fn members(&self, is_wanted: fn(Token) -> bool) -> impl Iterator<Item = Self> + use<> {
        let mut after_header = self.as_bytes();
        let mut rest = match Token::read(&mut after_header) {
            Ok(token) if is_wanted(token) => self.bytes.slice_ref(after_header),
            _ => Bytes::new(),
        };
        std::iter::from_fn(move || {
            let member = Self::read(&mut Reader::new(&rest, Limits::DEFAULT), &rest, 0).ok()?;
            rest.advance(member.len());
            Some(member)
        })
    }

    /// Appends the value to `out`, so that it means what it would if it were unpacked and packed
    /// again in this style. That is a plain copy unless a string has the wrong type for the style.
    pub fn pack_into(&self, out: &mut Vec<u8>, style: Style) -> Result<(), Error> {
        let Summary { has_bin, has_mislabeled_string, .. } = self.summary;
        let needs_restyling = if style == Style::Raw { has_bin } else { has_mislabeled_string };
        if needs_restyling {
            return restyle(out, &self.bytes, style, false);
        }
        out.extend_from_slice(&self.bytes);
        Ok(())
    }

    /// Fails if the value could not be read back from inside `levels` lists or maps.
    pub(crate) fn check_depth(&self, levels: usize) -> Result<(), Error> {
        let limit = Limits::DEFAULT.max_depth;
        if self.summary.depth + levels <= limit { Ok(()) } else { Err(Error::TooDeep(limit)) }
    }
}

/// The default is nil.
impl Default for Packed {
    fn default() -> Self {
        let summary = Summary { weight: size_of::<Value>(), ..Summary::default() };
        Self { bytes: Bytes::from_static(b"\xc0"), summary }
    }
}

/// Packed values are equal if their bytes are, or else if their unpacked values are.
impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes || self.unpack() == other.unpack()
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Packed").field(&self.unpack()).finish()
    }
}
