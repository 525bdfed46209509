use std::net::Ipv4Addr;
use std::time::Duration;

use salt_crypto::Credentials;
use saltstack_sdk::commands::JobReturn;
use saltstack_sdk::config::TransportOpts;
use saltstack_sdk::master::{
    MasterEvent, Outcome, Outcomes, Presence, PublishError, Service, Setup, Silence,
};
use saltstack_sdk::{Failure, Job, Map, Target, Transport};
use testkit::json;
use testkit::{eventually, within};

use super::peer::*;
use crate::stored::Stored;

async fn all(mut outcomes: Outcomes) -> Vec<String> {
    let mut lines = Vec::new();
    while let Some(outcome) = within("an outcome", outcomes.next()).await {
        lines.push(match outcome {
            Outcome::Returned(r) => format!("{}: {}", r.minion, r.result.value),
            Outcome::NoAnswer { minion, reason: Silence::Unresponsive(_) } => {
                format!("{minion}: Unresponsive")
            }
            Outcome::NoAnswer { minion, reason } => format!("{minion}: {reason:?}"),
        });
    }
    lines.sort();
    lines
}

#[tokio::test]
async fn one_master_serves_two_transports_at_once() {
    let mut config = config(Transport::ZeroMq);
    config.transport_opts =
        vec![TransportOpts::new(Transport::Tcp, Ipv4Addr::LOCALHOST.into(), 0, 0)];
    let master = builder(config).start().await.unwrap();
    let mut minions = Vec::new();
    for ports in master.ports() {
        let credentials = Credentials::new(ports.transport.to_string().parse().unwrap(), key(1));
        let peer = Peer::sign_in(*ports, &credentials.unwrap()).await.unwrap();
        minions.push((peer.subscribe(&master).await, peer));
    }
    let job = Job::new(Target::glob("*"), "cmd.run").arg("uptime").kwarg("cwd", "/");
    let outcomes = master.publish(job).await.unwrap();
    for (jobs, peer) in &mut minions {
        let job = peer.open(&jobs.next().await).unwrap();
        peer.answer(&job.jid, job.calls.arg()).await;
    }
    let echoed = |id| format!(r#"{id}: ["uptime", {{"cwd": "/", "__kwarg__": true}}]"#);
    assert_eq!(all(outcomes).await, [echoed("tcp"), echoed("zeromq")]);
}

#[tokio::test]
async fn a_silent_minion_is_waited_for_while_it_works_and_otherwise_explained() {
    let mut config = config(Transport::Tcp);
    config.timeout = Duration::ZERO;
    let gather = config.gather_job_timeout;
    let master = builder(config).start().await.unwrap();
    let [busy, idle] = [Peer::join(&master, "busy").await, Peer::join(&master, "idle").await];
    Peer::join(&master, "down").await;
    let mut jobs = busy.subscribe(&master).await;

    let job = Job::new(Target::list(["busy", "idle", "down", "unknown"]), "test.sleep");
    let outcomes = tokio::spawn(all(master.publish(job).await.unwrap()));
    let job = busy.open(&jobs.next().await).unwrap();
    let probe = busy.open(&jobs.next().await).unwrap();
    assert_eq!(
        (probe.calls.fun(), probe.calls.arg()),
        ("saltutil.find_job".into(), vec![&job.jid].into())
    );
    busy.answer(&probe.jid, Map::new().with("jid", &job.jid)).await;
    idle.answer(&probe.jid, Map::new()).await;

    tokio::time::pause();
    tokio::time::advance(gather).await;
    tokio::time::resume();
    assert_eq!(busy.open(&jobs.next().await).unwrap().target, Target::list(["busy"]));
    busy.answer(&job.jid, true).await;
    let expected = ["busy: true", "down: Unresponsive", "idle: NotRunning", "unknown: NotAccepted"];
    assert_eq!(outcomes.await.unwrap(), expected);
}

#[tokio::test]
async fn outcomes_end_at_the_deadline_and_when_the_master_stops() {
    let master = master(Transport::ZeroMq).await;
    Peer::join(&master, "down").await;
    let job = Job::new(Target::glob("*"), "test.ping").timeout(Duration::MAX);
    let hurried = master.publish(job.clone().deadline(Duration::ZERO)).await.unwrap();
    assert_eq!(all(hurried).await, ["down: Deadline"]);
    let patient = master.publish(job).await.unwrap();
    drop(master);
    assert_eq!(all(patient).await, ["down: MasterStopped"]);
}

#[tokio::test]
async fn a_job_that_cannot_go_out_says_why() {
    let mut config = config(Transport::Tcp);
    config.max_message_size = 10_000;
    let master = builder(config).start().await.unwrap();
    Peer::join(&master, "web1").await;
    let fail = async |target, size| {
        master.publish(Job::new(target, "test.echo").arg("x".repeat(size))).await.unwrap_err()
    };
    assert!(matches!(fail(Target::glob("db*"), 0).await, PublishError::NoMatch));
    assert!(matches!(fail(Target::nodegroup("none"), 0).await, PublishError::Target(_)));
    assert!(matches!(fail(Target::glob("*"), 10_000).await, PublishError::Unsendable(_)));
    master.shutdown(Duration::ZERO).await;
    assert!(matches!(fail(Target::glob("*"), 0).await, PublishError::MasterStopped));
}

#[tokio::test]
async fn grain_targets_are_predicted_from_the_last_pillar_request() {
    let master = master(Transport::ZeroMq).await;
    for (id, role) in [("web1", "web"), ("db1", "db")] {
        Peer::join(&master, id).await.pillar(Map::new().with("role", role)).await;
    }
    Peer::join(&master, "new").await;
    for (target, expected) in [
        (Target::grain("role:web"), json!([["web1"], [], []])),
        (Target::compound("not G@role:web"), json!([["db1"], ["new"], []])),
        (Target::compound("L@db1,ghost and not L@gone"), json!([["db1"], [], ["ghost"]])),
    ] {
        let selection = master.select(&target).await.unwrap();
        assert_eq!(json!([selection.matched, selection.uncertain, selection.missing]), expected);
    }
}

#[tokio::test]
async fn a_minion_that_never_fetched_its_pillar_is_not_waited_for_but_its_return_counts() {
    let master = master(Transport::Tcp).await;
    let (web1, new) = (Peer::join(&master, "web1").await, Peer::join(&master, "new").await);
    web1.pillar(Map::new().with("role", "web")).await;
    Peer::join(&master, "absent").await;
    let mut jobs = new.subscribe(&master).await;
    let job = Job::new(Target::grain("role:web"), "test.ping");
    let mut outcomes = master.publish(job).await.unwrap();
    new.answer(&new.open(&jobs.next().await).unwrap().jid, true).await;
    web1.answer(outcomes.jid(), true).await;
    let mut ids = Vec::new();
    while let Some(outcome) = testkit::within("an outcome", outcomes.next()).await {
        ids.push(outcome.minion().clone());
    }
    assert_eq!(ids, ["new", "web1"]);
}

#[tokio::test]
async fn a_master_that_keeps_no_grains_expects_the_minions_from_before_its_restart() {
    let dir = testkit::MasterDir::new(testkit::Transport::Tcp);
    dir.write("pki/minions/old", key(1).public_key().to_pem());
    let config = saltstack_sdk::config::MasterConfig::load(dir.path()).unwrap();
    let master = builder(config).start().await.unwrap();
    Peer::join(&master, "new").await;
    assert_eq!(master.select(&Target::grain("role:web")).await.unwrap().uncertain, ["old"]);
}

#[tokio::test]
async fn on_tcp_a_job_reaches_no_minion_that_its_id_rules_out() {
    for has_syndics in [false, true] {
        let mut config = config(Transport::Tcp);
        config.nodegroups = config.nodegroups.with("databases", "L@db1,db2");
        config.order_masters = has_syndics;
        let syndics = saltstack_sdk::services::Syndics::new();
        let syndics =
            if has_syndics { syndics.allow("site".parse().unwrap(), "*") } else { syndics };
        let master = builder(config).service(syndics).start().await.unwrap();
        let mut links = Vec::new();
        for id in ["db1", "web1", "site"] {
            let peer = Peer::join(&master, id).await;
            peer.pillar(Map::new().with("role", "any")).await;
            links.push((peer.subscribe(&master).await, peer));
        }
        let private = [
            Target::compound("L@db1"),
            Target::nodegroup("databases"),
            Target::compound("not web* and not site"),
            Target::compound("db* and G@role:any"),
            Target::glob("db*"),
        ];
        for target in private.iter().cloned() {
            master.publish(Job::new(target, "private")).await.unwrap();
        }
        master.publish(Job::new(Target::compound("db1 or G@role:new"), "last")).await.unwrap();
        let mut counts = Vec::new();
        for (jobs, peer) in &mut links {
            let mut count = 0;
            while peer.open(&jobs.next().await).unwrap().calls.fun() != "last".into() {
                count += 1;
            }
            counts.push(count);
        }
        assert_eq!(counts, [private.len(), 0, if has_syndics { private.len() } else { 0 }]);
    }
}

#[tokio::test]
async fn a_job_names_its_master_unless_it_names_one_above() {
    let mut config = config(Transport::Tcp);
    config.options.set("master_id", "north");
    let master = builder(config).start().await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    let (mut jobs, ping) =
        (web1.subscribe(&master).await, Job::new(Target::glob("*"), "test.ping"));
    for (job, expected) in [(ping.clone(), "north"), (ping.field("master_id", "top"), "top")] {
        master.publish(job).await.unwrap();
        let sent = web1.open(&jobs.next().await).unwrap();
        assert_eq!(sent.fields.get("master_id"), Some(&expected.into()));
    }
}

#[tokio::test]
async fn with_ping_on_rotate_minions_get_a_job_under_each_new_key() {
    let mut config = config(Transport::Tcp);
    config.options.set("ping_on_rotate", true);
    let master = builder(config).start().await.unwrap();
    let mut web1 = Peer::join(&master, "web1").await;
    let mut jobs = web1.subscribe(&master).await;
    master.rotate_session_keys().await.unwrap();
    let sealed = jobs.next().await;
    web1.sign_in_again().await;
    assert_eq!(web1.open(&sealed).unwrap().calls.fun(), "test.ping".into());
}

#[tokio::test]
async fn a_return_is_acknowledged_once_stored_and_counted_once() {
    let stored = Stored::default();
    let master = builder(config(Transport::Tcp)).service(stored.clone()).start().await.unwrap();
    let (web1, mut events) = (Peer::join(&master, "web1").await, master.events());
    let jid = master.new_jid();
    stored.set_full(true);
    let repeat_and_repair = async {
        eventually("the store to fail", async || stored.has_refused(&jid)).await;
        stored.set_full(false);
        web1.answer(&jid, "again").await;
    };
    let first = async {
        web1.answer(&jid, "stored").await;
        assert_eq!(stored.of_kind("return").len(), 1);
    };
    tokio::join!(first, repeat_and_repair);
    let log = testkit::Log::capture();
    web1.answer(&jid, "and again").await;
    let returns = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Returned(returned) => Some(returned.result.value.clone()),
        _ => None,
    });
    assert_eq!(returns.collect::<Vec<_>>(), ["stored".into()]);
    assert_eq!(stored.of_kind("return"), [jid]);
    assert!(!log.has("WARN"));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_hangs_is_cut_off_and_listeners_get_the_return() {
    struct Hung;
    impl Service for Hung {
        async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
            setup.store_returns(|_| std::future::pending());
            Ok(())
        }
    }
    let master = builder(config(Transport::Tcp)).service(Hung).start().await.unwrap();
    let (mut events, result) = (master.events(), JobReturn::new(master.new_jid(), true));
    let report = || master.report_return("web1".parse().unwrap(), result.clone());
    let (first, repeat) = tokio::join!(report(), report());
    assert!(first.is_err() && repeat.is_err());
    assert!(matches!(drain(&mut events)[..], [MasterEvent::Returned(_)]));
}

