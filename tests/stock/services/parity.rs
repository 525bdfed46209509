//! One scripted day under a stock master and under ours: each command must end in the same way, and
//! listeners must get the same events.

use std::collections::BTreeSet;
use std::fs;

use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::operator::{Operator, OperatorEvent};
use saltstack_sdk::{Events, Session};
use testkit::{DEADLINE, Transport, Value, Version, eventually, json};
use testkit::{MasterDir, MinionDir, Output, Process, StockMaster, StockMinion};

/// Salt takes every minion on 127.0.0.1 for the master's own host, and so never for gone.
const MINION_ADDRESS: &str = "127.0.0.2";
/// Fields whose values differ from run to run.
const VOLATILE: [&str; 7] = ["_stamp", "pub", "pid", "__pub_pid", "start_time", "duration", "ts"];

fn master_dir(version: Version) -> MasterDir {
    // Presence goes by address on ZeroMQ, and only a 3006 minion connects from `source_address`.
    let transport = if version == Version::V3006 { Transport::ZeroMq } else { Transport::Tcp };
    let dir = MasterDir::new(transport).with(json!({
        "auto_accept": false,
        "timeout": 60,
        "master_id": "north",
        "presence_events": true,
        "loop_interval": 1,
        "job_cache_store_endtime": true,
        "sudo_acl": true,
        "publisher_acl": {"nobody": ["test.ping"]},
        "publisher_acl_blacklist": {"modules": ["cmd.*"]},
    }));
    dir.write("pillar/top.sls", "base: {'*': [app]}");
    dir.write("pillar/app.sls", "greeting: ahoj");
    dir.write("files/broken.sls", "good: test.nop\nbad: test.fail_without_changes\n");
    dir
}

/// What one master did with the day.
struct Day<'a> {
    version: Version,
    dir: &'a MasterDir,
    bus: Events<OperatorEvent>,
    /// Each command with its exit code.
    commands: Vec<(String, Option<i32>)>,
    /// Each distinct event. How often a minion signs in or a list is repeated depends on timing.
    events: BTreeSet<String>,
}

impl Day<'_> {
    /// Two spaces separate the words of `line`, so that a word can hold one.
    async fn run(&mut self, line: &str) -> Output {
        let mut words = line.split("  ");
        let mut command = self.version.command(words.next().unwrap());
        command.arg("-c").arg(self.dir.path()).arg("--out=json");
        for word in words {
            match word.strip_prefix("SUDO_USER=") {
                Some(user) => command.env("SUDO_USER", user),
                None => command.arg(word),
            };
        }
        let output = Process::spawn(&mut command).output().await;
        self.commands.push((line.into(), output.status.code()));
        output
    }

    /// Records events until there has been one that contains this text.
    async fn hear(&mut self, text: &str) {
        let listen = async {
            while !self.events.iter().any(|event| event.contains(text)) {
                let Some(OperatorEvent::Bus(event)) = self.bus.next().await else {
                    panic!("events were lost");
                };
                let line = format!("{} {}", event.tag, steady(json!(event.data)));
                self.events.insert(without_jids(&line));
            }
        };
        let is_heard = tokio::time::timeout(DEADLINE, listen).await.is_ok();
        assert!(is_heard, "no event has {text}: {:#?}", self.events);
    }

    /// Asks to sign in, and no more.
    async fn apply(&self, id: &str) -> MinionDir {
        let dir = self.dir.minion(id);
        Session::connect(MinionConfig::load(dir.path()).unwrap()).await.unwrap_err();
        dir
    }

    async fn keys(&mut self) -> MinionDir {
        let (web, rejected) = (self.apply("web1").await, self.apply("rogue").await);
        self.apply("idle").await;
        self.run("salt-key  -y  -r  rogue").await;
        self.run("salt-key  -y  -A").await;
        Session::connect(MinionConfig::load(rejected.path()).unwrap()).await.unwrap_err();
        // Another key, under an id that is taken.
        self.apply("idle").await;
        web
    }

    async fn jobs(&mut self) {
        // The key `idle` is accepted, and its minion has never fetched its pillar.
        let by_grain = self.run("salt  -G  role:web  test.ping").await;
        assert_eq!(by_grain.success().json(), json!({"web1": true}));
        for line in [
            "salt  web1  state.sls  broken",
            "salt  web1  event.send  myco/built  {number: 7}  preload={a: 1}",
            "salt  -C  L@web1,ghost  test.ping",
            "salt  db*  test.ping",
            "salt  web1  cmd.run  true",
            "salt  SUDO_USER=nobody  web1  test.echo  no",
        ] {
            self.run(line).await;
        }
        for line in
            ["salt  -C  a and  test.ping", "salt  -E  (  test.ping", "salt  -S  nowhere  test.ping"]
        {
            assert!(!self.run(line).await.status.success(), "{line}");
        }
        for tag in ["/sub/web1/error/state.sls", "salt/job/error", r#""a":1"#] {
            self.hear(tag).await;
        }
    }

    async fn caches(&mut self) {
        let [grains, mine] = match self.version {
            Version::V3008 => ["grains/web1.p", "mine/web1.p"],
            _ => ["minions/web1/data.p", "minions/web1/mine.p"],
        }
        .map(|file| self.dir.cachedir().join(file));
        self.run("salt  web1  mine.send  test.ping").await.success();
        eventually("its files", async || grains.exists() && mine.exists()).await;
        self.run("salt-run  cache.clear_all  web1").await.success();
        assert!(!self.run("salt  -G  role:web  test.ping").await.status.success());
        let mine = self.run("salt  web1  mine.get  web1  test.ping").await;
        assert_eq!(mine.json(), json!({"web1": {}}));
        self.run("salt  web1  pillar.item  greeting  pillarenv=base").await.success();
        eventually("its grains' file", async || grains.exists()).await;
        self.run("salt  -G  role:web  test.ping").await.success();
    }
}

