//! The file server and the file client.
#![cfg(unix)]

mod omissions;
mod sources;

use std::fs::{self, File, Permissions};
use std::net::Ipv4Addr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use saltstack_sdk::commands::{
    Chunk, EmptyDirList, FileEnvs, FileFind, FileHash, FileRecv, MasterOpts, ServeFile,
};
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::master::MasterBuilder;
use saltstack_sdk::minion::FileError;
use saltstack_sdk::services::{FileServer, Roots};
use saltstack_sdk::{Map, Master, Request, Session};
use tempfile::TempDir;
use testkit::eventually;

/// A scratch folder with `root/` in it, and `secret` beside that.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(testkit::scratch());
        site.write("secret", "secret");
        site.write("root/motd", "hello");
        site
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        crate::pillar::write(self.0.path(), relative, content);
    }

    fn link(&self, relative: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(relative)).unwrap();
    }

    fn server(&self) -> FileServer {
        FileServer::new(Roots::base(self.path("root")))
    }
}

fn config() -> MasterConfig {
    let mut config = MasterConfig::new();
    (config.interface, config.ret_port, config.publish_port) = (Ipv4Addr::LOCALHOST.into(), 0, 0);
    config.auto_accept = true;
    config
}

async fn connect(builder: MasterBuilder) -> (Master, Session) {
    let master = builder.start().await.unwrap();
    let address = master.local_addr().to_string().parse().unwrap();
    let session = Session::connect(MinionConfig::new("web1".parse().unwrap(), address));
    (master, session.await.unwrap().with_tries(1))
}

async fn serve(server: FileServer) -> (Master, Session) {
    connect(Master::builder(config()).service(server)).await
}

async fn assert_absent(session: &Session, saltenv: &str, path: &str) {
    assert_eq!(session.files(saltenv).hash(path).await.unwrap(), None, "{saltenv} {path}");
    assert_eq!(session.call(FileFind::new(saltenv, path)).await.unwrap().path, "");
    assert!(session.call(ServeFile::new(saltenv, path, 0)).await.is_err(), "{saltenv} {path}");
}

async fn assert_refused(session: &Session, saltenv: &str, path: &str) {
    assert!(session.call(FileHash::new(saltenv, path)).await.is_err(), "{saltenv} {path}");
    assert!(session.call(FileFind::new(saltenv, path)).await.is_err(), "{saltenv} {path}");
    assert!(session.call(ServeFile::new(saltenv, path, 0)).await.is_err(), "{saltenv} {path}");
}

#[tokio::test]
async fn paths_and_links_stay_inside_the_root() {
    let site = Site::new();
    site.link("root/up", "..");
    site.link("root/relative", "../secret");
    site.link("root/absolute", site.path("secret"));
    site.link("root/inside", site.path("root/motd"));
    site.link("root/round", "../root/motd");
    let (_master, session) = serve(site.server()).await;

    let (absolute, long) = (site.path("secret"), "a".repeat(5000));
    for link in ["up/secret", "up/nothing", "relative", "absolute"] {
        assert_refused(&session, "base", link).await;
    }
    let paths = [
        "../secret",
        "|../secret",
        "a/../../secret",
        absolute.to_str().unwrap(),
        "",
        ".",
        "motd\0",
        &long,
    ];
    for path in paths {
        assert_absent(&session, "base", path).await;
    }
    let files = session.files("base");
    assert!(files.list("").await.is_err());
    assert_eq!(files.list("ro").await.unwrap(), ["round"]);
    assert_eq!(files.read("inside", 5).await.unwrap(), b"hello");
    assert_eq!(files.read("round", 5).await.unwrap(), b"hello");
}

#[tokio::test]
async fn a_link_swapped_in_during_a_request_does_not_lead_out() {
    let site = Site::new();
    site.write("root/folder/secret", "public");
    let (_master, session) = serve(site.server()).await;
    let (folder, aside, stop) =
        (site.path("root/folder"), site.path("root/aside"), Arc::new(AtomicBool::new(false)));
    let stopped = Arc::clone(&stop);
    let swapper = std::thread::spawn(move || {
        while !stopped.load(Ordering::Relaxed) {
            fs::rename(&folder, &aside).unwrap();
            symlink("..", &folder).unwrap();
            fs::remove_file(&folder).unwrap();
            fs::rename(&aside, &folder).unwrap();
        }
    });
    let mut served = 0;
    while served < 50 {
        if let Ok(chunk) = session.call(ServeFile::new("base", "folder/secret", 0)).await {
            assert_eq!(chunk.data, b"public");
            served += 1;
        }
    }
    stop.store(true, Ordering::Relaxed);
    swapper.join().unwrap();
}

