//! Stock minions and commands with a cluster of `full_master`s.

mod salt_key;

use std::collections::HashMap;
use std::fs;

use futures_util::future::join_all;
use saltstack_sdk::Master;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::keys::PrivateKey;
use testkit::Transport::{Tcp, ZeroMq};
use testkit::{Haproxy, MasterDir, MinionDir, Nats, Process, Relay, StockMaster, StockMinion};
use testkit::{Value, Version, eventually, free_port, json, spawn_example};

/// Requests and publishes on ZeroMQ, the same on TCP, and health checks.
type Ports = [u16; 5];

struct Member {
    process: Process,
    dir: MasterDir,
    version: Version,
}

fn membership(nats: &[Nats]) -> Value {
    let servers: Vec<_> = nats.iter().map(Nats::url).collect();
    json!({"name": "prod", "servers": servers, "secret": "5e".repeat(32), "replicas": nats.len(), "timeout": 60})
}

impl Member {
    /// In a new folder, for the commands of this release.
    async fn start(nats: &[Nats], ports: Ports, version: Version, found: bool) -> Self {
        let mut cluster = membership(nats);
        (cluster["found"], cluster["health_port"]) = (json!(found), json!(ports[4]));
        let dir = MasterDir::new(ZeroMq).with(json!({
            "nats_cluster": cluster,
            "salt_release": version.number().split('.').next(),
            "ret_port": ports[0],
            "publish_port": ports[1],
            "transport_opts": {"tcp": {"ret_port": ports[2], "publish_port": ports[3]}},
        }));
        dir.write("pillar/top.sls", "base: {'*': [who]}");
        dir.write("pillar/who.sls", "{{ grains.id }}: 1");
        let process = spawn_example("full_master", &dir);
        process.wait_for_lines("listening", 2).await;
        Self { process, dir, version }
    }

    async fn keys(&self, args: &[&str]) -> String {
        let keys = Process::spawn(testkit::saltd(&self.dir, &["keys"]).args(args));
        keys.output().await.success().stdout
    }

    /// Has every minion fetch its pillar, and gives the job's id.
    async fn command_all(&self, expected: &Value) -> String {
        let tools = self.dir.tools(self.version);
        let args = ["-t60", "--show-jid", "*", "pillar.ls"];
        let mut output = tools.run("salt", &args).await.success();
        let printed = std::mem::take(&mut output.stdout);
        let (jid, returns) = printed.split_once('\n').unwrap();
        output.stdout = returns.into();
        assert_eq!(output.json(), *expected);
        jid.strip_prefix("jid: ").unwrap().into()
    }

    /// A job that is published while a minion reconnects does not reach it.
    async fn await_all(&self) {
        let tools = self.dir.tools(self.version);
        eventually("every minion to be back", async || {
            tools.run("salt", &["-t3", "*", "test.ping"]).await.status.success()
        })
        .await;
    }
}

