//! Which rules the option `external_auth` gives to whom.

use std::collections::BTreeMap;

use salt_proto::{Map, Value};

use crate::access::{Identity, Rules, User, only_entry};
use crate::config::{ConfigError, Options, one_or_more};

const OPTION: &str = "external_auth";
const ANYONE: &str = "*";

#[derive(Clone, Default)]
pub(super) struct Grants {
    /// For each authenticator, the rules of each user, `group%` or [`ANYONE`].
    by_eauth: BTreeMap<String, Vec<(String, Rules)>>,
    /// `permissive_acl`: whether the rules for anyone also go to users who are named.
    is_permissive: bool,
}

/// A rule for a target with several functions, as one rule for each.
fn by_function(rule: &Value) -> Vec<Value> {
    match only_entry(rule) {
        Some((target, Value::List(functions))) => {
            functions.iter().map(|it| Map::new().with(target, vec![it.clone()]).into()).collect()
        }
        _ => vec![rule.clone()],
    }
}

/// As in Salt, a rule that cannot be read allows nothing, and the others still count.
pub(in crate::services) fn read_rules(eauth: &str, who: &str, written: &Value) -> Rules {
    let read = |rule| {
        let ignore = |error| tracing::warn!(eauth, who, %error, "ignoring a rule of `{OPTION}`");
        Rules::new([rule]).map_err(ignore).ok()
    };
    let rules = one_or_more(written).iter().filter(|rule| !rule.is_nil());
    rules.flat_map(by_function).filter_map(read).collect::<Vec<_>>().iter().collect()
}

impl Grants {
    pub(super) fn read(options: &Options) -> Result<Self, ConfigError> {
        let is_permissive = options.get("permissive_acl")?.unwrap_or(false);
        let mut grants = Self { is_permissive, ..Self::default() };
        let sections = options.get::<BTreeMap<String, Option<BTreeMap<String, Value>>>>(OPTION)?;
        for (eauth, users) in sections.unwrap_or_default() {
            grants.by_eauth.entry(eauth.clone()).or_default();
            // A name that starts with `^` is a setting of Salt's back end.
            for (who, written) in
                users.into_iter().flatten().filter(|(who, _)| !who.starts_with('^'))
            {
                grants.add(&eauth, &who, read_rules(&eauth, &who, &written));
            }
        }
        Ok(grants)
    }

    pub(super) fn add(&mut self, eauth: &str, who: &str, rules: Rules) {
        self.by_eauth.entry(eauth.to_owned()).or_default().push((who.to_owned(), rules));
    }

    #[cfg(unix)]
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.by_eauth.keys().map(String::as_str)
    }

    /// Names are compared whole. Salt takes the user's name for a pattern, so that a user called
    /// `adm*` gets the rules of `admin`.
    pub(super) fn user(&self, eauth: &str, Identity { name, groups, rules }: Identity) -> User {
        let entries = self.by_eauth.get(eauth).map_or(&[][..], Vec::as_slice);
        let is_named = entries.iter().any(|(who, _)| *who == name && !who.ends_with('%'));
        let applies = |who: &str| match who.strip_suffix('%') {
            Some(group) => groups.iter().any(|own| own == group),
            None => who == name || (who == ANYONE && (self.is_permissive || !is_named)),
        };
        let granted = entries.iter().filter(|(who, _)| applies(who)).map(|(_, rules)| rules);
        let rules = rules.unwrap_or_else(|| granted.collect());
        User::new(name, rules)
    }
}
