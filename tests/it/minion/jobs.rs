use saltstack_sdk::commands::{FireEvents, PillarRequest};
use saltstack_sdk::keys::{KeyRecord, KeyState};
use saltstack_sdk::master::MasterEvent;
use saltstack_sdk::{Arguments, Call, Calls, Failure, Jid, Publication, Request};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::rig::*;

#[derive(Deserialize)]
struct Copy {
    from: String,
    #[serde(default)]
    force: bool,
}

struct Unencodable;

impl Serialize for Unencodable {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom("no wire form"))
    }
}

fn awkward(builder: MinionBuilder) -> MinionBuilder {
    builder
        .function("copy", async |job: Context, Copy { from, force }| {
            Ok(format!("{from} {force} {}", job.user().unwrap_or("nobody")))
        })
        .function("fail", async |_: Context, ()| Err::<(), _>("out of ink".into()))
        .function("panic", async |_: Context, ()| -> Result<(), Failure> { panic!("a bug") })
        .function("unencodable", async |_: Context, ()| Ok(Unencodable))
        .function("deep", async |_: Context, ()| {
            Ok((0..200).fold(Value::Nil, |inner, _| Value::List(vec![inner])))
        })
        .function("exit", async |job: Context, retcode: i64| {
            job.set_retcode(retcode);
            Ok(())
        })
}

#[tokio::test]
async fn whatever_a_function_does_becomes_a_return() {
    let master = master(Transport::ZeroMq).await;
    let mut web = Subject::start_with(config(&master), awkward).await;
    web.connected().await;

    let copy = job("copy").arg(1234).kwarg("force", true).user("ann").field("metadata", "ticket 7");
    let copied = run(&master, copy).await;
    assert_eq!((copied.value.as_str(), copied.is_success()), (Some("1234 true ann"), true));
    assert_eq!(copied.fields.get("metadata"), Some(&"ticket 7".into()));
    assert_eq!(run(&master, job("exit").arg(3)).await.retcode(), 3);
    assert_eq!(run(&master, job("echo").arg(Map::new().with("result", false))).await.retcode(), 1);
    for (job, message) in [
        (job("copy").arg("a").kwarg("forse", true), "unknown keyword argument \"forse\""),
        (job("fail"), "out of ink"),
        (job("panic"), "panicked: a bug"),
        (job("unencodable"), "no wire form"),
        (job("deep"), "deep"),
        (job("no.such"), "'no.such' is not available."),
    ] {
        assert_has(failure(&master, job).await, message);
    }
}

#[tokio::test]
async fn several_functions_return_maps_and_a_fallback_takes_unknown_names() {
    let master = master(Transport::Tcp).await;
    let fallback = async |job: Context, _: Arguments| Ok(job.function().to_owned());
    let mut web = Subject::start_with(config(&master), |b| awkward(b).fallback(fallback)).await;
    web.connected().await;
    let call = |name: &str| Call::new(name, Arguments::default());
    let calls = Calls::Several(vec![call("fail"), call("test.ping"), call("any.thing")]);
    let several = run(&master, Job::from_calls(Target::glob("*"), calls)).await;
    assert_eq!(several.value.get("test.ping"), Some(&true.into()));
    assert_eq!(several.value.get("any.thing"), Some(&"any.thing".into()));
    let retcodes = Map::new().with("fail", 1).with("test.ping", 0).with("any.thing", 0);
    assert_eq!(several.fields.get("retcode"), Some(&retcodes.into()));

    let listed = run(&master, job("sys.list_functions").arg("test").arg("co*")).await;
    assert_eq!(listed.value, vec!["copy", "count", "test.ping", "test.version"].into());
}

