//! How a scalar is spelled in YAML 1.1.

use std::fmt::Write;
use std::sync::LazyLock;

use fancy_regex::Regex;
use salt_proto::scalar::Plain;

use super::super::super::error::Result;
use super::super::super::guard::Quoting;
use super::super::super::python::{Value, float_repr, repeat};

/// A line is folded at the first space after this column.
pub(super) const WIDTH: usize = 80;

pub(super) fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && c != '\u{feff}'
}

pub(super) fn other_than_string(value: &Value) -> Option<String> {
    Some(match value {
        Value::None => "null".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => match float_repr(*number) {
            // YAML 1.1 takes `1e+20` for text.
            text if !text.contains('.') => {
                text.replace('e', ".0e").replace("inf", ".inf").replace("nan", ".nan")
            }
            text => text,
        },
        _ => return None,
    })
}

/// Whether YAML would read this bare word as anything but a string.
fn has_other_type(text: &str) -> bool {
    // Salt reads a date as text, but quotes it for the sake of other readers.
    const DATE: &str = r"^[0-9]{4}((-[0-9]{2}){2}|(-[0-9]{1,2}){2}([Tt]| +)[0-9]{1,2}(:[0-9]{2}){2}(\.[0-9]*)?( *(Z|[-+][0-9]{1,2}(:[0-9]{2})?))?)$";
    static REGEX: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(DATE).ok());
    let is_date = || REGEX.as_ref().is_none_or(|regex| regex.is_match(text).unwrap_or(true));
    Plain::of(text) != Plain::Text
        || matches!(text, "=" | "<<")
        || (text.starts_with(|c: char| c.is_ascii_digit()) && is_date())
}

/// The simplest quoting that keeps the string what it is.
pub(super) fn quoting(text: &str, is_in_flow: bool) -> Quoting {
    let pairs = || text.chars().zip(text.chars().skip(1));
    let has_space_at_break =
        pairs().any(|(a, b)| (a == ' ' && is_break(b)) || (is_break(a) && b == ' '));
    if has_space_at_break || !text.chars().all(is_printable) {
        return Quoting::Escaped;
    }
    let starts_as_syntax = text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "" | "-" | "?");
    let holds_syntax = text.contains(": ")
        || text.contains(" #")
        || text.ends_with([' ', ':'])
        || text.contains(is_break)
        || (is_in_flow && text.contains([',', '?', ':', '[', ']', '{', '}']));
    if starts_as_syntax || holds_syntax || has_other_type(text) {
        Quoting::Doubled
    } else {
        Quoting::Plain
    }
}

fn escape(c: char, spelled: &mut String) {
    const SHORT: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{a0}\u{2028}\u{2029}";
    let short = SHORT.chars().zip("0abtnvfre\"\\N_LP".chars()).find(|(known, _)| *known == c);
    let _ = match (short, u32::from(c)) {
        (Some((_, name)), _) => write!(spelled, "\\{name}"),
        (_, code @ ..=0xff) => write!(spelled, "\\x{code:02X}"),
        (_, code @ ..=0xffff) => write!(spelled, "\\u{code:04X}"),
        (_, code) => write!(spelled, "\\U{code:08X}"),
    };
}

fn needs_escape(c: char) -> bool {
    !is_printable(c) || is_break(c) || matches!(c, '"' | '\\')
}

fn in_double_quotes(text: &str, is_escaped: impl Fn(char) -> bool) -> String {
    let mut spelled = String::from('"');
    text.chars()
        .for_each(|c| if is_escaped(c) { escape(c, &mut spelled) } else { spelled.push(c) });
    spelled + "\""
}

pub(crate) fn double_quoted(text: &str) -> String {
    in_double_quotes(text, needs_escape)
}

pub(super) fn double_quoted_ascii(text: &str) -> String {
    in_double_quotes(text, |c| !c.is_ascii() || needs_escape(c))
}

/// Without folds or indentation. In single quotes, one line end would be read as a space.
pub(super) fn single_quoted(text: &str) -> String {
    let (mut spelled, mut follows_break) = (String::from('\''), false);
    for c in text.chars() {
        spelled.extend((c == '\'' || (c == '\n' && !follows_break)).then_some(c));
        spelled.push(c);
        follows_break = is_break(c) && c != '\r';
    }
    spelled + "'"
}

/// Spells a string that starts at `column`. With an `indent`, long lines are folded.
pub(super) fn spell(
    text: &str,
    quoting: Quoting,
    mut column: usize,
    indent: Option<usize>,
) -> Result<String> {
    let quote = match quoting {
        Quoting::Plain => None,
        Quoting::Doubled => Some('\''),
        Quoting::Escaped => Some('"'),
    };
    let mut spelled = String::from_iter(quote);
    column += spelled.len();
    let (mut previous, mut chars) = (None, text.chars().peekable());
    while let Some(c) = chars.next() {
        let next = chars.peek().copied();
        let is_inner_space = c == ' ' && previous.is_some_and(|it| it != ' ') && next.is_some();
        let is_folded =
            is_inner_space && column > WIDTH && (quoting == Quoting::Escaped || next != Some(' '));
        let is_line_end = is_break(c) && quoting == Quoting::Doubled;
        let start = spelled.len();
        match (indent, c) {
            (Some(_), _) if is_folded => spelled.push('\n'),
            (_, '\n') if is_line_end && !previous.is_some_and(is_break) => spelled.push_str("\n\n"),
            (_, '\'') if quoting == Quoting::Doubled => spelled.push_str("''"),
            _ if quoting == Quoting::Escaped && needs_escape(c) => escape(c, &mut spelled),
            _ => spelled.push(c),
        }
        column += spelled.get(start..).map_or(0, |added| added.chars().count());
        if let Some(indent) =
            indent.filter(|_| is_folded || (is_line_end && !next.is_some_and(is_break)))
        {
            let keeps_space = is_folded && next == Some(' ');
            spelled.push_str(&repeat(" ", indent)?);
            spelled.extend(keeps_space.then_some('\\'));
            column = indent + usize::from(keeps_space);
        }
        previous = Some(c);
    }
    spelled.extend(quote);
    Ok(spelled)
}
