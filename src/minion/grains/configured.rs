//! What the configuration does to a minion's grains.

use salt_proto::{Map, Value};

use crate::config::{ConfigError, Options, one_or_more};
use crate::runtime::patterns::Patterns;
use crate::yaml::Merging;

/// The fixed grains, and the options that say how they meet the others.
#[derive(Clone, Default)]
pub(super) struct Configured {
    grains: Map,
    /// The `grains` option. As in Salt, its grains are neither merged nor hidden.
    pinned: Map,
    is_deep: bool,
    blacklist: Option<Patterns>,
}

impl Configured {
    pub(super) fn new(grains: Map, options: &Options) -> Result<Self, ConfigError> {
        Ok(Self {
            grains,
            pinned: options.get("grains")?.unwrap_or_default(),
            is_deep: options.get("grains_deep_merge")?.unwrap_or(false),
            blacklist: blacklist(options)?,
        })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.grains.get(name).is_some()
    }

    pub(super) fn is_pinned(&self, name: &str) -> bool {
        self.pinned.get(name).is_some()
    }

    pub(super) fn changes_nothing(&self) -> bool {
        self.grains.is_empty() && self.blacklist.is_none()
    }

    /// Puts `over` on top of `grains`, as `grains_deep_merge` says.
    pub(super) fn merge(&self, grains: &mut Map, over: Map) {
        Merging { maps: self.is_deep, lists: false }.merge(grains, over);
    }

    /// Puts the fixed grains on top, and leaves out those that `grains_blacklist` names.
    pub(super) fn apply(&self, mut grains: Map) -> Map {
        let is_pinned = |name: &Value| name.as_str().is_some_and(|name| self.is_pinned(name));
        let (pinned, merged): (Vec<_>, Vec<_>) =
            self.grains.clone().into_iter().partition(|(name, _)| is_pinned(name));
        self.merge(&mut grains, merged.into_iter().collect());
        if let Some(blacklist) = &self.blacklist {
            // A match that is too costly to finish hides the grain.
            let is_shown = |name: &str| blacklist.matches(name) == Some(false);
            grains =
                grains.into_iter().filter(|(it, _)| it.as_str().is_none_or(is_shown)).collect();
        }
        grains.extend(pinned);
        grains
    }
}

fn blacklist(options: &Options) -> Result<Option<Patterns>, ConfigError> {
    const NAME: &str = "grains_blacklist";
    let Some(listed) = options.get::<Value>(NAME)? else { return Ok(None) };
    let mut patterns = Patterns::default();
    for pattern in one_or_more(&listed) {
        let text = pattern.as_str().ok_or_else(|| options.invalid(NAME, "a list of patterns"))?;
        let unsupported = |error| options.invalid(NAME, format!("other patterns: {error}"));
        patterns.add_glob_or_regex(text).map_err(unsupported)?;
    }
    Ok(Some(patterns))
}
