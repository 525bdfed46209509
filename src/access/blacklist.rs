//! Salt's `publisher_acl_blacklist`, which overrules every access rule.

use salt_proto::target::{Glob, Regex, TargetError};
use salt_proto::{Calls, Map};

use crate::config::{ConfigError, Options, texts};

const OPTION: &str = "publisher_acl_blacklist";

#[derive(Debug)]
pub(crate) struct Blacklist {
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has local users' jobs"))]
    pub(crate) users: Vec<Pattern>,
    functions: Vec<Pattern>,
}

impl Blacklist {
    pub(crate) fn read(options: &Options) -> Result<Self, ConfigError> {
        let mut lists = options.get::<Map>(OPTION)?.unwrap_or_default();
        let invalid = || options.invalid(OPTION, "lists under `users` and `modules`");
        let mut list = |key| -> Result<Vec<_>, ConfigError> {
            let names = texts(lists.remove(key).unwrap_or_default()).ok_or_else(invalid)?;
            let patterns = names.iter().map(|name| Pattern::denying(name));
            let unsupported = |error| options.invalid(OPTION, format!("other patterns: {error}"));
            patterns.collect::<Result<_, _>>().map_err(unsupported)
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
pub(crate) struct Pattern {
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has local users' jobs"))]
    pub(crate) text: String,
    glob: Glob,
    regex: Option<Regex>,
}

impl Pattern {
    /// Salt adds its anchors without a group, so `cmd|file` bans all that starts with `cmd`.
    fn denying(text: &str) -> Result<Self, TargetError> {
        let regex = match Regex::prefix(&format!(r"{text}\Z")) {
            Err(TargetError::InvalidRegex(..)) => None,
            regex => Some(regex?),
        };
        Ok(Self { text: text.into(), glob: Glob::new(text), regex })
    }

    #[cfg(unix)]
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.into(), glob: Glob::new(text), regex: Regex::whole(text).ok() }
    }

    /// `in_doubt` is the answer if matching runs into a limit.
    pub(crate) fn matches(&self, name: &str, in_doubt: bool) -> bool {
        self.glob.matches(name)
            || self.regex.as_ref().is_some_and(|regex| regex.try_matches(name).unwrap_or(in_doubt))
    }
}