#[tokio::test]
async fn at_the_job_limit_others_wait_and_can_be_found_and_killed() {
    let master = master(Transport::ZeroMq).await;
    let mut config = config(&master);
    config.process_count_max = Some(2);
    let web = Subject::join(config).await;
    let mut jobs = Vec::new();
    for _ in 0..3 {
        jobs.push(master.publish(job("wait")).await.unwrap());
    }
    web.has_run(2).await;
    assert_answers(&master).await;
    let find = async |jid: &Jid| run(&master, job("saltutil.find_job").arg(jid)).await.value;
    assert_eq!(find(jobs[2].jid()).await.get("fun"), Some(&"wait".into()));
    assert_eq!(run(&master, job("saltutil.running")).await.value.as_list().unwrap().len(), 3);
    assert_eq!(web.runs(), 2);

    assert!(run(&master, job("saltutil.kill_job").arg(jobs[0].jid())).await.is_success());
    assert_eq!(answer(&mut jobs[0]).await.value, "the job was killed".into());
    web.has_run(3).await;
    web.release(2);
    for outcomes in &mut jobs[1..] {
        assert_eq!(answer(outcomes).await.value, "done".into());
    }
    assert_eq!(find(&master.new_jid()).await, Map::new().into());
}

#[tokio::test]
async fn a_blackout_in_pillar_or_grains_blocks_all_but_its_whitelist() {
    let blackout = Map::new().with("minion_blackout", true);
    let (pillar, current) = watch::channel(blackout.clone());
    let source = async move |_: Request<PillarRequest>| Ok(current.borrow().clone());
    let master = master_builder(master_config(Transport::ZeroMq)).pillar(source);
    let master = master.start().await.unwrap();
    let web = Subject::join(config(&master)).await;
    assert_has(failure(&master, job("count")).await, "blackout");

    pillar.send_replace(Map::new().with("minion_blackout", false).with("_errors", vec!["a typo"]));
    assert!(run(&master, job("saltutil.refresh_pillar")).await.is_success());
    assert_has(failure(&master, job("count")).await, "blackout");

    pillar.send_replace(Map::new());
    assert!(run(&master, job("saltutil.refresh_pillar")).await.is_success());
    assert!(run(&master, job("count")).await.is_success());

    web.minion.set_grains(blackout.with("minion_blackout_whitelist", vec!["test.ping"]));
    assert_has(failure(&master, job("count")).await, "blackout");
    assert_answers(&master).await;
    assert_eq!(web.runs(), 1);
}

#[tokio::test]
async fn new_grains_reach_the_master_and_decide_targets() {
    let source = async |request: Request<PillarRequest>| Ok(request.grains.clone());
    let master = master_builder(master_config(Transport::ZeroMq)).pillar(source);
    let master = master.start().await.unwrap();
    let role = |role| Map::new().with("role", role).with("id", "spoofed");
    let mut web = Subject::start_with(config(&master), |b| b.grains(role("web"))).await;
    web.connected().await;
    assert_eq!(*web.minion.grains(), role("web").with("id", "web1"));

    web.minion.set_grains(role("db"));
    web.next(pick!(MinionEvent::PillarRefreshed { .. } => ())).await;
    assert_eq!(web.minion.pillar().unwrap().get("role"), Some(&"db".into()));
    // Batches share a jid, so a job for others must not use it up.
    let jid = master.new_jid();
    let count = |target| Job::new(Target::compound(target), "count").jid(jid.clone());
    let mut other = config(&master);
    other.id = "web2".parse().unwrap();
    let _other = Subject::join(other).await;
    assert!(run(&master, count("G@role:web or web2")).await.is_success());
    assert_answers(&master).await;
    assert_eq!(web.runs(), 0);
    master.publish(count("G@role:db and I@role:db")).await.unwrap();
    web.has_run(1).await;
}

#[tokio::test]
async fn a_list_selects_whole_ids_even_with_commas() {
    let master = master(Transport::ZeroMq).await;
    let join = async |id: &str| {
        let mut config = config(&master);
        config.id = id.parse().unwrap();
        Subject::join(config).await
    };
    let (web, comma, _other) = (join("web1").await, join("a,b").await, join("other").await);
    let joined = |ids: &str| Target::from_wire(&ids.into(), "list", None).unwrap();

    for target in [Target::list(["other", "web", "web10", "a", "b"]), joined("other,WEB1,b,a")] {
        master.publish(Job::new(target, "count")).await.unwrap();
    }
    for id in ["web1", "a,b"] {
        run(&master, Job::new(Target::glob(id), "test.ping")).await;
    }
    assert_eq!((web.runs(), comma.runs()), (0, 0));

    for target in [Target::list(["a,b", "web1"]), joined("other,a,b,web1")] {
        master.publish(Job::new(target, "count")).await.unwrap();
    }
    web.has_run(2).await;
    comma.has_run(2).await;
}

