use super::{Error, Limits, Token};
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

/// What validating a value has found out about it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Summary {
    /// How many levels of lists and maps it has.
    pub(crate) depth: usize,
    /// About how much memory it takes when it is unpacked.
    pub(crate) weight: usize,
    pub(crate) has_bin: bool,
    /// Whether it has a `str` that is not UTF-8, or a `bin` that is.
    pub(crate) has_mislabeled_string: bool,
    /// Whether it has an extension, or a key that is a list or a map.
    pub(crate) may_break_salt: bool,
}

/// A cursor over packed bytes, for callers that borrow some parts and unpack others.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    limits: Limits,
    /// The whole message's length, and so the most members that it can hold.
    size: u64,
    announced: u64,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(packed: &'a [u8], limits: Limits) -> Self {
        Self { rest: packed, limits, size: packed.len() as u64, announced: 0 }
    }

    /// Members count when they are announced, so a short message cannot reserve much memory by
    /// nesting long headers.
    #[inline(always)]
    fn token(&mut self) -> Result<Token, Error> {
        let token = Token::read(&mut self.rest)?;
        self.announced += token.members();
        if self.announced > self.size {
            return Err(Error::Truncated);
        }
        if self.announced > self.limits.max_values as u64 {
            return Err(Error::TooManyValues(self.limits.max_values));
        }
        Ok(token)
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Error> {
        self.rest.split_off(..len).ok_or(Error::Truncated)
    }

    /// The length that the header of a map claims. It is unchecked, so reserve no memory for it.
    pub(crate) fn map_len(&mut self) -> Result<usize, Error> {
        match Token::read(&mut self.rest)? {
            Token::Map(len) => Ok(len),
            _ => Err(Error::Expected("a map")),
        }
    }

    /// Like [`map_len`](Self::map_len), but the entries count towards the limits.
    pub(crate) fn checked_map_len(&mut self) -> Result<usize, Error> {
        match self.token()? {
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
        let (mut after, mut values_left) = (self.rest, 1_u64);
        while values_left > 0 {
            let token = Token::read(&mut after)?;
            after = after.get(token.content()..).ok_or(Error::Truncated)?;
            values_left = (values_left - 1).saturating_add(token.members());
        }
        self.take(self.rest.len() - after.len())
    }

    /// Checks the next value as [`value_at`](Self::value_at) would, but leaves it packed.
    pub(crate) fn validate(&mut self, depth: usize) -> Result<(&'a [u8], Summary), Error> {
        let (mut whole, mut summary) = (self.rest, Summary { depth, ..Summary::default() });
        self.validate_members(Token::List(1), depth, &mut summary)?;
        summary.depth -= depth;
        let bytes = whole.split_off(..whole.len() - self.rest.len()).unwrap_or_default();
        Ok((bytes, summary))
    }

    fn validate_members(
        &mut self,
        container: Token,
        depth: usize,
        summary: &mut Summary,
    ) -> Result<(), Error> {
        for index in 0..container.members() {
            let is_bin = Token::starts_bin(self.rest);
            let token = self.token()?;
            let content = self.take(token.content())?;
            summary.weight += size_of::<Value>() + content.len();
            match token {
                Token::Raw(_) => {
                    let is_text = content.is_ascii() || str::from_utf8(content).is_ok();
                    summary.has_bin |= is_bin;
                    summary.has_mislabeled_string |= is_bin == is_text;
                }
                Token::Ext(..) => summary.may_break_salt = true,
                Token::List(_) | Token::Map(_) if depth >= self.limits.max_depth => {
                    return Err(Error::TooDeep(self.limits.max_depth));
                }
                Token::List(_) | Token::Map(_) => {
                    summary.may_break_salt |= matches!(container, Token::Map(_)) && index % 2 == 0;
                    summary.depth = summary.depth.max(depth + 1);
                    self.validate_members(token, depth + 1, summary)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(crate) fn value(&mut self) -> Result<Value, Error> {
        self.value_at(0)
    }

    /// Unpacks the next value, which lies inside `depth` lists or maps.
    pub(crate) fn value_at(&mut self, depth: usize) -> Result<Value, Error> {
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
