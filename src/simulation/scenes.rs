//! Single faults, each with the bound within which it is overcome.

use std::time::Duration;

use tokio::time::sleep;

use super::process::Stop;
use super::simulate;
use super::storm::roll_call;
use super::world::{MASTER, Settings, TRANSPORTS, World};

/// The longest pause before a reconnect, then the longest before its sign-in.
const RECONNECT: Duration = Duration::from_secs(21);

/// Plays a fault on a connected minion, which must then take a job.
fn on_every_transport(fault: impl AsyncFn(&mut World)) {
    for &transport in TRANSPORTS {
        let drawn = Settings::draw(&mut fastrand::Rng::with_seed(0));
        let journal = simulate(0, async {
            let settings = Settings { transport, minions: 1, has_syndic: false, ..drawn };
            let mut world = World::start(settings).await;
            sleep(Duration::from_secs(1)).await;
            roll_call(&world, 1).await;
            fault(&mut world).await;
            roll_call(&world, 2).await;
            world.end().await
        });
        assert!(journal.violations().is_empty(), "{}", journal.trace());
    }
}

#[test]
fn a_minion_follows_its_masters_name_to_a_new_address() {
    on_every_transport(async |world| {
        world.stop_master(Stop::Kill);
        world.start_master(Some("elsewhere")).await;
        sleep(RECONNECT).await;
    });
}

#[test]
fn with_default_settings_a_silent_link_is_replaced_within_a_minute() {
    on_every_transport(async |world| {
        sleep(Duration::from_secs(95)).await;
        assert_eq!(world.network.links(), 1, "only the publish link is kept");
        world.network.silence("web0", MASTER);
        sleep(Duration::from_secs(60)).await;
    });
}

#[test]
fn both_sides_free_their_links_in_a_partition_and_meet_again_after_an_hour() {
    on_every_transport(async |world| {
        world.network.partition("web0", MASTER);
        sleep(Duration::from_secs(61)).await;
        assert_eq!(world.network.links(), 0);
        assert!(world.minions[0].1.up.as_ref().unwrap().session().is_none());
        sleep(Duration::from_hours(1)).await;
        world.network.heal("web0", MASTER);
        sleep(RECONNECT).await;
    });
}
