//! Salt on demand.

use std::fs;

use futures_util::FutureExt;
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::master::{JobQuery, Outcome, Outcomes};
use saltstack_sdk::minion::SaltCall;
use saltstack_sdk::operator::OperatorEvent;
use saltstack_sdk::{Arguments, Call, Calls, Job, Map, Master, Minion, Target};
use testkit::{
    MasterDir, MinionDir, Transport, Version, eventually, eventually_some, is_running, json, within,
};

use super::{Site, is_scheduled, next_event};

const SITE_MODULE: &str = r#"
def count(up_to):
    for number in range(up_to):
        yield {f"step{number}": number}

def describe(*args, **kwargs):
    print("noise")
    return {"args": args, "jid": kwargs["__pub_jid"], "command": open("/proc/self/cmdline").read()}
"#;

fn write_site(dir: &MasterDir) {
    dir.write("pillar/top.sls", "base: {'*': [site]}");
    dir.write("pillar/site.sls", "greeting: ahoj");
    dir.write("files/_modules/shop.py", SITE_MODULE);
    dir.write("files/_grains/own.py", "def own():\n    return {'custom': 'synced', 'odd': {1}}\n");
    dir.write("files/top.sls", "base: {'role:web': [{match: grain}, web]}");
    dir.write(
        "files/motd.j2",
        "{{ pillar.greeting }} from {{ grains.id }} under {{ grains.master }}",
    );
    let states = "
{{ opts.root_dir }}/motd: {file.managed: [{source: 'salt://motd.j2'}, {template: jinja}]}
rack: {grains.present: [{value: 12}]}
pulse: {schedule.present: [{function: test.echo}, {job_args: [beat]}, {seconds: 1}]}
";
    dir.write("files/web.sls", states);
    dir.write("files/slow.sls", "'echo $$ > {{ opts.root_dir }}/slow; exec sleep 600': cmd.run");
}

async fn a_highstate_runs_through_salt_on_demand(version: Version) {
    let site = Site::start(version, write_site).await;
    let dir = site.master.dir().minion("web1").with(json!({"grains": {"role": "web"}}));
    let saltd = site.saltd(&dir).await;
    assert_eq!(site.value("web1", "test.version").await, version.number());
    assert!(site.value("web1", "grains.get ¦ pythonversion").await.is_array());

    let (mut events, mut all) = (site.operator.events(), site.operator.subscribe());
    let applied = site.run("web1", "state.apply").await;
    assert!(applied.is_success() && applied.states().unwrap().states().len() == 3, "{applied:?}");
    assert_eq!(applied.fields.get("out"), Some(&"highstate".into()));
    assert_eq!(
        fs::read_to_string(dir.path().join("motd")).unwrap(),
        "ahoj from web1 under 127.0.0.1"
    );
    // What the states changed has reached the minion by the time that they return.
    assert_eq!(
        site.value("web1", "grains.item ¦ rack ¦ custom").await,
        json!({"rack": 12, "custom": "synced"})
    );
    assert_eq!(
        next_event(&mut events, |event| is_scheduled(event, "pulse")).await["return"],
        "beat"
    );
    assert_eq!(site.value("web1", "schedule.delete ¦ pulse").await["result"], true);

    salt_call_by_hand(&site, &dir).await;
    arguments_and_progress(&site).await;
    finding_and_killing(&site, &dir).await;

    let history = site.operator.jobs().list(JobQuery::new().function("state.apply")).await.unwrap();
    assert_eq!(history.jobs.iter().map(|it| &it.job.jid).collect::<Vec<_>>(), [&applied.jid]);
    let seen =
        std::iter::from_fn(|| tokio::task::coop::unconstrained(all.next()).now_or_never()?);
    let is_its_return = |event: &OperatorEvent| matches!(event, OperatorEvent::Bus(it) if it.tag.contains("/ret/") && it.data.get("fun") == Some(&"state.apply".into()));
    assert_eq!(seen.filter(is_its_return).count(), 1);
    assert!(saltd.terminate().await.success());
}

