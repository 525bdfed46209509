//! Syndics under this library's master, on the in-memory network and under a paused clock.

use std::time::Duration;

use futures_util::future::join_all;
use salt_proto::commands::{FireEvents, JobReturn, SyndicReturn, TaggedData};
use salt_transport::memory::Network;
use tokio::time::{sleep, timeout};

use super::Syndic;
use crate::Transport::{Tcp, ZeroMq};
use crate::config::{MasterConfig, MinionConfig, parse_yaml};
use crate::master::{FiredEvent, MasterBuilder, MasterEvent, Outcome, Silence};
use crate::minion::Context;
use crate::proxy::foreign::may_break_salt;
use crate::proxy::rig::*;
use crate::services::Syndics;
use crate::{Events, Job, Map, Master, Minion, MinionId, Request, Target, Transport, Value};

fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

/// A master that lets `syndic` report for `web*`.
fn over(mut config: MasterConfig, syndic: &str) -> MasterBuilder {
    (config.order_masters, config.zmq_filtering) = (true, true);
    Master::builder(config).service(Syndics::new().allow(id(syndic), "web*"))
}

fn upper_half(network: &Network, name: &str, above: &str, transport: Transport) -> MinionConfig {
    MinionConfig { zmq_filtering: true, ..minion_config(network, name, above, transport) }
}

async fn syndic(lower: MasterBuilder, upper: MinionConfig) -> Syndic {
    let syndic = Syndic::start(lower, Minion::builder(upper)).await.unwrap();
    connected(syndic.minion().clone()).await;
    syndic
}

async fn web(network: &Network, name: &str, master: &str) -> Minion {
    let minion = Minion::builder(minion_config(network, name, master, ZeroMq))
        .function("sleep", async |job: Context, seconds: u64| {
            sleep(Duration::from_secs(seconds)).await;
            Ok(job.user().map(str::to_owned))
        })
        .function("fill", async |_: Context, size: usize| Ok("x".repeat(size)));
    connected(minion.start().await.unwrap()).await
}

/// `top`, the syndic `site` below it, and `web1` and `web2` below that.
async fn tree(network: &Network, top: MasterBuilder) -> (Master, Syndic, [Minion; 2]) {
    let top = top.start().await.unwrap();
    let mut upper = upper_half(network, "site", "top", top.config().transport);
    upper.max_message_size = 100_000;
    let site = syndic(Master::builder(master_config(network, "site", ZeroMq)), upper).await;
    (top, site, [web(network, "web1", "site").await, web(network, "web2", "site").await])
}

fn top(network: &Network) -> MasterBuilder {
    over(master_config(network, "top", ZeroMq), "site")
}

/// Reports an event and a return with this value from `web1`, and harmless ones from `web2`, so
/// that they share a batch.
async fn report_together(site: &Syndic, value: Value) {
    let report = async |name, value: Value| {
        let (master, jid) = (site.master(), site.master().new_jid());
        master.report_event(FiredEvent::new(id(name), "myco/done", value.clone())).await.unwrap();
        master.report_return(id(name), JobReturn::new(jid, value)).await.unwrap();
    };
    tokio::join!(biased; report("web1", value), report("web2", 1.into()));
}

/// What a master hears of its minions, until it has been quiet for five minutes.
async fn heard(events: &mut Events<MasterEvent>) -> Vec<String> {
    let mut heard = Vec::new();
    while let Ok(Some(event)) = timeout(Duration::from_mins(5), events.next()).await {
        heard.push(match event {
            MasterEvent::Returned(it) => format!("{} returned {}", it.minion, it.result.value),
            MasterEvent::Fired(it) => format!("{} fired {}: {}", it.minion, it.tag, it.data),
            MasterEvent::Delegated(it) => format!("{} expects {}", it.syndic, it.minions.len()),
            _ => continue,
        });
    }
    heard
}

