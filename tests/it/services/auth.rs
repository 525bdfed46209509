//! Passwords, tokens, runners and wheel functions, over the request port.

use std::fs;
use std::time::Duration;

use saltstack_sdk::Failure;
use saltstack_sdk::access::{Acl, Authenticator, Credentials, Identity, Rules, RunnerKind};
use saltstack_sdk::keys::{KeyRecord, KeyState, MemoryKeyStore};
use saltstack_sdk::operator::{Operator, OperatorEvent};
use saltstack_sdk::services::{
    AuthError, ExternalAuth, RunnerContext, RunnerSource, Runners, SaltRelease,
};

use super::tools::{clear, hear};
use super::*;
use crate::master::peer::{command, drain};

const PASSWORD: &str = "correct-horse";

/// Knows everyone who has the password. Those whose name ends in `_op` are in the group `ops`.
struct Directory;

impl Authenticator for Directory {
    async fn authenticate(&self, given: &Credentials) -> Result<Option<Identity>, Failure> {
        let identity = Identity::new(given.username());
        Ok(given.password_is(PASSWORD).then_some(match given.username() {
            "broken" => return Err(format!("cannot bind with {}", given.password()).into()),
            "robot" => identity.rules(Rules::new(["sys.*"])?),
            name => identity.groups(name.ends_with("_op").then_some("ops")),
        }))
    }
}

/// Stands for functions in another process.
struct Elsewhere;

impl RunnerSource for Elsewhere {
    async fn call(
        &self,
        call: RunnerContext,
        arguments: Arguments,
    ) -> Result<Option<Value>, Failure> {
        let is_known = call.kind == RunnerKind::Runner && call.function.starts_with("far.");
        Ok(is_known.then(|| vec![call.user.into(), arguments.to_wire()].into()))
    }
}

fn site() -> MasterDir {
    dir(json!({
        "auto_accept": true,
        "publisher_acl_blacklist": {"users": ["eve"]},
        "external_auth": {"ldap": {
            "^url": "a setting of the back end",
            "*": ["test.ping"],
            "ada": [{"web*": [{"test.arg": {"args": ["ok$"]}}, "*"]}, "@jobs", "*"],
            "ops%": ["@runner", {"@wheel": ["key.list", {"key.accept": {"kwargs": {"match": "new.$"}}}]}],
            "keeper": ["@key"],
        }},
    }))
}

async fn serve(dir: &MasterDir) -> Master {
    let runners = Runners::new()
        .runner("math.add", async |_: RunnerContext, (a, b): (i32, i32)| Ok(a + b))
        .runner("math.fail", async |_: RunnerContext, ()| Err::<(), _>("no".into()));
    let tools = SaltTools::from_config(&load(dir)).unwrap().authenticator("ldap", Directory);
    let master = builder(load(dir)).key_store(MemoryKeyStore::new());
    let master = master.service(JobCache::from_config(&load(dir)).unwrap());
    master.service(tools.runners(runners).runners(Elsewhere)).start().await.unwrap()
}

fn password_of(user: &str) -> Map {
    Map::new().with("eauth", "ldap").with("username", user).with("password", PASSWORD)
}

fn request(name: &str, fields: Map) -> Map {
    fields.with("cmd", name)
}

/// The minions that a job goes to, or the name of its error.
async fn send(
    master: &Master,
    proof: Map,
    target: &str,
    function: &str,
    argument: &[&str],
) -> testkit::Value {
    let job =
        command("publish").with("tgt", target).with("fun", function).with("arg", argument.to_vec());
    let reply = clear(master, job.with("user", "local").with("kwargs", proof)).await;
    reply.pointer("/error/name").unwrap_or(&reply["load"]["minions"]).clone()
}

