//! `file_ignore_regex` and `file_ignore_glob`.

use std::io;

use salt_proto::Excerpt;
use salt_proto::target::{Glob, Regex, TargetError};

#[derive(Clone, Debug, Default)]
pub(super) struct Ignored {
    regexes: Vec<Regex>,
    globs: Vec<Glob>,
}

impl Ignored {
    pub(super) fn add_glob(&mut self, pattern: &str) {
        self.globs.push(Glob::new(pattern));
    }

    /// Adds an expression that may match anywhere, like `re.search`.
    pub(super) fn add_regex(&mut self, pattern: &str) -> Result<(), TargetError> {
        // Checked alone, since the group around it could pair up stray parentheses.
        Regex::prefix(pattern)?;
        let leading = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        let anywhere = match leading.filter(|(flags, _)| flags.chars().all(char::is_alphabetic)) {
            Some((flags, rest)) => format!("(?{flags})(?s:.*?)(?:{rest})"),
            None => format!("(?s:.*?)(?:{pattern})"),
        };
        self.regexes.push(Regex::prefix(&anywhere)?);
        Ok(())
    }

    /// As in Salt, listings try the relative path, and downloads the full one.
    pub(super) fn matches(&self, path: &str) -> io::Result<bool> {
        let mut is_undecided = false;
        let regex_matches = |regex: &Regex| {
            let verdict = regex.try_matches(path);
            is_undecided |= verdict.is_none();
            verdict == Some(true)
        };
        let is_match = self.globs.iter().any(|glob| glob.matches(path))
            || self.regexes.iter().any(regex_matches);
        if is_undecided && !is_match {
            let path = Excerpt::of(path);
            return Err(io::Error::other(format!("`file_ignore_regex` takes too long on {path}")));
        }
        Ok(is_match)
    }
}
