//! The options that give rules to users or minions: `publisher_acl`, `peer`, `peer_run`, `mine_get`.

use salt_proto::target::Regex;
use salt_proto::{Map, Value};
use serde::Serialize;

use super::Rules;
use crate::Failure;
use crate::config::{ConfigError, Options};
use crate::runtime::patterns::Patterns;

/// An access control list. The default gives nobody any rule.
///
/// ```
/// # use saltstack_sdk::{Arguments, Call, access::Acl};
/// let acl = Acl::default().with_minions("web.*", ["site.whoami"])?;
/// let call = Call::new("site.whoami", Arguments::default());
/// assert!(acl.rules_of("web1").allow_anywhere(&call));
/// assert!(!acl.rules_of("db1").allow_anywhere(&call));
/// # Ok::<(), saltstack_sdk::Failure>(())
/// ```
#[derive(Debug, Default)]
pub struct Acl(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    /// The name or pattern as it was written.
    name: String,
    pattern: Patterns,
    rules: Rules,
}

impl Acl {
    /// Reads an option that names minions, if it is set. A regular expression must match a whole
    /// id, so that a rule for `web1` gives `web10` nothing.
    pub fn for_minions(options: &Options, name: &str) -> Result<Option<Self>, ConfigError> {
        Self::read(options, name, |acl, name, rules| acl.with_minions(name, rules))
    }

    /// Reads `publisher_acl`, in which a name is a glob and may also be a regular expression.
    pub fn for_users(options: &Options) -> Result<Self, ConfigError> {
        let acl = Self::read(options, "publisher_acl", |acl, name, rules| {
            Ok(acl.with_users(name, Rules::for_user(rules)?))
        });
        acl.map(Option::unwrap_or_default)
    }

    /// Gives rules to the minions whose whole id matches a regular expression. They are a list, as
    /// for [`Rules::new`].
    pub fn with_minions(mut self, regex: &str, rules: impl Serialize) -> Result<Self, Failure> {
        let rules =
            Rules::for_minion(Value::encode(&rules)?.as_list().ok_or("rules must be a list")?)?;
        let mut pattern = Patterns::default();
        pattern.add_regex(Regex::whole(regex)?);
        self.0.push(Entry { name: regex.into(), pattern, rules });
        Ok(self)
    }

    /// Gives rules to the users whose name matches a glob or a regular expression.
    #[must_use]
    pub fn with_users(mut self, name: &str, rules: Rules) -> Self {
        let mut pattern = Patterns::default();
        pattern.add_glob(name);
        if let Ok(regex) = Regex::whole(name) {
            pattern.add_regex(regex);
        }
        self.0.push(Entry { name: name.into(), pattern, rules });
        self
    }

    fn read(
        options: &Options,
        option: &str,
        add: fn(Self, &str, &[Value]) -> Result<Self, Failure>,
    ) -> Result<Option<Self>, ConfigError> {
        let Some(entries) = options.get::<Map>(option)? else { return Ok(None) };
        let acl = entries.into_iter().try_fold(Self::default(), |acl, (name, rules)| {
            let rules = rules.as_list().ok_or_else(|| format!("{name} has no list"))?;
            add(acl, &name.decode::<String>()?, rules)
        });
        acl.map(Some).map_err(|error| {
            options.invalid(option, format!("lists of allowed functions, by name: {error}"))
        })
    }

    /// The names and patterns as they were written.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|entry| entry.name.as_str())
    }

    /// Whether it has no entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any entry matches this name, even one that has no rules.
    pub fn covers(&self, name: &str) -> bool {
        self.entries_of(name).next().is_some()
    }

    /// The rules of every entry that matches a user's name or a minion's id.
    pub fn rules_of(&self, name: &str) -> Rules {
        self.entries_of(name).map(|entry| &entry.rules).collect()
    }

    fn entries_of(&self, name: &str) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.pattern.matches(name) == Some(true))
    }
}
