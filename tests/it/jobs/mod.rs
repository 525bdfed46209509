//! Jobs from code, on a fleet in memory and under a paused clock.

mod held;
mod hooks;
mod rollouts;
mod rust;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::master::{MasterBuilder, Outcome, Outcomes, Silence};
use saltstack_sdk::minion::Context;
use saltstack_sdk::testing::Fleet;
use saltstack_sdk::{Job, Map, MinionId, Target};
use tokio::time::{Instant, sleep};

const MINUTE: Duration = Duration::from_secs(60);

/// Who began the function `work`, and when.
#[derive(Clone, Default)]
struct Runs(Arc<Mutex<Vec<(String, Instant)>>>);

impl Runs {
    fn ids(&self) -> Vec<String> {
        let mut ids: Vec<_> = self.0.lock().iter().map(|(id, _)| id.clone()).collect();
        ids.sort();
        ids
    }

    /// In how many whole minutes after the first each began.
    fn minutes(&self) -> Vec<u64> {
        let runs = self.0.lock();
        runs.iter().map(|(_, at)| (*at - runs[0].1).as_secs() / 60).collect()
    }
}

/// Minions whose grain `role` is their id without its number. `work` takes a minute, and fails on
/// the minions that it is given.
async fn fleet(ids: &[&str], master: impl FnOnce(MasterBuilder) -> MasterBuilder) -> (Fleet, Runs) {
    let runs = Runs::default();
    let log = runs.clone();
    let fleet = Fleet::start_with(MasterConfig::new(), ids, master, move |id, minion| {
        let (log, id) = (log.clone(), id.to_string());
        let role = Map::new().with("role", id.trim_end_matches(char::is_numeric));
        minion.grains(role).function("work", async move |_: Context, failing: Vec<String>| {
            log.0.lock().push((id.clone(), Instant::now()));
            sleep(MINUTE).await;
            if failing.contains(&id) { Err("broken".into()) } else { Ok(true) }
        })
    });
    (fleet.await.unwrap(), runs)
}

const WEB: [&str; 6] = ["web1", "web2", "web3", "web4", "web5", "web6"];

fn work() -> Job {
    Job::new(Target::glob("web*"), "work")
}

fn word(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Returned(_) => if outcome.is_success() { "ok" } else { "failed" }.into(),
        Outcome::NoAnswer { reason: Silence::Unresponsive(_), .. } => "Unresponsive".into(),
        Outcome::NoAnswer { reason, .. } => format!("{reason:?}"),
    }
}

/// A word for each outcome, in order of the minions' ids. Nobody may have two.
async fn words(outcomes: &mut Outcomes) -> String {
    let mut by_minion = BTreeMap::new();
    while let Some(outcome) = StreamExt::next(outcomes).await {
        assert_eq!(by_minion.insert(outcome.minion().clone(), word(&outcome)), None);
    }
    Vec::from_iter(by_minion.into_values()).join(" ")
}

async fn run(fleet: &Fleet, job: Job) -> String {
    words(&mut fleet.master().publish(job).await.unwrap()).await
}

fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}