#[tokio::test]
async fn a_relay_gets_every_publication_runs_none_and_sends_calls_in_order() {
    let master = master(Transport::ZeroMq).await;
    let mut heard = master.events();
    let (taken, mut publications) = mpsc::unbounded_channel();
    let relay = async move |_: Session, job: Publication| Ok(taken.send(job)?);
    let mut syndic = Subject::start_with(config(&master), |b| b.relay(relay)).await;
    syndic.connected().await;
    let key = saltstack_sdk::keys::PrivateKey::generate(2048).unwrap().public_key().clone();
    let other = KeyRecord::new("db1".parse().unwrap(), KeyState::Accepted, key);
    master.keys().put(other).await.unwrap();

    let jid = master.new_jid();
    for id in ["db1", "db1", "web1"] {
        master.publish(Job::new(Target::list([id]), "count").jid(jid.clone())).await.unwrap();
    }
    for id in ["db1", "web1"] {
        let publication = within("a publication", publications.recv()).await.unwrap();
        assert_eq!((publication.target, &publication.jid), (Target::list([id]), &jid));
    }
    let upper = syndic.minion.session().unwrap();
    for number in 0..20 {
        syndic.minion.send(&upper, FireEvents::one("up", number)).await.unwrap();
    }
    for number in 0..20 {
        let up = pick!(MasterEvent::Fired(event) if event.tag == "up" => event.data.clone());
        assert_eq!(next_on_master(&mut heard, up).await, number.into());
    }
    assert_eq!(syndic.runs(), 0);
}

#[tokio::test]
async fn a_shutdown_lets_jobs_finish_and_reports_those_that_it_cuts_off() {
    let master = master(Transport::Tcp).await;
    let web = Subject::join(config(&master)).await;
    let mut quick = master.publish(job("wait")).await.unwrap();
    web.has_run(1).await;
    let mut slow = master.publish(job("wait")).await.unwrap();
    web.has_run(2).await;
    tokio::join!(web.minion.shutdown(Duration::from_secs(5)), web.minion.closed(), async {
        web.release(1);
    });
    assert_eq!(answer(&mut quick).await.value, "done".into());
    assert_has(answer(&mut slow).await.value, "the minion stopped");
    assert!(web.minion.connected().await.is_none());
}

#[tokio::test]
async fn dropping_the_last_handle_cancels_jobs_and_ends_every_task() {
    let master = master(Transport::ZeroMq).await;
    let before = alive_tasks();
    let (sender, mut contexts) = mpsc::unbounded_channel();
    let hang = async move |job: Context, ()| {
        sender.send(job)?;
        std::future::pending::<Result<(), _>>().await
    };
    let mut web = Subject::start_with(config(&master), |b| b.function("hang", hang)).await;
    web.connected().await;
    master.publish(job("hang")).await.unwrap();
    let context = contexts.recv().await.unwrap();
    assert!(!context.is_cancelled());

    drop(web.minion);
    within("the cancellation", context.cancelled()).await;
    drop(context);
    within("the end of the events", async { while web.events.next().await.is_some() {} }).await;
    eventually("the tasks to end", async || alive_tasks() <= before).await;
}

