//! One day's work, with the same commands and the same expected results for either kind of master.

use std::fs;

use saltstack_sdk::Session;
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::master::JobQuery;
use saltstack_sdk::operator::Operator;
use testkit::{
    MasterDir, MinionDir, Output, Process, StockMaster, StockMinion, Tools, Transport, Value,
    Version,
};
use testkit::{eventually, eventually_some, json};

const STATES: &str = "
{{ grains.out }}/motd:
  file.managed: [{source: 'salt://app/motd.jinja'}, {template: jinja}]
{{ grains.out }}/tree:
  file.recurse: [{source: 'salt://app/tree'}]
{{ grains.out }}/key.pem:
  x509.private_key_managed: [{algo: ec}]
{{ grains.out }}/cert.pem:
  x509.certificate_managed:
    - CN: {{ grains.id }}
{%- if grains.role == 'ca' %}
    - signing_private_key: {{ grains.out }}/key.pem
    - basicConstraints: 'critical, CA:true'
{%- else %}
    - private_key: {{ grains.out }}/key.pem
    - ca_server: ca
    - signing_policy: web
{%- endif %}
";

fn binary() -> Vec<u8> {
    (0..4_500_000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 11) as u8).collect()
}

fn master_dir(version: Version) -> MasterDir {
    // A run is costly, and the transport matters little here.
    let transport = if version == Version::V3007 { Transport::Tcp } else { Transport::ZeroMq };
    let dir = MasterDir::new(transport).with(json!({
        "auto_accept": false,
        "timeout": 60,
        "nodegroups": {"front": "G@role:web and web*"},
        // To check a signing policy, Salt 3006 asks the minion, and later releases ask the master.
        "peer": {"web.*": [{"ca": ["x509.sign_remote_certificate"]}], "ca": ["match.compound"]},
        "peer_run": {"ca": ["match.compound_matches"]},
    }));
    dir.write("pillar/top.sls", "base: {'*': [app]}");
    dir.write("pillar/app.sls", "greeting: ahoj {{ grains.role }}");
    dir.write("files/top.sls", "base: {'*': [app]}");
    dir.write("files/app/init.sls", STATES);
    dir.write("files/app/motd.jinja", "{{ pillar.greeting }}, {{ grains.id }}\n");
    dir.write("files/app/tree/big.bin", binary());
    dir.write("files/_modules/ours.py", "def hello():\n    return 'hello'\n");
    dir
}

fn minion_dir(master: &MasterDir, id: &str, role: &str) -> MinionDir {
    let dir = master.minion(id);
    let out = dir.path();
    dir.set(json!({
        "grains": {"role": role, "out": out},
        "features": {"x509_v2": true},
        "x509_signing_policies": {"web": [
            {"minions": "G@role:web"},
            {"signing_private_key": out.join("key.pem")},
            {"signing_cert": out.join("cert.pem")},
        ]},
    }));
    dir
}

fn saltd(command: &str, dir: &MasterDir, args: &[&str]) -> Process {
    Process::spawn(testkit::saltd(dir, &[command]).args(args))
}

