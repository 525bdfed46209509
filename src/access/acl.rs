//! The options that give rules to users or minions: `publisher_acl`, `peer`, `peer_run`, `mine_get`.

use salt_proto::target::{Regex, TargetError};
use salt_proto::{Map, Value};

use super::Rules;
use crate::Failure;
use crate::config::{ConfigError, Options};
use crate::runtime::patterns::Patterns;

/// An access control list. The default gives nobody any rule.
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
        Self::read(options, name, Rules::for_minion, |pattern, text| {
            Regex::whole(text).map(|regex| pattern.add_regex(regex))
        })
    }

    /// Reads `publisher_acl`, in which a name is a glob and may also be a regular expression.
    pub fn for_users(options: &Options) -> Result<Self, ConfigError> {
        let acl = Self::read(options, "publisher_acl", Rules::for_user, |pattern, text| {
            pattern.add_glob(text);
            if let Ok(regex) = Regex::whole(text) {
                pattern.add_regex(regex);
            }
            Ok(())
        });
        acl.map(Option::unwrap_or_default)
    }

    fn read(
        options: &Options,
        option: &str,
        read_rules: fn(&[Value]) -> Result<Rules, Failure>,
        add_name: fn(&mut Patterns, &str) -> Result<(), TargetError>,
    ) -> Result<Option<Self>, ConfigError> {
        let entry = |(name, rules): (Value, Value)| -> Result<_, Failure> {
            let rules = read_rules(rules.as_list().ok_or_else(|| format!("{name} has no list"))?)?;
            let (name, mut pattern) = (name.decode::<String>()?, Patterns::default());
            add_name(&mut pattern, &name)?;
            Ok(Entry { name, pattern, rules })
        };
        let Some(entries) = options.get::<Map>(option)? else { return Ok(None) };
        let entries = entries.into_iter().map(entry).collect::<Result<_, _>>();
        let invalid = |error| {
            options.invalid(option, format!("lists of allowed functions, by name: {error}"))
        };
        Ok(Some(Self(entries.map_err(invalid)?)))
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
