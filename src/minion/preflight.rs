//! Checking a minion's configuration without starting it.

use std::collections::BTreeSet;
use std::sync::Arc;

use salt_proto::Map;
use tracing::warn;

use super::background::{Beacons, Startup};
use super::functions::mine;
use super::jobs::Offer;
use super::settings::{BEACONS, MINE_FUNCTIONS, Settings};
use crate::config::{ConfigError, MinionConfig, Part};

/// See `MinionBuilder::check`.
pub(super) fn check(
    config: &MinionConfig,
    offer: &Offer,
    beacons: &Beacons,
) -> Result<BTreeSet<String>, ConfigError> {
    config.options.check(Part::Minion)?;
    offer.check(&config.options)?;
    let (settings, no_pillar) = (Settings::of(&Arc::new(config.clone()))?, Map::new());
    for (name, entry) in Beacons::enabled(settings.section(BEACONS, &no_pillar)) {
        if let Err(error) = beacons.find(&name.to_python_text(), &entry) {
            warn!("the beacon {name} is ignored: {error}");
        }
    }
    let mut functions: BTreeSet<_> =
        mine::functions_of(settings.section(MINE_FUNCTIONS, &no_pillar)).collect();
    functions.extend(Startup::of(&config.options)?.function());
    #[cfg(feature = "schedule")]
    for (name, entry) in
        super::schedule::entries(settings.section(super::settings::SCHEDULE, &no_pillar))
    {
        match super::schedule::function_of(&name.to_python_text(), &entry, &config.grains) {
            Ok(function) => _ = functions.insert(function),
            Err(error) => warn!("the scheduled job {name} is ignored: {error}"),
        }
    }
    functions.retain(|name| !offer.has(name));
    Ok(functions)
}
