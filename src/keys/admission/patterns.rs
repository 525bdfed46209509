//! The lines of an autosign or autoreject file.

use salt_proto::target::{Glob, Regex, TargetError};

/// The lines that count: trimmed, and neither blank nor comments.
pub(super) fn entries(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

pub(super) struct Patterns(Vec<Pattern>);

/// Salt tries each line as a glob and as a regular expression.
enum Pattern {
    /// A host name, as in long inventories, which is not worth compiling.
    Plain(String),
    /// Without an expression comes the answer for it: no if Python refuses it too, else unknown.
    Both(Glob, Result<Box<Regex>, Option<bool>>),
}

impl Patterns {
    pub(super) fn parse(text: &str) -> Self {
        Self(entries(text).map(Pattern::new).collect())
    }

    /// `None` if nothing matched but an expression is unsupported, or too costly to finish.
    pub(super) fn matches(&self, id: &str) -> Option<bool> {
        let mut answer = Some(false);
        for pattern in &self.0 {
            match pattern.matches(id) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => answer = None,
            }
        }
        answer
    }
}

impl Pattern {
    fn new(line: &str) -> Self {
        if line.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_')) {
            return Self::Plain(line.to_owned());
        }
        // Salt adds its anchors without a group, so `a|b` takes every id that starts with `a`.
        let regex = Regex::prefix(&format!(r"{line}\Z")).map(Box::new);
        let answer = |error| matches!(error, TargetError::InvalidRegex(..)).then_some(false);
        Self::Both(Glob::new(line), regex.map_err(answer))
    }

    fn matches(&self, id: &str) -> Option<bool> {
        match self {
            Self::Plain(name) => {
                let mut rest = id.chars();
                let same = name.chars().all(|c| rest.next().is_some_and(|x| c == x || c == '.'));
                Some(same && rest.next().is_none())
            }
            Self::Both(glob, _) if glob.matches(id) => Some(true),
            Self::Both(_, regex) => {
                regex.as_ref().map_or_else(|answer| *answer, |regex| regex.try_matches(id))
            }
        }
    }
}
