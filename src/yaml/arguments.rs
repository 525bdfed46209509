//! Function arguments as people type them.

use std::collections::HashSet;

use salt_proto::{Arguments, Value};

use super::parse_yaml_word;

/// Longer text is no number or short list, and parsing it would cost time for nothing.
const MAX_PARSED_BYTES: usize = 1 << 20;

/// Reads arguments as Salt's command line does.
///
/// `name=value` is a keyword argument. Text that YAML reads as a number, a boolean, `None`, or a
/// list or map in brackets becomes that, unless its keyword is in `no_parse`. Anything that is not
/// text passes as it is.
///
/// ```
/// # use saltstack_sdk::config::parse_arguments;
/// let arguments = parse_arguments(["echo a: b", "timeout=5", "env={A: 1}"], &[]);
/// assert_eq!(arguments.positional, ["echo a: b".into()]);
/// assert_eq!(format!("{:?}", arguments.keywords.get("timeout")), "Some(Int(5))");
/// ```
pub fn parse_arguments(
    words: impl IntoIterator<Item = impl Into<Value>>,
    no_parse: &[&str],
) -> Arguments {
    let mut arguments = Arguments::default();
    let no_parse: HashSet<_> = no_parse.iter().copied().collect();
    // Inserting them into a map one by one would take quadratic time.
    let mut keywords = Vec::new();
    for word in words {
        match word.into() {
            Value::String(word) => match split_keyword(&word) {
                Some((name, text)) if no_parse.contains(name) => {
                    keywords.push((name.into(), text.into()));
                }
                Some((name, text)) => keywords.push((name.into(), typed_argument(text))),
                None => arguments.positional.push(typed_argument(&word)),
            },
            other => {
                let other = Arguments::from_wire(vec![other]);
                arguments.positional.extend(other.positional);
                keywords.extend(other.keywords);
            }
        }
    }
    arguments.keywords = keywords.into_iter().collect();
    arguments
}

fn split_keyword(word: &str) -> Option<(&str, &str)> {
    let (name, text) = word.split_once('=')?;
    let text = text.strip_suffix('\n').unwrap_or(text);
    let is_name = name.starts_with(|c: char| c == '_' || c.is_alphabetic())
        && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-'));
    (is_name && !text.starts_with('=') && !text.contains('\n')).then_some((name, text))
}

fn is_one_string(text: &str) -> bool {
    let inside = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inside.is_some_and(|inside| !inside.contains('"'))
}

/// What Salt's command line makes of one word.
pub(crate) fn typed_argument(text: &str) -> Value {
    let trimmed = text.trim();
    let stays_text = matches!(trimmed, "" | "---" | "..." | "|" | "!")
        || (text.contains('_')
            && trimmed.bytes().all(|byte| byte == b'_' || byte.is_ascii_digit()))
        || text.contains(['\t', '\r', '\n'])
        || (text.len() > MAX_PARSED_BYTES && !is_one_string(text));
    if stays_text {
        return text.into();
    }
    if text == "None" {
        return Value::Nil;
    }
    match parse_yaml_word(text) {
        // What follows a `#` would be lost as a comment.
        Ok(Value::String(_) | Value::Nil) if text.contains('#') => text.into(),
        Ok(other) if text.contains('#') => other,
        Ok(Value::Map(_)) if !text.starts_with('{') => text.into(),
        Ok(Value::List(_)) if !text.starts_with('[') => text.into(),
        Ok(value) => value,
        Err(_) => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_whose_aliases_would_swell_stays_text() {
        assert_eq!(typed_argument("[&a x, *a]").to_string(), r#"["x", "x"]"#);
        let level = |n: usize| format!("&a{} [{}]", n + 1, format!("*a{n},").repeat(9));
        let word = format!("[&a0 x,{}]", (0..5).map(level).collect::<Vec<_>>().join(","));
        assert!(crate::yaml::parse_yaml(&word).is_ok());
        assert_eq!(typed_argument(&word).as_str(), Some(&*word));
    }
}
