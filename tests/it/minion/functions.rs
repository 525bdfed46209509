//! What functions can do, how they are listed, and the options that restrict them.

use saltstack_sdk::master::MasterEvent;
use saltstack_sdk::{Arguments, Minion, Variadic};

use super::rig::*;

#[derive(serde::Deserialize)]
struct Notify {
    channel: String,
}

#[tokio::test]
async fn a_function_takes_free_arguments_names_its_outputter_and_reports_progress() {
    let notify = async |job: Context, Variadic(Notify { channel }, rest): Variadic<Notify>| {
        job.progress("half").await;
        job.set_outputter("txt");
        // A function that it calls has an outputter of its own.
        job.call("grains.items", Arguments::default()).await?;
        Ok((channel, rest.positional, rest.keywords))
    };
    let (master, _subject) = standard("{}", "{}", |it| it.function("notify", notify)).await;
    let mut events = master.events();
    let returned = run(&master, job("notify").arg("ops").arg(1).kwarg("host", "db1")).await;
    assert_eq!(returned.value, yaml("[ops, [1], {host: db1}]"));
    assert_eq!(returned.fields.get("out"), Some(&"txt".into()));
    let event = next_on_master(&mut events, pick!(MasterEvent::Fired(event) => event)).await;
    assert_eq!(event.tag, format!("salt/job/{}/prog/web1/0", returned.jid));
    assert_eq!(event.data, yaml("{return: half}"));
}

#[tokio::test]
async fn a_dry_run_comes_from_the_argument_the_option_or_the_pillar() {
    let functions = |builder: MinionBuilder| {
        builder
            .function("inner", async |job: Context, ()| Ok(job.is_test()))
            .function("outer", async |job: Context, _: Map| {
                job.call("inner", Arguments::default()).await
            })
    };
    for (options, pillar, unasked) in
        [("{}", "{}", false), ("test: true", "{}", true), ("{}", "test: true", true)]
    {
        let (master, subject) = standard(options, pillar, functions).await;
        assert_eq!(run(&master, job("outer")).await.value, unasked.into());
        assert_eq!(
            run(&master, job("outer").kwarg("test", !unasked)).await.value,
            (!unasked).into()
        );
        assert_has(failure(&master, job("count").kwarg("test", true)).await, "unknown keyword");
        assert_eq!(subject.runs(), 0);
    }
}

#[tokio::test]
async fn code_calls_functions_by_name_and_sees_the_pillar_unmasked() {
    let again = async |job: Context, ()| job.call("again", Arguments::default()).await;
    let (master, subject) =
        standard("{}", "secret: hunter2", |it| it.function("again", again)).await;
    let call = async |name, arguments| subject.minion.call(name, words(arguments)).await;
    assert_eq!(call("pillar.get", &["secret"]).await.value, "hunter2".into());
    assert_eq!(run(&master, job("pillar.get").arg("secret")).await.value, "**********".into());

    let missing = call("no.such", &[]).await;
    assert_eq!((missing.retcode(), missing.value), (1, "'no.such' is not available.".into()));
    assert_has(call("again", &[]).await.value, "more than 16 deep");
    let mut endless = job("mine.send");
    for _ in 0..1000 {
        endless = endless.arg("mine.send");
    }
    assert_has(run(&master, endless).await.fields.get("fun").unwrap(), "mine.send");
}

#[tokio::test]
async fn a_minion_without_any_function_answers_salts_tools() {
    let master = master(Transport::Tcp).await;
    let describe = |builder: MinionBuilder| builder.describe("echo", "Returns it.");
    let mut subject = Subject::start_with(config(&master), describe).await;
    subject.connected().await;
    assert_eq!(run(&master, job("test.version")).await.value, "3008.4".into());
    let docs = run(&master, job("sys.doc").arg("echo").arg("cou*").arg("test.")).await.value;
    let names = Value::from_iter(docs.as_map().unwrap().iter().map(|(name, _)| name.clone()));
    assert_eq!(names, yaml("[count, echo, test.ping, test.version]"));
    assert_eq!(
        (docs.get("echo"), docs.get("count")),
        (Some(&"Returns it.".into()), Some(&Value::Nil))
    );
    assert_eq!(
        run(&master, job("sys.list_modules").arg("s*")).await.value,
        yaml("[saltutil, sys]")
    );
    assert_has(failure(&master, job("grains.items")).await, "is not available");

    let mut waiting = master.publish(job("wait")).await.unwrap();
    subject.has_run(1).await;
    assert_eq!(subject.minion.running_jobs()[0].jid, *waiting.jid());
    let running = |glob| run(&master, job("saltutil.is_running").arg(glob));
    assert_eq!(running("state.*").await.value, yaml("[]"));
    assert_has(running("wa*").await.value, waiting.jid());
    let signal = |number| job("saltutil.signal_job").arg(waiting.jid()).arg(number);
    assert_has(failure(&master, signal(19)).await, "can only be ended");
    assert_has(run(&master, signal(15)).await.value, "was cancelled");
    assert_has(answer(&mut waiting).await.value, "killed");

    let mut waiting = master.publish(job("wait")).await.unwrap();
    subject.has_run(2).await;
    assert_has(run(&master, job("saltutil.kill_all_jobs")).await.value, waiting.jid());
    assert_has(answer(&mut waiting).await.value, "killed");
}

#[tokio::test]
async fn restricted_modules_can_be_reached_by_no_job() {
    let whitelist =
        "{whitelist_modules: [test, mine, sysmod, grains], disable_modules: [grains, test.echo]}";
    let (master, subject) = standard(whitelist, "a: 1", |it| it).await;
    for name in ["grains.items", "test.echo", "pillar.raw", "count", "saltutil.running"] {
        assert_eq!(failure(&master, job(name)).await, format!("'{name}' is not available."));
        assert_eq!(run(&master, job("mine.send").arg(name)).await.value, false.into());
    }
    assert_eq!(run(&master, job("sys.list_modules")).await.value, yaml("[mine, sys, test]"));
    assert_eq!(subject.runs(), 0);
    assert_eq!(subject.minion.call("count", Arguments::default()).await.value, 1.into());
}

#[tokio::test]
async fn a_list_of_commands_that_the_applications_code_would_ignore_is_refused() {
    let config = with_options(
        MinionConfig::new("web1".parse().unwrap(), loopback(1)),
        "cmd_blacklist_glob: ['rm *']",
    );
    let own = |config| {
        Minion::builder(config).key_pair(key(1)).function("cmd.run", async |_: Context, ()| Ok(()))
    };
    assert_has(
        own(config.clone()).start().await.unwrap_err(),
        "`cmd_blacklist_glob`: not supported",
    );
    let mut declared = config;
    declared.options.implement(["cmd_blacklist_glob"]);
    own(declared).start().await.unwrap();
}

#[tokio::test]
async fn what_only_salt_can_do_is_refused_by_name() {
    let (master, _subject) = standard("{}", "token: sdb://vault/token", |it| it).await;
    for (job, what) in [
        (job("config.get").arg("token"), "an sdb:// look-up"),
        (job("config.get").arg("file_roots"), "reading the option \"file_roots\""),
        (job("cp.get_file").arg("salt://a").arg("/b").kwarg("template", "jinja"), "`template`"),
    ] {
        assert_has(
            failure(&master, job).await,
            format!("{what} is not supported without Salt on demand"),
        );
    }
    // Salt's Python clients send keywords like this.
    assert_eq!(
        run(&master, job("grains.get").arg("nothing").arg("default=5")).await.value,
        5.into()
    );
}