#[tokio::test]
async fn a_password_gives_the_rules_of_the_user_and_the_groups_or_else_those_for_anyone() {
    let dir = site();
    let master = serve(&dir).await;
    let _sessions = (session(&master, "web1").await, session(&master, "db1").await);
    let refused = json!("AuthorizationError");
    for (user, target, function, argument, expected) in [
        ("ada", "web*", "test.arg", "ok", json!(["web1"])),
        ("ada", "web*", "test.arg", "okay", refused.clone()),
        ("ada", "*", "test.arg", "ok", refused.clone()),
        ("ada", "*", "test.ping", "", refused.clone()),
        ("ad*", "web*", "test.arg", "ok", refused.clone()),
        ("ops%", "*", "test.ping", "", json!(["db1", "web1"])),
        ("bob_op", "db1", "test.ping", "", json!(["db1"])),
        ("bob_op", "db1", "cmd.run", "", refused.clone()),
        ("robot", "db1", "sys.doc", "", json!(["db1"])),
        ("robot", "db1", "test.ping", "", refused.clone()),
        ("eve", "db1", "test.ping", "", refused.clone()),
    ] {
        assert_eq!(
            send(&master, password_of(user), target, function, &[argument]).await,
            expected,
            "{user} {function}"
        );
    }
    // The master's own key beside a wrong password must not count.
    let key = fs::read_to_string(dir.cachedir().join(".root_key")).unwrap();
    let wrong = [("password", "guess"), ("eauth", "pam"), ("username", "broken"), ("token", "00")];
    let attempts = wrong.map(|(name, value)| {
        let job =
            command("publish").with("tgt", "*").with("fun", "test.ping").with("key", key.as_str());
        clear(&master, job.with("kwargs", password_of("bob").with(name, value)))
    });
    for reply in futures_util::future::join_all(attempts).await {
        assert_eq!(reply["error"]["name"], "AuthenticationError");
    }
    let job = command("publish").with("tgt", "*").with("fun", "test.ping").with("user", "eve");
    let reply = clear(&master, job.with("kwargs", password_of("bob"))).await;
    assert_eq!(reply["error"]["name"], refused);
}

#[tokio::test(start_paused = true)]
async fn an_empty_password_never_reaches_an_authenticator() {
    struct Anyone;
    impl Authenticator for Anyone {
        async fn authenticate(&self, given: &Credentials) -> Result<Option<Identity>, Failure> {
            Ok(Some(Identity::new(given.username())))
        }
    }
    let auth = ExternalAuth::new().authenticator("ldap", Anyone);
    let sign_in =
        async |password| auth.authenticate(&Credentials::new("ldap", "ada", password)).await;
    assert!(matches!(sign_in("").await, Err(AuthError::Refused)));
    assert!(sign_in("x").await.is_ok());
}

