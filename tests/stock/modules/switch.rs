//! One site under a stock master and then under ours, with the same files, keys and caches.

use std::process::Command;

use testkit::{MinionDir, StockMaster, StockMinion, free_port};

use super::*;

async fn run(command: &mut Command, input: &str) -> String {
    Process::spawn_with_input(command, input.as_bytes()).output().await.success().stdout
}

async fn commit(repository: &Path) {
    let script = "git init -q -b master && git add . && git commit -q -m change";
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(repository).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        command
            .env(format!("GIT_{role}_NAME"), "test")
            .env(format!("GIT_{role}_EMAIL"), "test@localhost");
    }
    run(&mut command, "").await;
}

/// Writes two secrets into the pillar, and gives the folder of their key.
async fn encrypt(dir: &MasterDir) -> PathBuf {
    let home = dir.path().join("gpg");
    fs::create_dir(&home)
        .and_then(|()| fs::set_permissions(&home, fs::Permissions::from_mode(0o700)))
        .unwrap();
    let gpg = async |args: &str, input| {
        run(
            Command::new("gpg").args(["--batch", "--homedir"]).arg(&home).args(args.split(' ')),
            input,
        )
        .await
    };
    gpg("--passphrase= --quick-generate-key site future-default default never", "").await;
    let secret = json!(gpg("--armor --encrypt --recipient site", "s3cret").await);
    dir.write("pillar/secret.sls", format!("#!jinja|yaml|gpg\nsecret: {secret}\n"));
    dir.write("pillar/sealed.sls", format!("sealed: {{inner: {secret}}}\n"));
    home
}

