//! Changes to a member's key files: those that `salt-key` makes, and those that only look like them.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use saltstack_sdk::keys::KeyState::{Accepted, Pending, Rejected};
use tempfile::TempDir;
use testkit::Relay;

use super::*;
use crate::master::peer::Peer;

const KEPT: &str = "the cluster keeps";

/// A member's folders, and a second member that has none.
struct Site {
    other: Master,
    config: MasterConfig,
    relay: Relay,
    root: TempDir,
    log: Log,
    _nats: Nats,
}

impl Site {
    async fn new(keys: &[(&str, KeyState)]) -> (Self, Master) {
        Self::with(keys, |_| ()).await
    }

    async fn with(keys: &[(&str, KeyState)], change: fn(&mut MasterConfig)) -> (Self, Master) {
        let (nats, log, root) = (Nats::start("").await, Log::capture(), scratch());
        let (other, relay) = (member(config(nats.port())).await, Relay::start(nats.port()).await);
        let mut config = config(relay.port());
        config.pki_dir = Some(root.path().join("pki"));
        config.cachedir = Some(root.path().join("cache"));
        change(&mut config);
        for (name, state) in keys {
            other.keys().put(record(name, *state)).await.unwrap();
        }
        let site = Self { other, config, relay, root, log, _nats: nats };
        let master = site.start().await;
        site.await_copy().await;
        (site, master)
    }

    async fn start(&self) -> Master {
        member(self.config.clone()).await
    }

    fn path(&self, inside_pki_dir: &str) -> PathBuf {
        self.root.path().join("pki").join(inside_pki_dir)
    }

    fn shell(&self, script: &str) {
        let mut shell = Command::new("sh");
        assert!(shell.args(["-ec", script]).current_dir(self.path("")).status().unwrap().success());
    }

    fn leave_drop_file(&self) {
        self.shell("cd ../cache; [ -e .dfn ] || { echo master >.dfn-next; mv .dfn-next .dfn; }");
    }

