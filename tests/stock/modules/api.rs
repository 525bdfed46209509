//! What a user of stock `salt-api` sees.

use testkit::HttpReply;

use super::*;

pub(super) async fn observe(version: Version, dir: &MasterDir) -> Vec<(&'static str, Value)> {
    let api = dir.tools(version).spawn("salt-api", &["--log-level=info", "--log-file-level=quiet"]);
    api.wait_for_line("Bus STARTED").await;
    let address = format!("127.0.0.1:{}", dir.get("rest_cherrypy")["port"]);
    let send = async |request, token: &str, body| {
        HttpReply::of(&address, request, &format!("x-auth-token: {token}"), &body).await
    };
    let answer = async |request, token: &str, body| match send(request, token, body).await {
        mut reply @ HttpReply { status: 200, .. } => reply.line().await["return"][0].take(),
        reply => reply.status.into(),
    };
    let login = async |user, password| {
        answer(
            "POST /login",
            "",
            json!({"eauth": "sharedsecret", "username": user, "password": password}),
        )
        .await
    };

    let ada = login("ada", "open sesame").await;
    let token = ada["token"].as_str().unwrap();
    let mut seen = vec![
        ("login", json!([ada["user"], ada["perms"]])),
        ("wrong password", login("ada", "open").await),
    ];
    let mut events = send("GET /events", token, Value::Null).await;
    let call = async |client, function, mut low: Value| {
        (low["client"], low["fun"]) = (json!(client), json!(function));
        answer("POST /", token, json!([low])).await
    };
    seen.push(("job", call("local", "test.echo", json!({"tgt": "web1", "arg": ["hi"]})).await));
    seen.push(("runner", call("runner", "shop.whoami", json!({})).await));
    let failed = call("runner", "shop.fail", json!({"full_return": true})).await;
    seen.push(("failing runner", json!([failed["data"]["return"], failed["data"]["success"]])));
    let played = call("runner", "state.orchestrate", json!({"mods": "orchestra"})).await;
    let step =
        played["data"].as_object().and_then(|it| it.values().next()?.as_object()?.values().next());
    seen.push((
        "orchestration",
        step.unwrap_or_else(|| panic!("{played}"))["changes"]["ret"].clone(),
    ));
    for function in ["key.list_all", "file_roots.list_env"] {
        let data = call("wheel", function, json!({})).await["data"].take();
        seen.push((function, json!([data["return"], data["success"], data["user"]])));
    }

    // Each of the runner's events comes once.
    let mut tags = Vec::new();
    while !tags.contains(&"run/ret".to_owned()) {
        let line = events.text().await.unwrap();
        if let ["tag: salt", kind @ ("job" | "run"), _, step, ..] =
            line.split('/').collect::<Vec<_>>()[..]
        {
            tags.push(format!("{kind}/{step}"));
        }
    }
    let own = tags.iter().position(|tag| tag == "run/new").unwrap();
    seen.push(("events", json!([tags.contains(&"job/ret".to_owned()), tags[own..]])));

    let unknown = call("runner", "jobs.list_job", json!({"jid": "123"})).await;
    seen.push(("unknown job", unknown));
    // Under a stock master of 3008, this jid leads nowhere.
    if version != Version::V3008 {
        let jid = call("wheel_async", "key.list_all", json!({})).await["jid"].take();
        let wanted = format!("tag: salt/wheel/{}/ret", jid.as_str().unwrap());
        while events.text().await.unwrap() != wanted {}
    }

    seen.push((
        "other function",
        call("local", "cmd.run", json!({"tgt": "web1", "arg": ["true"]})).await,
    ));
    seen.push(("other runner", call("runner", "shop.note", json!({"name": "forbidden"})).await));
    seen.push(("other wheel", call("wheel", "key.delete", json!({"match": "web1"})).await));
    dir.write("pki/minions/db1", fs::read(dir.pki_dir().join("minions/web1")).unwrap());
    seen.push((
        "other minion",
        call("local", "test.echo", json!({"tgt": "*1", "arg": ["hi"]})).await,
    ));
    fs::remove_file(dir.pki_dir().join("minions/db1")).unwrap();
    let bob = login("bob", "open sesame").await;
    let low = json!([{"client": "local", "fun": "test.echo", "tgt": "web1", "arg": ["hi"]}]);
    seen.push(("other user", answer("POST /", bob["token"].as_str().unwrap(), low.clone()).await));
    seen.push(("events without a token", answer("GET /events", "abc123", Value::Null).await));
    send("POST /logout", token, json!([])).await;
    seen.push(("after logout", answer("POST /", token, low).await));
    assert!(!dir.path().join("forbidden").exists());
    seen
}
