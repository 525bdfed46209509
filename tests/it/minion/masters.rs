use saltstack_sdk::config::MasterType;

use super::rig::*;
use super::trust::{pinned, signed_master, verifying};

fn for_both(first: MasterAddress, second: &Master) -> MinionConfig {
    let mut config = config(second);
    config.master.insert(0, first);
    config
}

#[tokio::test]
async fn a_job_from_two_masters_runs_once_and_returns_to_its_sender() {
    let (a, b) = (master(Transport::Tcp).await, master(Transport::Tcp).await);
    let mut web = Subject::join(for_both(a.local_addr().into(), &b)).await;
    web.connected().await;
    let jid = run(&b, job("count")).await.jid;
    let sender = web.next(pick!(MinionEvent::Returned { master, .. } => master)).await;
    assert_eq!(sender, b.local_addr().into());
    a.publish(job("count").jid(jid)).await.unwrap();
    assert_eq!(run(&a, job("count")).await.value, 2.into());
    assert_eq!(web.runs(), 2);
}

#[tokio::test]
async fn without_a_signing_key_only_one_of_two_keys_is_trusted() {
    let a = master(Transport::ZeroMq).await;
    let b = Master::builder(master_config(Transport::ZeroMq)).key_pair(key(2));
    let b = b.start().await.unwrap();
    let mut web = Subject::start(for_both(a.local_addr().into(), &b)).await;
    let refused = web.failed_sign_in(SignInErrorKind::Untrusted).await;
    let trusted = within("a master", web.minion.connected()).await.unwrap();
    assert_ne!(refused.master(), trusted.master());
}

#[tokio::test]
async fn under_a_signing_key_each_master_has_its_own_and_the_pin_stays() {
    let [dir_a, dir_b, ours] = [(); 3].map(|()| scratch());
    let a = signed_master(dir_a.path(), 0, false).await;
    let b = signed_master(dir_b.path(), 2, true).await;
    let mut web = Subject::join(verifying(for_both(a.local_addr().into(), &b), ours.path())).await;
    web.connected().await;
    let pin = pinned(ours.path());
    for master in [&a, &b, &a, &b] {
        assert!(run(master, job("saltutil.refresh_pillar")).await.is_success());
    }
    assert_eq!(web.sign_ins(), 0);
    for master in [&a, &b] {
        master.rotate_session_keys().await.unwrap();
        assert_answers(master).await;
        assert_eq!(pinned(ours.path()), pin);
    }
}

#[tokio::test]
async fn a_master_that_is_down_or_black_holed_delays_no_other() {
    for transport in TRANSPORTS {
        let (a, b) = (master(transport).await, master(transport).await);
        let relay = Relay::start(a.local_addr().port()).await;
        relay.black_hole();
        let mut config = for_both(loopback(relay.port()), &b);
        config.master.insert(0, loopback(testkit::free_port()));
        // Whatever waits for the first two waits for good.
        (config.auth_timeout, config.request_channel_timeout) = (NEVER, NEVER);
        let mut web = Subject::join(config).await;
        assert_answers(&b).await;

        relay.restore();
        relay.cut();
        web.connected().await;
        relay.black_hole();
        for _ in 0..10 {
            a.publish(job("count")).await.unwrap();
        }
        web.has_run(10).await;
        assert_answers(&b).await;
    }
}

#[tokio::test]
async fn failover_leaves_a_silent_master_and_fails_back() {
    for transport in TRANSPORTS {
        let (a, b) = (master(transport).await, master(transport).await);
        let relay = Relay::start(a.local_addr().port()).await;
        let (first, second) = (loopback(relay.port()), MasterAddress::from(b.local_addr()));
        let mut config = for_both(first.clone(), &b);
        (config.master_type, config.master_failback) = (MasterType::Failover, true);
        config.master_alive_interval = Some(SOON * 5);
        config.auth_timeout = Duration::from_secs(1);
        relay.black_hole();
        let mut web = Subject::start(config).await;
        assert_eq!(web.connected().await, second);

        relay.restore();
        assert_has(web.disconnected().await, "the first master is back");
        assert_eq!(web.connected().await, first);
        assert_answers(&a).await;

        relay.black_hole();
        assert_has(web.disconnected().await, "master_alive_interval");
        assert_eq!(web.connected().await, second);
        assert_answers(&b).await;
    }
}

#[tokio::test]
async fn failing_over_to_a_pillar_with_errors_lifts_no_blackout() {
    let serving = async |pillar: Map| {
        let builder = master_builder(master_config(Transport::ZeroMq));
        builder.pillar(async move |_| Ok(pillar)).start().await.unwrap()
    };
    let a = serving(Map::new().with("minion_blackout", true)).await;
    let b = serving(Map::new().with("_errors", vec!["a typo"])).await;
    let mut config = for_both(a.local_addr().into(), &b);
    config.master_type = MasterType::Failover;
    let mut web = Subject::join(config).await;
    a.shutdown(SOON).await;
    assert_eq!(web.connected().await, b.local_addr().into());
    assert_has(failure(&b, job("count")).await, "blackout");
}

#[tokio::test]
async fn random_master_spreads_minions_over_the_masters() {
    let (a, b) = (master(Transport::Tcp).await, master(Transport::Tcp).await);
    let mut config = for_both(a.local_addr().into(), &b);
    (config.master_type, config.random_master) = (MasterType::Failover, true);
    let mut chosen = std::collections::HashSet::new();
    eventually("each master to be chosen", async || {
        chosen.insert(Subject::start(config.clone()).await.connected().await);
        chosen.len() == 2
    })
    .await;
}
