//! No return that a cluster has acknowledged is lost, and none is stored twice.

use std::collections::HashSet;
use std::ops::Range;

use async_nats::jetstream;
use futures_util::StreamExt;
use futures_util::future::join_all;
use saltstack_sdk::Jid;
use saltstack_sdk::master::Readiness;
use testkit::Direction::{Down, Up};
use testkit::{Relay, json};

use super::*;
use crate::master::peer::Peer;
use crate::stored::Stored;

const LOG: &str = "salt_test_log";
const LARGE: usize = 100_000;

async fn storing(config: MasterConfig, stored: &Stored) -> Master {
    peer::builder(config).service(stored.clone()).start().await.unwrap()
}

fn with_default_timeout(config: MasterConfig) -> MasterConfig {
    let default = ClusterConfig::new("test", [""], SECRET.parse().unwrap()).timeout;
    with(config, |cluster| cluster.timeout = default)
}

fn jid(number: usize) -> Jid {
    format!("20260101000000{number:06}").parse().unwrap()
}

/// Sends a return for each number, all at once, and waits until all are acknowledged.
async fn burst(master: &Master, numbers: Range<usize>, value: impl Into<Value>) {
    let (value, mut peers) = (value.into(), Vec::new());
    for number in 0..numbers.len().div_ceil(100) {
        peers.push(Peer::join(master, &format!("m{number}")).await);
    }
    let send = |(number, peer): (usize, &Peer)| {
        let (peer, value) = (peer.clone(), value.clone());
        tokio::spawn(async move { peer.answer(&jid(number), value).await })
    };
    join_all(numbers.zip(peers.iter().cycle()).map(send))
        .await
        .into_iter()
        .for_each(Result::unwrap);
}

async fn staying_ready<T>(master: &Master, work: impl Future<Output = T>) -> T {
    let mut checks = tokio::time::interval(Duration::from_millis(25));
    tokio::pin!(work);
    loop {
        tokio::select! {
            outcome = &mut work => return outcome,
            _ = checks.tick() => assert_eq!(master.readiness(), Readiness::Ready),
        }
    }
}

async fn has_all(stored: &Stored, count: usize) {
    let has_all = async || HashSet::<Jid>::from_iter(stored.of_kind("return")).len() == count;
    eventually("every return to be stored", has_all).await;
}

async fn context(nats: &Nats) -> jetstream::Context {
    jetstream::new(async_nats::connect(nats.url()).await.unwrap())
}

