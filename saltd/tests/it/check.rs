//! `saltd check`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use testkit::{ConfigDir, json};

use super::{join, master_dir, minion_dir, output, start};

fn snapshot(path: &Path, all: &mut BTreeMap<PathBuf, SystemTime>) {
    all.insert(path.into(), path.symlink_metadata().unwrap().modified().unwrap());
    fs::read_dir(path)
        .into_iter()
        .flatten()
        .for_each(|entry| snapshot(&entry.unwrap().path(), all));
}

/// The exit code and the lines of a check, which must change nothing.
async fn check(dir: &ConfigDir) -> (i32, Vec<String>) {
    let (mut before, mut after) = Default::default();
    snapshot(dir.path(), &mut before);
    let output = output(dir, &["check"]).await;
    snapshot(dir.path(), &mut after);
    assert_eq!(before, after);
    let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    (output.status.code().unwrap(), output.stdout.lines().map(line).collect())
}

#[track_caller]
fn assert_finds((code, lines): &(i32, Vec<String>), expected_code: i32, findings: &[[&str; 2]]) {
    for [start, part] in findings {
        assert!(
            lines.iter().any(|it| it.starts_with(start) && it.contains(part)),
            "{start} {part}: {lines:#?}"
        );
    }
    assert_eq!(*code, expected_code, "{lines:#?}");
}

#[tokio::test]
async fn a_masters_options_and_each_cached_minions_pillar_are_judged() {
    let dir = master_dir().with(json!({"open_mode": true}));
    dir.write("pillar/top.sls", "base: {'*': [site]}");
    dir.write("pillar/site.sls", "role: {{ grains.role }}");
    assert_finds(&check(&dir).await, 0, &[["master warning", "no pillar was tried"]]);

    let master = start(&dir, &["master"]).await;
    for (id, grains) in
        [("web1", json!({"role": "web"})), ("db1", json!({"role": "db", "size": 1}))]
    {
        join(&minion_dir(&dir, id).with(json!({"grains": grains}))).await;
    }
    assert!(master.terminate().await.success());
    let fine = [
        ["master ok", "[db1, web1]"],
        ["master warning", "`open_mode` is ignored"],
        ["This host can", ""],
    ];
    assert_finds(&check(&dir).await, 0, &fine);

    dir.write("pillar/site.sls", "size: {{ grains['size'] }}");
    dir.set(json!({"fips_mode": true, "key_pass": "x", "user": "no-such-user"}));
    let refused = ["`fips_mode`", "`key_pass`", "`user`"].map(|name| ["master refused", name]);
    let pillars =
        [["master failed", "site.sls"], ["master failed", "[web1]"], ["master ok", "[db1]"]];
    assert_finds(&check(&dir).await, 1, &[&refused[..], &pillars].concat());
}

#[tokio::test]
async fn options_that_need_python_are_named_and_fail_if_it_cannot_run() {
    let dir = master_dir().with(json!({"ext_pillar": [{"vault": "x"}], "reactor": [{"a": ["b"]}]}));
    dir.set(json!({"salt_python": "/bin/false"}));
    let found = [
        ["master python", "`ext_pillar`"],
        ["master python", "`reactor`"],
        ["master refused", "cannot run Salt"],
    ];
    assert_finds(&check(&dir).await, 1, &found);
    // They are no further faults of a configuration that cannot be loaded.
    dir.set(json!({"ret_port": "many"}));
    let (code, lines) = check(&dir).await;
    assert!(code == 1 && lines.len() == 2 && lines[1].contains("`ret_port`"), "{lines:#?}");
}

#[tokio::test]
async fn a_minion_is_told_what_needs_salt_and_its_id_is_not_saved() {
    let schedule = json!({"a": {"function": "state.apply", "hours": 1, "kwarg": {}}, "b": {"function": "test.ping", "cron": "x"}});
    let options = json!({"id": null, "schedule": schedule, "beacons": {"inotify": []}, "mine_functions": {"grains.items": []}});
    let dir = minion_dir(&master_dir(), "web1").with(options);
    let warnings = [
        ["minion warning", "invalid `cron`"],
        ["minion warning", "inotify"],
        ["minion warning", r#""kwarg" (entry: "a")"#],
    ];
    assert_finds(
        &check(&dir).await,
        1,
        &[&warnings[..], &[["minion failed", "`state.apply`"]]].concat(),
    );
    dir.set(json!({"salt_call": "/bin/false"}));
    assert_finds(&check(&dir).await, 0, &[["minion python", "`state.apply`"]]);

    // Root sees the key as the user would. Anyone else cannot read it as it is.
    let key = dir.write("pki/minion.pem", "");
    fs::set_permissions(key, std::os::unix::fs::PermissionsExt::from_mode(0o000)).unwrap();
    dir.set(json!({"user": "nobody", "salt_call": false}));
    assert_finds(&check(&dir).await, 1, &[["minion refused", "minion.pem"]]);

    fs::remove_file(dir.path().join("minion")).unwrap();
    assert_eq!(check(&dir).await.0, 78);
}

#[tokio::test]
async fn a_link_out_of_the_file_roots_fails_the_check_until_it_is_allowed_or_ignored() {
    let dir = master_dir();
    dir.write("states/top.sls", "base: {}");
    dir.write("formula/init.sls", "{}");
    dir.set(json!({"file_roots": {"base": [dir.path().join("states")]}}));
    std::os::unix::fs::symlink(dir.path().join("formula"), dir.path().join("states/nginx"))
        .unwrap();
    let failed = [["master failed", "nginx"], ["master failed", "fileserver_followsymlinks"]];
    assert_finds(&check(&dir).await, 1, &failed);

    dir.set(json!({"file_ignore_glob": ["nginx*"]}));
    assert_finds(&check(&dir).await, 0, &[["This host can", ""]]);
    dir.set(json!({"file_ignore_glob": [], "fileserver_followsymlinks": true}));
    assert_finds(&check(&dir).await, 0, &[["This host can", ""]]);
}