    /// As `salt-key --delete` does.
    fn delete(&self, file: &str) {
        fs::remove_file(self.path(file)).unwrap();
        self.leave_drop_file();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn write_key(&self, file: &str, index: usize) {
        fs::write(self.path(file), key(index).public_key().to_pem()).unwrap();
    }

    async fn await_state(&self, name: &str, wanted: Option<KeyState>) {
        eventually(&format!("{name} to be {wanted:?}"), async || {
            state(&self.other, name) == wanted
        })
        .await;
    }

    /// Waits until the files are the cluster's keys and nothing else.
    async fn await_copy(&self) {
        let folders =
            [(Pending, "minions_pre"), (Accepted, "minions"), (Rejected, "minions_rejected")];
        let is_equal = |(state, folder): &(KeyState, &str)| {
            let mut keys = self.other.keys().list();
            keys.retain(|key| key.state() == *state);
            let has_file = |key: &KeyRecord| {
                let text = fs::read_to_string(self.path(&format!("{folder}/{}", key.id())));
                text.is_ok_and(|text| text == key.to_pem())
            };
            fs::read_dir(self.path(folder)).is_ok_and(|files| files.count() == keys.len())
                && keys.iter().all(has_file)
        };
        eventually("the files to be the cluster's keys", async || folders.iter().all(is_equal))
            .await;
    }

    /// Stops a member once its journal has all its files.
    async fn stop(&self, master: Master) {
        let journal = || fs::read(self.path("nats_cluster_keys")).unwrap_or_default();
        let is_noted =
            |key: &KeyRecord| String::from_utf8_lossy(&journal()).contains(key.id().as_str());
        eventually("the journal", async || self.other.keys().list().iter().all(is_noted)).await;
        master.shutdown(DEADLINE).await;
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_job_that_follows_a_deletion_at_once_is_closed_to_the_deleted_key() {
    let (site, master) = Site::with(&[], |config| config.transport = Transport::ZeroMq).await;
    let (gone, _web1) = (Peer::join(&master, "gone").await, Peer::join(&master, "web1").await);
    let mut jobs = gone.subscribe(&master).await;
    site.await_state("web1", Some(Accepted)).await;
    site.await_copy().await;
    let _first = master.publish(echo("*", 1)).await.unwrap();
    gone.open(&jobs.next().await).unwrap();

    site.delete("minions/gone");
    let _second = master.publish(echo("*", 2)).await.unwrap();
    gone.open(&jobs.next().await).unwrap_err();
    assert_eq!(state(&master, "gone"), None);
    site.await_state("gone", None).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn without_nats_a_removal_holds_at_once_even_for_jobs_that_were_published_meanwhile() {
    let keys = [("banned", Accepted), ("new", Pending), ("web1", Accepted)];
    let (site, master) = Site::with(&keys, |config| config.transport = Transport::ZeroMq).await;
    let gone = Peer::join(&master, "gone").await;
    let mut jobs = gone.subscribe(&master).await;
    site.await_state("gone", Some(Accepted)).await;
    site.await_copy().await;

    site.relay.refuse();
    site.rename("minions_pre/new", "minions/new");
    site.rename("minions/banned", "minions_rejected/banned");
    site.delete("minions/gone");
    let states = |master| ["gone", "banned", "new"].map(|name| state(master, name));
    eventually("the removals", async || states(&master) == [None, Some(Rejected), Some(Pending)])
        .await;
    gone.call(peer::event("still/here")).await.unwrap_err();
    assert_eq!(states(&site.other), [Some(Accepted), Some(Accepted), Some(Pending)]);
    let _meanwhile = site.other.publish(echo("*", "secret")).await.unwrap();
    // A job that is this close to the removal counts as sent before it.
    tokio::time::sleep(Duration::from_secs(1)).await;

    site.relay.restore();
    gone.open(&jobs.next().await).unwrap_err();
    for member in [&master, &site.other] {
        eventually("the changes", async || {
            states(member) == [None, Some(Rejected), Some(Accepted)]
        })
        .await;
    }
    assert!(!site.log.has(KEPT));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_removal_that_has_yet_to_spread_outlives_a_restart_and_a_wipe() {
    let (site, master) = Site::new(&[("gone", Accepted), ("web1", Accepted)]).await;
    site.relay.refuse();
    site.delete("minions/gone");
    let cachedir = site.root.path().join("cache");
    eventually("the journal", async || fs::read_dir(&cachedir).unwrap().count() == 0).await;
    drop(master);
    site.shell("rm -r minions");
    assert_eq!(state(&site.other, "gone"), Some(Accepted));

    site.relay.restore();
    let master = site.start().await;
    assert_eq!(master.keys().list(), [record("web1", Accepted)]);
    site.await_state("gone", None).await;
    site.await_copy().await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_later_decision_elsewhere_overrules_one_on_outdated_files_and_the_log_says_so() {
    let pending = ["deleted", "revoked", "raced", "banned"].map(|name| (name, Pending));
    let accepted = ["rebuilt", "readmitted", "web1"].map(|name| (name, Accepted));
    let (site, master) = Site::new(&[&pending[..], &accepted].concat()).await;
    site.stop(master).await;
    let keys = site.other.keys();
    for name in ["revoked", "raced"] {
        keys.accept(&id(name)).await.unwrap();
    }
    keys.reject(&id("banned")).await.unwrap();
    for name in ["deleted", "revoked", "rebuilt", "readmitted"] {
        keys.delete(&id(name)).await.unwrap();
    }
    let rebuilt = KeyRecord::new(id("rebuilt"), Accepted, key(2).public_key().clone());
    for record in [record("revoked", Pending), record("readmitted", Accepted), rebuilt] {
        keys.put(record).await.unwrap();
    }
    let mut expected = keys.list();

    site.shell("mv minions_pre/deleted minions_pre/revoked minions");
    for file in ["minions/rebuilt", "minions/readmitted", "minions_pre/raced", "minions_pre/banned"]
    {
        site.delete(file);
    }
    // The key itself is the one that the operator meant, so its deletion wins.
    expected.retain(|record| record.id() != "raced");
    assert_eq!(site.start().await.keys().list(), expected);
    let log = site.log.text();
    let is_logged = |name: &&str| {
        log.lines().any(|line| line.contains(KEPT) && line.contains(&format!("minion={name}")))
    };
    assert!(["deleted", "revoked", "rebuilt", "readmitted", "banned"].iter().all(is_logged));
}

/// Ways to damage the folders, or to go back to `../backup`.
const ACCIDENTS: [&str; 7] = [
    "rm -r minions",
    "rm minions/*",
    "rm -r minions*; cp -r ../backup/minions* .",
    "rm -r ./*; cp -a ../backup/* .",
    "cp ../backup/minions/* minions",
    // As `rsync --archive --delete` does.
    "rm minions/late minions_pre/again; cp -a ../backup/minions/. minions",
    "for file in minions/*; do echo damaged >$file; done",
];

async fn an_accident_changes_no_key(accident: &str, is_running: bool) {
    let keys = ["gone", "again", "banned", "web1"].map(|name| (name, Accepted));
    let (site, master) = Site::new(&keys).await;
    site.shell("cp -a . ../backup; find ../backup -exec touch -t 202001010000 {} +");
    let keys = site.other.keys();
    for name in ["gone", "again"] {
        keys.delete(&id(name)).await.unwrap();
    }
    keys.reject(&id("banned")).await.unwrap();
    for record in [record("again", Pending), record("late", Accepted)] {
        keys.put(record).await.unwrap();
    }
    let expected = keys.list();
    site.await_copy().await;

    // `salt-key` has just been used too, which must not be taken as a sign for the accident.
    let master = if is_running {
        site.shell(accident);
        master
    } else {
        site.stop(master).await;
        site.leave_drop_file();
        let drop_file = File::open(site.root.path().join("cache/.dfn")).unwrap();
        drop_file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        site.shell(accident);
        site.start().await
    };
    site.await_copy().await;
    assert_eq!((master.keys().list(), keys.list()), (expected.clone(), expected), "{accident}");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_wipe_or_a_restore_beside_a_running_member_brings_no_key_back_and_deletes_none() {
    let run = |accident| async move { an_accident_changes_no_key(accident, true).await };
    futures_util::future::join_all(ACCIDENTS.map(run)).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_wipe_or_a_restore_of_a_stopped_member_brings_no_key_back_and_deletes_none() {
    let run = |accident| async move { an_accident_changes_no_key(accident, false).await };
    futures_util::future::join_all(ACCIDENTS.map(run)).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_key_that_is_copied_in_is_accepted_unless_it_was_revoked_or_its_id_is_taken() {
    let keys = ["rebuilt", "revoked", "taken", "removed"].map(|name| (name, Accepted));
    let (site, _master) = Site::new(&keys).await;
    for name in ["rebuilt", "revoked"] {
        site.other.keys().delete(&id(name)).await.unwrap();
    }
    site.await_copy().await;
    for (name, index) in [("new", 1), ("rebuilt", 2), ("revoked", 1), ("taken", 2)] {
        site.write_key(&format!("minions/{name}"), index);
    }
    let from_windows = format!("\u{feff}{}", key(1).public_key().to_pem().replace('\n', "\r\n"));
    let utf16: Vec<_> = from_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(site.path("minions/windows"), utf16).unwrap();
    site.shell("rm minions/removed");

    site.log.wait_for(r#"may have been revoked was copied in; to accept it, use `saltd keys import` count=1 minions=["revoked"]"#).await;
    site.log.wait_for(r#"`--rotate-aes-key=False` count=2 minions=["removed", "taken"]"#).await;
    let rebuilt = KeyRecord::new(id("rebuilt"), Accepted, key(2).public_key().clone());
    let [new, removed, taken, windows] =
        ["new", "removed", "taken", "windows"].map(|name| record(name, Accepted));
    assert_eq!(site.other.keys().list(), [new, rebuilt, removed, taken, windows]);
    let saved = fs::read_dir(site.path("not_in_cluster/minions")).unwrap();
    assert_eq!(saved.map(|file| file.unwrap().file_name()).collect::<Vec<_>>(), ["taken"]);
    eventually("the file", async || site.path("minions/removed").exists()).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn where_salt_key_leaves_no_drop_file_a_deletion_counts_and_a_wipe_does_not() {
    let keys = ["first", "second", "web1", "web2"].map(|name| (name, Accepted));
    let (site, master) = Site::with(&keys, |config| config.rotate_aes_key = false).await;
    site.shell("rm minions/first");
    site.await_state("first", None).await;
    site.stop(master).await;
    site.shell("rm minions/second");
    let master = site.start().await;
    site.await_state("second", None).await;

    site.shell("rm minions/*");
    site.log.wait_for("their whole folder was emptied").await;
    site.await_copy().await;
    assert_eq!(master.keys().list(), ["web1", "web2"].map(|name| record(name, Accepted)));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_journal_in_a_later_format_is_refused_and_left_as_it_is() {
    let (site, master) = Site::new(&[]).await;
    site.stop(master).await;
    fs::write(site.path("nats_cluster_keys"), "\x02later").unwrap();
    assert_has(refusal(site.config.clone()).await, "nats_cluster_keys: it is not in format 1");
    assert_eq!(fs::read(site.path("nats_cluster_keys")).unwrap(), b"\x02later");
}
