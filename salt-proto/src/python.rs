//! Python's rules for classifying and printing text, which Salt's targets and templates depend on.

use std::fmt::Write;

/// `c.isspace()`.
pub fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\x1c'..='\x1f')
}

/// `c.isprintable()`.
pub fn is_printable(c: char) -> bool {
    // After a first character, Rust's escaping spares the same Unicode categories as Python's.
    matches!(c, ' '..='~') || !c.is_ascii() && format!(" {c}").escape_debug().count() == 2
}

/// `repr(number)`.
pub fn float_repr(number: f64) -> String {
    // Rust turns to exponents at the same sizes as Python.
    with_signed_exponent(format!("{number:?}").to_lowercase())
}

/// Gives the exponent of a formatted float, if it has one, a sign and at least two digits.
pub fn with_signed_exponent(text: String) -> String {
    match text.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>())) {
        Some((digits, Ok(power))) => format!("{digits}e{power:+03}"),
        _ => text,
    }
}

/// `repr(text)`.
pub fn string_repr(text: &str) -> String {
    quoted(text.chars(), is_printable)
}

pub(crate) fn quoted(
    chars: impl Iterator<Item = char> + Clone,
    is_printable: fn(char) -> bool,
) -> String {
    let holds = |wanted| chars.clone().any(|c| c == wanted);
    let quote = if holds('\'') && !holds('"') { '"' } else { '\'' };
    let mut quoted = String::from(quote);
    for c in chars {
        let _ = match c {
            '\\' | '\t' | '\n' | '\r' => write!(quoted, "{}", c.escape_default()),
            _ if c == quote => write!(quoted, "\\{c}"),
            _ if is_printable(c) => quoted.write_char(c),
            '\0'..='\u{ff}' => write!(quoted, "\\x{:02x}", u32::from(c)),
            '\u{100}'..='\u{ffff}' => write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted.push(quote);
    quoted
}
