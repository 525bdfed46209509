//! What the configuration does to a minion's grains.

use salt_proto::{Map, Value};

use crate::config::{ConfigError, MinionConfig, Options, one_or_more};
use crate::runtime::patterns::Patterns;
use crate::yaml::Merging;

/// Puts the configured grains over the machine's or the application's, as `grains_deep_merge` and
/// `grains_blacklist` say. As in Salt, neither applies to a grain in the `grains` option.
pub(in crate::minion) fn configure(
    grains: &mut Map,
    config: &MinionConfig,
) -> Result<(), ConfigError> {
    let is_deep = config.options.get("grains_deep_merge")?.unwrap_or(false);
    let fixed = config.options.get::<Map>("grains")?.unwrap_or_default();
    for (name, value) in config.grains.clone() {
        let merged = name.as_str().filter(|name| is_deep && fixed.get(name).is_none());
        match merged.and_then(|name| grains.get_mut(name)) {
            Some(earlier) => Merging { maps: true, lists: false }.merge_value(earlier, value),
            None => drop(grains.insert(name, value)),
        }
    }
    // The blacklist is parsed here so that a bad pattern keeps the minion from starting.
    blacklist(&config.options)?;
    *grains = visible(std::mem::take(grains), config);
    Ok(())
}

/// The grains that `grains_blacklist` does not hide.
pub(in crate::minion) fn visible(grains: Map, config: &MinionConfig) -> Map {
    let Ok(blacklist) = blacklist(&config.options) else { return Map::new() };
    let fixed = config.options.get::<Map>("grains").ok().flatten().unwrap_or_default();
    // A match that is too costly to finish hides the grain.
    let is_hidden =
        |name: &str| fixed.get(name).is_none() && blacklist.matches(name) != Some(false);
    grains.into_iter().filter(|(name, _)| !name.as_str().is_some_and(is_hidden)).collect()
}

fn blacklist(options: &Options) -> Result<Patterns, ConfigError> {
    const NAME: &str = "grains_blacklist";
    let mut patterns = Patterns::default();
    for pattern in one_or_more(&options.get(NAME)?.unwrap_or(Value::List(Vec::new()))) {
        let text = pattern.as_str().ok_or_else(|| options.invalid(NAME, "a list of patterns"))?;
        let unsupported = |error| options.invalid(NAME, format!("other patterns: {error}"));
        patterns.add_glob_or_regex(text).map_err(unsupported)?;
    }
    Ok(patterns)
}
