use rmp::{Marker, encode};

use super::{Error, Limits, Token};
use crate::{Map, Value};

/// Which of Python's two ways to pack strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// Text and bytes as `str`, without `str8`: nearly everything that Salt sends.
    Raw,
    /// Bytes as `bin`, with `str8`: frames, events, caches, and what a minion's signature covers.
    Bin,
}

/// Packs a value as Salt does.
pub fn pack(value: &Value) -> Result<Vec<u8>, Error> {
    let mut packed = Vec::with_capacity(128);
    pack_into(&mut packed, value, Style::Raw).map(|()| packed)
}

/// Appends a packed value to `out`.
pub fn pack_into(out: &mut Vec<u8>, value: &Value, style: Style) -> Result<(), Error> {
    Writer { out, style }.value(value)
}

/// Appends a packed map to `out`.
pub fn pack_map_into(out: &mut Vec<u8>, map: &Map, style: Style) -> Result<(), Error> {
    Writer { out, style }.map(map, 0)
}

/// Copies packed values, and changes the type of each string that has the wrong one for the style.
/// Salt's readers of [`Style::Bin`] fail on a `str` that is not UTF-8. With `keep_bin`, only such
/// strings change.
pub(crate) fn restyle(
    out: &mut Vec<u8>,
    mut packed: &[u8],
    style: Style,
    keep_bin: bool,
) -> Result<(), Error> {
    while !packed.is_empty() {
        let start = packed;
        let token = Token::read(&mut packed)?;
        let content = packed.split_off(..token.content()).ok_or(Error::Truncated)?;
        let is_string = matches!(token, Token::Raw(_));
        let wants_bin = is_string && style == Style::Bin && str::from_utf8(content).is_err();
        match (Token::starts_bin(start), wants_bin) {
            (false, true) => Writer { out, style }.bytes(content)?,
            (true, false) if !keep_bin => Writer { out, style }.str(content)?,
            _ => out.extend_from_slice(start.get(..start.len() - packed.len()).unwrap_or_default()),
        }
    }
    Ok(())
}

/// Appends to a `Vec`, which cannot fail: hence the discarded results from `rmp`.
pub(crate) struct Writer<'a> {
    pub(crate) out: &'a mut Vec<u8>,
    pub(crate) style: Style,
}

impl Writer<'_> {
    pub(crate) fn value(&mut self, value: &Value) -> Result<(), Error> {
        self.value_at(value, 0)
    }

    /// Writes a value that lies inside `depth` lists or maps.
    pub(crate) fn value_at(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value {
            Value::Nil => _ = encode::write_nil(self.out),
            Value::Bool(flag) => _ = encode::write_bool(self.out, *flag),
            Value::Int(number) => _ = encode::write_sint(self.out, *number),
            Value::UInt(number) => _ = encode::write_uint(self.out, *number),
            Value::Float(number) => _ = encode::write_f64(self.out, *number),
            Value::String(text) => self.text(text)?,
            Value::Bytes(bytes) => self.bytes(bytes)?,
            Value::Ext(code, data) => {
                _ = encode::write_ext_meta(self.out, length(data.len())?, *code);
                self.out.extend_from_slice(data);
            }
            Value::List(items) => {
                self.list_len(items.len())?;
                let depth = deeper(depth)?;
                items.iter().try_for_each(|item| self.value_at(item, depth))?;
            }
            Value::Map(map) => self.map(map, depth)?,
        }
        Ok(())
    }

    pub(crate) fn map(&mut self, map: &Map, depth: usize) -> Result<(), Error> {
        self.map_len(map.len())?;
        let depth = deeper(depth)?;
        map.iter().try_for_each(|(key, value)| {
            self.value_at(key, depth)?;
            self.value_at(value, depth)
        })
    }

    pub(crate) fn list_len(&mut self, len: usize) -> Result<(), Error> {
        _ = encode::write_array_len(self.out, length(len)?);
        Ok(())
    }

    pub(crate) fn map_len(&mut self, len: usize) -> Result<(), Error> {
        _ = encode::write_map_len(self.out, length(len)?);
        Ok(())
    }

    pub(crate) fn text(&mut self, text: &str) -> Result<(), Error> {
        self.str(text.as_bytes())
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if self.style == Style::Raw {
            return self.str(bytes);
        }
        self.bin_len(bytes.len())?;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn bin_len(&mut self, len: usize) -> Result<(), Error> {
        _ = encode::write_bin_len(self.out, length(len)?);
        Ok(())
    }

    fn str(&mut self, content: &[u8]) -> Result<(), Error> {
        match (self.style, u8::try_from(content.len())) {
            (Style::Raw, Ok(len @ 32..)) => self.out.extend([Marker::Str16.to_u8(), 0, len]),
            _ => _ = encode::write_str_len(self.out, length(content.len())?),
        }
        self.out.extend_from_slice(content);
        Ok(())
    }
}

fn length(len: usize) -> Result<u32, Error> {
    u32::try_from(len).map_err(|_| Error::TooLong)
}

/// What we could not read back is refused on the way out, where the sender learns of it.
fn deeper(depth: usize) -> Result<usize, Error> {
    let limit = Limits::DEFAULT.max_depth;
    if depth < limit { Ok(depth + 1) } else { Err(Error::TooDeep(limit)) }
}