async fn salt_call_by_hand(site: &Site, dir: &MinionDir) {
    let by_hand = dir.tools(site.version);
    by_hand.salt_call(&["grains.setval", "by_hand", "1"]).await;
    eventually("the grain", async || site.value("web1", "grains.get ¦ by_hand").await == 1).await;
    let added =
        by_hand.salt_call(&["schedule.add", "nightly", "function=test.true", "days=1"]).await;
    assert_eq!(added["result"], true, "{added}");
    assert_eq!(site.value("web1", "config.get ¦ schedule:nightly:days").await, 1);
    by_hand.salt_call(&["mine.send", "test.true"]).await;
    eventually("the mine", async || {
        site.value("web1", "mine.get ¦ * ¦ test.true").await == json!({"web1": true})
    })
    .await;
}

async fn arguments_and_progress(site: &Site) {
    let texts = ["007", "[1, 2]", "--local", "a: b\nc", "$(reboot)", "hunter2"];
    let arguments = Arguments { positional: texts.map(Into::into).into(), ..Arguments::default() };
    let described = site.run_calls("web1", Calls::One(Call::new("shop.describe", arguments))).await;
    let value = json!(described.value);
    assert_eq!((&value["args"], &value["jid"]), (&json!(texts), &json!(described.jid)), "{value}");
    assert!(!value["command"].as_str().unwrap().contains("hunter2"));

    let mut events = site.operator.events();
    let counted = site.run("web1", "shop.count ¦ 2").await;
    assert_eq!(json!(counted.value), json!({"step0": 0, "step1": 1}));
    let tag = format!("salt/job/{}/prog/web1/1", counted.jid);
    assert_eq!(
        next_event(&mut events, |event| event.tag == tag).await["data"],
        json!({"return": {"step1": 1}})
    );

    let missing = site.run("web1", "test.no_such_function").await;
    assert_eq!(
        (missing.retcode(), missing.value),
        (1, "'test.no_such_function' is not available.".into())
    );
    assert_eq!(site.run("web1", "test.retcode ¦ 7").await.retcode(), 7);
    // A standard function hands over what it does not implement.
    assert_eq!(
        site.value("web1", "cmd.run ¦ echo {{ grains.role }} ¦ template=jinja").await,
        "web"
    );
    let docs = site.value("web1", "sys.doc ¦ test.echo ¦ test.fib").await;
    assert_eq!(
        (docs["test.echo"].as_str(), docs["test.fib"].is_string()),
        (Some("TEXT: Returns its argument."), true)
    );
}

async fn start_slow_state(site: &Site, dir: &MinionDir) -> (Outcomes, i32) {
    let job = Job::new(Target::list(["web1"]), "state.sls").arg("slow").timeout(testkit::DEADLINE);
    let outcomes = site.operator.publish(job).await.unwrap();
    let read = async || fs::read_to_string(dir.path().join("slow")).ok()?.trim().parse().ok();
    (outcomes, eventually_some("the state's command", read).await)
}

async fn finding_and_killing(site: &Site, dir: &MinionDir) {
    let (mut outcomes, command) = start_slow_state(site, dir).await;
    let jid = outcomes.jid().to_string();
    assert_eq!(
        site.value("web1", &format!("saltutil.find_job ¦ '{jid}'")).await["fun"],
        "state.sls"
    );
    let second = site.run("web1", "state.sls ¦ web").await;
    assert!(!second.is_success() && second.value.to_string().contains(&jid), "{second:?}");

    site.value("web1", &format!("saltutil.kill_job ¦ '{jid}'")).await;
    let Some(Outcome::Returned(killed)) = within("the return", outcomes.next()).await else {
        panic!()
    };
    assert_eq!(killed.result.unpack().value, "the job was killed".into());
    eventually("the command to end", async || !is_running(command)).await;
}

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn salt_on_demand_loses_nothing_and_keeps_to_the_options() {
    let site = Site::start(Version::V3008, |_| {}).await;
    let dir = site.master.dir().minion("web1");
    dir.write(
        "own/returners/noting.py",
        "def returner(ret):\n    open(__opts__['root_dir'] + '/returned', 'w')\n",
    );
    dir.set(json!({"cmd_blacklist_glob": ["touch *"], "return": "noting", "module_dirs": [dir.path().join("own")]}));
    let _saltd = site.saltd(&dir).await;

    let add = async |name| {
        site.value("web1", &format!("schedule.add ¦ {name} ¦ function=test.true ¦ days=1")).await
    };
    tokio::join!(add("a"), add("b"), add("c"));
    let schedule = site.value("web1", "config.get ¦ schedule").await;
    assert_eq!(schedule.as_object().unwrap().len(), 3, "{schedule}");

    site.value("web1", "state.single ¦ grains.present ¦ name=role ¦ value=db").await;
    assert_eq!(site.value("web1", "grains.get ¦ role").await, "db");
    let ended = site.run("web1", "cmd.shell ¦ kill -TERM $PPID").await;
    assert!(ended.value.to_string().contains("no result"), "{ended:?}");

    let touch =
        format!("mine.send ¦ cmd.run ¦ touch {}/made ¦ template=jinja", dir.path().display());
    assert_eq!(site.value("web1", &touch).await, false);

    let [salts, ours] =
        ["cache/stale", "cache/sdk/web1/outbox/.kept"].map(|name| dir.write(name, ""));
    assert_eq!(site.value("web1", "saltutil.clear_cache").await, true);
    assert!(!salts.exists() && ours.exists());
    fs::remove_dir_all(dir.cachedir().join("sdk/web1/salt-call")).unwrap();
    assert_eq!(site.value("web1", "test.fib ¦ 5").await[0], 5);
    assert!(!dir.path().join("made").exists() && !dir.path().join("returned").exists());
}

