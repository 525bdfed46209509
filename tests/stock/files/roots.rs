//! Our listings and look-ups beside those of Salt's own `roots` back end, on an awkward tree.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, SystemTime};

use salt_proto::msgpack;
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::services::FileServer;
use saltstack_sdk::{Map, Master, Session, Value};
use testkit::{MasterDir, Process, Transport, Version, json};

#[rustfmt::skip]
const FILES: &[&str] = &[
    "one/app/a", "one/app/sub/b", "one/app/a.swp", "one/apple", "one/.git/config",
    "one/app/.git/config", "one/..dots", "one/odd/a b", "one/odd/new\nline", "one/odd/back\\slash",
    "one/odd/what?", "one/odd/ž", "one/odd/z\u{30c}", "one/odd/ ", "one/unlisted/a", "one/loop/a",
    "two/app/a", "two/only", "two/hollow/full", "two/out/file", "elsewhere/file", "elsewhere/sub/c",
    "cache/a", "envs/7/a", "envs/feature/x/a", "envs/.dot/a", "envs/a b@c/a",
];
/// Only those under `out` leave their root, and `cached`, whose contents a pattern hides.
const LINKS: &[(&str, &str)] = &[
    ("one/in/file", "../app/a"),
    ("one/in/folder", "../app"),
    ("one/in/hollow", "../hollow"),
    ("one/in/absolute", "/one/app/a"),
    ("one/in/round", "../../one/apple"),
    ("one/in/chain", "file"),
    ("one/in/dots", "/one/..dots"),
    ("one/in/dangling", "nowhere"),
    ("one/in/detour", "/one/nowhere/../apple"),
    ("one/in/itself", "itself"),
    ("one/loop/again", "."),
    ("one/out/file", "/elsewhere/file"),
    ("one/out/near", "../../elsewhere/file"),
    ("one/out/folder", "/elsewhere"),
    ("one/out/hollow", "/elsewhere/hollow"),
    ("one/out/dangling", "/nowhere"),
    ("elsewhere/back", "/one/apple"),
    ("two/app/cached", "/cache"),
];
const PREFIXES: &[&str] =
    &["", "app", "/app/s/", "in", "in/folder/", "odd", "loop", "ho", ".", "./app", "../", "out"];
#[rustfmt::skip]
const PATHS: &[&str] = &[
    "", ".", "app", "app/", "apple/", "./app//a", "app/../apple", "apple/x/..", "../elsewhere/file",
    "/etc/hostname", "nothing", "only", "pipe", "socket", "|odd/what?", "app/a?index=1",
    "a?saltenv=7", "a?env=7&saltenv=.dot?x", "in/folder/sub/b", "loop/again/again/a",
    "out/folder/sub/c", "out/folder/nothing",
];

fn plant(site: &Path) {
    let place = |path: &str| {
        let path = site.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    };
    for (second, path) in (0..).zip(FILES) {
        fs::write(place(path), path).unwrap();
        // Salt's cache of hashes confuses files that have the same name and time.
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        fs::File::open(place(path)).unwrap().set_modified(time).unwrap();
    }
    for (link, target) in LINKS {
        let target = target.strip_prefix('/').map_or(target.into(), |path| site.join(path));
        symlink(target, place(link)).unwrap();
    }
    for folder in ["one/hollow", "one/app/hollow.swp", "elsewhere/hollow"] {
        fs::create_dir(place(folder)).unwrap();
    }
    std::os::unix::net::UnixListener::bind(place("one/socket")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(place("one/pipe")).status().unwrap().success()
    );
}

fn requests() -> Vec<Map> {
    let request =
        |cmd: &str, saltenv: &Value| Map::new().with("cmd", cmd).with("saltenv", saltenv.clone());
    let others = ["feature/x", ".dot", "a b@c", "unknown", "__env__", "gone"].map(Value::from);
    let (base, mut requests) = (Value::from("base"), Vec::new());
    for cmd in ["_file_list", "_dir_list", "_file_list_emptydirs", "_symlink_list"] {
        requests.extend(PREFIXES.iter().map(|prefix| request(cmd, &base).with("prefix", *prefix)));
    }
    for saltenv in others.iter().chain([&7.into()]) {
        requests.push(request("_file_list", saltenv).with("prefix", ""));
        requests.push(request("_file_hash", saltenv).with("path", "a"));
    }
    let planted = FILES.iter().chain(LINKS.iter().map(|(link, _)| link));
    for path in planted.filter_map(|path| path.strip_prefix("one/")).chain(PATHS.iter().copied()) {
        requests
            .extend(["_file_hash", "_file_find"].map(|cmd| request(cmd, &base).with("path", path)));
    }
    requests
}

