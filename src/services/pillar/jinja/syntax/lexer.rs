//! From source to tokens, with white space around tags handled as Jinja handles it.

use super::super::super::syntax::Syntax;
use super::super::error::{Result, invalid, unsupported};
use super::super::python::{is_space, too_large};
use super::super::runtime::reserve;

/// Longer ones first.
const OPERATORS: &[&str] = &[
    "//", "**", "==", "!=", ">=", "<=", "+", "-", "/", "*", "%", "~", "[", "]", "(", ")", "{", "}",
    ">", "<", "=", ".", ":", "|", ",", ";",
];

#[derive(Clone, PartialEq)]
pub(super) enum Token<'s> {
    Text(&'s str),
    BlockStart,
    PrintStart,
    TagEnd,
    Name(&'s str),
    Operator(&'static str),
    Str(String),
    Int(i128),
    Float(f64),
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Tag {
    Block,
    Print,
    Comment,
}

struct Lexer<'s, 'c> {
    syntax: &'c Syntax,
    rest: &'s str,
    line: usize,
    is_line_start: bool,
    tokens: Vec<(Token<'s>, usize)>,
}

/// Each token with its line.
pub(super) fn tokenize<'s>(
    path: &str,
    source: &'s str,
    first_line: usize,
    syntax: &Syntax,
) -> Result<Vec<(Token<'s>, usize)>> {
    let trimmed = source.strip_suffix('\n').filter(|_| !syntax.keep_trailing_newline);
    let rest = trimmed.unwrap_or(source);
    let mut lexer = Lexer { syntax, rest, line: first_line, is_line_start: true, tokens: vec![] };
    lexer.run().map_err(|error| error.at(path, lexer.line))?;
    Ok(lexer.tokens)
}

impl<'s> Lexer<'s, '_> {
    fn run(&mut self) -> Result<()> {
        while let Some((at, tag, opening)) = self.next_tag() {
            self.text_before_tag(at, opening, tag)?;
            match tag {
                Tag::Comment => self.comment()?,
                Tag::Block if self.raw()? => {}
                Tag::Block | Tag::Print => self.tag(tag)?,
            }
        }
        self.emit(Token::Text(self.rest), self.rest.len())?;
        self.emit(Token::End, 0)
    }

    fn advance(&mut self, bytes: usize) -> &'s str {
        let (taken, rest) = self.rest.split_at_checked(bytes).unwrap_or((self.rest, ""));
        self.rest = rest;
        self.line += taken.bytes().filter(|&byte| byte == b'\n').count();
        if !taken.is_empty() {
            self.is_line_start = taken.ends_with('\n');
        }
        taken
    }

    fn advance_to(&mut self, rest: &str) {
        self.advance(self.rest.len() - rest.len());
    }

    fn emit(&mut self, token: Token<'s>, bytes: usize) -> Result<()> {
        // The tree that is built of it takes memory too.
        reserve(2 * size_of::<Token<'_>>() + bytes)?;
        if token != Token::Text("") {
            self.tokens.push((token, self.line));
        }
        self.advance(bytes);
        Ok(())
    }

    /// Where the next tag opens, and the length of its opening.
    fn next_tag(&self) -> Option<(usize, Tag, usize)> {
        let Syntax { block, variable, comment, .. } = self.syntax;
        let openings = [(Tag::Block, block), (Tag::Print, variable), (Tag::Comment, comment)]
            .map(|(tag, delimiters)| (tag, delimiters.start.as_bytes()));
        let firsts = openings.map(|(_, opening)| opening.first().copied());
        let bytes = self.rest.as_bytes();
        bytes.iter().enumerate().filter(|(_, byte)| firsts.contains(&Some(**byte))).find_map(
            |(at, _)| {
                let rest = bytes.get(at..)?;
                let found = openings.iter().filter(|(_, opening)| rest.starts_with(opening));
                let (tag, opening) = found.max_by_key(|(_, opening)| opening.len())?;
                Some((at, *tag, opening.len()))
            },
        )
    }

    /// Emits the text up to a tag, and moves past the tag's opening and its sign.
    fn text_before_tag(&mut self, at: usize, opening: usize, tag: Tag) -> Result<()> {
        let text = self.rest.get(..at).unwrap_or_default();
        let sign = self.rest.as_bytes().get(at + opening).filter(|sign| b"+-".contains(sign));
        let kept = match sign {
            Some(b'-') => text.trim_end_matches(is_space),
            None if self.syntax.lstrip_blocks && tag != Tag::Print => {
                let bare = text.trim_end_matches(|c| c != '\n' && is_space(c));
                let starts_line = bare.ends_with('\n') || (bare.is_empty() && self.is_line_start);
                if starts_line { bare } else { text }
            }
            _ => text,
        };
        self.emit(Token::Text(kept), at + opening + usize::from(sign.is_some()))
    }

    /// What follows the end of a tag, if `text` starts with one.
    fn after_end(&self, text: &'s str, tag: Tag) -> Option<&'s str> {
        let end = match tag {
            Tag::Block => &self.syntax.block.end,
            Tag::Print => &self.syntax.variable.end,
            Tag::Comment => &self.syntax.comment.end,
        };
        let signed = |sign| text.strip_prefix(sign)?.strip_prefix(end.as_str());
        if let Some(rest) = signed('-') {
            return Some(rest.trim_start_matches(is_space));
        }
        if let Some(rest) = signed('+').filter(|_| tag != Tag::Print) {
            return Some(rest);
        }
        let rest = text.strip_prefix(end.as_str())?;
        let trims = self.syntax.trim_blocks && tag != Tag::Print;
        Some(rest.strip_prefix('\n').filter(|_| trims).unwrap_or(rest))
    }

    fn comment(&mut self) -> Result<()> {
        let mut suffixes = self.rest.char_indices().filter_map(|(at, _)| self.rest.get(at..));
        let rest = suffixes.find_map(|text| self.after_end(text, Tag::Comment));
        self.advance_to(rest.ok_or_else(|| invalid("a comment is not closed"))?);
        Ok(())
    }

    /// Reads a whole `raw` block, if this tag starts one.
    fn raw(&mut self) -> Result<bool> {
        let after_word = |text: &'s str, word: &str| {
            let rest = text.trim_start_matches(is_space).strip_prefix(word)?;
            Some(rest.trim_start_matches(is_space))
        };
        let block = &self.syntax.block;
        let body =
            after_word(self.rest, "raw").filter(|end| !end.starts_with('+')).and_then(|end| {
                end.strip_prefix(block.end.as_str()).or_else(|| self.after_end(end, Tag::Block))
            });
        let Some(body) = body else { return Ok(false) };
        self.advance_to(body);
        let end = body.char_indices().find_map(|(at, _)| {
            let inside = body.get(at..)?.strip_prefix(block.start.as_str())?;
            let inside = inside.strip_prefix(['+', '-']).unwrap_or(inside);
            Some((at, self.after_end(after_word(inside, "endraw")?, Tag::Block)?))
        });
        let (at, rest) = end.ok_or_else(|| invalid("`raw` is not closed"))?;
        self.text_before_tag(at, block.start.len(), Tag::Block)?;
        self.advance_to(rest);
        Ok(true)
    }

    fn tag(&mut self, tag: Tag) -> Result<()> {
        self.emit(if tag == Tag::Block { Token::BlockStart } else { Token::PrintStart }, 0)?;
        let mut open_brackets = 0_usize;
        loop {
            self.advance_to(self.rest.trim_start_matches(is_space));
            if let Some(rest) = self.after_end(self.rest, tag).filter(|_| open_brackets == 0) {
                return self.emit(Token::TagEnd, self.rest.len() - rest.len());
            }
            let (token, length) = self.token()?;
            match token {
                Token::Operator("(" | "[" | "{") => open_brackets += 1,
                Token::Operator(")" | "]" | "}") => open_brackets = open_brackets.saturating_sub(1),
                _ => {}
            }
            self.emit(token, length)?;
        }
    }

    fn token(&self) -> Result<(Token<'s>, usize)> {
        let rest = self.rest;
        match rest.chars().next() {
            None => Err(invalid("a tag is not closed")),
            Some('0'..='9') => {
                number(rest, matches!(self.tokens.last(), Some((Token::Operator("."), _))))
            }
            Some(quote @ ('"' | '\'')) => string(rest, quote),
            Some(c) if c == '_' || c.is_alphabetic() => {
                let name = rest.split(|c: char| c != '_' && !c.is_alphanumeric()).next();
                Ok(name.map_or((Token::End, 0), |name| (Token::Name(name), name.len())))
            }
            Some(c) => match OPERATORS.iter().find(|operator| rest.starts_with(**operator)) {
                Some(operator) => Ok((Token::Operator(operator), operator.len())),
                None if matches!(c, '‘' | '’' | '“' | '”') => {
                    Err(invalid("a tag has typographic quotes; use plain ones"))
                }
                None => Err(invalid("a tag has a character that means nothing to Jinja")),
            },
        }
    }
}

/// Where the digits that start at `from` end. Single underscores may separate them.
fn digits_end(text: &str, from: usize, radix: u32) -> usize {
    let is_digit = |at| text.as_bytes().get(at).is_some_and(|&b| char::from(b).is_digit(radix));
    let mut end = from;
    while is_digit(end)
        || (end > from && text.as_bytes().get(end) == Some(&b'_') && is_digit(end + 1))
    {
        end += 1;
    }
    end
}

/// After a dot, as in `a.0.1`, a number is an index and has no fraction.
fn number(text: &str, follows_dot: bool) -> Result<(Token<'static>, usize)> {
    let byte = |at| text.as_bytes().get(at).map(u8::to_ascii_lowercase);
    let plain = |from, end| text.get(from..end).unwrap_or_default().replace('_', "");
    let (from, radix) = match (byte(0), byte(1)) {
        (Some(b'0'), Some(b'x')) => (2, 16),
        (Some(b'0'), Some(b'o')) => (2, 8),
        (Some(b'0'), Some(b'b')) => (2, 2),
        _ => (0, 10),
    };
    let whole = digits_end(text, from, radix);
    let mut end = whole;
    if radix == 10 && !follows_dot {
        if byte(end) == Some(b'.') && digits_end(text, end + 1, 10) > end + 1 {
            end = digits_end(text, end + 1, 10);
        }
        let exponent = end + 1 + usize::from(matches!(byte(end + 1), Some(b'+' | b'-')));
        if byte(end) == Some(b'e') && digits_end(text, exponent, 10) > exponent {
            end = digits_end(text, exponent, 10);
        }
    }
    let digits = plain(from, end);
    let has_leading_zero = radix == 10 && digits.starts_with('0') && digits.contains(|c| c != '0');
    if end > whole {
        Ok((Token::Float(digits.parse().map_err(invalid)?), end))
    } else if digits.is_empty() || has_leading_zero {
        Err(invalid("a number starts with a zero"))
    } else {
        Ok((Token::Int(i128::from_str_radix(&digits, radix).map_err(|_| too_large())?), end))
    }
}

fn string(text: &str, quote: char) -> Result<(Token<'static>, usize)> {
    let (mut value, mut chars) = (String::new(), text.chars());
    chars.next();
    loop {
        match chars.next() {
            None => return Err(invalid("a string is not closed")),
            Some('\\') => escape(&mut chars, &mut value)?,
            Some(c) if c != quote => value.push(c),
            Some(_) => return Ok((Token::Str(value), text.len() - chars.as_str().len())),
        }
    }
}

/// Reads what follows a backslash. Python keeps an escape that it does not know.
fn escape(chars: &mut std::str::Chars<'_>, value: &mut String) -> Result<()> {
    let rest = chars.as_str();
    let (from, length, radix) = match chars.next() {
        None | Some('\n') => return Ok(()),
        Some('x') => (1, 2, 16),
        Some('u') => (1, 4, 16),
        Some('U') => (1, 8, 16),
        Some('0'..='7') => {
            (0, rest.bytes().take(3).take_while(|b| matches!(b, b'0'..=b'7')).count(), 8)
        }
        Some('N') => return Err(unsupported("the escape `\\N`")),
        Some(c) if !c.is_ascii() => return Err(unsupported("a backslash before non-ASCII text")),
        Some(c) => {
            let mut known = "abfnrtv\\'\"".chars().zip("\x07\x08\x0c\n\r\t\x0b\\'\"".chars());
            match known.find(|(name, _)| *name == c) {
                Some((_, meant)) => value.push(meant),
                None => value.extend(['\\', c]),
            }
            return Ok(());
        }
    };
    let digits = rest.get(from..from + length).filter(|digits| !digits.starts_with('+'));
    let code = digits.and_then(|digits| u32::from_str_radix(digits, radix).ok());
    let code = code.ok_or_else(|| invalid("a string has an incomplete escape"))?;
    value.push(char::from_u32(code).ok_or_else(|| unsupported("an escape for a surrogate"))?);
    *chars = rest.get(from + length..).unwrap_or_default().chars();
    Ok(())
}
