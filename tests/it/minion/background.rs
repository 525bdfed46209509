//! The mine, the schedule and beacons.

use std::sync::Arc;

use futures_util::stream;
use parking_lot::Mutex;
use saltstack_sdk::master::MasterEvent;
use saltstack_sdk::services::Mine;

use super::rig::*;

/// A master with a mine, whose pillar a test can change.
struct Site {
    master: Master,
    pillar: Arc<Mutex<Value>>,
    subject: Subject,
    events: Events<MasterEvent>,
}

impl Site {
    async fn start(
        options: &str,
        pillar: &str,
        more: impl FnOnce(MinionBuilder) -> MinionBuilder,
    ) -> Self {
        let (pillar, settings) =
            (Arc::new(Mutex::new(yaml(pillar))), master_config(Transport::Tcp));
        let (served, mine) = (Arc::clone(&pillar), Mine::from_config(&settings));
        let builder = master_builder(settings)
            .pillar(async move |_| Ok(served.lock().clone()))
            .try_service(mine);
        let (events, master) = (builder.events(), builder.start().await.unwrap());
        let mut subject = Subject::start_with(with_options(config(&master), options), more).await;
        subject.connected().await;
        Self { master, pillar, subject, events }
    }

    async fn set_pillar(&self, pillar: &str) {
        *self.pillar.lock() = yaml(pillar);
        run(&self.master, job("saltutil.refresh_pillar")).await;
    }

    async fn mine_becomes(&self, expected: &str) {
        let mine = async || Value::from(self.master.mine(self.subject.minion.id()).await.unwrap());
        eventually("the mine", async || mine().await == yaml(expected)).await;
    }
}

#[tokio::test]
async fn the_mine_follows_the_options_over_the_pillar_and_skips_what_fails() {
    let options = "mine_functions: {both: [{mine_function: echo}, option], no.such: []}";
    let site =
        Site::start(options, "mine_functions: {both: [{mine_function: echo}, pillar]}", |it| it)
            .await;
    site.mine_becomes("{both: option}").await;
    site.set_pillar("mine_functions: {count: []}").await;
    site.mine_becomes("{both: option, count: 1}").await;

    let often =
        Site::start("{mine_functions: {count: []}, mine_interval: 0.0005}", "{}", |it| it).await;
    often.subject.has_run(3).await;
}

#[derive(serde::Deserialize)]
struct Levels {
    levels: Vec<i64>,
}

#[tokio::test]
async fn a_beacon_runs_while_it_is_configured_and_restarts_when_its_settings_change() {
    let beacon = |Levels { levels }| {
        let event = |level| {
            if level < 0 {
                Err("no reading".into())
            } else {
                Ok(Map::new().with("level", level).with("tag", "sda"))
            }
        };
        stream::iter(levels.into_iter().map(event))
    };
    let log = Log::capture();
    let pillar = "beacons: {disk: [{levels: [1, -1, 2]}], other: [{beacon_module: disk}, {levels: 5}], inotify: []}";
    let mut site = Site::start("{}", pillar, |it| it.beacon("disk", beacon)).await;
    let next = async |events: &mut Events<MasterEvent>| {
        let event = next_on_master(
            events,
            pick!(MasterEvent::Fired(it) if it.tag.contains("beacon") => it),
        )
        .await;
        assert_eq!(
            (event.tag.as_str(), event.data.get("id")),
            ("salt/beacon/web1/disk/sda", Some(&"web1".into()))
        );
        event.data.get("level").unwrap().as_i64().unwrap()
    };
    assert_eq!([next(&mut site.events).await, next(&mut site.events).await], [1, 2]);
    for warning in ["no reading", "invalid settings", "no such beacon"] {
        log.wait_for(warning).await;
    }
    site.set_pillar(pillar).await;
    site.set_pillar("beacons: {disk: [{levels: [8]}, {enabled: false}]}").await;
    site.set_pillar("beacons: {disk: {levels: [9]}}").await;
    assert_eq!(next(&mut site.events).await, 9);
}

#[cfg(feature = "schedule")]
mod schedule {
    use saltstack_sdk::commands::JobReturn;

    use super::*;

    async fn next_return(site: &mut Site, name: &str) -> JobReturn {
        let is_its = |it: &saltstack_sdk::master::Returned| {
            it.result.fields.get("schedule") == Some(&name.into())
        };
        next_on_master(
            &mut site.events,
            pick!(MasterEvent::Returned(it) if is_its(&it) => it.result.unpack()),
        )
        .await
    }

    #[tokio::test]
    async fn maxrunning_holds_and_a_scheduled_job_can_be_killed() {
        let options = "schedule: {slow: {function: wait, seconds: 1, maxrunning: 2}, clock: {function: echo, args: [1], seconds: 1}}";
        let mut site = Site::start(options, "{}", |it| it).await;
        for _ in 0..4 {
            next_return(&mut site, "clock").await;
        }
        site.subject.has_run(2).await;
        assert_eq!(site.subject.runs(), 2);
        run(&site.master, job("saltutil.kill_all_jobs")).await;
        assert_has(next_return(&mut site, "slow").await.value, "killed");
        site.subject.has_run(3).await;
    }

    #[tokio::test]
    async fn only_entries_that_change_start_again_and_a_faulty_one_stops_no_other() {
        let log = Log::capture();
        let entries = "daily: {function: count, days: 1},
            late: {function: count, days: 1, run_on_start: false},
            off: {function: count, days: 1, enabled: false},
            dry: {function: count, days: 1, dry_run: true},
            __mine_interval: {function: count, days: 1},
            silent: {function: echo, args: [1], days: 1, return_job: false},
            absent: {function: state.apply, days: 1},
            faulty: {function: count, cron: never}";
        let with_marker = |name| {
            format!("schedule: {{{entries}, {name}: {{function: echo, args: [1], days: 1}}}}")
        };
        let mut site = Site::start("{}", &with_marker("first"), |it| it).await;
        let daily = next_return(&mut site, "daily").await;
        assert!(daily.is_success() && daily.jid != "req", "{daily:?}");
        site.set_pillar(&with_marker("second")).await;
        next_return(&mut site, "second").await;
        assert_eq!(site.subject.runs(), 1);
        assert!(
            log.has("\"state.apply\" is not available") && log.has("invalid `cron`"),
            "{}",
            log.text()
        );
    }

    #[tokio::test]
    async fn a_blackout_stops_the_schedule_and_the_mine() {
        let options =
            "{schedule: {daily: {function: count, days: 1}}, mine_functions: {count: []}}";
        let mut site = Site::start(options, "minion_blackout: true", |it| it).await;
        assert_has(next_return(&mut site, "daily").await.value, "blackout");
        assert_eq!(site.subject.runs(), 0);
    }

    #[tokio::test]
    async fn startup_states_run_once() {
        let sls = |it: MinionBuilder| {
            it.function("state.sls", async |_: Context, names: Value| Ok(names))
        };
        let mut site = Site::start("{startup_states: sls, sls_list: [a, b]}", "{}", sls).await;
        let returned = next_on_master(
            &mut site.events,
            pick!(MasterEvent::Returned(it) => it.result.unpack()),
        )
        .await;
        assert_eq!((returned.function(), &returned.value), (Some("state.sls"), &yaml("[a, b]")));
    }
}