/// Whether we refuse what stock serves. Every other answer must be stock's.
fn must_fail(dir: &MasterDir, request: &Map) -> bool {
    let text = |name| request.get(name).and_then(Value::as_str);
    let is_confined = dir.get("fileserver_followsymlinks").is_null();
    let has_patterns = !dir.get("file_ignore_glob").is_null();
    match (text("saltenv"), text("prefix"), text("path")) {
        (Some("base"), Some("" | "out"), _) => is_confined,
        (Some("base"), Some("app"), _) => is_confined && !has_patterns,
        (Some("base"), _, Some(path)) if path.starts_with("out/") => is_confined,
        (Some("base"), _, Some("unlisted/a")) => has_patterns,
        _ => false,
    }
}

async fn serve(dir: &MasterDir) -> (Master, Session) {
    let config = MasterConfig::load(dir.path()).unwrap();
    let files = FileServer::from_config(&config).unwrap();
    let master = Master::builder(config).service(files).start().await.unwrap();
    let config = MinionConfig::new("web1".parse().unwrap(), master.local_addr().into());
    let session = Session::connect(config).await.unwrap();
    (master, session.with_tries(1))
}

async fn listings_and_look_ups_are_stocks_or_fail(version: Version) {
    let scratch = testkit::scratch();
    let site = scratch.path();
    plant(site);
    let roots = json!({"file_roots": {
        "base": [site.join("one"), site.join("missing"), site.join("tw*")],
        "gone": [site.join("missing")],
        "__env__": [site.join("envs/__env__")],
    }});
    let patterns = json!({
        "file_ignore_glob": ["*.swp", "unlisted/*"],
        "file_ignore_regex": [r"/\.git($|/)", "/cached($|/)"],
    });
    let mut dirs = Vec::new();
    for follow in [None, Some(true), Some(false)] {
        for filter in [json!({}), patterns.clone(), json!({"fileserver_ignoresymlinks": true})] {
            let dir = MasterDir::new(Transport::ZeroMq).with(roots.clone()).with(filter);
            if let Some(follow) = follow {
                dir.set(json!({"fileserver_followsymlinks": follow}));
            }
            dirs.push(dir);
        }
    }

    let (requests, answers) = (requests(), site.join("answers"));
    let case = |dir: &MasterDir| {
        Map::new().with("folder", dir.path().to_str()).with("requests", requests.clone())
    };
    let input = msgpack::pack(&dirs.iter().map(case).collect()).unwrap();
    let mut python = version.command("python");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stock/files/oracle.py")).arg(&answers);
    Process::spawn_with_input(&mut python, &input).output().await.success();
    let stock: Vec<Vec<Value>> =
        msgpack::unpack(&fs::read(answers).unwrap()).unwrap().decode().unwrap();
    assert_eq!(stock.concat().len(), dirs.len() * requests.len());

    let mut differences = Vec::new();
    for (number, (dir, replies)) in dirs.iter().zip(stock).enumerate() {
        let (_master, session) = serve(dir).await;
        for (request, theirs) in requests.iter().zip(replies) {
            let cmd = request.get("cmd").and_then(Value::as_str).unwrap();
            let ours = session.call_raw(cmd, request.clone()).await.ok();
            let ours = ours.map(|reply| super::comparable(cmd, reply));
            let expected = (!must_fail(dir, request)).then(|| super::comparable(cmd, theirs));
            if ours != expected {
                let [ours, expected] =
                    [ours, expected].map(|it| it.unwrap_or("an error".into()).to_string());
                differences
                    .push(format!("case {number}, {request}:\n{ours:.900}\n{expected:.900}"));
            }
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n"));
}
testkit::versions!(listings_and_look_ups_are_stocks_or_fail);