#[tokio::test]
async fn links_out_are_followed_only_by_an_explicit_setting() {
    let site = Site::new();
    site.write("formula/init.sls", "formula");
    site.link("root/formula", site.path("formula"));
    let mut config = config();
    config.options.set("file_roots", Map::new().with("base", site.path("root").to_str()));
    let (_master, session) = serve(FileServer::from_config(&config).unwrap()).await;
    assert_refused(&session, "base", "formula/init.sls").await;

    config.options.set("fileserver_followsymlinks", false);
    let (_master, session) = serve(FileServer::from_config(&config).unwrap()).await;
    assert_absent(&session, "base", "formula/init.sls").await;
    assert!(session.files("base").symlinks("").await.unwrap().contains_key("formula"));

    config.options.set("fileserver_followsymlinks", true);
    let (_master, session) = serve(FileServer::from_config(&config).unwrap()).await;
    let files = session.files("base");
    assert_eq!(files.list("").await.unwrap(), ["formula/init.sls", "motd"]);
    assert!(!files.symlinks("").await.unwrap().contains_key("formula"));
    assert_eq!(files.read("formula/init.sls", 10).await.unwrap(), b"formula");
    assert_absent(&session, "base", "../secret").await;
}

#[tokio::test]
async fn uploads_stay_inside_the_minions_folder_and_the_limit() {
    let site = Site::new();
    let (_master, session) = serve(site.server()).await;
    let refused = session.files("base").upload(site.path("secret"), "a").await;
    assert!(matches!(refused, Err(FileError::Refused { .. })), "uploads are off by default");

    let (_master, session) = serve(site.server().uploads(site.path("up"), 8)).await;
    let send = async |path: &[&str], loc, data: &str| {
        let path = path.iter().map(ToString::to_string).collect();
        session.call(FileRecv::new(path, loc, 0, data.into())).await.ok()
    };
    for (loc, data) in [(0, "older"), (0, "abcd"), (4, "efgh"), (4, "efgh")] {
        assert_eq!(send(&["logs", "a"], loc, data).await, Some(true));
    }
    assert_eq!(send(&["logs", "a"], 8, "i").await, Some(false));
    assert_eq!(send(&["logs", "a"], u64::MAX, "i").await, Some(false));
    assert_eq!(send(&["logs", "hole"], 4, "i").await, Some(false));
    assert_eq!(fs::read(site.path("up/web1/files/logs/a")).unwrap(), b"abcdefgh");

    let secret = site.path("secret");
    let names: [&[&str]; 5] = [
        &["..", "..", "..", "secret"],
        &["../../../secret"],
        &[secret.to_str().unwrap()],
        &[],
        &[""],
    ];
    for name in names {
        assert_eq!(send(name, 0, "x").await, Some(false), "{name:?}");
    }
    site.link("up/web1/files/link", &secret);
    site.link("up/web1/files/out", "../../..");
    assert_eq!(send(&["link"], 0, "x").await, None);
    assert_eq!(send(&["out", "secret"], 0, "x").await, None);
    assert_eq!(fs::read(secret).unwrap(), b"secret");
}

#[tokio::test]
async fn every_change_shows_in_the_next_hash_and_listing() {
    let site = Site::new();
    site.write("root/deep/er/a", "");
    let (_master, session) = serve(site.server()).await;
    let (files, motd) = (session.files("base"), site.path("root/motd"));
    let modified = fs::metadata(&motd).unwrap().modified().unwrap();
    // Nothing is cached until its times are too old to be given again.
    eventually("the files to settle", async || modified.elapsed().unwrap().as_millis() > 2200)
        .await;

    for (content, name) in [("HELLO", "deep/er/b"), ("howdy", "deep/er/c")] {
        let before = files.hash("motd").await.unwrap();
        assert!(!files.list("").await.unwrap().contains(&name.into()));
        // The same size, inode and time, as `rsync --inplace` can leave them.
        site.write("root/motd", content);
        File::open(&motd).unwrap().set_modified(modified).unwrap();
        site.write(&format!("root/{name}"), "");
        assert_ne!(files.hash("motd").await.unwrap(), before);
        assert_eq!(files.read("motd", 5).await.unwrap(), content.as_bytes());
        assert!(files.list("").await.unwrap().contains(&name.into()));
    }
}

#[tokio::test]
async fn a_failure_is_never_an_empty_answer() {
    let site = Site::new();
    let (_master, session) = serve(site.server()).await;
    assert!(session.call(ServeFile::new("base", "motd", 5)).await.unwrap().data.is_empty());
    assert!(session.call(ServeFile::new("base", "motd", 6)).await.is_err(), "it has shrunk");
    assert!(session.call(ServeFile::new("base", "gone", 3)).await.is_err());

    let files = session.files("base");
    assert_eq!(files.list("").await.unwrap(), ["motd"]);
    fs::rename(site.path("root"), site.path("aside")).unwrap();
    assert!(files.list("").await.is_err());
    assert!(files.hash("motd").await.is_err());
    fs::rename(site.path("aside"), site.path("root")).unwrap();
    assert_eq!(files.list("").await.unwrap(), ["motd"]);
}

