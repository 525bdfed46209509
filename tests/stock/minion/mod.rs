//! Our minion under stock masters.

mod example;
mod health_probe;
mod links;
mod os_grains;
#[cfg(feature = "ws")]
mod oversize;
mod trust;

use futures_util::FutureExt;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::minion::{Context, MinionBuilder, MinionEvent};
use saltstack_sdk::{Events, Map, Minion};
use testkit::{MinionDir, within};

fn config(dir: &MinionDir) -> MinionConfig {
    let mut config = MinionConfig::load(dir.path()).unwrap();
    // A stock master that is still starting is slow to answer, and tests count sign-ins.
    config.auth_timeout = testkit::DEADLINE;
    config
}

fn builder(config: MinionConfig) -> MinionBuilder {
    Minion::builder(config).function("pillar.items", async |job: Context, ()| {
        Ok(job.session().pillar::<Map>().await?)
    })
}

async fn start(config: MinionConfig) -> (Minion, Events<MinionEvent>) {
    let builder = builder(config);
    let events = builder.events();
    (builder.start().await.unwrap(), events)
}

/// The next event that `pick` wants.
async fn next<T>(events: &mut Events<MinionEvent>, pick: impl Fn(MinionEvent) -> Option<T>) -> T {
    let picked = async {
        loop {
            if let Some(picked) = pick(events.next().await.unwrap()) {
                return picked;
            }
        }
    };
    within("an event of the minion", picked).await
}

/// The request port of the next master that the minion connects to.
async fn connected(events: &mut Events<MinionEvent>) -> u16 {
    next(events, |event| match event {
        MinionEvent::Connected { master, .. } => master.port,
        _ => None,
    })
    .await
}

/// The events that have happened and were not read yet, other than acknowledged returns.
fn news(events: &mut Events<MinionEvent>) -> Vec<MinionEvent> {
    let unread = std::iter::from_fn(|| events.next().now_or_never()?);
    unread.filter(|event| !matches!(event, MinionEvent::Returned { .. })).collect()
}
