//! The real master, syndic and minions on a network in memory, under a paused clock and seeded faults.
//!
//! One seed gives one run. `scripts/simulate` runs many, or shows the trace of one.

mod consumers;
mod journal;
mod process;
mod scenes;
mod storm;
mod world;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Once;

use salt_transport::lock::Mutex;

use self::journal::Journal;
use self::world::{Settings, World};
use crate::runtime::simulated;

const QUICK_SEEDS: Range<u64> = 0..100;

thread_local! {
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

/// Runs a scene on this thread, with the library's own jitter drawn from the seed.
fn simulate<T>(seed: u64, scene: impl Future<Output = T>) -> T {
    // tokio swallows the panic of a task.
    static COUNT_PANICS: Once = Once::new();
    COUNT_PANICS.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            report(panic);
        }));
    });
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    fastrand::seed(seed);
    simulated::set_running(true);
    let result = runtime.block_on(scene);
    simulated::set_running(false);
    assert_eq!(PANICS.take(), 0, "seed {seed}: a task panicked");
    result
}

fn run(seed: u64, adjust: impl FnOnce(&mut Settings)) -> Journal {
    // Apart from the library's generator, so that a change there leaves each seed's faults alone.
    let mut dice = fastrand::Rng::with_seed(!seed);
    let mut settings = Settings::draw(&mut dice);
    adjust(&mut settings);
    simulate(seed, async {
        let mut world = World::start(settings).await;
        storm::rage(&mut world, &mut dice).await;
        storm::pass(&mut world, &mut dice).await;
        world.end().await
    })
}

/// The first `count`, unless the environment names others.
fn seeds(count: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = number("SIMULATION_FIRST").unwrap_or(0);
    first..first + number("SIMULATION_SEEDS").unwrap_or(count)
}

#[test]
fn every_guarantee_holds_under_seeded_faults() {
    let seeds = seeds(QUICK_SEEDS.end);
    let count = seeds.end - seeds.start;
    let (seeds, totals) = (Mutex::new(seeds), Mutex::new((Vec::new(), [0; 3])));
    let run_seeds = || {
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            let journal = run(seed, |_| ());
            let (failed, work) = &mut *totals.lock();
            if count == 1 {
                println!("{}", journal.trace());
            }
            if let Some(violation) = journal.violations().first() {
                println!("seed {seed}: {violation}");
                failed.push(seed);
            }
            work.iter_mut().zip(journal.work()).for_each(|(sum, more)| *sum += more);
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(run_seeds))));
    let (failed, work) = totals.into_inner();
    let [runs, replies, unanswered] = work;
    println!("{count} seeds: {runs} jobs run, {replies} calls answered, {unanswered} not");
    assert!(failed.is_empty(), "see one of {failed:?} with `scripts/simulate 1 SEED`");
    assert!(count < QUICK_SEEDS.end || work.iter().all(|sum| *sum > count), "too little happened");
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    for seed in seeds(8) {
        let [first, second] = [(); 2].map(|()| run(seed, |_| ()).trace());
        for (number, (one, other)) in first.lines().zip(second.lines()).enumerate() {
            assert_eq!(one, other, "seed {seed}, line {number}");
        }
        assert_eq!(first.len(), second.len(), "seed {seed}");
    }
}

#[test]
fn a_store_that_acknowledges_before_it_writes_is_caught() {
    let is_caught = |seed| {
        let violations = run(seed, |settings| settings.acknowledges_early = true).violations();
        violations.iter().any(|violation| violation.contains("acknowledged, and is lost"))
    };
    assert!(QUICK_SEEDS.into_iter().any(is_caught));
}

#[test]
fn a_job_cache_that_does_not_sync_is_caught() {
    let plant = |it: &mut Settings| (it.has_files, it.skips_syncs) = (true, true);
    let violations = run(0, plant).violations();
    assert!(violations.iter().any(|violation| violation.contains("is not on disk")));
}

#[test]
fn a_syndic_that_does_not_sync_its_outbox_is_caught() {
    let plant =
        |it: &mut Settings| (it.has_syndic, it.has_files, it.skips_syncs) = (true, false, true);
    let is_caught = |seed| {
        let violations = run(seed, plant).violations();
        violations.iter().any(|violation| violation.contains("acknowledged, and is lost"))
    };
    assert!(QUICK_SEEDS.into_iter().any(is_caught));
}