async fn whole_site(version: Version) -> MasterDir {
    let dir = site(version);
    let at = |name| dir.path().join(name).display().to_string();
    let script = dir.write("state_repo/www/run.sh", "true\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    dir.write("state_repo/www/large.bin", Vec::from_iter((0..=255).cycle().take(2_500_000)));
    commit(&dir.path().join("state_repo")).await;
    commit(&dir.path().join("pillar_repo")).await;
    dir.set(json!({
        // On TCP, a stock master's schedule fails with a RecursionError under Python 3.11.
        "transport": "zeromq",
        "worker_threads": 3,
        "timeout": 60,
        "gpg_keydir": encrypt(&dir).await,
        "decrypt_pillar": ["sealed"],
        "on_demand_ext_pillar": ["lent"],
        "ext_pillar": [
            {"inventory": {"rack": "r7"}},
            {"stack": at("stack/stack.cfg")},
            {"git": [format!("master file://{}", at("pillar_repo"))]},
        ],
        "fileserver_backend": ["git", "roots"],
        "gitfs_remotes": [format!("file://{}", at("state_repo"))],
        "gitfs_update_interval": 2,
        "git_pillar_update_interval": 2,
        "fileserver_list_cache_time": 0,
        "file_ignore_glob": ["*.swp"],
        "loop_interval": 2,
        "master_tops": {"roles": true},
        "reactor": [
            {"site/apply": ["salt://reactor/apply.sls"]},
            {"site/run": [at("files/reactor/run.sls")]},
        ],
        "engines": [{"greeter": {"word": "hello"}}],
        "schedule": {
            "tick": {"function": "shop.note", "args": ["ticked", "tock"], "seconds": 10},
            "typo": {"function": "shop.note", "minutes": "10m"},
        },
        "event_return": "shelf",
        "event_return_whitelist": ["site/*"],
        "peer_run": {"web1": ["shop.note", "shop.ask"]},
        "sharedsecret": "open sesame",
        "external_auth": {"sharedsecret": {"ada": [
            {"web*": ["test.echo"]},
            {"@runner": ["shop.whoami", "shop.fail", "state.orchestrate", "jobs.list_job"]},
            {"@wheel": ["key.list_all", "file_roots.list_env"]},
        ]}},
        "netapi_enable_clients": ["local", "runner", "wheel", "wheel_async"],
        "rest_cherrypy": {"host": "127.0.0.1", "port": free_port(), "disable_ssl": true, "thread_pool": 4},
    }));
    dir
}

/// What a minion and an operator see.
async fn observe(
    version: Version,
    dir: &MasterDir,
    web1: &MinionDir,
) -> Vec<(&'static str, Value)> {
    let (minion, tools) = (StockMinion::start(version, web1.clone()).await, dir.tools(version));
    let salt = async |args: &[&str]| tools.salt(&[&["web1"], args].concat()).await["web1"].take();
    let (own, of_minion) = (|name| dir.path().join(name), |name| minion.dir().path().join(name));
    let mut seen = Vec::new();

    salt(&["mine.send", "test.echo", "text=mined"]).await;
    let unmask = if version == Version::V3008 { &["unmask=True"][..] } else { &[] };
    seen.push(("pillar", salt(&[&["pillar.items"], unmask].concat()).await));
    for (name, ext) in [("lent", "{lent: book}"), ("not lent", "{inventory: {rack: other}}")] {
        let pillar = salt(&[&["pillar.ext", ext], unmask].concat()).await;
        seen.push((name, json!([pillar["lent"], pillar["inventory"]["rack"]])));
    }
    for function in ["cp.list_master", "cp.list_master_dirs", "state.show_top"] {
        seen.push((function, salt(&[function]).await));
    }
    seen.push(("first back end", salt(&["cp.get_file_str", "salt://both.txt"]).await));
    let states = salt(&["state.highstate"]).await;
    seen.push((
        "highstate",
        states
            .as_object()
            .unwrap()
            .iter()
            .map(|(id, it)| json!([id.split("_|-").nth(1), it["result"]]))
            .collect(),
    ));
    let copy = |name| fs::read(of_minion("www").join(name)).ok();
    assert!(copy("large.bin") == fs::read(own("state_repo/www/large.bin")).ok());
    let mode = fs::metadata(of_minion("www/run.sh")).unwrap().permissions().mode();
    seen.push((
        "files",
        json!([fs::read_to_string(of_minion("motd")).unwrap(), mode, copy("draft.swp").is_some()]),
    ));

    for tag in ["site/apply", "site/run"] {
        salt(&["event.send", tag, "word=now"]).await;
    }
    seen.push(("reactor's state", lines(of_minion("marked"), 1).await.remove(0)));
    seen.push(("reactor's runner", lines(own("reacted"), 1).await.into()));
    let events = lines(own("events"), 2).await;
    seen.push((
        "event_return",
        events.iter().map(|event| json!([event[0], event[1]["word"]])).collect(),
    ));
    seen.push(("engine", lines(own("greeted"), 2).await.remove(0)));
    seen.push(("schedule", lines(own("ticked"), 1).await.remove(0)));
    seen.push((
        "publish.runner",
        salt(&["publish.runner", "shop.note", "arg=[peer, text=7]"]).await,
    ));
    seen.push(("not in peer_run", salt(&["publish.runner", "shop.whoami"]).await));
    seen.extend(api::observe(version, dir).await);

    minion.stop().await;
    for folder in [of_minion("www"), of_minion("cache")] {
        fs::remove_dir_all(folder).unwrap();
    }
    for file in [of_minion("motd"), of_minion("marked")] {
        fs::remove_file(file).unwrap();
    }
    seen
}

async fn a_site_gives_the_same_under_both_masters(version: Version) {
    let dir = whole_site(version).await;
    let web1 = dir.minion("web1").with(json!({"grains": {"role": "web"}}));
    let stock = StockMaster::start(version, dir.clone()).await;
    let expected = observe(version, &dir, &web1).await;
    stock.process().terminate().await;
    stock.stop().await;
    for name in ["reacted", "events", "greeted", "ticked"] {
        fs::remove_file(dir.path().join(name)).unwrap();
    }

    let ours = full_master(version, &dir).await;
    let found = observe(version, &dir, &web1).await;
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
    // Two masters that both fail would agree too.
    let (found, known) = (Value::from_iter(found), include_str!("switch.json"));
    for (name, value) in serde_json::from_str::<Value>(known).unwrap().as_object().unwrap() {
        assert_eq!(&found[name], value, "{name}");
    }

    dir.write("state_repo/both.txt", "newer\n");
    dir.write("pillar_repo/from_git.sls", "from_git: newer\n");
    commit(&dir.path().join("state_repo")).await;
    commit(&dir.path().join("pillar_repo")).await;
    let web2 = session(&dir, "web2").await;
    eventually("both repositories to be fetched", async || {
        web2.files("base").read("both.txt", 99).await.is_ok_and(|text| text == b"newer\n")
            && pillar(&web2, json!({"grains": {"role": "db"}})).await["from_git"] == "newer"
    })
    .await;
    assert!(ours.terminate().await.success());
    assert!(
        !ours.stderr().contains("is ignored") && !ours.stderr().contains("open sesame"),
        "{}",
        ours.stderr()
    );

    let _back = StockMaster::start(version, dir.clone()).await;
    assert_eq!(web2.files("base").read("both.txt", 99).await.unwrap(), b"newer\n");
}

testkit::versions!(a_site_gives_the_same_under_both_masters);
