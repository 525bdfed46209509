//! From the text of a document to a [`Value`].

use salt_proto::Value;

use super::{YamlError, construct, tree};

/// The bytes that a word's aliases may expand to, for each byte of the word.
const WORD_GROWTH: usize = 64;

/// Parses one YAML document by Salt's rules. An empty document is [`Value::Nil`].
///
/// `yes` and `Off` are booleans, `0644` is decimal, `12:30` is 750, and dates stay text. Anchors
/// and merge keys work, and a repeated key is an error. Nesting is limited to 64 levels and what
/// aliases expand to is limited to 64 MiB.
///
/// ```
/// # use saltstack_sdk::config::parse_yaml;
/// let value = parse_yaml("mode: 0644\nenabled: yes\nsince: 2024-02-29")?;
/// assert_eq!(value.to_string(), r#"{"mode": 644, "enabled": true, "since": "2024-02-29"}"#);
/// # Ok::<(), saltstack_sdk::config::YamlError>(())
/// ```
pub fn parse_yaml(text: &str) -> Result<Value, YamlError> {
    parse(text, tree::MAX_ALIAS_BYTES, |number, _| number)
}

/// As [`parse_yaml`], but `number` makes the value of each number, given its text too.
pub(crate) fn parse_yaml_with(text: &str, number: construct::Number) -> Result<Value, YamlError> {
    parse(text, tree::MAX_ALIAS_BYTES, number)
}

/// Parses one word of a peer's. Its aliases are limited in proportion to its length, since a
/// request can hold many words.
pub(crate) fn parse_yaml_word(text: &str) -> Result<Value, YamlError> {
    let max_alias_bytes = text.len().saturating_mul(WORD_GROWTH).min(tree::MAX_ALIAS_BYTES);
    parse(text, max_alias_bytes, |number, _| number)
}

fn parse(
    text: &str,
    max_alias_bytes: usize,
    number: construct::Number,
) -> Result<Value, YamlError> {
    if let Some(index) = text.split('\n').position(|line| line.contains(is_forbidden)) {
        return Err(YamlError::new(index + 1, "a control character is not allowed in YAML"));
    }
    let root = tree::parse(text, max_alias_bytes).map_err(|error| with_hint(error, text))?;
    root.map_or(Ok(Value::Nil), |root| construct::value(&root, number))
}

/// Points out a no-break space, which looks like a plain one. The parser often fails only on the
/// next line.
fn with_hint(mut error: YamlError, text: &str) -> YamlError {
    let mut nearby = (1..).zip(text.lines()).skip(error.line().saturating_sub(2)).take(2);
    if let Some((line, _)) = nearby.find(|(_, text)| text.contains('\u{a0}')) {
        error.cause +=
            &format!(" (line {line} has a no-break space, which YAML takes as a letter)");
    }
    error
}

fn is_forbidden(c: char) -> bool {
    (c.is_control() && !matches!(c, '\t' | '\r' | '\u{85}')) || matches!(c, '\u{fffe}' | '\u{ffff}')
}
