use super::{Error, Limits, Scanner, Token};
use crate::{Map, Value};

/// Unpacks exactly one value, within the default limits.
pub fn unpack(packed: &[u8]) -> Result<Value, Error> {
    unpack_within(packed, Limits::DEFAULT)
}

/// Unpacks exactly one value.
pub fn unpack_within(packed: &[u8], limits: Limits) -> Result<Value, Error> {
    let mut reader = Reader::new(packed, limits);
    let value = reader.value()?;
    reader.finish().map(|()| value)
}

/// A cursor over packed bytes, for callers that borrow some parts and unpack others.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    limits: Limits,
    /// The whole message's length, and so the most members that it can hold.
    size: u64,
    promised: u64,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(packed: &'a [u8], limits: Limits) -> Self {
        Self { rest: packed, limits, size: packed.len() as u64, promised: 0 }
    }

    /// Members count when they are announced, so a short message cannot reserve much memory by
    /// nesting long headers.
    fn token(&mut self) -> Result<Token, Error> {
        let token = Token::read(&mut self.rest)?;
        self.promised += token.members();
        if self.promised > self.size {
            return Err(Error::Truncated);
        }
        if self.promised > self.limits.max_values as u64 {
            return Err(Error::TooManyValues(self.limits.max_values));
        }
        Ok(token)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..len).ok_or(Error::Truncated)
    }

    /// Only what the peer claims, so nothing may be reserved for it.
    pub(crate) fn map_len(&mut self) -> Result<usize, Error> {
        match Token::read(&mut self.rest)? {
            Token::Map(len) => Ok(len),
            _ => Err(Error::Expected("a map")),
        }
    }

    /// The content of the next value if that is `str` or `bin`. Otherwise nothing is consumed.
    pub(crate) fn raw(&mut self) -> Option<&'a [u8]> {
        let mut after = self.rest;
        let Ok(Token::Raw(len)) = Token::read(&mut after) else { return None };
        let content = after.split_off(..len)?;
        self.rest = after;
        Some(content)
    }

    /// The next value, still packed.
    pub(crate) fn packed(&mut self) -> Result<&'a [u8], Error> {
        let mut scanner = Scanner::new();
        let len = scanner.advance(self.rest)?;
        if scanner.missing() > 0 {
            return Err(Error::Truncated);
        }
        self.take(len)
    }

    pub(crate) fn value(&mut self) -> Result<Value, Error> {
        self.value_at(0)
    }

    fn value_at(&mut self, depth: usize) -> Result<Value, Error> {
        Ok(match self.token()? {
            Token::Nil => Value::Nil,
            Token::Bool(flag) => flag.into(),
            Token::Int(number) => number.into(),
            Token::UInt(number) => number.into(),
            Token::Float(number) => number.into(),
            Token::Raw(len) => Value::from_raw(self.take(len)?.to_vec()),
            Token::Ext(code, len) => Value::Ext(code, self.take(len)?.to_vec()),
            Token::List(_) | Token::Map(_) if depth >= self.limits.max_depth => {
                return Err(Error::TooDeep(self.limits.max_depth));
            }
            Token::List(len) => {
                let mut items = Vec::with_capacity(len);
                for _ in 0..len {
                    items.push(self.value_at(depth + 1)?);
                }
                Value::List(items)
            }
            Token::Map(len) => {
                let mut entries = Vec::with_capacity(len);
                for _ in 0..len {
                    entries.push((self.value_at(depth + 1)?, self.value_at(depth + 1)?));
                }
                Map::from_iter(entries).into()
            }
        })
    }

    pub(crate) fn finish(self) -> Result<(), Error> {
        if self.rest.is_empty() { Ok(()) } else { Err(Error::Trailing) }
    }
}
