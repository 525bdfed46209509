//! The work and the faults of one seed, and the calm after them.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::world::{Echo, MASTER, World};
use crate::master::PublishError;
use crate::{Jid, Job, Target};

const STEPS: u64 = 40;
/// How soon after the last fault every minion must take jobs again: a silent link or request
/// lasts a minute, and the rest is back-off and the spread of sign-ins.
const RECOVERY: Duration = Duration::from_secs(100);

/// Each `usize` is a minion.
#[derive(Debug)]
enum Step {
    /// A jid may come again, as it does from a second master or an impatient operator.
    Job {
        jid: u64,
        only: Option<usize>,
        millis: u64,
        padding: usize,
    },
    Call {
        minion: usize,
        millis: u64,
        timeout: u64,
        tries: u32,
        drop_after: u64,
        padding: usize,
    },
    Delay(usize, u64),
    Cut(usize),
    Silence(usize),
    Partition(usize),
    Heal(usize),
    StopMinion(usize, Option<Duration>),
    StopMaster(Option<Duration>),
    MoveMaster,
    StartAll,
    Rotate,
    DeleteKey(usize),
}

impl Step {
    fn draw(dice: &mut Rng, number: u64, minions: usize) -> Self {
        let minion = dice.usize(..minions);
        let grace = dice.bool().then(|| Duration::from_millis(dice.u64(..3000)));
        // Past what a link buffers for free, and past what the network holds.
        let padding = [20_000, 300_000].get(dice.usize(..40)).copied().unwrap_or(0);
        match dice.u8(..100) {
            0..20 => Self::Job {
                jid: if dice.u8(..4) == 0 { dice.u64(..=number) } else { number },
                only: dice.bool().then_some(minion),
                millis: spread(dice, 20_000),
                padding,
            },
            20..50 => Self::Call {
                minion,
                millis: spread(dice, 5000),
                timeout: 100 + spread(dice, 8000),
                tries: dice.u32(1..=3),
                drop_after: if dice.u8(..4) == 0 { spread(dice, 3000) } else { 1 << 30 },
                padding,
            },
            50..58 => Self::Delay(minion, spread(dice, 2000)),
            58..63 => Self::Cut(minion),
            63..66 => Self::Silence(minion),
            66..70 => Self::Partition(minion),
            70..78 => Self::Heal(minion),
            78..81 => Self::StopMinion(minion, grace),
            81..83 => Self::StopMaster(grace),
            83..84 => Self::MoveMaster,
            84..95 => Self::StartAll,
            95..98 => Self::Rotate,
            _ => Self::DeleteKey(minion),
        }
    }
}

/// Mostly small, so that steps land inside one another's round trips.
fn spread(dice: &mut Rng, most: u64) -> u64 {
    dice.u64(..=most) >> dice.u8(..8)
}

pub(super) async fn rage(world: &mut World, dice: &mut Rng) {
    for number in 0..STEPS {
        let most = if dice.u8(..20) == 0 { 200_000 } else { 8000 };
        sleep(Duration::from_millis(spread(dice, most))).await;
        let step = Step::draw(dice, number, world.minions.len());
        world.journal.note(format_args!("step {number}: {step:?}"));
        take(world, number, step).await;
    }
}

async fn take(world: &mut World, number: u64, step: Step) {
    let (network, journal) = (&world.network, world.journal.clone());
    let host = |minion: usize| world.minions[minion].0.as_str();
    match (step, &world.master.up) {
        (Step::Job { jid, only, millis, padding }, Some(master)) => {
            let target = Target::glob(only.map_or("*", host));
            match master.publish(work(target, jid, millis, padding)).await {
                Ok(outcomes) => drop(world.users.spawn(async move {
                    journal.follow(outcomes).await;
                })),
                Err(PublishError::NoMatch) => {}
                Err(error) => journal.violate(error),
            }
        }
        (Step::Call { minion, millis, timeout: patience, tries, drop_after, padding }, _) => {
            let Some(minion) = &world.minions[minion].1.up else { return };
            let session = minion.sessions().next().unwrap();
            let session = session.with_timeout(Duration::from_millis(patience)).with_tries(tries);
            world.users.spawn(async move {
                let call = session.call(Echo { number, millis, padding: " ".repeat(padding) });
                if let Ok(reply) = timeout(Duration::from_millis(drop_after), call).await {
                    journal.call_ended(number, reply);
                }
            });
        }
        (Step::Delay(minion, millis), _) => {
            network.set_delay(host(minion), MASTER, Duration::from_millis(millis));
        }
        (Step::Cut(minion), _) => network.cut(host(minion), MASTER),
        (Step::Silence(minion), _) => network.silence(host(minion), MASTER),
        (Step::Partition(minion), _) => network.partition(host(minion), MASTER),
        (Step::Heal(minion), _) => network.heal(host(minion), MASTER),
        (Step::StopMinion(minion, grace), _) => world.stop_minion(minion, grace),
        (Step::StopMaster(grace), _) => world.stop_master(grace),
        (Step::MoveMaster, _) => {
            world.stop_master(None);
            world.start_master(Some(&format!("host{number}"))).await;
        }
        (Step::StartAll, _) => world.start_all().await,
        (Step::Rotate, Some(master)) => master.rotate_session_keys().await.unwrap(),
        (Step::DeleteKey(minion), Some(master)) => {
            // The minion may not have a key there yet.
            let _ = master.keys().delete(&world.minions[minion].0).await;
        }
        (Step::Job { .. } | Step::Rotate | Step::DeleteKey(_), None) => {}
    }
}

/// Ends every fault, and demands that one job, sent once, reaches every minion.
pub(super) async fn pass(world: &mut World) {
    world.start_all().await;
    world.accept_all().await;
    for (id, _) in &world.minions {
        world.network.heal(id.as_str(), MASTER);
        world.network.set_delay(id.as_str(), MASTER, Duration::from_millis(1));
    }
    world.journal.note("the faults have stopped");
    sleep(RECOVERY).await;
    roll_call(world, STEPS).await;
}

pub(super) async fn roll_call(world: &World, jid: u64) {
    let (master, journal) = (world.master.up.as_ref().unwrap(), &world.journal);
    let outcomes = master.publish(work(Target::glob("*"), jid, 0, 0)).await.unwrap();
    let returned = timeout(Duration::from_mins(10), journal.follow(outcomes)).await;
    let returned = returned.unwrap_or_default();
    for (id, node) in &world.minions {
        if !returned.contains(id) {
            journal.violate(format_args!("{id} is not back"));
        } else if node.up.as_ref().unwrap().session().is_none() {
            journal.violate(format_args!("{id} is back, and does not say so"));
        }
    }
}

fn work(target: Target, jid: u64, millis: u64, padding: usize) -> Job {
    Job::new(target, "work").jid(Jid::from(u128::from(jid))).arg(millis).arg(padding)
}
