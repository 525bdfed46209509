//! Literals, backslash escapes and character classes.

use super::parser::{ANY_SIZE, NOTHING, Parser, Piece};
use crate::target::TargetError;

/// A class such as `\w` covers hundreds of Unicode ranges.
const UNICODE_CLASS_SIZE: usize = 1000;

/// What can stand both inside and outside a class.
enum ClassItem {
    /// A code point, which in Python can be a surrogate.
    Code(u32),
    Class(Piece),
}

impl Parser<'_> {
    pub(super) fn literal(&self, code: u32) -> Piece {
        match char::from_u32(code) {
            Some(c) if c.is_ascii_alphanumeric() => Piece::one_character(c, 1),
            Some(c) => Piece::one_character(format!(r"\x{{{code:x}}}"), c.len_utf8()),
            None => Piece::one_character(NOTHING, 1),
        }
    }

    /// Reads what follows a backslash outside a class.
    pub(super) fn escape(&mut self) -> Result<Piece, TargetError> {
        if self.eat("A") {
            return Ok(Piece::anchor(r"\A", 1));
        }
        if self.eat("Z") {
            return Ok(Piece::anchor(r"\z", 1));
        }
        let Piece { text: w, size, .. } = self.shorthand('w');
        if self.eat("b") {
            return Ok(Piece::anchor(format!("(?:(?<={w})(?!{w})|(?<!{w})(?={w}))"), 4 * size));
        }
        if self.eat("B") {
            // Before Python 3.14 this never matches in empty text.
            let inside = format!(r"(?:(?<={w})(?={w})|(?<!{w})(?!{w})(?!\A\z))");
            return Ok(Piece::anchor(inside, 4 * size));
        }
        match self.rest.as_bytes() {
            [b'1'..=b'7', b'0'..=b'7', b'0'..=b'7', ..] => {}
            [b'1'..=b'9', ..] => {
                let number = self.take(2, u8::is_ascii_digit).parse().unwrap_or(0);
                return self.backreference(number);
            }
            _ => {}
        }
        Ok(match self.escaped_class_item()? {
            ClassItem::Code(code) => self.literal(code),
            ClassItem::Class(class) => class,
        })
    }

    /// Reads what follows a `[`.
    pub(super) fn class(&mut self) -> Result<Piece, TargetError> {
        let negation = if self.eat("^") { "^" } else { "" };
        let (mut items, mut size) = (String::new(), ANY_SIZE);
        // The first item can be `]` itself.
        while items.is_empty() || !self.eat("]") {
            let first = self.class_item()?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            let last = if is_range { Some(self.class_item()?) } else { None };
            if self.flags.ignore_case {
                self.folded = self.folded.saturating_add(span(&first, last.as_ref()));
            }
            let piece = match (first, last) {
                (ClassItem::Class(class), None) => class,
                (ClassItem::Code(code), None) => self.literal(code),
                (ClassItem::Code(low), Some(ClassItem::Code(high))) if low <= high => {
                    range(low, high)
                }
                _ => return Err(self.invalid("a character range is malformed")),
            };
            items += &piece.text;
            size = size.saturating_add(piece.size);
        }
        Ok(Piece::one_character(format!("[{negation}{items}]"), size))
    }

    fn class_item(&mut self) -> Result<ClassItem, TargetError> {
        match self.next() {
            Some('\\') => self.escaped_class_item(),
            Some(c) => Ok(ClassItem::Code(c.into())),
            None => Err(self.invalid("`[` has no `]`")),
        }
    }

    fn escaped_class_item(&mut self) -> Result<ClassItem, TargetError> {
        let octal = self.take(3, |c| matches!(c, b'0'..=b'7'));
        let code = if octal.is_empty() {
            match self.next() {
                Some(c @ ('d' | 'D' | 's' | 'S' | 'w' | 'W')) => {
                    return Ok(ClassItem::Class(self.shorthand(c)));
                }
                Some('N') if self.rest.starts_with('{') => {
                    return Err(
                        self.unsupported("it names a character; write the character itself")
                    );
                }
                Some('a') => Some(0x07),
                Some('b') => Some(0x08),
                Some('t') => Some(0x09),
                Some('n') => Some(0x0a),
                Some('v') => Some(0x0b),
                Some('f') => Some(0x0c),
                Some('r') => Some(0x0d),
                Some('x') => self.hexadecimal(2),
                Some('u') => self.hexadecimal(4),
                Some('U') => self.hexadecimal(8),
                other => other.filter(|c| !c.is_ascii_alphanumeric()).map(u32::from),
            }
        } else {
            u8::from_str_radix(octal, 8).ok().map(u32::from)
        };
        code.map(ClassItem::Code).ok_or_else(|| self.invalid("a backslash starts no known escape"))
    }

    fn hexadecimal(&mut self, length: usize) -> Option<u32> {
        let digits = self.take(length, u8::is_ascii_hexdigit);
        let code = u32::from_str_radix(digits, 16).ok()?;
        (digits.len() == length && code <= char::MAX.into()).then_some(code)
    }

    /// `\d`, `\s`, `\w` or a capital of these, with the characters that Python gives it.
    fn shorthand(&self, letter: char) -> Piece {
        let (items, size) = match (letter.to_ascii_lowercase(), self.flags.ascii) {
            ('d', true) => ("0-9", ANY_SIZE),
            ('d', false) => (r"\p{Nd}", UNICODE_CLASS_SIZE / 4),
            ('s', true) => (r"\x09-\x0d\x20", ANY_SIZE),
            ('s', false) => (r"\s\x1c-\x1f", 2 * ANY_SIZE),
            (_, true) => ("0-9A-Za-z_", ANY_SIZE),
            (_, false) => (r"\p{L}\p{N}_", UNICODE_CLASS_SIZE),
        };
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        Piece::one_character(format!("[{negation}{items}]"), size)
    }
}

/// About how many code points an item, or a range up to `last`, has.
fn span(first: &ClassItem, last: Option<&ClassItem>) -> usize {
    match (first, last) {
        (ClassItem::Code(low), Some(ClassItem::Code(high))) => high.saturating_sub(*low) as usize,
        (ClassItem::Class(class), _) if class.text.starts_with("[^") => char::MAX as usize,
        _ => 0,
    }
}

/// A range within a class, less any surrogates at its ends, which Rust text cannot hold.
fn range(low: u32, high: u32) -> Piece {
    let low = char::from_u32(low).map_or(0xe000, u32::from);
    let high = char::from_u32(high).map_or(0xd7ff, u32::from);
    let text = if low <= high { format!(r"\x{{{low:x}}}-\x{{{high:x}}}") } else { NOTHING.into() };
    Piece::one_character(text, if high < 0x80 { 1 } else { ANY_SIZE })
}