#[tokio::test]
async fn a_subscriber_that_is_behind_does_not_make_a_minion_look_silent() {
    let master = master(Transport::Tcp).await;
    let (web1, behind) = (Peer::join(&master, "web1").await, master.subscribe());
    let large = JobReturn::new(master.new_jid(), "x".repeat(17 << 20));
    master.report_return("web2".parse().unwrap(), large).await.unwrap();

    let log = testkit::Log::capture();
    let mut outcomes = master.publish(Job::new(Target::glob("*"), "test.ping")).await.unwrap();
    let jid = outcomes.jid().clone();
    let mut acknowledged = std::pin::pin!(web1.answer(&jid, true));
    tokio::select! {
        () = &mut acknowledged => panic!("the subscriber was not waited for"),
        outcome = outcomes.next() => assert!(matches!(outcome, Some(Outcome::Returned(_)))),
    }
    assert!(!log.has("a subscriber has read no event"));
    drop(behind);
    acknowledged.await;
}

#[tokio::test]
async fn presence_follows_requests_and_identified_links() {
    let master = master(Transport::Tcp).await;
    let (web1, mut events) = (Peer::join(&master, "web1").await, master.events());
    let id = "web1".parse().unwrap();
    web1.call(event("a")).await.unwrap();
    drop(web1.subscribe(&master).await);
    eventually("the link to end", async || master.presence(&id) != Presence::Connected).await;
    let mut change = async || {
        next(&mut events, |event| match event {
            MasterEvent::PresenceChanged { presence, .. } => Some(presence),
            _ => None,
        })
        .await
    };
    let changes = [change().await, change().await, change().await];
    assert!(matches!(changes, [Presence::LastSeen(_), Presence::Connected, Presence::LastSeen(_)]));
}

