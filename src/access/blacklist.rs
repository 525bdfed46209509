//! Salt's `publisher_acl_blacklist`, which overrules every access rule.

use salt_proto::{Calls, Map};

use crate::config::{ConfigError, Options, texts};
use crate::runtime::patterns::Patterns;

const OPTION: &str = "publisher_acl_blacklist";

/// A match that is too costly to finish counts as a match.
#[derive(Debug)]
pub(crate) struct Blacklist {
    users: Patterns,
    functions: Patterns,
}

impl Blacklist {
    pub(crate) fn read(options: &Options) -> Result<Self, ConfigError> {
        let mut lists = options.get::<Map>(OPTION)?.unwrap_or_default();
        let invalid = || options.invalid(OPTION, "lists under `users` and `modules`");
        let unsupported = |error| options.invalid(OPTION, format!("other patterns: {error}"));
        let mut list = |key| -> Result<_, ConfigError> {
            let mut patterns = Patterns::default();
            for text in texts(lists.remove(key).unwrap_or_default()).ok_or_else(invalid)? {
                patterns.add_glob_or_regex(&text).map_err(unsupported)?;
            }
            Ok(patterns)
        };
        let blacklist = Self { users: list("users")?, functions: list("modules")? };
        if lists.is_empty() { Ok(blacklist) } else { Err(invalid()) }
    }

    pub(crate) fn forbids(&self, calls: &Calls) -> bool {
        calls.as_slice().iter().any(|call| self.functions.matches(&call.function) != Some(false))
    }

    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix has local users' jobs"))]
    pub(crate) fn bans(&self, user: &str) -> bool {
        self.users.matches(user) != Some(false)
    }
}