async fn work(version: Version, dir: &MasterDir, is_stock: bool) {
    let tools = &dir.tools(version);
    let watcher = saltd("events", dir, &["-linfo"]);
    watcher.wait_for_line("watching").await;
    let minions = [minion_dir(dir, "ca", "ca"), minion_dir(dir, "web1", "web")];
    let spawn = || minions.clone().map(|dir| StockMinion::spawn(version, dir));
    // A stock master may turn a minion away for good if it signs in while `salt-key` moves its key.
    let waiting = (!is_stock).then(spawn);
    for dir in minions.iter().filter(|_| is_stock) {
        Session::connect(MinionConfig::load(dir.path()).unwrap()).await.unwrap_err();
    }
    for id in ["ca", "web1"] {
        watcher.wait_for_line(&format!("{id} asked to sign in: pending")).await;
    }
    assert_eq!(tools.salt_key(&["-L"]).await["minions_pre"], json!(["ca", "web1"]));
    tools.salt_key(&["-a", "*"]).await;
    let [ca, web] = waiting.unwrap_or_else(spawn);
    for line in ["key of web1: Accepted", "web1 started", "ca started"] {
        watcher.wait_for_line(line).await;
    }

    targets(tools).await;
    jobs_and_events(tools).await;
    states(tools, &ca, &web).await;
    mine(tools).await;
    operator(dir, &watcher).await;
    caches(dir).await;

    tools.salt_key(&["-d", "ca"]).await;
    assert_eq!(tools.salt_key(&["-L"]).await["minions"], json!(["web1"]));
    eventually("web1 alone to answer", async || {
        let output = saltd("run", dir, &["-t5", "*", "test.ping"]).output().await;
        output.stdout == "web1: true\n"
    })
    .await;
    assert!(watcher.terminate().await.success());
}

async fn targets(tools: &Tools) {
    let (both, web) = (json!({"ca": true, "web1": true}), json!({"web1": true}));
    let cases: [(&[&str], _); 6] = [
        (&["*"], &both),
        (&["-L", "ca,web1"], &both),
        (&["-G", "role:web"], &web),
        (&["-C", "I@greeting:ahoj* and not ca"], &web),
        (&["-N", "front"], &web),
        (&["-b", "1", "*"], &both),
    ];
    for (target, expected) in cases {
        let mut output = tools.run("salt", &[target, &["test.ping"]].concat()).await.success();
        // Batches are announced in sentences, and their returns come with more keys.
        let is_json = |line: &&str| line.starts_with(['{', '}']) || line.starts_with("    \"");
        output.stdout = output.stdout.lines().filter(is_json).collect();
        let mut returns = output.json();
        returns.as_object_mut().unwrap().retain(|key, _| key != "jid" && key != "retcode");
        assert_eq!(&returns, expected, "{output}");
    }
    let nobody = tools.run("salt", &["db*", "test.ping"]).await;
    assert!(
        !nobody.status.success() && nobody.to_string().contains("No minions matched"),
        "{nobody}"
    );
}

async fn jobs_and_events(tools: &Tools) {
    let Output { stdout, .. } =
        tools.run("salt", &["--async", "web1", "test.echo", "žluť"]).await.success();
    let jid = stdout.split_whitespace().last().unwrap();
    eventually("the return to be cached", async || {
        tools.salt_run(&["jobs.lookup_jid", jid]).await == json!({"web1": "žluť"})
    })
    .await;
    assert_eq!(tools.salt_run(&["manage.up", "timeout=60"]).await, json!(["ca", "web1"]));

    // Nothing tells when the listener has connected, so the event is sent until it hears one.
    let listener = tools.spawn("salt-run", &["state.event", "myco/*", "count=1"]);
    let line = eventually_some("the event", async || {
        let sent = tools.salt(&["web1", "event.send", "myco/built", "{number: 7}"]).await;
        assert_eq!(sent, json!({"web1": true}));
        listener.lines_with("myco/built\t").pop()
    });
    let event: Value = serde_json::from_str(line.await.split_once('\t').unwrap().1).unwrap();
    let seen = [&event["id"], &event["cmd"], &event["tag"], &event["data"]["number"]];
    assert_eq!(json!(seen), json!(["web1", "_minion_event", "myco/built", 7]));
}

