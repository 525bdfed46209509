//! Device hosts on the in-memory network, under a paused clock.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use salt_proto::commands::PillarRequest;
use salt_transport::memory::Network;
use tokio::time::{sleep, timeout};

use super::{AddDeviceError, DeviceHost};
use crate::Transport::{Tcp, ZeroMq};
use crate::master::MasterBuilder;
use crate::minion::{Context, MinionEvent, SignInErrorKind};
use crate::proxy::rig::{LONG, answering, connected, master_config, minion_config, ping, returns};
use crate::{Job, Map, Master, Minion, MinionId, Request, Target, Transport, Value};

fn master(network: &Network, transport: Transport) -> MasterBuilder {
    let mut config = master_config(network, "master", transport);
    config.zmq_filtering = true;
    let pillar =
        async |request: Request<PillarRequest>| Ok(Map::new().with("for", request.minion()));
    Master::builder(config).pillar(pillar)
}

fn host(network: &Network, transport: Transport) -> DeviceHost {
    DeviceHost::new(minion_config(network, "host", "master", transport))
}

fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

async fn add(host: &DeviceHost, name: &str) -> Minion {
    let added = host.add(id(name), |device| {
        let whose = async |job: Context, ()| Ok(job.pillar().get("for").cloned());
        device.grains(Map::new().with("label", name)).function(format!("{name}.whose"), whose)
    });
    connected(added.await.unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn devices_are_separate_minions_on_shared_links_that_heal() {
    for (transport, publish_links) in [(ZeroMq, 1), (Tcp, 3)] {
        let network = &Network::new();
        let key = crate::keys::PrivateKey::generate(2048).unwrap();
        let first = master(network, transport).key_pair(key.clone()).start().await.unwrap();
        let host = host(network, transport);
        for name in ["a", "b", "c"] {
            add(&host, name).await;
        }
        assert_eq!(network.links(), publish_links + 1, "{transport}");
        let pem = |name| first.keys().get(name).unwrap().to_pem();
        assert!(pem("a") != pem("b") && pem("b") != pem("c"));
        assert_eq!(answering(&first, Job::new(Target::grain("label:b"), "test.ping")).await, ["b"]);
        let whose = returns(&first, Job::new(Target::list(["a", "c"]), "c.whose")).await;
        assert_eq!(whose["c"].as_str(), Some("c"));
        assert_eq!(whose["a"].as_str(), Some("'c.whose' is not available."));

        drop(first);
        sleep(Duration::from_mins(1)).await;
        assert!(host.devices().iter().all(|device| device.session().is_none()));
        let second = master(network, transport).key_pair(key).start().await.unwrap();
        sleep(Duration::from_mins(2)).await;
        assert_eq!(answering(&second, ping("*")).await, ["a", "b", "c"]);
        assert_eq!(network.links(), publish_links + if transport == Tcp { 1 } else { 3 });

        drop(host);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(network.links(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn devices_come_and_go_while_the_others_serve() {
    let network = &Network::new();
    let (master, host) = (master(network, ZeroMq).start().await.unwrap(), host(network, ZeroMq));
    // The device that opened the links is the one to leave.
    add(&host, "a").await;
    add(&host, "b").await;
    assert!(matches!(host.add(id("b"), |it| it).await, Err(AddDeviceError::Duplicate(_))));
    assert!(host.remove(&id("a"), LONG).await && !host.remove(&id("a"), LONG).await);
    assert!(host.add(id("c"), |it| it).now_or_never().is_none() && host.get(&id("c")).is_none());
    add(&host, "c").await;
    assert_eq!(answering(&master, ping("*")).await, ["b", "c"]);

    // This rotates the publish key too.
    master.keys().reject(&id("b")).await.unwrap();
    assert_eq!(answering(&master, ping("*")).await, ["c"]);

    let (late, ()) = tokio::join!(host.add(id("d"), |it| it), host.shutdown(LONG));
    assert!(matches!(late, Err(AddDeviceError::Stopped)) && host.devices().is_empty());
    assert!(answering(&master, ping("*")).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_device_that_hangs_panics_or_hogs_the_links_disturbs_no_other() {
    let network = &Network::new();
    let never = async |_: Request<crate::master::Raw>| pending().await;
    let master = master(network, ZeroMq).fallback(never).start().await.unwrap();
    let host = host(network, ZeroMq);
    let bad = host.add(id("bad"), |device| {
        device
            .function("hang", async |_: Context, ()| pending::<Result<(), _>>().await)
            .function("panic", async |_: Context, ()| -> Result<(), _> { panic!("on fire") })
    });
    let bad = connected(bad.await.unwrap()).await;
    add(&host, "good").await;
    let fire = returns(&master, Job::new(Target::glob("bad"), "panic")).await;
    assert!(fire["bad"].to_string().contains("on fire"));
    master.publish(Job::new(Target::glob("bad"), "hang")).await.unwrap();
    for session in std::iter::repeat_n(bad.session().unwrap(), 100) {
        tokio::spawn(async move { session.call_raw("slow", Map::new()).await });
    }
    sleep(Duration::from_secs(1)).await;
    let prompt = ping("good").deadline(Duration::from_millis(10));
    assert_eq!(returns(&master, prompt).await["good"], Value::Bool(true));
    assert!(
        timeout(Duration::from_secs(2), host.remove(bad.id(), Duration::from_secs(1)))
            .await
            .unwrap()
    );
}

#[tokio::test(start_paused = true)]
async fn keys_last_and_a_new_device_trusts_only_the_master_that_the_others_know() {
    let (network, folder) = (&Network::new(), tempfile::tempdir().unwrap());
    let mut config = minion_config(network, "host", "master", ZeroMq);
    config.pki_dir = Some(folder.path().into());
    let (real, host) = (master(network, ZeroMq).start().await.unwrap(), DeviceHost::new(config));
    add(&host, "a").await;
    host.remove(&id("a"), LONG).await;
    add(&host, "a").await;
    assert!(folder.path().join("devices/a/minion.pem").exists());

    drop(real);
    sleep(Duration::from_secs(1)).await;
    let _impostor = master(network, ZeroMq).start().await.unwrap();
    let mut events = host.add(id("b"), |it| it).await.unwrap().events();
    let MinionEvent::SignInFailed(error) = events.next().await.unwrap() else { panic!("let in") };
    assert_eq!(error.kind(), SignInErrorKind::Untrusted);
}

#[tokio::test(start_paused = true)]
async fn a_device_signs_in_again_ahead_of_its_own_slow_requests() {
    let network = &Network::new();
    let never = async |_: Request<crate::master::Raw>| pending().await;
    let master = master(network, ZeroMq).fallback(never).start().await.unwrap();
    let host = host(network, ZeroMq);
    let busy = add(&host, "busy").await;
    for session in std::iter::repeat_n(busy.session().unwrap(), 100) {
        tokio::spawn(async move { session.call_raw("slow", Map::new()).await });
    }
    sleep(Duration::from_secs(1)).await;
    let mut events = busy.events();
    master.rotate_session_keys().await.unwrap();
    master.publish(ping("busy")).await.unwrap();
    let event = timeout(Duration::from_secs(20), events.next()).await.unwrap();
    assert!(matches!(event, Some(MinionEvent::SignedIn { .. })), "{event:?}");
}

#[tokio::test(start_paused = true)]
async fn random_startup_delay_spreads_the_first_sign_ins() {
    let network = &Network::new();
    let _master = Master::builder(master_config(network, "salt", Tcp)).start().await.unwrap();
    let mut config = minion_config(network, "host", "salt", Tcp);
    config.options.set("random_startup_delay", 600);
    let (host, key) = (DeviceHost::new(config), crate::keys::PrivateKey::generate(2048).unwrap());
    for number in 0..30 {
        let id = format!("device{number}").parse().unwrap();
        host.add(id, |device| device.key_pair(key.clone())).await.unwrap();
    }
    let connected = || host.devices().iter().filter(|device| device.session().is_some()).count();
    sleep(Duration::from_secs(300)).await;
    assert!((1..30).contains(&connected()));
    sleep(Duration::from_secs(310)).await;
    assert_eq!(connected(), 30);
}