async fn log_info(nats: &Nats) -> jetstream::stream::Info {
    context(nats).await.get_stream(LOG).await.unwrap().cached_info().clone()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_burst_over_a_slow_link_is_stored_once_and_holds_up_no_job_or_key() {
    let (nats, stored, count) = (Nats::start("").await, Stored::default(), 1000);
    let relay = Relay::start(nats.port()).await;
    for direction in [Up, Down] {
        relay.throttle(direction, 100_000_000 / 8);
    }
    let master = storing(with_default_timeout(config(relay.port())), &stored).await;
    let meanwhile = async {
        eventually("the burst to begin", async || stored.of_kind("return").len() > 20).await;
        master.keys().put(record("web1", KeyState::Accepted)).await.unwrap();
        master.publish(echo("web1", 1)).await.unwrap();
        assert!(stored.of_kind("return").len() < count, "they waited for the whole burst");
    };
    let work = async { tokio::join!(burst(&master, 0..count, "x".repeat(LARGE)), meanwhile) };
    staying_ready(&master, work).await;

    assert_eq!(stored.of_kind("return").len(), count);
    assert!(log_info(&nats).await.state.bytes < (count * LARGE) as u64 * 101 / 100);
    for direction in [Up, Down] {
        assert!(relay.take_recorded(direction).len() < count * LARGE * 5 / 4, "{direction:?}");
    }
    assert_eq!(relay.accepted(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_burst_of_pings_is_stored_once_by_a_nats_that_syncs_every_message() {
    let (nats, stored) = (Nats::start_with("sync_interval: always", "").await, Stored::default());
    let master = storing(with_default_timeout(config(nats.port())), &stored).await;
    staying_ready(&master, burst(&master, 0..3000, true)).await;
    assert_eq!(stored.of_kind("return").len(), 3000);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn nats_drops_the_copy_of_a_return_whose_confirmation_was_lost() {
    let (nats, stored) = (Nats::start("").await, Stored::default());
    let relay = Relay::start(nats.port()).await;
    let master = storing(config(relay.port()), &stored).await;
    let (web1, jid) = (Peer::join(&master, "web1").await, jid(0));
    let copies_stored = async || log_info(&nats).await.state.bytes / LARGE as u64;
    relay.hold(Down);
    let lose_confirmation = async {
        eventually("the first copy", async || copies_stored().await > 0).await;
        relay.cut();
        relay.release(Down);
    };
    tokio::join!(web1.answer(&jid, "x".repeat(LARGE)), lose_confirmation);
    assert!(relay.recorded(Up).len() > 2 * LARGE, "it was not resent");
    assert_eq!((copies_stored().await, stored.of_kind("return")), (1, vec![jid]));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_widens_the_duplicate_window_and_keeps_the_other_settings() {
    let nats = Nats::start("").await;
    let _founder = member(config(nats.port())).await;
    let mut settings = log_info(&nats).await.config;
    assert_eq!(settings.duplicate_window, Duration::from_mins(6));

    // Earlier releases left the window at NATS's default.
    (settings.duplicate_window, settings.max_bytes) = (Duration::from_mins(2), 5 << 30);
    context(&nats).await.update_stream(&settings).await.unwrap();
    for (outage_limit, window) in [(10, 11), (5, 11), (600, 60)] {
        let limit = Duration::from_mins(outage_limit);
        member(with(config(nats.port()), |cluster| cluster.outage_limit = limit)).await;
        settings.duplicate_window = Duration::from_mins(window);
        assert_eq!(log_info(&nats).await.config, settings);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_serves_although_nats_limits_the_duplicate_window() {
    let nats = Nats::start_with("limits { duplicate_window: 60s }", "").await;
    let (log, master) = (Log::capture(), member(config(nats.port())).await);
    assert!(log.has("NATS may store a return twice"));
    burst(&master, 0..1, true).await;
}

/// NATS places a consumer on any replica, which a test cannot steer. So the requests for consumers
/// pass through here, and the first few get one that sees nothing, as on a replica that lags.
#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_that_reads_from_a_lagging_replica_goes_on_to_the_leaders_last_record() {
    let create = format!("$JS.API.CONSUMER.CREATE.{LOG}");
    let nats = Nats::start(&format!("mappings {{ {create:?}: placement }}")).await;
    let client = async_nats::connect(nats.url()).await.unwrap();
    let mut requests = client.subscribe("placement").await.unwrap();
    client.flush().await.unwrap();
    let lagging = std::cell::Cell::new(0);
    let place_consumers = async {
        for number in 0.. {
            let request = requests.next().await.unwrap();
            let mut body: testkit::Value = serde_json::from_slice(&request.payload).unwrap();
            body["config"]["name"] = json!(format!("c{number}"));
            if lagging.get() > 0 {
                lagging.set(lagging.get() - 1);
                body["config"]["filter_subject"] = json!("salt.test.log.nothing");
            }
            let (subject, reply) = (format!("{create}.c{number}"), request.reply.unwrap());
            client.publish_with_reply(subject, reply, body.to_string().into()).await.unwrap();
        }
    };
    let restart = async {
        let (folder, stored) = (scratch(), Stored::default());
        let settings = in_folder(config(nats.port()), folder.path());
        let other = member(config(nats.port())).await;
        storing(settings.clone(), &stored).await.shutdown(DEADLINE).await;
        burst(&other, 0..50, true).await;
        lagging.set(3);
        let _restarted = storing(settings, &stored).await;
        has_all(&stored, 50).await;
        assert_eq!(lagging.get(), 0);
    };
    tokio::select! {
        () = place_consumers => unreachable!(),
        () = restart => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn a_burst_outlasts_the_nats_leader_and_a_member_restarts_while_that_catches_up() {
    let (mut nats, folder, count) = (Nats::cluster().await, scratch(), 300);
    let servers = nats.each_ref().map(Nats::url);
    let settings = with(config(0), |c| (c.servers, c.replicas) = (servers.into(), 3));
    let [on_busy, on_restarted] = [(); 2].map(|()| Stored::default());
    let busy = storing(settings.clone(), &on_busy).await;
    let settings = in_folder(settings, folder.path());
    storing(settings.clone(), &on_restarted).await.shutdown(DEADLINE).await;
    let leads = join_all(nats.iter().map(|server| server.leads(LOG))).await;
    let leader = &mut nats[leads.iter().position(|leads| *leads).unwrap()];

    let kill_leader = async {
        eventually("the burst to begin", async || !on_busy.of_kind("return").is_empty()).await;
        leader.process().kill().await;
    };
    tokio::join!(burst(&busy, 0..count, "x".repeat(LARGE)), kill_leader);
    assert_eq!(on_busy.of_kind("return").len(), count);

    leader.restart().await;
    let _restarted = storing(settings, &on_restarted).await;
    has_all(&on_restarted, count).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_member_whose_disk_was_full_stores_the_return_later_and_also_after_a_restart() {
    let (nats, folder, stored) = (Nats::start("").await, scratch(), Stored::default());
    let settings = in_folder(config(nats.port()), folder.path());
    let (other, full) =
        (member(config(nats.port())).await, storing(settings.clone(), &stored).await);
    let (web1, mut events) = (Peer::join(&other, "web1").await, full.events());
    let acknowledge_while_full = async |number| {
        stored.set_full(true);
        web1.answer(&jid(number), true).await;
        eventually("the store to fail", async || stored.has_refused(&jid(number))).await;
    };

    acknowledge_while_full(0).await;
    next(&mut events, |event| matches!(event, MasterEvent::Returned(_)).then_some(())).await;
    stored.set_full(false);
    has_all(&stored, 1).await;
    assert!(!drain(&mut events).iter().any(|event| matches!(event, MasterEvent::Returned(_))));

    // A change of keys makes the member write its checkpoint, which must not pass the return.
    acknowledge_while_full(1).await;
    let checkpoint = || std::fs::read(folder.path().join("nats_cluster")).unwrap();
    let before = checkpoint();
    other.keys().put(record("web2", KeyState::Accepted)).await.unwrap();
    eventually("a new checkpoint", async || checkpoint() != before).await;
    full.shutdown(Duration::ZERO).await;
    drop(full);
    stored.set_full(false);
    let _restarted = storing(settings, &stored).await;
    has_all(&stored, 2).await;
}