#[tokio::test(start_paused = true)]
async fn jobs_go_down_under_their_jid_and_are_followed_to_the_end() {
    for transport in [ZeroMq, Tcp] {
        let network = &Network::new();
        let top = over(master_config(network, "top", transport), "site");
        let (top, site, [_web1, web2]) = tree(network, top).await;
        let _direct = minion(network, "db1", "top", transport).await;
        assert_eq!(answering(&top, ping("*")).await, ["db1", "web1", "web2"]);
        assert!(answering(&top, ping("nobody")).await.is_empty());
        assert_eq!(answering(&top, ping("web*").batch(1)).await, ["web1", "web2"]);

        drop(web2);
        let mut below = site.master().events();
        let slow = Job::new(Target::glob("web*"), "sleep").arg(60).user("ada");
        let mut outcomes = top.publish(slow).await.unwrap();
        let Some(Outcome::NoAnswer { minion, reason }) = outcomes.next().await else { panic!() };
        assert!(minion == "web2" && matches!(reason, Silence::Unresponsive(_)));
        let Some(Outcome::Returned(web1)) = outcomes.next().await else { panic!() };
        assert_eq!(
            (web1.result.value.as_str(), web1.result.function()),
            (Some("ada"), Some("sleep"))
        );
        assert!(outcomes.next().await.is_none());
        let jid = loop {
            if let MasterEvent::Published(published) = below.next().await.unwrap() {
                break published.job.jid.clone();
            }
        };
        assert_eq!(jid, *outcomes.jid());
    }
}

#[tokio::test(start_paused = true)]
async fn syndics_nest() {
    let network = &Network::new();
    let top = top(network).start().await.unwrap();
    let middle = over(master_config(network, "site", Tcp), "rack");
    let _site = syndic(middle, upper_half(network, "site", "top", ZeroMq)).await;
    let bottom = Master::builder(master_config(network, "rack", ZeroMq));
    let _rack = syndic(bottom, upper_half(network, "rack", "site", Tcp)).await;
    let _web1 = web(network, "web1", "rack").await;
    assert_eq!(answering(&top, Job::new(Target::glob("w*"), "sleep").arg(60)).await, ["web1"]);
}

#[tokio::test(start_paused = true)]
async fn an_auth_list_limits_functions_and_minions() {
    let network = &Network::new();
    let (top, _site, _minions) = tree(network, top(network)).await;
    for (rules, target, expected) in [
        ("[]", "web*", &["web1", "web2"][..]),
        ("['test\\..*']", "web*", &["web1", "web2"]),
        ("['cmd\\..*']", "web*", &[]),
        ("['@runner']", "web*", &[]),
        ("[{web1: [test.ping]}]", "*1", &["web1"]),
        ("[{web1: [test.ping]}]", "web*", &[]),
        ("[{'nobody*': [test.ping]}]", "web1", &[]),
        ("[7]", "web*", &[]),
        ("test.ping", "web*", &[]),
    ] {
        let job = ping(target).field("auth_list", parse_yaml(rules).unwrap());
        assert_eq!(answering(&top, job).await, expected, "{rules} for {target}");
    }
}

