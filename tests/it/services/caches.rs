use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use salt_proto::msgpack;
use saltstack_sdk::master::MasterEvent;
use saltstack_sdk::operator::Operator;
use sha2::{Digest, Sha256};

use super::tools::hear;
use super::*;
use crate::master::peer::drain;

fn job_folder(dir: &MasterDir, jid: &str) -> PathBuf {
    let hash = Sha256::digest(jid);
    dir.cachedir().join("jobs").join(hex::encode(&hash[..1])).join(hex::encode(&hash[1..]))
}

fn unpack(path: &Path) -> testkit::Value {
    json!(msgpack::unpack(&fs::read(path).unwrap()).unwrap())
}

async fn send_return(from: &Session, jid: &str, value: &str) -> bool {
    let fields = Map::new().with("jid", jid).with("return", value).with("fun", "test.echo");
    from.with_tries(1).call_raw("_return", fields).await.is_ok()
}

#[tokio::test]
async fn an_acknowledged_return_survives_a_killed_master_and_is_not_replaced() {
    let (dir, jid) = (dir(json!({})), "20260101000000000000");
    for value in ["first", "second"] {
        let master = testkit::spawn_example("full_master", &dir);
        master.wait_for_line("listening").await;
        let web = Session::connect_with_key(minion_config(dir.ret_port(), "web1"), key(1)).await;
        assert!(send_return(&web.unwrap(), jid, value).await);
        master.kill().await;
        assert_eq!(
            unpack(&job_folder(&dir, jid).join("web1/return.p")),
            json!({"return": "first"})
        );
    }
}

#[tokio::test]
async fn a_return_outlasts_a_full_disk_and_listeners_get_it_once() {
    let (dir, log, jid) = (dir(json!({})), Log::capture(), "20260101000000000000");
    let master = start(&dir).await;
    let web = session(&master, "web1").await;
    let operator = Operator::connect(load(&dir)).await.unwrap();
    let mut events = operator.subscribe();
    // A file where the job's folder belongs makes every write fail, as a full disk does.
    let in_the_way = dir.write(job_folder(&dir, jid).parent().unwrap(), "");
    let mut acknowledged = std::pin::pin!(send_return(&web, jid, "kept"));
    let outage = async {
        hear(&mut events, &format!("{jid}/ret/web1")).await;
        log.wait_for("cannot create").await;
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(10)).await;
        tokio::time::resume();
    };
    tokio::select! {
        _ = &mut acknowledged => panic!("it was answered before it was stored"),
        () = outage => {}
    }
    fs::remove_file(in_the_way).unwrap();
    assert!(acknowledged.await);
    assert_eq!(unpack(&job_folder(&dir, jid).join("web1/return.p")), json!({"return": "kept"}));

    assert!(send_return(&web, "20260101000000000001", "next").await);
    assert_eq!(hear(&mut events, "/ret/").await.tag, "salt/job/20260101000000000001/ret/web1");
}

#[tokio::test]
async fn files_that_a_crash_left_damaged_are_rewritten_when_the_return_comes_again() {
    let (dir, jid) = (dir(json!({})), "20260101000000000000");
    let folder = job_folder(&dir, jid);
    let send = async |value: &str| {
        let master = start(&dir).await;
        let fields = Map::new().with("jid", jid).with("return", value).with("out", "txt");
        session(&master, "web1").await.call_raw("_return", fields).await.unwrap();
        master.shutdown(DEADLINE).await;
    };
    let others = ["jid", ".load.p", ".minions.p", "web1/out.p"];
    let read_others = || others.map(|name| fs::read(folder.join(name)).unwrap());
    send("first").await;
    let whole = read_others();

    for (damage, value) in [(&b""[..], "empty"), (b"\x81\xa6ret", "cut short"), (&[0; 9], "zeros")]
    {
        for name in others.into_iter().chain(["web1/return.p"]) {
            fs::write(folder.join(name), damage).unwrap();
        }
        send(value).await;
        assert_eq!(unpack(&folder.join("web1/return.p")), json!({"return": value}));
        assert_eq!(read_others(), whole);
    }
    fs::write(folder.join("web1/out.p"), "").unwrap();
    send("a duplicate").await;
    assert_eq!(unpack(&folder.join("web1/return.p")), json!({"return": "zeros"}));
    assert_eq!(read_others(), whole);
}

#[tokio::test]
async fn a_job_that_is_stored_after_its_return_is_still_described_as_it_was_sent() {
    let (dir, jid) = (dir(json!({})), "20260101000000000000");
    let master = start(&dir).await;
    assert!(send_return(&session(&master, "web1").await, jid, "early").await);
    for target in ["w*", "we*"] {
        let job = Job::new(Target::glob(target), "test.echo").jid(jid.parse().unwrap());
        master.publish(job).await.unwrap();
        assert_eq!(unpack(&job_folder(&dir, jid).join(".load.p"))["tgt"], "w*");
    }
}

#[tokio::test]
async fn odd_jids_and_ids_stay_inside_their_jobs_folder() {
    let (dir, jid) = (dir(json!({})), "20260101000000000000");
    let master = start(&dir).await;
    let web = session(&master, "web1").await;
    for odd in ["../../x", "/tmp/x", ""] {
        assert!(!send_return(&web, odd, "x").await, "{odd}");
    }
    assert_eq!(fs::read_dir(dir.cachedir().join("jobs")).unwrap().count(), 0);
    assert!(send_return(&web, jid, "x").await);
    send_return(&session(&master, "jid").await, jid, "x").await;
    assert_eq!(fs::read_to_string(job_folder(&dir, jid).join("jid")).unwrap(), jid);
}

