//! Where grains come from, and collecting them again.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use saltstack_sdk::Minion;
use saltstack_sdk::proxy::DeviceHost;
use testkit::{MinionDir, json};

use super::rig::*;

fn dir() -> MinionDir {
    MinionDir::new("web1", testkit::Transport::Tcp, 1)
}

async fn start(dir: &MinionDir, more: impl FnOnce(MinionBuilder) -> MinionBuilder) -> Minion {
    let builder = Minion::builder(MinionConfig::load(dir.path()).unwrap()).key_pair(key(1));
    more(builder.standard_functions()).start().await.unwrap()
}

fn pick(minion: &Minion, names: &[&str]) -> Value {
    names.iter().map(|name| minion.grains().get(name).cloned()).collect()
}

#[tokio::test]
async fn configured_grains_stay_on_top_of_every_collection() {
    let (dir, calls) =
        (dir().with(json!({"grains": {"role": "web"}})), Arc::new(AtomicI64::new(0)));
    dir.write("grains", "rack: 1");
    let provider = async move |before: Arc<Map>| match calls.fetch_add(1, Ordering::SeqCst) {
        2 => Err("the inventory is down".into()),
        count => {
            let has_machines = before.get("kernel").is_some();
            Ok(Map::new()
                .with("count", count)
                .with("role", "db")
                .with("rack", 0)
                .with("later", has_machines))
        }
    };
    let minion = start(&dir, |it| it.grain_provider(provider)).await;
    let names = ["role", "rack", "count", "later", "set"];
    assert_eq!(pick(&minion, &names), yaml("[web, 1, 0, true, null]"));

    minion.set_grains(Map::clone(&minion.grains()).with("set", 5).with("role", "mail"));
    dir.write("grains", "rack: 2");
    for _second_one_fails in 0..2 {
        minion.refresh_grains().await.unwrap();
        assert_eq!(pick(&minion, &names), yaml("[web, 2, 1, true, 5]"));
    }
    dir.write("grains", "rack: [");
    assert_has(minion.refresh_grains().await.unwrap_err(), "grains");
    assert_has(minion.call("grains.setval", words(&["a", "1"])).await.value, "grains");
    assert_eq!(std::fs::read_to_string(dir.path().join("grains")).unwrap(), "rack: [");
    assert_eq!(pick(&minion, &names), yaml("[web, 2, 1, true, 5]"));
}

#[tokio::test]
async fn stored_grains_outlast_a_restart_and_none_is_lost_to_a_race() {
    let dir = dir();
    let minion = start(&dir, |it| it.grains(Map::new())).await;
    let odd = "{a: '007', b: 'no', c: \"x\\ny: z\", d: 1.0, e: [null, {1: ž}], f: '2030-01-01'}";
    assert!(minion.call("grains.setvals", words(&[odd])).await.is_success());
    let numbers: Vec<_> = (0..20).map(|number| number.to_string()).collect();
    futures_util::future::join_all(
        numbers.iter().map(|it| minion.call("grains.append", words(&["list", it]))),
    )
    .await;
    drop(minion);

    let mut grains = Map::clone(&start(&dir, |it| it.grains(Map::new())).await.grains());
    assert_eq!(grains.remove("list").unwrap().as_list().unwrap().len(), 20);
    assert_eq!(grains, yaml(odd).into_map().unwrap().with("id", "web1"));
}

#[tokio::test]
async fn each_device_stores_grains_of_its_own() {
    let dir = dir();
    let host = DeviceHost::new(MinionConfig::load(dir.path()).unwrap());
    let add = async |id: &str| {
        host.add(id.parse().unwrap(), |it| it.key_pair(key(1)).standard_functions()).await.unwrap()
    };
    let (first, second) = (add("a").await, add("b").await);
    first.call("grains.setval", words(&["vlan", "10"])).await;
    second.refresh_grains().await.unwrap();
    assert_eq!([pick(&first, &["vlan"]), pick(&second, &["vlan"])], [yaml("[10]"), yaml("[null]")]);
    assert!(dir.path().join("proxy.d/a/grains").exists() && !dir.path().join("grains").exists());
}

#[tokio::test]
async fn the_options_have_grains_collected_again_and_the_master_learns_of_it() {
    for options in ["grains_refresh_every: 0.0005", "grains_refresh_pre_exec: true"] {
        let level = Arc::new(AtomicI64::new(1));
        let read = Arc::clone(&level);
        let provider = async move |_| Ok(Map::new().with("level", read.load(Ordering::SeqCst)));
        let (master, subject) =
            standard(options, "{}", |it| it.grains(Map::new()).grain_provider(provider)).await;
        level.store(2, Ordering::SeqCst);
        if options.contains("pre_exec") {
            assert_eq!(run(&master, job("grains.get").arg("level")).await.value, 2.into());
        }
        let known = || master.grains(subject.minion.id()).unwrap();
        eventually("the new grains", async || known().get("level") == Some(&2.into())).await;
    }
}
