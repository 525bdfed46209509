//! Salt's `publisher_acl_blacklist`, which overrules every access rule.

use salt_proto::target::TargetError;
use salt_proto::{Calls, Map};

use crate::config::{ConfigError, Options, texts};
use crate::runtime::patterns::Patterns;

const OPTION: &str = "publisher_acl_blacklist";

/// The users who may run nothing, and the functions that nobody may run.
///
/// A match that is too costly to finish counts as a match.
#[derive(Clone, Debug, Default)]
pub struct Blacklist {
    users: Patterns,
    functions: Patterns,
}

impl Blacklist {
    /// Reads `publisher_acl_blacklist`.
    pub fn read(options: &Options) -> Result<Self, ConfigError> {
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

    /// Bans the users whose name matches a glob or a regular expression.
    pub fn with_users(mut self, pattern: &str) -> Result<Self, TargetError> {
        self.users.add_glob_or_regex(pattern).map(|()| self)
    }

    /// Forbids the functions that match a glob or a regular expression.
    pub fn with_functions(mut self, pattern: &str) -> Result<Self, TargetError> {
        self.functions.add_glob_or_regex(pattern).map(|()| self)
    }

    /// Whether any of the functions is listed under `modules`.
    pub fn forbids(&self, calls: &Calls) -> bool {
        calls.iter().any(|call| self.functions.matches(&call.function) != Some(false))
    }

    /// Whether the user is listed under `users`.
    pub fn bans(&self, user: &str) -> bool {
        self.users.matches(user) != Some(false)
    }
}
