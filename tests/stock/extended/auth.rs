use std::fs;

use saltstack_sdk::Failure;
use saltstack_sdk::access::{Authenticator, Credentials, Identity};
use saltstack_sdk::keys::{KeyRecord, KeyState};
use saltstack_sdk::master::JobQuery;
use saltstack_sdk::services::{ExternalAuth, RunnerContext, Runners};
use testkit::Process;

use super::*;

/// Reads a token of ours, and makes one of its own.
const TOKENS: &str = "
import json, sys, salt.auth, salt.config
auth = salt.auth.LoadAuth(salt.config.master_config(sys.argv[1]))
made = auth.mk_token({'eauth': 'auto', 'username': 'bob', 'password': ''})
print(json.dumps({'read': auth.get_tok(sys.argv[2]), 'made': made}))
";

struct Ada;

impl Authenticator for Ada {
    async fn authenticate(&self, given: &Credentials) -> Result<Option<Identity>, Failure> {
        Ok((given.username() == "ada" && given.password_is("1815"))
            .then(|| Identity::new("ada").groups(["ops"])))
    }
}

async fn salts_commands_sign_in_with_an_authenticator_in_rust(version: Version) {
    let log = Log::capture();
    let dir =
        MasterDir::new(if version == Version::V3007 { Transport::Tcp } else { Transport::ZeroMq });
    let token_file = dir.path().join("token");
    dir.set(json!({
        "salt_release": version.number(),
        "timeout": 60,
        "token_file": token_file,
        // The commands ask for the parameters of Salt's own module of this name.
        "external_auth": {"auto": {"ada": [{"web*": ["test.echo"]}], "ops%": ["@jobs", {"@wheel": ["key.list"]}]}},
    }));
    let names = Runners::new()
        .runner("jobs.active", async |call: RunnerContext, ()| Ok(json!({"for": call.user})));
    let master = master(&dir, |mut all| {
        all.tools = all.tools.authenticator("auto", Ada).runners(names);
        all
    })
    .await;
    let (minion, tools) =
        (StockMinion::start(version, dir.minion("web1")).await, dir.tools(version));
    master
        .keys()
        .put(KeyRecord::new("new1".parse().unwrap(), KeyState::Pending, master.public_key()))
        .await
        .unwrap();
    // The commands prefer this key to a token.
    fs::remove_file(dir.cachedir().join(".root_key")).unwrap();
    let run = async |program, password, args: &[&str]| {
        let login = ["--eauth=auto", "--username=ada", "--password", password];
        tools.run(program, &[&login, args].concat()).await
    };

    assert_eq!(
        run("salt", "1815", &["web1", "test.echo", "hi"]).await.success().json(),
        json!({"web1": "hi"})
    );
    for (password, function, error) in
        [("1816", "test.echo", "Authentication error"), ("1815", "cmd.run", "Authorization error")]
    {
        let refused = run("salt", password, &["web1", function, "true"]).await;
        assert!(refused.to_string().contains(error), "{refused}");
    }
    let jobs =
        master.jobs().list(JobQuery::new().user("ada").function("*.[er]*")).await.unwrap().jobs;
    let [job] = jobs.as_slice() else { panic!("{jobs:?}") };
    // Salt 3007's `salt-run` takes a bare jid for a number, which it then cannot pack.
    let found =
        run("salt-run", "1815", &["jobs.lookup_jid", &format!("jid='{}'", job.job.jid)]).await;
    assert!(found.stdout.contains(r#""web1": "hi""#), "{found}");
    assert!(run("salt-run", "1815", &["jobs.active"]).await.stdout.contains(r#""for": "ada""#));
    assert_eq!(
        run("salt-key", "1815", &["--list=un"]).await.json(),
        json!({"minions_pre": ["new1"]})
    );

    assert_eq!(
        run("salt", "1815", &["-T", "web1", "test.echo", "once"]).await.json(),
        json!({"web1": "once"})
    );
    let by_token =
        async |function| tools.run("salt", &["--eauth=auto", "web1", function, "true"]).await;
    assert_eq!(by_token("test.echo").await.success().json(), json!({"web1": true}));
    assert!(by_token("cmd.run").await.to_string().contains("Authorization error"));

    let (token, mut python) = (fs::read_to_string(&token_file).unwrap(), version.command("python"));
    let python = python.args(["-c", TOKENS]).arg(dir.path().join("master")).arg(&token);
    let salt = Process::spawn(python).output().await.success().json();
    assert_eq!((&salt["read"]["name"], &salt["read"]["groups"]), (&json!("ada"), &json!(["ops"])));
    let auth = ExternalAuth::from_config(&config(&dir)).unwrap().authenticator("auto", Ada);
    assert_eq!(auth.user_of(salt["made"]["token"].as_str().unwrap()).await.unwrap().name, "bob");
    auth.revoke_token(&token).await.unwrap();
    assert!(by_token("test.echo").await.to_string().contains("Authentication error"));
    assert!(!log.has(&token) && !minion.process().stderr().contains(&token));
}

testkit::versions!(salts_commands_sign_in_with_an_authenticator_in_rust);