#[tokio::test]
async fn a_job_that_is_being_relayed_outlives_its_link() {
    let (master, (stage, mut stages)) = (master(Transport::Tcp).await, watch::channel(0));
    let steps = stage.clone();
    let relay = async move |_, _| {
        steps.send_replace(1);
        steps.subscribe().wait_for(|stage| *stage == 2).await?;
        steps.send_replace(3);
        Ok(())
    };
    let mut web = Subject::start_with(config(&master), |builder| builder.relay(relay)).await;
    web.connected().await;
    master.publish(job("count")).await.unwrap();
    within("the relay", stages.wait_for(|stage| *stage == 1)).await.unwrap();
    tokio::join!(web.minion.shutdown(NEVER), async {
        let is_linked =
            || master.presence(web.minion.id()) == saltstack_sdk::master::Presence::Connected;
        eventually("the link to end", async || !is_linked()).await;
        stage.send_replace(2);
    });
    assert_eq!(*stages.borrow(), 3);
}

#[tokio::test]
async fn a_restart_into_a_pillar_with_errors_lifts_no_blackout() {
    let blackout = Map::new().with("minion_blackout", true);
    let (pillar, current) = watch::channel(Map::new());
    let source = async move |_: Request<PillarRequest>| Ok(current.borrow().clone());
    let master = master_builder(master_config(Transport::ZeroMq)).pillar(source);
    let (master, cache) = (master.start().await.unwrap(), scratch());
    let mut config = config(&master);
    config.cachedir = Some(cache.path().into());
    let broken = Map::new().with("_errors", vec!["a typo"]);
    for (served, is_blocked) in [
        (broken.clone(), false),
        (blackout.with("minion_blackout_whitelist", vec!["test.ping"]), true),
        (broken.clone(), true),
        (broken.clone(), true),
        (Map::new(), false),
        (broken, false),
    ] {
        pillar.send_replace(served.clone());
        let web = Subject::join(config.clone()).await;
        assert_eq!(run(&master, job("count")).await.is_success(), !is_blocked, "{served}");
        assert_answers(&master).await;
        web.minion.shutdown(NEVER).await;
    }
}

#[tokio::test]
async fn a_job_fails_if_it_names_an_executor_and_warns_if_it_names_a_returner() {
    let (log, master) = (Log::capture(), master(Transport::ZeroMq).await);
    let web = Subject::join(config(&master)).await;
    let through = |executors: Value| job("count").field("module_executors", executors);
    for executors in [vec!["docker", "direct_call"].into(), "docker".into()] {
        assert_has(
            failure(&master, through(executors)).await,
            "Executor 'docker' is not available",
        );
    }
    assert_eq!(web.runs(), 0);
    for executors in [vec!["direct_call"].into(), Value::List(Vec::new()), Value::Nil] {
        assert!(run(&master, through(executors)).await.is_success());
    }

    assert!(!log.has("no returners"));
    assert!(run(&master, job("count").field("ret", "mysql")).await.is_success());
    assert!(log.has("no returners") && log.has("mysql"));
}

#[tokio::test]
async fn multifunc_ordered_keeps_the_result_of_each_call_of_one_function() {
    let master = master(Transport::ZeroMq).await;
    let mut config = config(&master);
    config.options.set("multifunc_ordered", true);
    let _web = Subject::join(config).await;
    let calls = ["count", "no.such", "count"].map(|name| Call::new(name, Arguments::default()));
    let all = run(&master, Job::from_calls(Target::glob("*"), Calls::Several(calls.into()))).await;
    let results: Vec<Value> = vec![1.into(), "'no.such' is not available.".into(), 2.into()];
    assert_eq!(all.value, results.into());
    assert_eq!(all.fields.get("retcode"), Some(&vec![0, 1, 0].into()));
    assert_eq!(all.fields.get("success"), Some(&vec![true, false, true].into()));
}

#[tokio::test]
async fn a_job_that_asks_for_a_start_event_is_announced_while_it_runs() {
    let master = master(Transport::ZeroMq).await;
    let (mut heard, _web) = (master.events(), Subject::join(config(&master)).await);
    let outcomes =
        master.publish(job("wait").user("ann").field("start_event", true)).await.unwrap();
    let tag = format!("salt/job/{}/start/web1", outcomes.jid());
    let start = pick!(MasterEvent::Fired(event) if event.tag == tag => event.data.clone());
    let data = next_on_master(&mut heard, start).await;
    assert_eq!((data.get("fun"), data.get("user")), (Some(&"wait".into()), Some(&"ann".into())));
}
