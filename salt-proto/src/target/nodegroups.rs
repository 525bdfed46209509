use std::collections::BTreeMap;

use serde::de::{Deserialize, Deserializer, Error};

use super::compound::is_operator;
use super::limits::{MAX_EXPANDED_BYTES, MAX_NESTING};
use super::{TargetError, python};
use crate::{Excerpt, Value};

/// Named targets: the master's `nodegroups` option.
///
/// Each is a compound expression, as text or as a list of its words, or else just ids. As in Salt,
/// a group that names no other group is pasted in without parentheses: if `g` is `a* or b*`, then
/// `not N@g` means `not a* or b*`. Write `not ( N@g )`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Nodegroups(BTreeMap<String, Vec<String>>);

impl Nodegroups {
    /// These groups and one more.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, expression: &str) -> Self {
        self.0.insert(name.into(), python::split(expression).map(str::to_owned).collect());
        self
    }

    /// The words of a compound expression, with each `N@name` written out.
    pub(super) fn expand<'a>(
        &self,
        words: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<String>, TargetError> {
        let mut expansion = Expansion { groups: self, open: vec![], words: vec![], bytes: 0 };
        words.into_iter().try_for_each(|word| expansion.word(word))?;
        Ok(expansion.words)
    }
}

impl<'de> Deserialize<'de> for Nodegroups {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let groups = match Value::deserialize(deserializer)? {
            Value::Nil => return Ok(Self::default()),
            Value::Map(groups) => groups,
            _ => return Err(D::Error::custom("expected a map from group names to targets")),
        };
        // YAML makes numbers of names and ids such as 1234.
        let word = |value: &Value| match value {
            Value::String(_) | Value::Int(_) | Value::UInt(_) => Some(python::str(value).into()),
            _ => None,
        };
        let group = |(name, definition): (&Value, &Value)| {
            let words = match definition {
                Value::List(items) => items.iter().map(word).collect(),
                text => {
                    word(text).map(|text: String| python::split(&text).map(Into::into).collect())
                }
            };
            word(name).zip(words).ok_or_else(|| {
                let name = Excerpt::of(&*python::str(name));
                D::Error::custom(format!("nodegroup {name}: expected text or a list of text"))
            })
        };
        groups.iter().map(group).collect::<Result<_, _>>().map(Self)
    }
}

/// The name in `N@name`.
pub(super) fn reference(word: &str) -> Option<&str> {
    word.strip_prefix("N@").filter(|name| !name.is_empty())
}

struct Expansion<'a> {
    groups: &'a Nodegroups,
    open: Vec<&'a str>,
    words: Vec<String>,
    bytes: usize,
}

impl Expansion<'_> {
    fn word(&mut self, word: &str) -> Result<(), TargetError> {
        self.bytes += size_of::<String>() + word.len();
        if self.bytes > MAX_EXPANDED_BYTES {
            return Err(TargetError::TooComplex("it is too long, with its nodegroups written out"));
        }
        match reference(word) {
            Some(name) => self.group(name),
            None => {
                self.words.push(word.to_owned());
                Ok(())
            }
        }
    }

    fn group(&mut self, name: &str) -> Result<(), TargetError> {
        let Some((name, words)) = self.groups.0.get_key_value(name) else {
            return Err(TargetError::UnknownNodegroup(Excerpt::of(name)));
        };
        if self.open.contains(&name.as_str()) {
            return Err(TargetError::CircularNodegroup(Excerpt::of(name)));
        }
        if self.open.len() == MAX_NESTING {
            return Err(TargetError::TooComplex("its nodegroups are nested too deeply"));
        }
        if let Some(word) = as_one_word(words) {
            return self.word(&word);
        }
        let enclose = !self.open.is_empty() || words.iter().any(|word| reference(word).is_some());
        self.open.push(name);
        let words = words.iter().map(String::as_str);
        let (left, right) = (enclose.then_some("("), enclose.then_some(")"));
        left.into_iter().chain(words).chain(right).try_for_each(|word| self.word(word))?;
        self.open.pop();
        Ok(())
    }
}

/// Salt reads a group with no operator, prefix or `*` as a list of ids, or as one regular
/// expression if it looks like one.
fn as_one_word(words: &[String]) -> Option<String> {
    let prefixed = |word: &str| matches!(word.as_bytes(), [b'A'..=b'Z', b'@', ..]);
    if words.iter().any(|word| is_operator(word) || prefixed(word) || word.contains('*')) {
        return None;
    }
    let joined = words.join(",");
    let is_regex = joined.contains(['(', ')', '[', ']', '{', '}', '\\', '?']);
    Some(format!("{}@{joined}", if is_regex { 'E' } else { 'L' }))
}
