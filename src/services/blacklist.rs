//! Salt's `publisher_acl_blacklist`, which overrules every access rule.

use salt_proto::target::{Glob, Regex};
use salt_proto::{Calls, Map};

use super::texts;
use crate::config::{ConfigError, Options};

const OPTION: &str = "publisher_acl_blacklist";

#[derive(Debug)]
pub(crate) struct Blacklist {
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has local users' jobs"))]
    pub(super) users: Vec<Pattern>,
    functions: Vec<Pattern>,
}

impl Blacklist {
    pub(crate) fn read(options: &Options) -> Result<Self, ConfigError> {
        let mut lists = options.get::<Map>(OPTION)?.unwrap_or_default();
        let invalid = || options.invalid(OPTION, "lists under `users` and `modules`");
        let mut list = |key| -> Result<Vec<_>, ConfigError> {
            let names = texts(lists.remove(key).unwrap_or_default()).ok_or_else(invalid)?;
            Ok(names.iter().map(|name| Pattern::new(name)).collect())
        };
        let blacklist = Self { users: list("users")?, functions: list("modules")? };
        if lists.is_empty() { Ok(blacklist) } else { Err(invalid()) }
    }

    pub(crate) fn forbids(&self, calls: &Calls) -> bool {
        let is_listed = |name| self.functions.iter().any(|pattern| pattern.matches(name, true));
        calls.as_slice().iter().any(|call| is_listed(&call.function))
    }
}

/// Salt takes each of these names both as a glob and as a regular expression.
#[derive(Debug)]
pub(super) struct Pattern {
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has local users' jobs"))]
    pub(super) text: String,
    glob: Glob,
    regex: Option<Regex>,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Self {
        Self { text: text.into(), glob: Glob::new(text), regex: Regex::whole(text).ok() }
    }

    /// `in_doubt` is the answer if matching runs into a limit.
    pub(super) fn matches(&self, name: &str, in_doubt: bool) -> bool {
        self.glob.matches(name)
            || self.regex.as_ref().is_some_and(|regex| regex.try_matches(name).unwrap_or(in_doubt))
    }
}