testkit::versions!(a_highstate_runs_through_salt_on_demand);

#[tokio::test]
#[ignore = "needs stock Salt: run scripts/test"]
async fn salt_asks_the_master_that_sent_the_job_and_sees_the_applications_grains() {
    let dirs = ["first", "second"].map(|name| {
        let dir = MasterDir::new(Transport::Tcp);
        dir.write("files/name", name);
        dir
    });
    let start = async |dir: &MasterDir| {
        Master::builder(MasterConfig::load(dir.path()).unwrap())
            .standard_services()
            .start()
            .await
            .unwrap()
    };
    let first = start(&dirs[0]).await;
    dirs[1].write("pki/master.pem", fs::read(dirs[0].pki_dir().join("master.pem")).unwrap());
    let masters = [first, start(&dirs[1]).await];
    let addresses = dirs.each_ref().map(|dir| format!("127.0.0.1:{}", dir.ret_port()));
    let dir = dirs[0].minion("web1").with(json!({"master": addresses}));
    let builder = Minion::builder(MinionConfig::load(dir.path()).unwrap())
        .grain_provider(async |_| Ok(Map::new().with("rack", 7)))
        .salt_on_demand(SaltCall::new(offline_salt_call(&dir)));
    let mut events = builder.events();
    let minion = builder.start().await.unwrap();
    for _ in &masters {
        while !matches!(
            within("a link", events.next()).await,
            Some(saltstack_sdk::minion::MinionEvent::Connected { .. })
        ) {}
    }
    for (master, name) in masters.iter().zip(["first", "second"]) {
        let job = Job::new(Target::glob("*"), "cp.get_file_str")
            .arg("salt://name")
            .timeout(testkit::DEADLINE);
        let Some(Outcome::Returned(returned)) = master.publish(job).await.unwrap().next().await
        else {
            panic!()
        };
        assert_eq!(returned.result.unpack().value, name.into());
    }
    let arguments = Arguments { positional: vec!["rack".into()], ..Arguments::default() };
    assert_eq!(minion.call("grains.get", arguments).await.value, 7.into());
}

/// A `salt-call` with the environment that keeps stock Salt off the network.
fn offline_salt_call(dir: &MinionDir) -> std::path::PathBuf {
    use std::os::unix::fs::PermissionsExt;
    let command = Version::V3008.command("salt-call");
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some(format!("{}={:?}", name.display(), value?)));
    let script = format!(
        "#!/bin/sh\n{} exec {:?} \"$@\"\n",
        variables.collect::<Vec<_>>().join(" "),
        command.get_program()
    );
    // A file that this process had open for writing could be busy in another test's fork.
    let (draft, path) = (dir.write("salt-call.sh", script), dir.path().join("salt-call"));
    assert!(std::process::Command::new("cp").arg(draft).arg(&path).status().unwrap().success());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}
