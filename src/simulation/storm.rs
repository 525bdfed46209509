//! The work and the faults of one seed, and the calm after them.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::consumers::Trouble;
use super::process::Stop;
use super::world::{Echo, MASTER, TOP, World, accepted};
use crate::master::{Outcomes, PublishError};
use crate::{Jid, Job, Target};

const STEPS: u64 = 48;
/// More than the network holds, and more than half of the burst budget.
const LARGE: usize = 300_000;
/// How soon after the last fault every minion must take jobs again: a silent link or request
/// lasts a minute, and the rest is back-off and the spread of sign-ins.
const RECOVERY: Duration = Duration::from_secs(100);

/// Each `usize` is a minion. A link is a minion's, or with `None` the syndic's.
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
    Delay(Option<usize>, u64),
    Cut(Option<usize>),
    Silence(Option<usize>),
    Partition(Option<usize>),
    Heal(Option<usize>),
    Trouble(Trouble, u64),
    StopMinion(usize, Stop),
    StopMaster(Stop),
    StopTop(Stop),
    MoveMaster,
    StartAll,
    Rotate,
    DeleteKey(usize),
}

impl Step {
    fn draw(dice: &mut Rng, number: u64, world: &World) -> Self {
        let (minion, has_syndic) = (dice.usize(..world.minions.len()), world.settings.has_syndic);
        let link = Some(minion).filter(|_| !has_syndic || dice.u8(..3) > 0);
        let graceful = Stop::Graceful(Duration::from_millis(dice.u64(..3000)));
        let stop = dice.choice([graceful, Stop::Kill, Stop::PowerCut]).unwrap();
        // The first is past what a link buffers for free.
        let padding = [20_000, LARGE].get(dice.usize(..40)).copied().unwrap_or(0);
        match dice.u8(..112) {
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
            50..58 => Self::Delay(link, spread(dice, 2000)),
            58..63 => Self::Cut(link),
            63..66 => Self::Silence(link),
            66..70 => Self::Partition(link),
            70..78 => Self::Heal(link),
            78..81 => Self::StopMinion(minion, stop),
            81..83 if has_syndic => Self::StopTop(stop),
            81..85 => Self::StopMaster(stop),
            85..86 => Self::MoveMaster,
            86..99 => Self::StartAll,
            99..102 => Self::Rotate,
            102..104 => Self::DeleteKey(minion),
            104..106 => Self::Job { jid: number, only: None, millis: 0, padding: LARGE },
            _ => {
                let troubles = [Trouble::FullDisk, Trouble::SlowDisk, Trouble::SlowReader];
                Self::Trouble(dice.choice(troubles).unwrap(), dice.u64(..200_000))
            }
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
        let step = Step::draw(dice, number, world);
        world.journal.note(format_args!("step {number}: {step:?}"));
        take(world, number, step).await;
    }
}

async fn take(world: &mut World, number: u64, step: Step) {
    let (network, journal) = (&world.network, world.journal.clone());
    let host = |minion: usize| world.minions[minion].0.as_str();
    let far_end = |link: Option<usize>| link.map_or(TOP, host);
    match (step, world.master()) {
        (Step::Job { jid, only, millis, padding }, _) => {
            let Some(master) = world.highest() else { return };
            let target = Target::glob(only.map_or("web*", host));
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
        (Step::Delay(link, millis), _) => {
            network.set_delay(far_end(link), MASTER, Duration::from_millis(millis));
        }
        (Step::Cut(link), _) => network.cut(far_end(link), MASTER),
        (Step::Silence(link), _) => network.silence(far_end(link), MASTER),
        (Step::Partition(link), _) => network.partition(far_end(link), MASTER),
        (Step::Heal(link), _) => network.heal(far_end(link), MASTER),
        (Step::Trouble(trouble, millis), _) => {
            world.consumers.begin(trouble, Duration::from_millis(millis));
        }
        (Step::StopMinion(minion, how), _) => world.stop_minion(minion, how),
        (Step::StopMaster(how), _) => world.stop_master(how),
        (Step::StopTop(how), _) => world.stop_top(how),
        (Step::MoveMaster, _) => {
            world.stop_master(Stop::Kill);
            world.start_master(Some(&format!("host{number}"))).await;
        }
        (Step::StartAll, _) => world.start_all().await,
        (Step::Rotate, Some(master)) => master.rotate_session_keys().await.unwrap(),
        (Step::DeleteKey(minion), Some(master)) => {
            // The minion may not have a key there yet.
            let _ = master.keys().delete(&world.minions[minion].0).await;
        }
        (Step::Rotate | Step::DeleteKey(_), None) => {}
    }
}

/// Ends every fault, and demands that each job, sent once, reaches every minion.
pub(super) async fn pass(world: &mut World, dice: &mut Rng) {
    world.start_all().await;
    world.accept_all().await;
    world.consumers.end_troubles();
    set_links(world, || 1);
    world.journal.note("the faults have stopped");
    sleep(RECOVERY).await;
    roll_call(world, STEPS).await;
    set_links(world, || spread(dice, 300));
    rotate_closely(world, dice).await;
}

fn set_links(world: &World, mut delay: impl FnMut() -> u64) {
    for host in world.minions.iter().map(|(id, _)| id.as_str()).chain([TOP]) {
        world.network.heal(host, MASTER);
        world.network.set_delay(host, MASTER, Duration::from_millis(delay()));
    }
}

/// Each job follows a rotation, and the next rotation comes while minions are still signing in.
async fn rotate_closely(world: &World, dice: &mut Rng) {
    let (jids, mut jobs) = (STEPS + 1..=STEPS + dice.u64(2..=3), Vec::new());
    for jid in jids.clone() {
        let master = if dice.bool() { world.master() } else { world.highest() }.unwrap();
        world.journal.note(format_args!("a rotation, and job {jid}"));
        if dice.bool() {
            master.rotate_session_keys().await.unwrap();
        } else {
            let record = accepted("leaver".parse().unwrap());
            master.keys().put(record.clone()).await.unwrap();
            master.keys().delete(record.id()).await.unwrap();
        }
        jobs.push(send_to_all(world, jid).await);
        sleep(Duration::from_millis(spread(dice, 1000))).await;
    }
    for outcomes in jobs {
        expect_all(world, outcomes).await;
    }
    let expected: Vec<_> = jids.map(|jid| Jid::from(u128::from(jid))).collect();
    for (id, _) in &world.minions {
        if !world.journal.runs_of(id).ends_with(&expected) {
            world.journal.violate(format_args!("{id} did not run the last jobs in order"));
        }
    }
}

pub(super) async fn roll_call(world: &World, jid: u64) {
    expect_all(world, send_to_all(world, jid).await).await;
}

async fn send_to_all(world: &World, jid: u64) -> Outcomes {
    world.highest().unwrap().publish(work(Target::glob("web*"), jid, 0, 0)).await.unwrap()
}

async fn expect_all(world: &World, outcomes: Outcomes) {
    let (journal, jid) = (&world.journal, outcomes.jid().clone());
    let returned = timeout(Duration::from_mins(10), journal.follow(outcomes)).await;
    let returned = returned.unwrap_or_default();
    for (id, process) in &world.minions {
        if !returned.contains(id) {
            journal.violate(format_args!("{id} did not return job {jid}"));
        } else if process.up.as_ref().unwrap().session().is_none() {
            journal.violate(format_args!("{id} is back, and does not say so"));
        }
    }
}

fn work(target: Target, jid: u64, millis: u64, padding: usize) -> Job {
    Job::new(target, "work").jid(Jid::from(u128::from(jid))).arg(millis).arg(padding)
}