#[tokio::test]
async fn old_jobs_expire() {
    let dir = dir(json!({"keep_jobs_seconds": 3600}));
    let master = start(&dir).await;
    let (web, jids) =
        (session(&master, "web1").await, ["20260101000000000000", "20260101000000000001"]);
    for jid in jids {
        assert!(send_return(&web, jid, "x").await);
    }
    let [old, new] = jids.map(|jid| job_folder(&dir, jid));
    let file = fs::File::open(old.join("jid")).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(3601)).unwrap();
    master.shutdown(Duration::from_secs(5)).await;

    start(&dir).await.shutdown(DEADLINE).await;
    assert!(!old.exists() && new.exists());
}

#[tokio::test]
async fn targets_are_predicted_after_a_restart_until_the_key_is_deleted() {
    for (release, file) in [(3006, "minions/db1/data.p"), (3008, "grains/db1.p")] {
        let (dir, log) = (dir(json!({"salt_release": release})), Log::capture());
        let master = start(&dir).await;
        for id in ["db1", "db2", "web1"] {
            minion(&master, id).await;
        }
        master.shutdown(DEADLINE).await;
        dir.write(dir.cachedir().join(file.replace("db1", "db2")), b"\x85cut short");

        let master = start(&dir).await;
        let selection = master.select(&Target::compound("G@role:db and I@secret:*")).await.unwrap();
        assert_eq!(json!([selection.matched, selection.uncertain]), json!([["db1"], []]));
        assert!(log.has(&file.replace("db1", "db2")));
        master.keys().delete(&"db1".parse().unwrap()).await.unwrap();
        eventually("its file to go", async || !dir.cachedir().join(file).exists()).await;
    }
}

#[tokio::test]
async fn each_run_of_an_uncached_scheduled_job_is_announced_and_none_is_stored() {
    let dir = dir(json!({}));
    let master = start(&dir).await;
    let (web, mut events) = (session(&master, "web1").await, master.events());
    for value in ["first", "second"] {
        assert!(send_return(&web, "nocache", value).await);
    }
    let announced = drain(&mut events).into_iter().filter_map(|event| match event {
        MasterEvent::Returned(returned) => Some(returned.result.value.clone()),
        _ => None,
    });
    assert_eq!(json!(announced.collect::<Vec<_>>()), json!(["first", "second"]));
    assert!(!job_folder(&dir, "nocache").exists());
}

/// The samples never change: they are what a master of the first release left in its `cachedir`.
#[tokio::test]
async fn the_samples_of_both_layouts_open_under_either_release() {
    let (samples, jid) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/services/samples"), "1");
    for (sample, release) in [(3006, 3006), (3006, 3008), (3008, 3008), (3008, 3006)] {
        let dir = dir(json!({"salt_release": release}));
        let mut copy = std::process::Command::new("cp");
        copy.arg("-R").arg(format!("{samples}/{sample}")).arg(dir.cachedir());
        assert!(copy.status().unwrap().success());
        dir.write("pki/minions/db1", key(1).public_key().to_pem());
        let master = start(&dir).await;

        let data = master.minion_data(&"db1".parse().unwrap()).unwrap();
        assert_eq!(
            json!([data.grains().get("role"), data.pillar()]),
            json!(["db", {"secret": "of-db1"}])
        );
        let web = session(&master, "web1").await;
        let mine = web.mine_get::<String>(&Target::glob("db1"), "address").await.unwrap();
        assert_eq!(json!(mine), json!({"db1": "kept"}));
        let job = Job::new(Target::glob("web1"), "test.ping").jid(jid.parse().unwrap());
        master.publish(job).await.unwrap();
        assert!(send_return(&session(&master, "db1").await, jid, "again").await);
        let folder = job_folder(&dir, jid);
        assert_eq!(unpack(&folder.join(".minions.p")), json!(["db1", "web1"]));
        assert_eq!(unpack(&folder.join("db1/return.p"))["return"], true);
    }
}

#[tokio::test]
async fn a_key_deleted_while_the_master_is_down_takes_its_data_and_its_mine_along() {
    for (release, files) in [
        (3006, &["minions/ID/data.p", "minions/ID/mine.p"][..]),
        (3008, &["grains/ID.p", "pillar/ID.p", "mine/ID.p"]),
    ] {
        let dir = dir(json!({"salt_release": release}));
        let master = start(&dir).await;
        for id in ["gone", "kept"] {
            let entry = saltstack_sdk::commands::MineEntry::new(1);
            minion(&master, id).await.session().unwrap().mine_send("a", entry).await.unwrap();
        }
        master.shutdown(DEADLINE).await;
        fs::remove_file(dir.pki_dir().join("minions/gone")).unwrap();

        let _master = start(&dir).await;
        for file in files {
            let exists = |id| dir.cachedir().join(file.replace("ID", id)).exists();
            assert!(exists("kept") && !exists("gone"), "{file}");
        }
    }
}

#[tokio::test]
async fn job_cache_and_key_revocation_can_be_turned_off() {
    let dir = dir(json!({"job_cache": false, "allow_minion_key_revoke": false}));
    let (master, jid) = (start(&dir).await, "20260101000000000000");
    let web = session(&master, "web1").await;
    assert!(send_return(&web, jid, "x").await && !job_folder(&dir, jid).exists());
    let _ = web.call(saltstack_sdk::commands::RevokeKey::default()).await;
    assert!(master.keys().get("web1").is_some());
}