#[tokio::test]
async fn a_token_stands_for_its_user_across_a_restart_until_it_is_removed() {
    for release in [3006, 3008] {
        let dir = site().with(
            json!({"salt_release": release, "token_expire_user_override": {"ldap": ["robot"]}}),
        );
        let master = serve(&dir).await;
        let make = async |user| {
            clear(&master, request("mk_token", password_of(user).with("token_expire", 0))).await
        };
        let (token, expired) = (make("bob_op").await, make("robot").await);
        assert_eq!((&token["name"], &token["groups"]), (&json!("bob_op"), &json!(["ops"])));
        assert_eq!(
            (token["expire"].as_f64().unwrap() - token["start"].as_f64().unwrap()).round(),
            43_200.0
        );
        master.shutdown(DEADLINE).await;

        let master = serve(&dir).await;
        let (_web, mut events) = (session(&master, "web1").await, master.events());
        let proof =
            |token: &testkit::Value| Map::new().with("token", token["token"].as_str().unwrap());
        assert_eq!(clear(&master, request("get_token", proof(&token))).await, token);
        assert_eq!(send(&master, proof(&token), "*", "test.ping", &[]).await, json!(["web1"]));
        let sent = |event| matches!(event, saltstack_sdk::master::MasterEvent::Published(it) if it.job.user() == Some("bob_op"));
        assert!(drain(&mut events).into_iter().any(sent));

        let by_path =
            Map::new().with("token", format!("../tokens/{}", token["token"].as_str().unwrap()));
        for invalid in [proof(&expired), by_path] {
            assert_eq!(clear(&master, request("get_token", invalid)).await, json!({}));
        }
        fs::remove_dir_all(dir.cachedir().join("tokens")).unwrap();
        assert_eq!(
            send(&master, proof(&token), "*", "test.ping", &[]).await,
            "AuthenticationError"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn tokens_in_memory_expire_are_revoked_and_keep_the_authenticators_rules() {
    let auth = ExternalAuth::new().authenticator("ldap", Directory);
    let robot = Credentials::new("ldap", "robot", PASSWORD);
    let token = auth.issue_token(&robot).await.unwrap();
    assert_eq!(auth.user_of(token.secret()).await.unwrap().rules.to_list(), ["sys.*".into()]);
    assert!(
        !format!("{token:?} {robot:?}").contains(token.secret())
            && !format!("{robot:?}").contains(PASSWORD)
    );
    auth.revoke_token(token.secret()).await.unwrap();
    let expired = auth.clone().token_lifetime(Duration::ZERO).issue_token(&robot).await.unwrap();
    for invalid in [token, expired] {
        assert!(matches!(auth.user_of(invalid.secret()).await, Err(AuthError::Refused)));
    }
    let began = tokio::time::Instant::now();
    assert!(matches!(
        auth.issue_token(&Credentials::new("ldap", "robot", "")).await,
        Err(AuthError::Refused)
    ));
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn runners_report_on_the_bus_and_in_the_job_store_to_those_with_a_rule() {
    let dir = site();
    let master = serve(&dir).await;
    let operator = Operator::connect(load(&dir)).await.unwrap();
    let mut events = operator.events();
    let mut call = async |user, function: &str, low: testkit::Value| {
        let reply = clear(
            &master,
            request("runner", password_of(user))
                .with("fun", function)
                .with("kwarg", Value::from(low)),
        )
        .await;
        let Some(tag) = reply["tag"].as_str() else {
            return (reply["error"]["name"].clone(), reply);
        };
        (json!(hear(&mut events, &format!("{tag}/ret")).await.data["return"]), reply)
    };
    let (sum, started) = call("bob_op", "math.add", json!({"arg": [2, 3], "kwarg": {}})).await;
    assert_eq!(sum, 5);
    assert_eq!(
        call("bob_op", "far.away", json!({"to": "x"})).await.0,
        json!(["bob_op", [{"to": "x", "__kwarg__": true}]])
    );
    assert_eq!(
        call("bob_op", "math.fail", json!({})).await.0,
        "Exception occurred in runner math.fail: no"
    );
    assert_eq!(
        call("bob_op", "key.list_all", json!({})).await.0,
        "'key.list_all' is not available."
    );
    assert_eq!(call("ada", "math.add", json!({})).await.0, "EauthAuthenticationError");
    assert_eq!(call("ada", "jobs", json!({})).await.0, "SaltInvocationError");

    let found = call("ada", "jobs.lookup_jid", json!({"jid": started["jid"]})).await.0;
    let result = found.as_object().unwrap().values().next().unwrap();
    assert_eq!((&result["return"], &result["user"]), (&json!(5), &json!("bob_op")));
    let listed =
        call("ada", "jobs.list_jobs", json!({"search_function": "runner.math.a*"})).await.0;
    assert_eq!(listed[started["jid"].as_str().unwrap()]["Arguments"], json!([2, 3]));
    for (search, count) in [
        (json!({"search_function": "x, runner.math.*", "start_time": "2020-01-31 12:00"}), 2),
        (json!({"search_function": ["runner.math.*"], "end_time": "2020, Jan 31 12:00"}), 0),
        (json!({"search_target": "web*"}), 0),
        (json!({"search_metadata": {"ticket": 7}}), 0),
    ] {
        let (listed, _) = call("ada", "jobs.list_jobs", search.clone()).await;
        assert_eq!(listed.as_object().map(|jobs| jobs.len()), Some(count), "{search}: {listed}");
    }
    let only_missing = json!({"arg": [started["jid"], null, "False", true], "kwarg": {}});
    assert_eq!(call("ada", "jobs.lookup_jid", only_missing).await.0, json!({}));
    let unknown = call("ada", "jobs.list_job", json!({"jid": "20200101000000000000"})).await.0;
    assert_eq!(
        (&unknown["Error"], &unknown["Result"]),
        (&json!("Cannot contact returner or no job with this jid"), &json!({}))
    );
}

#[tokio::test]
async fn wheel_functions_manage_the_keys_of_any_store_within_the_rules() {
    let dir = site();
    let master = serve(&dir).await;
    for (id, state) in [
        ("new1", KeyState::Pending),
        ("new2", KeyState::Rejected),
        ("odd1", KeyState::Pending),
        ("odd1", KeyState::Denied),
    ] {
        let key = key(1 + usize::from(state == KeyState::Denied)).public_key().clone();
        master.keys().put(KeyRecord::new(id.parse().unwrap(), state, key)).await.unwrap();
    }
    let call = async |user, function: &str, fields: testkit::Value| {
        let mut request =
            request("wheel", password_of(user)).with("fun", function).with("client", "wheel");
        request.extend(Value::from(fields).into_map().unwrap());
        let reply = clear(&master, request).await;
        reply.pointer("/error/name").unwrap_or(&reply["data"]["return"]).clone()
    };
    for (function, fields) in [
        ("key.accept", json!({"match": "*"})),
        ("key.accept", json!({"arg": ["*"], "kwarg": {}})),
        ("key.delete", json!({"match": "new1"})),
    ] {
        assert_eq!(call("bob_op", function, fields).await, "EauthAuthenticationError");
    }
    assert_eq!(
        call("bob_op", "key.accept", json!({"match": "new*"})).await,
        json!({"minions": ["new1"], "minions_rejected": ["new2"]})
    );
    assert_eq!(
        call("bob_op", "key.list", json!({"match": "un"})).await,
        json!({"minions_pre": ["odd1"]})
    );
    let rejected = call(
        "keeper",
        "key.reject",
        json!({"arg": ["new1"], "kwarg": {"include_accepted": "True"}}),
    )
    .await;
    assert_eq!(rejected, json!({"minions_rejected": ["new1"]}));
    let denied = json!({"match": {"minions_denied": ["odd1"]}});
    assert_eq!(call("keeper", "key.delete_dict", denied).await, json!({"minions_pre": ["odd1"]}));
    assert_eq!(
        call("keeper", "key.print", json!({"match": "odd?"})).await["minions_pre"]["odd1"],
        key(1).public_key().to_pem()
    );
    assert_eq!(call("keeper", "key.delete", json!({"match": "new1,new2"})).await, json!({}));

    let pair = call("keeper", "key.gen_accept", json!({"id_": "made"})).await;
    let made = saltstack_sdk::keys::PrivateKey::from_pem(pair["priv"].as_str().unwrap()).unwrap();
    assert_eq!(master.keys().get("made").unwrap().key(), Some(made.public_key()));
    assert_eq!(call("keeper", "key.gen_accept", json!({"id_": "odd1"})).await, json!({}));
    assert_eq!(master.keys().list().len(), 2);
}

#[tokio::test]
async fn no_password_token_or_private_key_reaches_a_log_an_event_the_cache_or_a_minion() {
    let (dir, log) = (site(), Log::capture());
    let master = serve(&dir).await;
    let peer = crate::master::peer::Peer::join(&master, "web1").await;
    let (mut jobs, operator) =
        (peer.subscribe(&master).await, Operator::connect(load(&dir)).await.unwrap());
    let mut events = operator.events();
    let token = clear(&master, request("mk_token", password_of("bob_op"))).await["token"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut seen = String::new();
    for proof in [password_of("bob_op"), Map::new().with("token", token.as_str())] {
        send(&master, proof.clone(), "*", "test.ping", &[]).await;
        seen += &format!("{:?}", peer.open(&jobs.next().await).unwrap());
        send(&master, proof.clone(), "*", "cmd.run", &[]).await;
        clear(
            &master,
            request("wheel", proof.clone()).with("fun", "key.list").with("match", "all"),
        )
        .await;
        let low = Map::new().with("arg", ()).with("kwarg", proof.clone());
        clear(&master, request("runner", proof).with("fun", "math.add").with("kwarg", low)).await;
    }
    send(&master, password_of("broken"), "*", "test.ping", &[]).await;
    clear(&master, request("wheel", password_of("keeper")).with("fun", "key.gen")).await;
    master.shutdown(DEADLINE).await;

    while let OperatorEvent::Bus(event) = within("an event", events.next()).await.unwrap() {
        seen += &format!("{event:?}");
    }
    let mut paths = vec![dir.cachedir().join("jobs")];
    while let Some(path) = paths.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => seen += &String::from_utf8_lossy(&fs::read(path).unwrap()),
        }
    }
    assert!(
        seen.contains("BEGIN PUBLIC KEY")
            && seen.contains("salt/job/error")
            && log.has("cannot bind")
    );
    for secret in [PASSWORD, &token, "PRIVATE KEY"] {
        assert!(!seen.contains(secret) && !log.has(secret), "{secret}");
    }
}

#[tokio::test]
async fn every_service_can_be_built_without_a_configuration() {
    let (dir, release) = (dir(json!({})), SaltRelease::V3007);
    let whoami = async |call: RunnerContext, ()| Ok(call.minion);
    let peers =
        Peers::new().allow_runners(Acl::default().with_minions("web.", ["site.*"]).unwrap());
    let tools = SaltTools::new(dir.cachedir(), dir.sock_dir(), release)
        .external_auth(ExternalAuth::new().authenticator("ldap", Directory).allow(
            "ldap",
            "ops%",
            Rules::new([".*"]).unwrap(),
        ))
        .blacklist(saltstack_sdk::access::Blacklist::default().with_functions("cmd.*").unwrap());
    let master = builder(load(&dir))
        .service(DataCache::new(dir.cachedir(), release))
        .service(Mine::on_disk(dir.cachedir(), release, false).readers(Acl::default()))
        .service(peers.runners(Runners::new().runner("site.whoami", whoami)))
        .service(tools);
    let master = master.start().await.unwrap();
    let web = session(&master, "web1").await;

    assert_eq!(send(&master, password_of("bob_op"), "*", "test.ping", &[]).await, json!(["web1"]));
    assert_eq!(
        send(&master, password_of("bob_op"), "*", "cmd.run", &[]).await,
        "AuthorizationError"
    );
    let run = saltstack_sdk::commands::PeerRun::new("site.whoami", &Arguments::default());
    assert_eq!(web.call(run).await.unwrap(), "web1".into());
    web.mine_send("port", saltstack_sdk::commands::MineEntry::new(80)).await.unwrap();
    assert!(web.mine_get::<u16>(&Target::glob("*"), "port").await.unwrap().is_empty());
    assert!(dir.cachedir().join("minions/web1/mine.p").exists());
}
