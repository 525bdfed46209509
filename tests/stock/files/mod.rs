//! Stock minions under our file server and pillar, and our file client under stock masters.

mod roots;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;

use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::master::Outcome;
use saltstack_sdk::minion::FileError;
use saltstack_sdk::services::{FileServer, PillarFiles};
use saltstack_sdk::{Job, Map, Master, Session, Target, Value};
use testkit::{
    Log, MasterDir, StockMaster, StockMinion, Transport, Version, eventually_some, json, within,
};

use crate::master::{run, wait_for_minion};

/// Several chunks of bytes that are not text, and that differ from chunk to chunk.
fn binary() -> Vec<u8> {
    (0..3_500_000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 13) as u8).collect()
}

fn job(function: &str, args: &[&str]) -> Job {
    args.iter().fold(Job::new(Target::glob("web1"), function), |job, arg| job.arg(*arg))
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

const STATES: &str = "
{{ grains.out }}/motd:
  file.managed: [{source: 'salt://app/motd.jinja'}, {template: jinja}]
{{ grains.out }}/tree:
  file.recurse:
    - source: salt://app/tree
    - keep_symlinks: true
    - include_empty: true
    - clean: true
";

async fn stock_minions_apply_states_and_lose_nothing(version: Version) {
    // A run is costly, and the transport matters little here.
    let transport = if version == Version::V3007 { Transport::Tcp } else { Transport::ZeroMq };
    let log = Log::capture();
    let dir = MasterDir::new(transport).with(json!({
        "file_recv": true,
        "file_ignore_glob": ["*.swp"],
        "nodegroups": {"front": "web1 web2"},
    }));
    dir.write("pillar/top.sls", "base: {'web*': [app]}");
    dir.write("pillar/app.sls", "greeting: ahoj světe");
    dir.write("files/top.sls", "base: {front: [{match: nodegroup}, app]}");
    dir.write("files/app/init.sls", STATES);
    dir.write("files/app/motd.jinja", "{{ pillar.greeting }}, {{ grains.id }}\n");
    dir.write("files/app/tree/sub/big.bin", binary());
    dir.write("files/app/tree/empty", "");
    dir.write("files/app/tree/.empty.swp", "hidden");
    dir.write("files/_modules/ours.py", "def hello():\n    return 'hello'\n");
    dir.write("secret", "not for minions");
    let tree = dir.path().join("files/app/tree");
    fs::create_dir(tree.join("hollow")).unwrap();
    symlink("sub/big.bin", tree.join("link")).unwrap();

    let config = MasterConfig::load(dir.path()).unwrap();
    let (files, pillar) = (FileServer::from_config(&config), PillarFiles::from_config(&config));
    let builder = Master::builder(config.clone()).service(files.unwrap()).service(pillar.unwrap());
    let master = builder.start().await.unwrap();
    let scratch = testkit::scratch();
    let out = scratch.path();
    let minion_dir = dir.minion("web1");
    let synced_to = minion_dir.path().join("synced");
    minion_dir.set(json!({"grains": {"out": out}, "extension_modules": synced_to}));
    let minion = StockMinion::start(version, minion_dir).await;
    wait_for_minion(&master, "web1").await;

    let synced = run(&master, job("saltutil.sync_all", &[]).kwarg("refresh", false)).await;
    assert_eq!(synced["modules"], json!(["modules.ours"]));
    let module = synced_to.join("modules/ours.py");
    assert!(module.exists());

    let applied = run(&master, job("state.apply", &[])).await;
    let results: Vec<_> =
        applied.as_object().expect("states").values().map(|s| &s["result"]).collect();
    assert_eq!(results, [true, true], "{applied}");
    assert_eq!(fs::read_to_string(out.join("motd")).unwrap(), "ahoj světe, web1\n");
    assert!(fs::read(out.join("tree/sub/big.bin")).unwrap() == binary());
    assert_eq!(fs::read_link(out.join("tree/link")).unwrap(), Path::new("sub/big.bin"));
    let copied = || {
        let entries = fs::read_dir(out.join("tree")).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        names
    };
    assert_eq!(copied(), ["empty", "hollow", "link", "sub"]);

    let copy = out.join("copy.bin");
    let get = |source| job("cp.get_file", &[source, text(&copy)]);
    assert_eq!(
        run(&master, get("salt://app/tree/sub/big.bin").kwarg("gzip", 1)).await,
        text(&copy)
    );
    assert_eq!(run(&master, get("salt://../secret")).await, "");
    assert!(fs::read(&copy).unwrap() == binary());

    let push = job("cp.push", &[text(&copy)]).kwarg("upload_path", "/logs/copy.bin");
    assert_eq!(run(&master, push).await, true);
    assert!(fs::read(dir.cachedir().join("minions/web1/files/logs/copy.bin")).unwrap() == binary());

    let assert_nothing_is_lost = async |master: &Master| {
        let recurse = job("state.single", &["file.recurse", text(&out.join("tree"))])
            .kwarg("source", "salt://app/tree")
            .kwarg("clean", true);
        // The minion only logs this failure, and reports that it synced nothing.
        let sync = job("saltutil.sync_modules", &[]).kwarg("saltenv", "base");
        assert_eq!(run(master, sync.kwarg("refresh", false)).await, json!([]));
        for doomed in [get("salt://app/tree/sub/big.bin"), recurse] {
            let mut outcomes = master.publish(doomed.timeout(testkit::DEADLINE)).await.unwrap();
            let outcome = within("a return", outcomes.next()).await;
            let has_failed =
                matches!(&outcome, Some(Outcome::Returned(r)) if !r.result.is_success());
            assert!(has_failed, "{outcome:?}");
        }
        assert!(fs::read(&copy).unwrap() == binary());
        assert!(fs::read(out.join("tree/sub/big.bin")).unwrap() == binary());
        assert!(module.exists());
        assert_eq!(copied(), ["empty", "hollow", "link", "sub"]);
    };

    // Two folders move to a checkout outside the root, and leave links behind.
    for (folder, checkout) in [("app/tree/sub", "shared"), ("_modules", "modules")] {
        let (folder, checkout) = (dir.path().join("files").join(folder), dir.path().join(checkout));
        fs::rename(&folder, &checkout).unwrap();
        symlink(checkout, folder).unwrap();
    }
    assert_nothing_is_lost(&master).await;
    assert!(log.has(r#""app/tree/sub" leads out of its root; set `fileserver_followsymlinks"#));

    // A master with no file server.
    minion.sit_out(master.shutdown(Duration::from_secs(5))).await;
    let master = Master::builder(config).start().await.unwrap();
    wait_for_minion(&master, "web1").await;
    assert_nothing_is_lost(&master).await;
    assert!(log.has("no service handles this command"));
    minion.process().wait_for_lines("Failed to sync modules", 2).await;
}
testkit::versions!(stock_minions_apply_states_and_lose_nothing);

async fn our_client_and_our_answers_match_a_stock_master(version: Version) {
    let dir = MasterDir::new(Transport::ZeroMq);
    let root = |name: &str| dir.path().join(name);
    dir.set(json!({
        "file_roots": {"base": [root("files"), root("more")], "dev": [root("de*")]},
        "file_recv": true,
        "file_recv_max_size": 4,
        "file_ignore_regex": [r"\.bak$"],
        "hash_type": "sha512",
        "failhard": true,
        "env_order": ["dev", "base"],
    }));
    dir.write("files/app/big.bin", binary());
    for name in [
        "files/app/a",
        "files/app/a.bak",
        "files/apple",
        "files/what?",
        "more/app/a",
        "more/ž",
        "dev/a",
    ] {
        dir.write(name, name);
    }
    dir.write("files/empty", "");
    fs::create_dir(root("files/app/hollow")).unwrap();
    for (link, target) in [("to_file", "app/a"), ("to_folder", "app"), ("dangling", "nowhere")] {
        symlink(target, root("files").join(link)).unwrap();
    }
    let stock = StockMaster::start(version, dir.clone()).await;
    let minion_dir = dir.minion("web1");
    let connect =
        async || Session::connect(MinionConfig::load(minion_dir.path()).unwrap()).await.ok();
    let session = eventually_some("the master's worker to start", connect).await;
    let session = session.with_timeout(testkit::DEADLINE);

    let (files, scratch) = (session.files("base"), testkit::scratch());
    let copy = scratch.path().join("copy");
    assert!(files.download("salt://app/big.bin", &copy).await.unwrap());
    assert!(fs::read(&copy).unwrap() == binary());
    assert!(files.clone().with_gzip(1).read("app/big.bin", usize::MAX).await.unwrap() == binary());
    assert_eq!(files.read("what?", 100).await.unwrap(), b"files/what?");
    assert_eq!(files.read("empty", 100).await.unwrap(), b"");
    assert!(matches!(files.download("nowhere", &copy).await, Err(FileError::NotFound { .. })));
    assert_eq!(files.list("app/a").await.unwrap(), ["app/a"]);
    files.upload(&copy, "/logs/copy").await.unwrap();
    assert!(
        fs::read(stock.dir().cachedir().join("minions/web1/files/logs/copy")).unwrap() == binary()
    );
    fs::write(&copy, vec![0; 5 << 20]).unwrap();
    assert!(matches!(files.upload(&copy, "too_large").await, Err(FileError::Refused { .. })));

    let loaded = MasterConfig::load(dir.path()).unwrap();
    let mut config = MasterConfig::new();
    (config.interface, config.ret_port, config.publish_port) = (loaded.interface, 0, 0);
    (config.auto_accept, config.options) = (true, loaded.options.clone());
    let master = Master::builder(config).service(FileServer::from_config(&loaded).unwrap());
    let master = master.start().await.unwrap();
    let address = master.local_addr().to_string().parse().unwrap();
    let ours = Session::connect(MinionConfig::new(session.id().clone(), address)).await.unwrap();

    let mut requests = vec![("_master_opts", Map::new().with("env_only", true))];
    requests.extend(["_master_opts", "_file_envs"].map(|name| (name, Map::new())));
    requests.push(("_master_tops", Map::new().with("opts", Map::new().with("id", "web1"))));
    for saltenv in ["base", "dev", "qa"] {
        let load = Map::new().with("saltenv", saltenv);
        for name in ["_file_list", "_dir_list", "_file_list_emptydirs", "_symlink_list"] {
            requests.extend(
                ["", "app", "/to_f/"].map(|prefix| (name, load.clone().with("prefix", prefix))),
            );
        }
        let paths = [
            "app/a",
            "./app//a",
            "app/a.bak",
            "app",
            "ž",
            "to_folder/a",
            "dangling",
            "../master",
            "a?saltenv=dev",
        ];
        for name in ["_file_hash", "_file_hash_and_stat", "_file_find"] {
            requests.extend(paths.map(|path| (name, load.clone().with("path", path))));
        }
    }
    let chunk = Map::new().with("saltenv", "base").with("path", "app/big.bin");
    requests.extend(
        [7, 3_400_000, 3_500_000].map(|loc| ("_serve_file", chunk.clone().with("loc", loc))),
    );
    for (name, load) in requests {
        let theirs = comparable(name, session.call_raw(name, load.clone()).await.unwrap());
        let ours = comparable(name, ours.call_raw(name, load.clone()).await.unwrap());
        assert!(
            ours == theirs,
            "{name} {load}:\n{:.900}\n{:.900}",
            ours.to_string(),
            theirs.to_string()
        );
    }
}
testkit::versions!(our_client_and_our_answers_match_a_stock_master);

/// Without what varies between two stock answers: the order of environments, and access times.
fn comparable(name: &str, mut reply: Value) -> Value {
    let stat = match (name, &mut reply) {
        ("_file_envs", Value::List(names)) => {
            names.sort_by_key(Value::to_string);
            None
        }
        ("_file_find", Value::Map(found)) => found.get_mut("stat"),
        ("_file_hash_and_stat", Value::List(pair)) => pair.last_mut(),
        _ => None,
    };
    if let Some(Value::List(stat)) = stat {
        stat[7] = Value::Nil;
    }
    reply
}