async fn states(tools: &Tools, ca: &StockMinion, web: &StockMinion) {
    let synced = tools.salt(&["web1", "saltutil.sync_all", "refresh=False"]).await;
    assert_eq!(synced["web1"]["modules"], json!(["modules.ours"]));
    for id in ["ca", "web1"] {
        let applied = tools.salt(&[id, "state.apply"]).await;
        let results = applied[id].as_object().unwrap().values().map(|state| &state["result"]);
        assert_eq!(results.collect::<Vec<_>>(), [true; 6], "{applied}");
    }
    let (authority, out) = (ca.dir().path().join("cert.pem"), web.dir().path());
    assert_eq!(fs::read_to_string(out.join("motd")).unwrap(), "ahoj web, web1\n");
    assert!(fs::read(out.join("tree/big.bin")).unwrap() == binary());
    let certificate = out.join("cert.pem");
    let check = [
        "web1",
        "x509.verify_signature",
        certificate.to_str().unwrap(),
        authority.to_str().unwrap(),
    ];
    assert_eq!(tools.salt(&check).await, json!({"web1": true}));
}

async fn mine(tools: &Tools) {
    for (name, readers) in [("open", "allow_tgt=*"), ("secret", "allow_tgt=ca")] {
        let send = ["ca", "mine.send", name, "mine_function=test.echo", "text=hi", readers];
        assert_eq!(tools.salt(&send).await, json!({"ca": true}));
    }
    let (ca, read) =
        (json!({"ca": "hi"}), tools.salt(&["*", "mine.get", "*", "open,secret"]).await);
    assert_eq!(read, json!({"ca": {"open": ca, "secret": ca}, "web1": {"open": ca}}));
}

async fn operator(dir: &MasterDir, watcher: &Process) {
    let run = async |args: &[&str]| saltd("run", dir, args).output().await;
    let json = run(&["--json", "-T", "grain", "role:web", "test.arg", "1", "to=[ž]"])
        .await
        .success()
        .json();
    let seen =
        [&json["id"], &json["success"], &json["return"]["args"], &json["return"]["kwargs"]["to"]];
    assert_eq!(json!(seen), json!(["web1", true, [1], ["ž"]]));
    watcher.wait_for_line(&format!("job {}: web1 succeeded", json["jid"].as_str().unwrap())).await;

    assert_eq!(
        run(&["-b1", "*", "test.echo", "x"]).await.success().stdout,
        "ca: \"x\"\nweb1: \"x\"\n"
    );
    let failed = run(&["web1", "test.retcode", "3"]).await;
    assert!(!failed.status.success() && failed.stdout.starts_with("web1: FAILED"), "{failed}");
    let nobody = run(&["db*", "test.ping"]).await;
    assert!(!nobody.status.success() && nobody.stderr.contains("no accepted minion"), "{nobody}");
}

/// An operator reads what the day has left in either master's caches.
async fn caches(dir: &MasterDir) {
    let operator = Operator::connect(MasterConfig::load(dir.path()).unwrap()).await.unwrap();
    let (ca, history) = ("ca".parse().unwrap(), operator.jobs());
    assert_eq!(operator.grains(&ca).await.unwrap().unwrap()["role"], "ca".into());
    assert_eq!(json!(operator.mine(&ca).await.unwrap()), json!({"open": "hi", "secret": "hi"}));

    let applied =
        history.list(JobQuery::new().function("state.*").minion(ca.clone())).await.unwrap();
    let [stored] = applied.jobs.as_slice() else { panic!("{applied:?}") };
    assert_eq!((stored.job.target.tgt(), stored.job.fields.get("kwargs")), ("ca".into(), None));
    let returned = history.return_of(&stored.job.jid, &ca).await.unwrap().unwrap();
    assert_eq!(returned.result.states().unwrap().states().len(), 6);
    let runners = history.list(JobQuery::new().function("runner.manage.up")).await.unwrap().jobs;
    assert_eq!(runners.len(), 1);
}

async fn under_full_master(version: Version) {
    let dir = master_dir(version);
    let master = super::full_master(version, &dir).await;
    work(version, &dir, false).await;
    assert!(master.terminate().await.success());
}

async fn under_a_stock_master(version: Version) {
    let master = StockMaster::start(version, master_dir(version)).await;
    work(version, master.dir(), true).await;
}

testkit::versions!(under_full_master, under_a_stock_master);
