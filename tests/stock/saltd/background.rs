//! What `saltd minion` does by itself.

use testkit::{Version, eventually, json};

use super::{Site, is_scheduled, next_event};

async fn the_mine_fills_and_the_schedule_runs(version: Version) {
    let site = Site::start(version, |dir| {
        dir.write("pillar/top.sls", "base: {'*': [jobs]}");
        let schedule = "schedule: {of_pillar: {function: test.echo, args: [hi], seconds: 1, metadata: {a: 1}}}";
        dir.write("pillar/jobs.sls", format!("{schedule}\nmine_functions: {{test.true: []}}"));
    })
    .await;
    let dir = site.master.dir().minion("web1").with(json!({
        "salt_call": false,
        "mine_enabled": true,
        "mine_functions": {"role": {"mine_function": "grains.get", "key": "role"}},
        "schedule": {"of_option": {"function": "cmd.run", "args": ["echo a | tr a b"], "cron": "* * * * * *"}},
        "grains": {"role": "web"},
        "start_event_grains": ["role", "nothing"],
    }));
    let mut events = site.operator.events();
    let saltd = site.saltd(&dir).await;
    let start = next_event(&mut events, |event| event.tag == "salt/minion/web1/start").await;
    assert_eq!(start["grains"], json!({"role": "web"}));

    let of_pillar = next_event(&mut events, |event| is_scheduled(event, "of_pillar")).await;
    assert_eq!((&of_pillar["return"], &of_pillar["metadata"]["a"]), (&json!("hi"), &json!(1)));
    let of_option = next_event(&mut events, |event| is_scheduled(event, "of_option")).await;
    assert_eq!((&of_option["return"], &of_option["success"]), (&json!("b"), &json!(true)));
    let stored =
        site.master.salt_run(&["jobs.lookup_jid", of_option["jid"].as_str().unwrap()]).await;
    assert_eq!(stored, json!({"web1": "b"}));

    let filled = json!({"role": {"web1": "web"}, "test.true": {"web1": true}});
    eventually("the mine", async || {
        site.value("web1", "mine.get ¦ * ¦ role,test.true").await == filled
    })
    .await;
    assert!(saltd.terminate().await.success());
}

testkit::versions!(the_mine_fills_and_the_schedule_runs);