#[tokio::test(start_paused = true)]
async fn its_own_blacklist_binds_the_master_above() {
    let network = &Network::new();
    let (top, mut lower) =
        (top(network).start().await.unwrap(), master_config(network, "site", ZeroMq));
    lower.options.set("publisher_acl_blacklist", parse_yaml("{modules: ['sl*']}").unwrap());
    let _site = syndic(Master::builder(lower), upper_half(network, "site", "top", ZeroMq)).await;
    let _web1 = web(network, "web1", "site").await;
    assert_eq!(answering(&top, ping("web*")).await, ["web1"]);
    assert!(answering(&top, Job::new(Target::glob("web*"), "sleep").arg(0)).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn returns_and_events_go_up_in_batches_after_an_outage_and_at_a_shutdown() {
    let network = &Network::new();
    let (count, requests) = tokio::sync::watch::channel(0);
    let counting = top(network).layer(async move |request: Request<crate::master::Raw>, next| {
        count.send_modify(|count| *count += usize::from(request.name() == "_syndic_return"));
        next.run(request).await
    });
    let (top, site, [web1, _web2]) = tree(network, counting).await;
    let mut events = top.events();
    top.publish(Job::new(Target::glob("web*"), "sleep").arg(10)).await.unwrap();
    while !matches!(events.next().await.unwrap(), MasterEvent::Delegated(_)) {}
    sleep(Duration::from_secs(1)).await;

    network.partition("site", "top");
    sleep(Duration::from_mins(1)).await;
    let session = web1.session().unwrap();
    session.fire_event("myco/done", &7).await.unwrap();
    assert!(!heard(&mut events).await.iter().any(|line| line.contains("returned")));
    network.heal("site", "top");
    let mut after = heard(&mut events).await;
    after.retain(|line| line.starts_with("web"));
    after.sort();
    let nil = Value::Nil;
    assert_eq!(
        after,
        [
            "web1 fired myco/done: 7".into(),
            format!("web1 returned {nil}"),
            format!("web2 returned {nil}")
        ]
    );
    assert_eq!(*requests.borrow(), 1);

    session.fire_event("myco/last", &8).await.unwrap();
    site.shutdown(Duration::from_secs(5)).await;
    assert_eq!(heard(&mut events).await, ["web1 fired myco/last: 8"]);
}

#[tokio::test(start_paused = true)]
async fn returns_that_trickle_in_do_not_queue_up_behind_a_slow_link() {
    let network = &Network::new();
    let (top, site, _minions) = tree(network, top(network)).await;
    network.set_delay("site", "top", Duration::from_millis(150));
    let (mut events, jid) = (top.events(), top.new_jid());
    let reports = (0..200).map(async |number| {
        sleep(Duration::from_millis(50) * number).await;
        let result = JobReturn::new(jid.clone(), number);
        site.master().report_return(id(&format!("web{number}")), result).await.unwrap();
    });
    join_all(reports).await;
    let all_arrive = async {
        for _ in 0..200 {
            while !matches!(events.next().await.unwrap(), MasterEvent::Returned(_)) {}
        }
    };
    timeout(Duration::from_secs(1), all_arrive).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_full_outbox_delays_acknowledgements_and_drops_nothing() {
    let network = &Network::new();
    let top = top(network).start().await.unwrap();
    let mut upper = upper_half(network, "site", "top", ZeroMq);
    upper.outbox_max_messages = 2;
    let site = syndic(Master::builder(master_config(network, "site", ZeroMq)), upper).await;
    let mut events = top.events();
    heard(&mut events).await;
    network.partition("site", "top");
    let acknowledged = std::cell::Cell::new(0);
    let returns = async {
        for number in 0..5 {
            let result = JobReturn::new(top.new_jid(), number);
            site.master().report_return(id("web1"), result).await.unwrap();
            acknowledged.set(number + 1);
        }
    };
    tokio::join!(returns, async {
        sleep(Duration::from_mins(4)).await;
        assert_eq!(acknowledged.get(), 2);
        network.heal("site", "top");
    });
    let expected = Vec::from_iter((0..5).map(|number| format!("web1 returned {number}")));
    let mut heard = heard(&mut events).await;
    // The syndic fires its start events again when it reconnects.
    heard.retain(|line| !line.starts_with("site fired"));
    assert_eq!(heard, expected);
}

#[tokio::test(start_paused = true)]
async fn a_master_that_is_away_with_a_full_outbox_holds_up_no_other() {
    let network = &Network::new();
    let top = top(network).start().await.unwrap();
    let mut upper = upper_half(network, "site", "away", ZeroMq);
    upper.master.push("top".parse().unwrap());
    upper.outbox_max_messages = 1;
    let site = syndic(Master::builder(master_config(network, "site", ZeroMq)), upper).await;
    let (web1, mut events) = (web(network, "web1", "site").await, top.events());
    for number in 0..10 {
        web1.session().unwrap().fire_event("myco/done", &number).await.unwrap();
        assert!(heard(&mut events).await.contains(&format!("web1 fired myco/done: {number}")));
    }
    assert_eq!(answering(&top, ping("web1")).await, ["web1"]);
    drop(site);
}

#[tokio::test(start_paused = true)]
async fn a_return_too_large_to_go_up_is_replaced_by_a_failure() {
    let network = &Network::new();
    let (top, _site, _minions) = tree(network, top(network)).await;
    let fill =
        async |size: u32| returns(&top, Job::new(Target::glob("web*"), "fill").arg(size)).await;
    let both = fill(60_000).await;
    assert!(both.len() == 2 && both.values().all(|text| text.as_str().unwrap().len() == 60_000));
    assert!(fill(200_000).await["web1"].to_string().contains("over `max_message_size`"));
}

#[tokio::test(start_paused = true)]
async fn a_batch_too_large_for_the_master_above_costs_only_what_is_too_large_alone() {
    let network = &Network::new();
    let mut limited = master_config(network, "top", ZeroMq);
    limited.max_message_size = 15_000;
    let (top, site, _minions) = tree(network, over(limited, "site")).await;
    let mut events = top.events();
    heard(&mut events).await;
    report_together(&site, "x".repeat(20_000).into()).await;
    let [event, good, failure] = &heard(&mut events).await[..] else { panic!() };
    assert_eq!([event, good], ["web2 fired myco/done: 1", "web2 returned 1"]);
    assert!(failure.starts_with("web1") && failure.contains("max_message_size"), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn a_job_with_the_syndics_own_master_id_does_not_go_down() {
    let network = &Network::new();
    let (top, mut lower) =
        (top(network).start().await.unwrap(), master_config(network, "site", ZeroMq));
    lower.options.set("master_id", "site");
    let _site = syndic(Master::builder(lower), upper_half(network, "site", "top", ZeroMq)).await;
    let _web1 = web(network, "web1", "site").await;
    assert_eq!(answering(&top, ping("web*").field("master_id", "top")).await, ["web1"]);
    assert!(answering(&top, ping("web*").field("master_id", "site")).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_nests_too_deep_to_go_up_costs_nothing_else_in_its_batch() {
    let network = &Network::new();
    let (top, site, _minions) = tree(network, top(network)).await;
    let deep = (0..126).fold(Value::Nil, |inner, _| vec![inner].into());
    let mut events = top.events();
    heard(&mut events).await;
    report_together(&site, deep).await;
    let [event, failure, good] = &heard(&mut events).await[..] else { panic!() };
    assert_eq!([event, good], ["web2 fired myco/done: 1", "web2 returned 1"]);
    assert!(failure.starts_with("web1") && failure.contains("cannot send its return"), "{failure}");
}

#[tokio::test(start_paused = true)]
async fn a_return_that_the_master_above_cannot_read_or_store_costs_no_other() {
    struct Picky;
    impl crate::master::Service for Picky {
        async fn start(self, setup: &mut crate::master::Setup) -> Result<(), crate::Failure> {
            setup.store_returns(async |it| match it.result.value.as_str() {
                Some("unwanted") => Err("it does not fit".into()),
                _ => Ok(()),
            });
            Ok(())
        }
    }
    let as_salt = async |request: Request<crate::master::Raw>, next: crate::master::Next| {
        match may_break_salt(&request.fields().clone().into()) {
            true => Err("ValueError".into()),
            false => next.run(request).await,
        }
    };
    let network = &Network::new();
    let (top, site, _minions) = tree(network, top(network).service(Picky).layer(as_salt)).await;
    let mut events = top.events();
    heard(&mut events).await;
    // What the store refuses is announced all the same.
    let (unreadable, unwanted) = (Value::Ext(78, b"no date".into()), "unwanted".into());
    for (odd, announced) in [(unreadable, None), (unwanted, Some("web1 returned \"unwanted\""))] {
        for (name, value) in [("web1", odd), ("web2", 1.into())] {
            let result = JobReturn::new(top.new_jid(), value);
            site.master().report_return(id(name), result).await.unwrap();
        }
        let expected = Vec::from_iter(announced.into_iter().chain(["web2 returned 1"]));
        assert_eq!(heard(&mut events).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_comes_while_the_outbox_is_full_is_announced_later() {
    let network = &Network::new();
    let (open, gate) = tokio::sync::watch::channel(true);
    let hold = async move |request: Request<crate::master::Raw>, next: crate::master::Next| {
        gate.clone().wait_for(|is_open| *is_open).await.map(drop)?;
        next.run(request).await
    };
    let top = top(network).layer(hold).start().await.unwrap();
    let mut upper = upper_half(network, "site", "top", ZeroMq);
    upper.outbox_max_messages = 1;
    let _site = syndic(Master::builder(master_config(network, "site", ZeroMq)), upper).await;
    let (_web1, mut events) = (web(network, "web1", "site").await, top.events());
    heard(&mut events).await;

    open.send_replace(false);
    for _ in 0..8 {
        top.publish(Job::new(Target::glob("web*"), "test.ping")).await.unwrap();
        sleep(Duration::from_secs(6)).await;
    }
    open.send_replace(true);
    let mut announced = 0;
    while let Ok(Some(event)) = timeout(Duration::from_mins(1), events.next()).await {
        announced += usize::from(matches!(event, MasterEvent::Delegated(_)));
    }
    assert_eq!(announced, 8);
}

#[tokio::test(start_paused = true)]
async fn uncached_returns_and_jids_of_any_shape_go_up() {
    let network = &Network::new();
    let (top, _site, [web1, _web2]) = tree(network, top(network)).await;
    let mut events = top.events();
    heard(&mut events).await;
    for run in [1, 2] {
        let scheduled = JobReturn::new("nocache".parse().unwrap(), run);
        web1.session().unwrap().call(scheduled).await.unwrap();
    }
    assert_eq!(heard(&mut events).await, ["web1 returned 1", "web1 returned 2"]);
    let slow = Job::new(Target::glob("w*1"), "sleep").arg(60).jid("deploy-7".parse().unwrap());
    assert_eq!(answering(&top, slow).await, ["web1"]);
}

#[tokio::test(start_paused = true)]
async fn a_return_goes_to_the_master_that_sent_the_job_and_an_event_to_both() {
    let network = &Network::new();
    let key = crate::keys::PrivateKey::generate(2048).unwrap();
    let start =
        |host| over(master_config(network, host, ZeroMq), "site").key_pair(key.clone()).start();
    let (first, second) = (start("first").await.unwrap(), start("second").await.unwrap());
    let mut upper = upper_half(network, "site", "first", ZeroMq);
    upper.master.push("second".parse().unwrap());
    let site = syndic(Master::builder(master_config(network, "site", ZeroMq)), upper).await;
    let web1 = web(network, "web1", "site").await;
    sleep(Duration::from_secs(5)).await;

    let mut events = [first.events(), second.events()];
    assert_eq!(answering(&second, ping("web1")).await, ["web1"]);
    web1.session().unwrap().fire_event("myco/done", &7).await.unwrap();
    assert_eq!(heard(&mut events[0]).await, ["web1 fired myco/done: 7"]);
    assert_eq!(heard(&mut events[1]).await.last().unwrap(), "web1 fired myco/done: 7");

    // As after a restart of the syndic, only the return tells whose job it was.
    let mut late = JobReturn::new(second.new_jid(), 8);
    late.fields.insert("master_id", "second");
    site.master().report_return(id("web1"), late).await.unwrap();
    assert!(heard(&mut events[0]).await.is_empty());
    assert_eq!(heard(&mut events[1]).await, ["web1 returned 8"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_named_syndic_reports_and_only_for_its_own_minions() {
    let network = &Network::new();
    let top = top(network).start().await.unwrap();
    let direct = minion(network, "web9", "top", ZeroMq).await;
    let site = minion(network, "site", "top", ZeroMq).await;
    let (jid, names) = (top.new_jid(), ["web1", "web9", "db1"]);
    let returns = SyndicReturn::new(
        &id("site"),
        names.map(|name| (id(name), JobReturn::new(jid.clone(), 1))),
    );
    let event = |tag: &str, data: Map| TaggedData::new(tag, data);
    let of = |name: &str| Map::new().with("id", name);
    let mut batch = FireEvents::default();
    batch.events = Some(vec![
        event(jid.as_str(), Map::new().with("minions", names.to_vec())),
        event("myco/a", of("web1")),
        event("myco/b", of("web9")),
        event("myco/c", of("db1")),
        event("salt/auth", of("web1")),
        event("salt/minion/web9/start", of("web1")),
        event(&format!("salt/job/{jid}/ret/web9"), of("web1").with("return", true)),
    ]);

    let mut events = top.events();
    let (site, direct) = (site.session().unwrap(), direct.session().unwrap());
    direct.call(returns.clone()).await.unwrap_err();
    direct.call(batch.clone()).await.unwrap_err();
    assert_eq!(
        heard(&mut events).await,
        [format!("web9 fired myco/b: {}", Value::from(of("web9")))]
    );

    site.call(batch).await.unwrap();
    site.call(returns.clone()).await.unwrap();
    site.call(returns).await.unwrap();
    let fired = format!("web1 fired myco/a: {}", Value::from(of("web1")));
    assert_eq!(heard(&mut events).await, ["site expects 1", &fired, "web1 returned 1"]);
}

#[tokio::test]
async fn syndics_without_order_masters_keep_a_master_from_starting() {
    let mut config = master_config(&Network::new(), "top", ZeroMq);
    config.options.set("syndics", parse_yaml("{site: {web: 1}}").unwrap());
    assert_eq!(Syndics::from_config(&config).unwrap_err().option(), Some("syndics"));
    config.options.set("syndics", parse_yaml("{site: ['web*', 'db*'], rack: 'r-*'}").unwrap());
    let syndics = Syndics::from_config(&config).unwrap();
    let error = Master::builder(config).service(syndics).start().await.unwrap_err();
    assert!(error.to_string().contains("order_masters"), "{error}");
}

#[test]
fn the_upper_half_is_read_from_both_files() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name, text: &str| std::fs::write(dir.path().join(name), text).unwrap();
    let load = || MinionConfig::load_for_syndic(&dir);
    let master = format!("root_dir: {:?}\nid: site\npki_dir: keys\ntransport: tcp\n", dir.path());
    write("master", &master);
    assert_eq!(load().unwrap_err().option(), Some("syndic_master"));

    write(
        "master",
        &(master
            + "sign_pub_messages: false\npublish_port: 1\nsyndic_master: [a, b]\nsyndic_master_port: 2"),
    );
    let alone = load().unwrap();
    assert_eq!((alone.id.as_str(), alone.master.len(), alone.master_port), ("site", 2, 2));
    assert_eq!((alone.transport, alone.publish_port, alone.sign_pub_messages), (Tcp, None, true));
    assert_eq!(alone.pki_dir.unwrap(), dir.path().join("keys/syndic"));

    let before = std::fs::read_to_string(dir.path().join("master")).unwrap();
    write("master", &before.replace("pki_dir: keys", ""));
    assert_eq!(load().unwrap().pki_dir.unwrap(), dir.path().join("etc/salt/pki/master/syndic"));
    write("master", &before);

    write("minion", "id: other\nmaster: c\nmaster_port: 3");
    let both = load().unwrap();
    assert_eq!((both.id.as_str(), &both.master, both.master_port), ("other", &alone.master, 2));
    assert_eq!(both.transport, ZeroMq);
    assert_eq!(both.pki_dir.unwrap(), dir.path().join("etc/salt/pki/minion"));
    std::fs::create_dir_all(dir.path().join("keys/syndic")).unwrap();
    assert_eq!(load().unwrap().pki_dir.unwrap(), dir.path().join("keys/syndic"));
}