#[tokio::test]
async fn a_long_list_goes_in_parts_where_publishes_are_addressed() {
    use saltstack_sdk::keys::{KeyRecord, KeyState};
    for (transport, longest) in [(Transport::Tcp, 256), (Transport::ZeroMq, 600)] {
        let master = master(transport).await;
        let ids: Vec<_> = (0..600).map(|number| format!("web{number:03}")).collect();
        for id in &ids {
            let record = KeyRecord::new(
                id.parse().unwrap(),
                KeyState::Accepted,
                key(1).public_key().clone(),
            );
            master.keys().put(record).await.unwrap();
        }
        for id in ["web000", "web256", "web599"] {
            let peer = Peer::join(&master, id).await;
            let mut jobs = peer.subscribe(&master).await;
            let outcomes = master.publish(Job::new(Target::list(&ids), "test.ping")).await.unwrap();
            let job = peer.open(&jobs.next().await).unwrap();
            let listed = job.target.listed().unwrap();
            assert!(listed.len() <= longest && listed.contains(&id.into()), "{id}");
            assert_eq!((&job.jid, outcomes.selection().matched.len()), (outcomes.jid(), 600));
        }
    }
}

#[tokio::test]
async fn grains_that_are_too_large_to_keep_do_not_leave_the_old_ones_in_force() {
    let master = master(Transport::Tcp).await;
    let web1 = Peer::join(&master, "web1").await;
    web1.pillar(Map::new().with("role", "old")).await;
    web1.pillar(Map::new().with("role", "new").with("packages", "x".repeat(1 << 20))).await;
    for role in ["role:old", "role:new"] {
        let selection = master.select(&Target::grain(role)).await.unwrap();
        assert_eq!(json!([selection.matched, selection.uncertain]), json!([[], ["web1"]]));
    }
}

#[tokio::test]
async fn on_zeromq_a_minion_is_present_while_its_address_has_a_publish_link() {
    let master = master(Transport::ZeroMq).await;
    let web1 = Peer::join(&master, "web1").await;
    web1.call(event("a")).await.unwrap();
    Peer::join(&master, "never-heard").await;
    assert!(master.present_minions().await.is_empty());
    let link = web1.subscribe(&master).await;
    assert_eq!(master.present_minions().await, ["web1"]);
    drop(link);
    eventually("it to be lost", async || master.present_minions().await.is_empty()).await;
}
