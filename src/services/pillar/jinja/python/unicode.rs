//! Python's classes of characters, and its changes of case.

use std::sync::LazyLock;

use fancy_regex::Regex;
use salt_proto::python::{is_printable, is_space};

use super::super::error::{Result, unsupported};

pub(super) fn is_line_break(c: char) -> bool {
    matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// Rust's `is_alphabetic` takes some marks and numerals too.
pub(super) fn is_letter(c: char) -> bool {
    static LETTER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\p{L}").ok());
    let is_match = |letter: &Regex| letter.is_match(&*c.encode_utf8(&mut [0; 4])).unwrap_or(false);
    c.is_ascii_alphabetic() || (!c.is_ascii() && LETTER.as_ref().is_some_and(is_match))
}

/// What `\w` matches.
pub(crate) fn is_word(c: char) -> bool {
    c == '_' || c.is_numeric() || is_letter(c)
}

fn is_cased(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase()
}

/// Fails for the few letters whose case depends on their position, or that have a title case of
/// their own: digraphs, ligatures, sigma, polytonic Greek and Georgian.
fn check_simple_case(text: &str) -> Result<()> {
    let is_special = |c: char| {
        c.to_uppercase().len() > 1
            || matches!(c, 'Σ' | 'Ǆ'..='ǌ' | 'Ǳ'..='ǳ' | '\u{10d0}'..='\u{10ff}')
    };
    match text.contains(is_special) {
        true => Err(unsupported("the case of a letter with special rules")),
        false => Ok(()),
    }
}

/// `capitalize`, `title`, `swapcase` or `casefold`.
pub(super) fn change_case(text: &str, method: &str) -> Result<String> {
    check_simple_case(text)?;
    if method == "casefold" && !text.is_ascii() {
        return Err(unsupported("folding the case of non-ASCII text"));
    }
    let (mut changed, mut previous) = (String::new(), None);
    for c in text.chars() {
        let is_upper = match method {
            "capitalize" => previous.is_none(),
            "title" => !previous.is_some_and(is_cased),
            "swapcase" => c.is_lowercase(),
            _ => false,
        };
        if is_upper {
            changed.extend(c.to_uppercase())
        } else {
            changed.extend(c.to_lowercase())
        }
        previous = Some(c);
    }
    Ok(changed)
}

/// One of the methods whose name starts with `is`.
pub(super) fn test(text: &str, method: &str) -> Result<bool> {
    let all = |test: fn(char) -> bool| !text.is_empty() && text.chars().all(test);
    let has_foreign = |test: fn(char) -> bool| text.contains(|c: char| !c.is_ascii() && test(c));
    let has_title_case = has_foreign(|c| !is_cased(c) && c.to_lowercase().ne([c]));
    Ok(match method {
        "isascii" => text.is_ascii(),
        "isspace" => all(is_space),
        "isalpha" => all(is_letter),
        "isalnum" => all(|c| c.is_numeric() || is_letter(c)),
        "isprintable" => text.chars().all(is_printable),
        "islower" => {
            !has_title_case
                && text.contains(char::is_lowercase)
                && !text.contains(char::is_uppercase)
        }
        "isupper" => {
            !has_title_case
                && text.contains(char::is_uppercase)
                && !text.contains(char::is_lowercase)
        }
        "istitle" if !has_title_case => {
            let mut words = text.split(|c| !is_cased(c)).filter(|word| !word.is_empty());
            let is_title =
                |word: &str| word.char_indices().all(|(at, c)| c.is_uppercase() == (at == 0));
            text.contains(is_cased) && words.all(is_title)
        }
        "isdigit" | "isdecimal" if !has_foreign(char::is_numeric) => all(|c| c.is_ascii_digit()),
        "isnumeric" if !has_foreign(|c| !is_cased(c)) => all(|c| c.is_ascii_digit()),
        "isidentifier" if text.is_ascii() => all(is_word) && !text.starts_with(char::is_numeric),
        _ => return Err(unsupported("this non-ASCII text")),
    })
}
