//! Minions delete what a listing lacks, so what is not served must not look as if it were absent.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use testkit::Log;

use super::*;

fn has_line(log: &Log, parts: &[&str]) -> bool {
    log.text().lines().any(|line| parts.iter().all(|part| line.contains(part)))
}

#[tokio::test]
async fn a_link_out_of_the_root_fails_the_listings_that_would_hold_it_and_is_logged_at_start() {
    let (log, site) = (Log::capture(), Site::new());
    for file in ["checkout/lib/a", "root/app/a", "envs/dev-salt/a"] {
        site.write(file, "");
    }
    site.link("root/app/shared", site.path("checkout"));
    site.link("envs/dev-salt/formula", "../../checkout");
    let roots = Roots::base(site.path("root")).with("__env__", site.path("envs/__env__-salt"));
    let (_master, session) = serve(FileServer::new(roots)).await;
    assert!(has_line(&log, &["base", "app/shared", "fileserver_followsymlinks"]));
    assert!(has_line(&log, &["dev", "formula", "fileserver_followsymlinks"]));

    let files = session.files("base");
    for prefix in ["", "app/", "app/sh", "app/shared", "app/shared/lib"] {
        assert!(files.list(prefix).await.is_err(), "{prefix}");
        assert!(files.folders(prefix).await.is_err(), "{prefix}");
        assert!(files.symlinks(prefix).await.is_err(), "{prefix}");
        assert!(session.call(EmptyDirList::new("base", prefix)).await.is_err(), "{prefix}");
    }
    assert!(has_line(&log, &["the request failed", "app/shared", "fileserver_followsymlinks"]));
    assert_eq!(files.list("app/a").await.unwrap(), ["app/a"]);
    assert_eq!(files.list("app/shared2").await.unwrap(), [""; 0]);
    assert_eq!(files.read("motd", 5).await.unwrap(), b"hello");

    fs::remove_file(site.path("root/app/shared")).unwrap();
    assert_eq!(files.list("").await.unwrap(), ["app/a", "motd"]);
}

#[tokio::test]
async fn a_hidden_link_out_of_the_root_fails_a_listing_unless_all_behind_it_is_hidden() {
    let site = Site::new();
    site.write("venv/bin/python", "");
    site.link("root/venv", "../venv");
    site.link("root/key", "../secret");
    for (server, is_complete) in [
        (site.server().ignore_glob("key").ignore_glob("venv*"), true),
        (site.server().ignore_glob("key").ignore_glob("venv").ignore_glob("*/bin"), false),
        (site.server().ignore_symlinks(true).ignore_glob("venv/*"), true),
        (site.server().ignore_symlinks(true), false),
    ] {
        let (_master, session) = serve(server).await;
        let listed = session.files("base").list("").await.ok();
        assert_eq!(listed, is_complete.then(|| vec!["motd".to_owned()]));
        assert!(session.call(ServeFile::new("base", "venv/bin/python", 0)).await.is_err());
    }
}

#[tokio::test]
async fn a_name_that_is_not_utf8_fails_the_listings_that_would_hold_it() {
    let (log, site) = (Log::capture(), Site::new());
    let latin1 = OsStr::from_bytes(b"caf\xe9");
    site.write("root/names/a", "");
    site.write("root/targets/a", "");
    fs::write(site.path("root/names").join(latin1), "").unwrap();
    site.link("root/targets/link", latin1);
    let (_master, session) = serve(site.server()).await;
    let files = session.files("base");
    for (prefix, culprit) in [("names", "names/caf"), ("targets", "targets/link")] {
        assert!(has_line(&log, &[culprit, "not UTF-8"]));
        assert!(files.list(prefix).await.is_err());
    }
    assert_eq!(files.list("m").await.unwrap(), ["motd"]);

    let (_master, session) = serve(site.server().ignore_glob("*/caf?")).await;
    assert_eq!(session.files("base").list("names").await.unwrap(), ["names/a"]);
}

#[tokio::test]
async fn links_that_multiply_without_end_fail_the_listing() {
    let (log, site) = (Log::capture(), Site::new());
    site.link("root/a", ".");
    site.link("root/b", ".");
    let (_master, session) = serve(site.server()).await;
    assert!(session.files("base").list("").await.is_err());
    assert!(log.has("end in a loop of links"));
}

#[tokio::test]
async fn an_environments_name_is_served_unless_it_leaves_the_roots() {
    let site = Site::new();
    site.write("envs/dev/motd", "dev");
    site.write("envs/feature/a b/motd", "branch");
    site.link("envs/dev/up", "../..");
    let roots = Roots::base(site.path("root")).with("__env__", site.path("envs/__env__"));
    let (_master, session) = serve(FileServer::new(roots)).await;
    assert_eq!(session.files("dev").read("motd", 10).await.unwrap(), b"dev");
    assert_eq!(session.files("feature/a b").read("motd", 10).await.unwrap(), b"branch");
    assert_eq!(session.call(FileEnvs::default()).await.unwrap(), ["__env__", "base"]);
    let (outside, long) = (site.path(""), "a".repeat(256));
    let names = ["..", "dev/../..", "dev/up", "dev/up/root", "", ".", "dev\0", &long];
    for saltenv in names.into_iter().chain(outside.to_str()) {
        assert_refused(&session, saltenv, "secret").await;
        assert_refused(&session, "base", &format!("secret?saltenv={saltenv}")).await;
        assert!(session.files(saltenv).list("").await.is_err(), "{saltenv}");
    }

    let shared = Roots::default().with("__env__", site.path("root"));
    let (_master, session) = serve(FileServer::new(shared)).await;
    assert_eq!(session.files("../any name").list("").await.unwrap(), ["motd"]);
}

#[tokio::test]
async fn ignored_files_are_not_served_and_special_files_are_only_listed() {
    let site = Site::new();
    let hidden = ["sub/.git/config", "sub/.motd.swp", "sub/KEY.PEM"];
    hidden.iter().for_each(|path| site.write(&format!("root/{path}"), "x"));
    site.write("root/private/key", "x");
    site.link("root/link", "motd");
    fs::create_dir(site.path("root/hollow")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(site.path("root/socket")).unwrap();
    let mkfifo = std::process::Command::new("mkfifo").arg(site.path("root/pipe")).status();
    assert!(mkfifo.unwrap().success());
    let server = site.server().ignore_glob("*.swp").ignore_glob("private/*").ignore_symlinks(true);
    let server = server.ignore_regex(r"/\.git($|/)").unwrap().ignore_regex(r"(?i)\.pem$").unwrap();
    let (_master, session) = serve(server).await;

    assert_eq!(session.files("base").list("").await.unwrap(), ["motd", "pipe", "socket"]);
    assert_eq!(session.call(EmptyDirList::new("base", "")).await.unwrap(), ["hollow"]);
    for path in hidden.into_iter().chain(["./sub/.git//config", "socket", "pipe", "hollow"]) {
        assert_absent(&session, "base", path).await;
    }
    assert_refused(&session, "base", "./private//key").await;
}

#[tokio::test]
async fn an_ignore_pattern_that_hits_its_limit_fails_the_request() {
    let (log, site, name) = (Log::capture(), Site::new(), "a".repeat(60));
    site.write(&format!("root/{name}"), "x");
    let (_master, session) = serve(site.server().ignore_regex(r"(a|a)*\1b").unwrap()).await;
    assert!(session.files("base").list("").await.is_err());
    assert_refused(&session, "base", &name).await;
    assert!(log.has("`file_ignore_regex` takes too long"));
}