/// The manual's configuration, on loopback, once for each transport.
async fn balancer(front: [u16; 4], members: &[Ports; 3]) -> Haproxy {
    let manual = include_str!("../../docs/cluster.md");
    let written = manual.split("```haproxy").nth(1).unwrap().split("```").next().unwrap();
    let (defaults, listeners) = written.split_at(written.find("listen").unwrap());
    let mut config = defaults.to_owned();
    for (place, transport) in [(0, "zeromq"), (2, "tcp")] {
        let mut part = listeners.replace("listen ", &format!("listen {transport}_"));
        for (place, usual) in [(place, 4506), (place + 1, 4505)] {
            let local = |port| format!("127.0.0.1:{port}");
            part = part.replace(&format!("10.0.0.10:{usual}"), &local(front[place]));
            for (host, ports) in (11..).zip(members) {
                let server = format!("{} port {}", local(ports[place]), ports[4]);
                part = part.replace(&format!("10.0.0.{host}:{usual} port 4507"), &server);
            }
        }
        config += &part;
    }
    assert!(!config.contains("10.0.0."), "{config}");
    Haproxy::start(&config, &front).await
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn three_members_behind_a_balancer_serve_stock_minions_through_failures() {
    let _built = (testkit::example("full_master"), testkit::saltd_program());
    let nats = Nats::cluster().await;
    let (front, ports) =
        ([(); 4].map(|()| free_port()), [(); 3].map(|()| [(); 5].map(|()| free_port())));
    let start = |at: usize| Member::start(&nats, ports[at], Version::CURRENT[at], at == 0);
    let (a, b, c) = tokio::join!(start(0), start(1), start(2));
    let _balancer = balancer(front, &ports).await;

    // A balancer's port never closes, which this minion needs in order to `sit_out` a failure.
    let (fragile, detour) = ("tcp-3007.16", Relay::start(front[3]).await);
    let detour_port = detour.port();
    let (mut minions, mut pillars) = (HashMap::new(), json!({}));
    for version in Version::CURRENT {
        for (transport, place) in [(ZeroMq, 0), (Tcp, 2)] {
            let id = format!("{transport}-{version}");
            let port = if id == fragile { detour_port } else { front[place + 1] };
            let dir = MinionDir::new(&id, transport, front[place]);
            pillars[&id] = json!([id]);
            minions
                .insert(id, StockMinion::spawn(version, dir.with(json!({"publish_port": port}))));
        }
    }
    join_all(minions.values().map(StockMinion::ready)).await;
    let mut jids = Vec::new();
    for member in [&a, &b, &c] {
        jids.push(member.command_all(&pillars).await);
    }

    let spare = MasterDir::new(ZeroMq);
    let pem = PrivateKey::generate(2048).unwrap().public_key().to_pem();
    for file in ["minions/gone", "minions_rejected/banned"] {
        spare.write(file, &pem);
    }
    a.keys(&["import", spare.path().to_str().unwrap()]).await;
    a.keys(&["delete", "gone"]).await;
    let keys = a.keys(&["list"]).await;
    assert!(keys.contains("rejected banned") && !keys.contains("gone"), "{keys}");
    let failure = async {
        drop(detour);
        a.process.kill().await;
    };
    minions[fragile].sit_out(failure).await;
    let _detour = Relay::start_on(detour_port, front[3]).await;
    b.await_all().await;
    jids.push(c.command_all(&pillars).await);

    for node in &nats {
        if node.leads("salt_prod_log").await {
            node.process().kill().await;
            break;
        }
    }
    assert_eq!(nats.iter().filter(|node| node.process().status().is_some()).count(), 1);
    jids.push(b.command_all(&pillars).await);

    spare.set(json!({"nats_cluster": membership(&nats)}));
    let rotator = Master::builder(MasterConfig::load(spare.path()).unwrap()).start().await.unwrap();
    rotator.rotate_session_keys().await.unwrap();
    rotator.shutdown(testkit::DEADLINE).await;
    jids.push(c.command_all(&pillars).await);

    let new = Member::start(&nats, ports[0], Version::V3006, false).await;
    assert_eq!(new.keys(&["list"]).await, keys);
    new.command_all(&pillars).await;
    // The three from before and after the failures; each lookup starts Python. A new member serves
    // before it has stored them, which is slow while NATS places its readers on the dead server.
    let tools = new.dir.tools(new.version);
    for jid in jids.iter().step_by(2) {
        eventually(&format!("the new member to have every return of {jid}"), async || {
            tools.salt_run(&["jobs.lookup_jid", jid]).await == pillars
        })
        .await;
    }

    c.dir.tools(c.version).salt_key(&["--include-accepted", "--reject", "tcp-3008.4"]).await;
    c.process.wait_for_line("the cluster took the rejection").await;
    pillars.as_object_mut().unwrap().remove("tcp-3008.4");
    b.command_all(&pillars).await;
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn a_stock_cluster_on_mmap_key_migrates_by_the_manuals_steps_without_new_keys() {
    testkit::example("full_master");
    let dir = MasterDir::new(Tcp);
    let shared = dir.path().join("shared");
    fs::create_dir(&shared).unwrap();
    dir.set(json!({
        "id": "127.0.0.1",
        "cluster_id": "old",
        "cluster_peers": ["127.0.0.1"],
        "cluster_pki_dir": shared,
        "cluster_pool_port": free_port(),
        "keys.cache_driver": "mmap_key",
    }));
    let stock = StockMaster::start(Version::V3008, dir.clone()).await;
    // A lone member has no quorum, and does no more than sign the minion in.
    let mut minion = StockMinion::spawn(Version::V3008, dir.minion("web1"));
    let pin = minion.dir().pki_dir().join("minion_master.pub");
    eventually("the minion to pin the cluster's key", async || pin.exists()).await;
    stock.stop().await;
    minion.stop().await;
    let refusal = async || spawn_example("full_master", &dir).output().await.stderr;
    assert!(refusal().await.contains("docs/cluster.md"));

    for folder in fs::read_dir(&shared).unwrap().map(Result::unwrap) {
        if folder.file_name().to_string_lossy().starts_with("minions") {
            fs::rename(folder.path(), dir.path().join(folder.file_name())).unwrap();
        }
    }
    for bank in ["bank=keys", "bank=master_keys"] {
        let args = ["cache.migrate", "src_driver=mmap_key", "dst_driver=localfs_key", bank];
        stock.run("salt-run", &args).await.success();
    }
    let nats = [Nats::start("").await];
    let mut cluster = membership(&nats);
    cluster["found"] = json!(true);
    dir.set(json!({"cluster_id": null, "cluster_peers": null, "nats_cluster": cluster, "auto_accept": false}));
    assert!(refusal().await.contains("cache.migrate"));
    dir.set(json!({"keys.cache_driver": "localfs_key"}));

    let founder = spawn_example("full_master", &dir);
    founder.wait_for_line("imported 1 minion keys").await;
    minion.restart().await;
    stock.wait_for_minion("web1").await;
}
