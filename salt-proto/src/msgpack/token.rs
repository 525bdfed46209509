use rmp::Marker;

use super::Error;

/// The start of one value: a whole scalar, or the length of what follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Token {
    Nil,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float(f64),
    /// `str` or `bin`.
    Raw(usize),
    Ext(i8, usize),
    List(usize),
    Map(usize),
}

impl Token {
    /// Reads one token off the front of `input`, which is left anywhere on failure.
    #[inline(always)]
    pub(crate) fn read(input: &mut &[u8]) -> Result<Self, Error> {
        macro_rules! next {
            ($number:ty) => {{
                let (bytes, rest) = input.split_first_chunk().ok_or(Error::Truncated)?;
                *input = rest;
                <$number>::from_be_bytes(*bytes)
            }};
        }
        macro_rules! ext {
            ($len:expr) => {{
                let len = $len as usize;
                Self::Ext(next!(i8), len)
            }};
        }
        Ok(match Marker::from_u8(next!(u8)) {
            Marker::Null => Self::Nil,
            Marker::True => Self::Bool(true),
            Marker::False => Self::Bool(false),
            Marker::FixPos(number) => Self::UInt(number.into()),
            Marker::FixNeg(number) => Self::Int(number.into()),
            Marker::U8 => Self::UInt(next!(u8).into()),
            Marker::U16 => Self::UInt(next!(u16).into()),
            Marker::U32 => Self::UInt(next!(u32).into()),
            Marker::U64 => Self::UInt(next!(u64)),
            Marker::I8 => Self::Int(next!(i8).into()),
            Marker::I16 => Self::Int(next!(i16).into()),
            Marker::I32 => Self::Int(next!(i32).into()),
            Marker::I64 => Self::Int(next!(i64)),
            Marker::F32 => Self::Float(next!(f32).into()),
            Marker::F64 => Self::Float(next!(f64)),
            Marker::FixStr(len) => Self::Raw(len.into()),
            Marker::Str8 | Marker::Bin8 => Self::Raw(next!(u8).into()),
            Marker::Str16 | Marker::Bin16 => Self::Raw(next!(u16).into()),
            Marker::Str32 | Marker::Bin32 => Self::Raw(next!(u32) as usize),
            Marker::FixArray(len) => Self::List(len.into()),
            Marker::Array16 => Self::List(next!(u16).into()),
            Marker::Array32 => Self::List(next!(u32) as usize),
            Marker::FixMap(len) => Self::Map(len.into()),
            Marker::Map16 => Self::Map(next!(u16).into()),
            Marker::Map32 => Self::Map(next!(u32) as usize),
            Marker::FixExt1 => ext!(1),
            Marker::FixExt2 => ext!(2),
            Marker::FixExt4 => ext!(4),
            Marker::FixExt8 => ext!(8),
            Marker::FixExt16 => ext!(16),
            Marker::Ext8 => ext!(next!(u8)),
            Marker::Ext16 => ext!(next!(u16)),
            Marker::Ext32 => ext!(next!(u32)),
            Marker::Reserved => return Err(Error::Reserved),
        })
    }

    /// Whether the token at the front of `input` is a `bin`.
    pub(crate) fn starts_bin(input: &[u8]) -> bool {
        matches!(input.first(), Some(0xc4..=0xc6))
    }

    /// How many bytes of content follow the token.
    pub(crate) fn content(self) -> usize {
        match self {
            Self::Raw(len) | Self::Ext(_, len) => len,
            _ => 0,
        }
    }

    /// How many values follow the token as its members.
    pub(crate) fn members(self) -> u64 {
        match self {
            Self::List(len) => len as u64,
            Self::Map(len) => len as u64 * 2,
            _ => 0,
        }
    }
}