#[tokio::test]
async fn master_opts_follow_the_configuration() {
    let (site, mut config) = (Site::new(), config());
    config.options.set("state_top", "fleet.sls");
    config.nodegroups = config.nodegroups.with("front", "web* or G@role:web");
    let (_master, session) = connect(Master::builder(config).service(site.server())).await;
    let opts = session.call(MasterOpts::default()).await.unwrap();
    let shown = |name| opts.get(name).unwrap().to_string();
    assert_eq!(shown("state_top"), r#""fleet.sls""#);
    assert_eq!(shown("nodegroups"), r#"{"front": ["web*", "or", "G@role:web"]}"#);
    assert_eq!(shown("file_roots"), r#"{"base": []}"#);
}

#[tokio::test]
async fn a_download_replaces_its_destination_and_keeps_its_permissions() {
    let site = Site::new();
    let (_master, session) = serve(site.server().buffer_size(2)).await;
    let (files, secret) = (session.files("base").with_gzip(9), site.path("secret"));
    fs::set_permissions(&secret, Permissions::from_mode(0o640)).unwrap();
    let download = {
        let (files, secret) = (files.clone(), secret.clone());
        async move { files.download("salt://motd", secret).await }
    };
    assert!(tokio::spawn(download).await.unwrap().unwrap());
    assert_eq!(fs::read(&secret).unwrap(), b"hello");
    assert_eq!(fs::metadata(&secret).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(!files.download("motd", &secret).await.unwrap(), "it is up to date");
    assert!(matches!(files.read("motd", 4).await, Err(FileError::TooLarge { limit: 4, .. })));
}

#[tokio::test]
async fn a_download_that_does_not_match_its_hash_leaves_nothing() {
    let site = Site::new();
    let cut_short = async |r: Request<ServeFile>| {
        Ok(Chunk::new(&r.path, if r.loc == 0 { "hel" } else { "" }.into()))
    };
    let (_master, session) =
        connect(Master::builder(config()).service(site.server()).route(cut_short)).await;
    let outcome = session.files("base").download("motd", site.path("secret")).await;
    assert!(matches!(outcome, Err(FileError::Mismatch { .. })), "{outcome:?}");
    assert_eq!(fs::read(site.path("secret")).unwrap(), b"secret");
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 2);
}

#[tokio::test]
async fn a_file_that_changes_between_chunks_is_noticed() {
    let site = Site::new();
    let (_master, session) = serve(site.server().buffer_size(3)).await;
    let mut download = session.files("base").open("motd").await.unwrap();
    assert_eq!(download.next().await.unwrap().unwrap(), "hel");
    site.write("root/motd", "howdy");
    assert_eq!(download.next().await.unwrap().unwrap(), "dy");
    assert!(matches!(download.next().await, Err(FileError::Mismatch { .. })));
}

#[tokio::test]
async fn many_minions_that_fetch_chunks_at_once_each_get_their_own() {
    let site = Site::new();
    let content = |number: u8| vec![0x80 | number; 300_000 + 70_000 * usize::from(number % 5)];
    (0..24).for_each(|number| site.write(&format!("root/{number}"), content(number)));
    let (_master, session) = serve(site.server()).await;
    let fetch = async |number: u8| {
        let chunk = session.call(ServeFile::new("base", format!("{number}"), 0)).await.unwrap();
        assert!(chunk.data == content(number), "file {number}");
    };
    futures_util::future::join_all((0..24).chain(0..24).map(fetch)).await;
}

#[tokio::test]
async fn a_listing_by_prefix_is_that_part_of_the_whole_and_shows_a_change_at_once() {
    use saltstack_sdk::commands::{DirList, FileList};
    let site = Site::new();
    for path in ["app/a", "app/conf/b", "app/conf.d/c", "app-2/d", "ap", "apple/e", "b/app/f"] {
        site.write(&format!("root/{path}"), "");
    }
    site.link("root/app/linked", "../b");
    let changed = fs::metadata(site.path("root/app")).unwrap().modified().unwrap();
    eventually("the folders to settle", async || changed.elapsed().unwrap().as_millis() > 2200)
        .await;
    let (_master, session) = serve(site.server()).await;
    let list = async |prefix: &str| {
        let files = session.call(FileList::new("base", prefix)).await.unwrap();
        [files, session.call(DirList::new("base", prefix)).await.unwrap()]
    };
    for new in ["app/conf/new", "app/conf2/new", "app0"] {
        let whole = list("").await;
        for prefix in
            ["a", "app", "app/conf", "app/conf/b", "app/linked/app", "ap/x", "app//a", "z"]
        {
            let mut part = whole.clone();
            part.iter_mut().for_each(|paths| paths.retain(|path| path.starts_with(prefix)));
            assert_eq!(list(prefix).await, part, "{prefix}");
        }
        site.write(&format!("root/{new}"), "");
        assert!(list("app").await[0].contains(&new.to_owned()));
    }
}
