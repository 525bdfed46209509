//! What a minion does without being asked: the mine, the schedule, beacons and refreshing grains.
//!
//! One task follows the settings, and keeps a further task for each entry in them.

mod beacons;
mod entries;
mod startup;

use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Map, Value};
use tokio::time::sleep;
use tracing::{Instrument, debug, warn, warn_span};

pub(super) use self::beacons::Beacons;
use self::entries::Entries;
pub(super) use self::startup::Startup;
use super::core::Core;
use super::functions::mine;
use super::jobs::Origin;
use super::settings::{BEACONS, SCHEDULE};
use super::uplink::Uplink;

pub(super) fn start(core: &Arc<Core>, beacons: Beacons, startup: Startup) {
    let span = warn_span!("background", minion = %core.profile.config.id);
    if let Some(interval) = core.profile.settings.grains_refresh_every {
        let profile = Arc::clone(&core.profile);
        let refresh = async move {
            loop {
                sleep(interval).await;
                profile.grains.refresh_or_warn().await;
            }
        };
        core.links.spawn(Box::pin(refresh.instrument(span.clone())));
    }
    core.links.spawn(follow_settings(Arc::clone(core), beacons, startup).instrument(span));
}

async fn follow_settings(core: Arc<Core>, beacons: Beacons, startup: Startup) {
    let (settings, mut startup) = (&core.profile.settings, Some(startup));
    let mut changes = settings.changes();
    let [mut mines, mut scheduled, mut running_beacons] = [(); 3].map(|()| Entries::default());
    loop {
        update_mines(&core, &mut mines);
        // Until a pillar has arrived, a blackout or a changed entry could be missed.
        if let Some((uplink, pillar)) = core.main_uplink().and_then(|it| Some((it, it.pillar()?))) {
            if let Some(startup) = startup.take() {
                startup.run(&core, uplink);
            }
            update_schedule(&core, &mut scheduled, settings.section(SCHEDULE, &pillar));
            let wanted = Beacons::enabled(settings.section(BEACONS, &pillar));
            running_beacons
                .keep(&core.links, wanted, |name, entry| beacons.start(&core, name, entry));
        }
        if changes.changed().await.is_err() {
            return;
        }
    }
}

#[cfg(feature = "schedule")]
fn update_schedule(core: &Arc<Core>, running: &mut Entries, section: Map) {
    use super::schedule;
    running.keep(&core.links, schedule::entries(section), |name, entry| {
        schedule::start(core, name, entry)
    });
}

#[cfg(not(feature = "schedule"))]
fn update_schedule(core: &Arc<Core>, running: &mut Entries, section: Map) {
    running.keep(
        &core.links,
        section,
        |_, _| Err("this build lacks the feature `schedule`".into()),
    );
}

/// Each master has a mine of its own, which is filled when it connects and when its entries change.
fn update_mines(core: &Arc<Core>, running: &mut Entries) {
    let Some(interval) = core.profile.settings.mine_interval else { return };
    let name_of = |uplink: &Uplink| uplink.session.master().to_string();
    let wanted = core.uplinks.iter().filter(|uplink| uplink.is_connected()).filter_map(|uplink| {
        let definitions = mine::configured(&core.profile, &*uplink.pillar()?);
        let has_mine = !definitions.is_empty() && !core.jobs.functions.is_disabled("mine.update");
        has_mine.then(|| (name_of(uplink), definitions))
    });
    running.keep(&core.links, wanted.collect(), |master, definitions| {
        let uplink =
            core.uplinks.iter().find(|uplink| name_of(uplink) == master).ok_or("no such master")?;
        let definitions = Value::clone(definitions).into_map().unwrap_or_default();
        Ok(Box::pin(fill_mine(Arc::clone(core), Arc::clone(uplink), definitions, interval)))
    });
}

async fn fill_mine(core: Arc<Core>, uplink: Arc<Uplink>, definitions: Map, interval: Duration) {
    loop {
        match core.jobs.context_for(&uplink, "mine.update") {
            Ok(job) => match mine::fill(&job, Origin::Mine, definitions.clone(), false).await {
                Ok(true) => {}
                Ok(false) => warn!("the master did not store the mine"),
                Err(error) => warn!("cannot update the mine: {error}"),
            },
            Err(error) => debug!("the mine is not updated: {error}"),
        }
        sleep(interval).await;
    }
}