async fn live(version: Version, dir: &MasterDir) -> (Vec<(String, Option<i32>)>, BTreeSet<String>) {
    let operator = Operator::connect(MasterConfig::load(dir.path()).unwrap()).await.unwrap();
    let (commands, events) = Default::default();
    let mut day = Day { version, dir, bus: operator.events(), commands, events };

    let web = day.keys().await.with(json!({
        "source_address": MINION_ADDRESS,
        "grains": {"role": "web", "ipv4": [MINION_ADDRESS]},
        "start_event_grains": ["role"],
    }));
    let minion = StockMinion::start(version, web).await;
    day.hear(r#""present":["web1"]"#).await;
    day.jobs().await;
    minion.stop().await;
    day.hear(r#""lost":["web1"]"#).await;

    let minion = StockMinion::start(version, minion.dir().clone()).await;
    day.caches().await;
    minion.stop().await;
    day.run("salt-key  -y  -d  idle").await;
    day.run("salt  --async  web1  test.true").await;
    day.hear("rotate_aes_key").await;
    // The last event of a job that nobody answers: `new` in 3006, and `publish` from 3007.
    let next_field = if version == Version::V3006 { "minions" } else { "master_id" };
    day.hear(&format!(r#""fun":"test.true","jid":"JID","{next_field}""#)).await;
    (day.commands, day.events)
}

/// Keeps the names of volatile fields, and drops their values and the time in a start event.
fn steady(value: Value) -> Value {
    let field = |(name, value): (String, Value)| {
        let value = if VOLATILE.contains(&&*name) { Value::Null } else { steady(value) };
        (name, value)
    };
    match value {
        Value::Object(fields) => {
            let sorted: std::collections::BTreeMap<_, _> = fields.into_iter().map(field).collect();
            json!(sorted)
        }
        Value::String(text) => json!(text.split(" started at ").next()),
        Value::Array(items) => items.into_iter().map(steady).collect(),
        other => other,
    }
}

fn without_jids(line: &str) -> String {
    let runs = line.split(|c: char| !c.is_ascii_digit()).filter(|digits| digits.len() == 20);
    runs.fold(line.to_owned(), |line, jid| line.replace(jid, "JID"))
}

/// Stock Salt has no such failure: it sends a job that it could not store, and never shows it.
async fn a_job_that_is_not_stored_fails_the_command(version: Version, dir: &MasterDir) {
    let jobs = dir.cachedir().join("jobs");
    fs::remove_dir_all(&jobs).unwrap();
    fs::write(&jobs, "").unwrap();
    for args in [&["web1", "test.ping"][..], &["--async", "web1", "test.ping"]] {
        let output = dir.tools(version).run("salt", args).await;
        assert!(!output.status.success(), "{output}");
    }
}

async fn commands_and_events_are_those_of_a_stock_master(version: Version) {
    let (stock, dir) =
        (StockMaster::start(version, master_dir(version)).await, master_dir(version));
    let master = super::full_master(version, &dir).await;
    let (theirs, ours) = tokio::join!(live(version, stock.dir()), live(version, &dir));

    assert_eq!(ours.0, theirs.0);
    let only = |one: &BTreeSet<String>, other| Vec::from_iter(one - other).join("\n");
    let (lacking, extra) = (only(&theirs.1, &ours.1), only(&ours.1, &theirs.1));
    assert!(lacking.is_empty() && extra.is_empty(), "only stock:\n{lacking}\nonly ours:\n{extra}");

    master.wait_for_line("it ends where an operand belongs").await;
    a_job_that_is_not_stored_fails_the_command(version, &dir).await;
    master.wait_for_line("the job could not be stored: cannot create").await;
}

testkit::versions!(commands_and_events_are_those_of_a_stock_master);
