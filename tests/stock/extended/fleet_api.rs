use std::process::Command;

use sha2::{Digest, Sha256};
use testkit::{HttpReply, Process};

use super::*;

struct Client {
    address: String,
    token: String,
}

/// The next minion, and whether it succeeded or why it has no return.
async fn outcome(reply: &mut HttpReply) -> Value {
    let line = reply.line().await;
    json!([line["minion"], line.pointer("/result/retcode").unwrap_or(&line["reason"])])
}

impl Client {
    async fn login(address: &str, user: &str) -> Self {
        let mut client = Self { address: address.into(), token: String::new() };
        let mut reply = client
            .send("POST /login", json!({"username": user, "password": format!("key of {user}")}))
            .await;
        client.token = reply.line().await["token"].as_str().unwrap().into();
        client
    }

    async fn send(&self, request: &str, body: Value) -> HttpReply {
        let header = format!("authorization: Bearer {}", self.token);
        HttpReply::of(&self.address, request, &header, &body).await
    }
}

async fn fleet_api_serves_its_users() {
    let hash = |user| hex::encode(Sha256::digest(format!("key of {user}")));
    let dir = MasterDir::new(Transport::Tcp).with(json!({
        "timeout": 60,
        "api_keys": {"ada": hash("ada"), "bob": hash("bob"), "eve": hash("eve")},
        "external_auth": {"api": {"ada": [{"web*": ["cmd.shell"]}], "bob": ["@jobs"]}},
    }));
    let mut command = Command::new(testkit::example("fleet_api"));
    let service = Process::spawn(command.arg("-c").arg(dir.path()).arg("--listen=127.0.0.1:0"));
    let line = service.wait_for_line("serving http://").await;
    let address = line.rsplit("http://").next().unwrap().trim();
    let minions = [("db1", Version::V3007), ("web1", Version::V3006), ("web2", Version::V3008)];
    let minions = minions.map(|(id, version)| StockMinion::spawn(version, dir.minion(id)));
    for minion in &minions {
        minion.ready().await;
    }
    let (ada, bob, eve) = tokio::join!(
        Client::login(address, "ada"),
        Client::login(address, "bob"),
        Client::login(address, "eve")
    );
    let stranger = Client { address: address.into(), token: "0".repeat(64) };
    let shell =
        |target, command: &str| json!({"tgt": target, "fun": "cmd.shell", "arg": [command]});

    assert_eq!(
        stranger.send("POST /login", json!({"username": "ada", "password": "guess"})).await.status,
        401
    );
    assert_eq!(stranger.send("GET /minions", Value::Null).await.status, 401);
    let present = ada.send("GET /minions", Value::Null).await.line().await;
    assert_eq!(present, json!({"db1": "connected", "web1": "connected", "web2": "connected"}));
    for (user, target) in [(&ada, "*"), (&bob, "web1")] {
        assert_eq!(user.send("POST /jobs", shell(target, "true")).await.status, 403);
    }

    // The first to get the folder returns at once, and the other only when the file is there.
    let (folder, gate) = (dir.path().join("first"), dir.path().join("gate"));
    let wait = format!("until [ -e {} ]; do sleep 0.1; done", gate.display());
    let mut reply = ada
        .send("POST /jobs", shell("web*", &format!("mkdir {} || {wait}", folder.display())))
        .await;
    let sent = reply.line().await;
    assert_eq!(
        (&sent["minions"], &outcome(&mut reply).await[1]),
        (&json!(["web1", "web2"]), &json!(0))
    );
    dir.write(&gate, "");
    assert_eq!((&outcome(&mut reply).await[1], reply.line().await), (&json!(0), Value::Null));

    let look_up = format!("GET /jobs/{}", sent["jid"].as_str().unwrap());
    for user in [&ada, &bob] {
        let old = user.send(&look_up, Value::Null).await.line().await;
        assert_eq!(
            json!([
                old["job"]["job"]["tgt"],
                old["job"]["job"]["user"],
                old["returns"][1]["minion"]
            ]),
            json!(["web*", "ada", "web2"])
        );
    }
    assert_eq!(eve.send(&look_up, Value::Null).await.status, 404);

    let mut failing = shell("web*", "false");
    (failing["batch"], failing["max_failures"]) = (json!("50%"), json!(0));
    let mut reply = ada.send("POST /jobs", failing).await;
    reply.line().await;
    assert_eq!(
        json!([outcome(&mut reply).await, outcome(&mut reply).await]),
        json!([["web1", 1], ["web2", "not_sent"]])
    );

    std::fs::remove_file(&gate).and_then(|()| std::fs::remove_dir(&folder)).unwrap();
    let mut slow = shell("web*", &format!("mkdir {}; {wait}", folder.display()));
    slow["batch"] = json!(1);
    let mut reply = ada.send("POST /jobs", slow).await;
    let stop = format!("POST /jobs/{}/stop", reply.line().await["jid"].as_str().unwrap());
    eventually("the first batch", async || folder.exists()).await;
    assert_eq!(
        (bob.send(&stop, Value::Null).await.status, ada.send(&stop, Value::Null).await.status),
        (404, 200)
    );
    assert_eq!(outcome(&mut reply).await, json!(["web2", "not_sent"]));
    dir.write(&gate, "");
    assert_eq!(outcome(&mut reply).await, json!(["web1", 0]));
    assert!(service.terminate().await.success());
}

testkit::stock_test!(fleet_api_serves_its_users_over_http, fleet_api_serves_its_users());
