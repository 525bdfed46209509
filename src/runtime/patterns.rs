//! The globs and regular expressions by which options pick out names and paths.

use salt_proto::target::{Glob, Regex, TargetError};

/// A set of patterns, which matches a name if any one of them does.
#[derive(Clone, Debug, Default)]
pub(crate) struct Patterns(Vec<Pattern>);

#[derive(Clone, Debug)]
enum Pattern {
    /// A host name, as in long inventories, which is not worth compiling. As in a regular
    /// expression, a dot stands for any character.
    Plain(String),
    Glob(Glob),
    Regex(Box<Regex>),
    /// A regular expression that Python accepts and this library does not.
    Unsupported,
}

impl Patterns {
    /// Adds text that Salt tries as a glob and, if Python accepts it, as a regular expression.
    ///
    /// If the expression is not supported, that is the error, and [`matches`](Self::matches) no
    /// longer answers no for any name.
    pub(crate) fn add_glob_or_regex(&mut self, text: &str) -> Result<(), TargetError> {
        if text.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_')) {
            self.0.push(Pattern::Plain(text.to_owned()));
            return Ok(());
        }
        self.add_glob(text);
        // Salt adds its anchors without a group, so `a|b` matches every name that starts with `a`.
        match Regex::prefix(&format!(r"{text}\Z")) {
            Ok(regex) => self.add_regex(regex),
            Err(TargetError::InvalidRegex(..)) => {}
            Err(error) => {
                self.0.push(Pattern::Unsupported);
                return Err(error);
            }
        }
        Ok(())
    }

    pub(crate) fn add_glob(&mut self, text: &str) {
        self.0.push(Pattern::Glob(Glob::new(text)));
    }

    pub(crate) fn add_regex(&mut self, regex: Regex) {
        self.0.push(Pattern::Regex(Box::new(regex)));
    }

    /// Adds a regular expression that may match anywhere in a name, like Python's `re.search`.
    pub(crate) fn add_search(&mut self, text: &str) -> Result<(), TargetError> {
        // It is checked alone first, since the group around it could pair up stray parentheses.
        Regex::prefix(text)?;
        let leading = text.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        let anywhere = match leading.filter(|(flags, _)| flags.chars().all(char::is_alphabetic)) {
            Some((flags, rest)) => format!("(?{flags})(?s:.*?)(?:{rest})"),
            None => format!("(?s:.*?)(?:{text})"),
        };
        Regex::prefix(&anywhere).map(|regex| self.add_regex(regex))
    }

    /// `None` if nothing matched, but an expression is unsupported or too costly to finish. A rule
    /// that allows must take that as no, and a rule that denies as yes.
    pub(crate) fn matches(&self, name: &str) -> Option<bool> {
        let mut answer = Some(false);
        for pattern in &self.0 {
            match pattern.matches(name) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => answer = None,
            }
        }
        answer
    }
}

impl Pattern {
    fn matches(&self, name: &str) -> Option<bool> {
        match self {
            Self::Plain(text) => {
                let mut rest = name.chars();
                let fits = |c| rest.next().is_some_and(|x| c == x || (c == '.' && x != '\n'));
                Some(text.chars().all(fits) && rest.next().is_none())
            }
            Self::Glob(glob) => Some(glob.matches(name)),
            Self::Regex(regex) => regex.try_matches(name),
            Self::Unsupported => None,
        }
    }
}
