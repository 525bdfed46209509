//! Files from other sources than folders.

use std::io::Read;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use saltstack_sdk::Failure;
use saltstack_sdk::commands::{DirList, FileList};
use saltstack_sdk::services::{FileInfo, FileSource, MemoryFiles};
use sha2::{Digest, Sha256};
use testkit::json;

use super::*;

async fn content(session: &Session, saltenv: &str, path: &str) -> Vec<u8> {
    let mut content = Vec::new();
    loop {
        let chunk =
            session.call(ServeFile::new(saltenv, path, content.len() as u64)).await.unwrap();
        if chunk.data.is_empty() {
            return content;
        }
        content.extend(chunk.data);
    }
}

async fn hash(session: &Session, path: &str) -> String {
    session.files("base").hash(path).await.unwrap().unwrap().hsum
}

#[tokio::test]
async fn listings_are_merged_and_the_first_source_that_has_a_file_serves_it() {
    let (site, front, back) = (Site::new(), MemoryFiles::new(), MemoryFiles::new());
    site.write("root/app/disk", "from disk");
    let large: Vec<_> = (0..2_500_000_u32).map(|number| (number % 251) as u8).collect();
    front.insert("base", "motd", "from memory").unwrap();
    front.insert("base", "app/.motd.swp", "hidden").unwrap();
    back.insert("base", "app/disk", "shadowed").unwrap();
    back.insert_with_mode("base", "./app//bin/large", large.clone(), 0o755).unwrap();
    assert!(back.insert("base", "../up", "").is_err());
    let server = FileServer::empty().source(front.clone()).roots(Roots::base(site.path("root")));
    let (_master, session) = serve(server.source(back.clone()).ignore_glob("*.swp")).await;

    assert_eq!(
        session.call(FileList::new("base", "")).await.unwrap(),
        ["app/bin/large", "app/disk", "motd"]
    );
    assert_eq!(session.call(DirList::new("base", "app/")).await.unwrap(), ["app", "app/bin"]);
    for (path, expected, back_end) in [
        ("motd", &b"from memory"[..], "memory"),
        ("app/disk", b"from disk", "roots"),
        ("app/bin/large", &large, "memory"),
    ] {
        assert!(content(&session, "base", path).await == expected, "{path}");
        assert_eq!(hash(&session, path).await, hex::encode(Sha256::digest(expected)));
        assert_eq!(
            session.call(FileFind::new("base", path)).await.unwrap().back.unwrap(),
            back_end
        );
    }
    assert_eq!(
        session.call(FileFind::new("base", "app/bin/large")).await.unwrap().stat.unwrap().mode,
        0o100_755
    );
    assert!(session.files("base").hash("app/.motd.swp").await.is_err());
    assert_absent(&session, "other", "motd").await;

    let mut request = ServeFile::new("base", "motd", 0);
    request.gzip = Some(6);
    let mut unzipped = String::new();
    flate2::read::GzDecoder::new(&*session.call(request).await.unwrap().data)
        .read_to_string(&mut unzipped)
        .unwrap();
    assert_eq!(unzipped, "from memory");

    front.insert("base", "motd", "FROM MEMORY").unwrap();
    assert_eq!(hash(&session, "motd").await, hex::encode(Sha256::digest("FROM MEMORY")));
    assert!(front.remove("base", "motd"));
    assert_eq!(content(&session, "base", "motd").await, b"hello");
    back.insert("dev", "top.sls", "").unwrap();
    let options = session.call(MasterOpts::default()).await.unwrap();
    assert_eq!(json!(options["file_roots"]), json!({"base": [], "dev": []}));
}

/// A source with each of the faults that the environment names, which counts its reads.
#[derive(Clone, Default)]
struct Faulty(Arc<AtomicUsize>);

impl FileSource for Faulty {
    fn name(&self) -> &str {
        "faulty"
    }

    async fn environments(&self) -> Result<Vec<String>, Failure> {
        Ok(vec!["base".into()])
    }

    async fn files(&self, saltenv: &str, _: &str) -> Result<Vec<String>, Failure> {
        match saltenv {
            "down" => Err("no database".into()),
            "escaping" => Ok(vec!["../etc/passwd".into()]),
            _ => Ok(vec!["z".into(), "a".into(), "a".into()]),
        }
    }

    async fn metadata(&self, saltenv: &str, _: &str) -> Result<Option<FileInfo>, Failure> {
        match saltenv {
            "down" => Err("no database".into()),
            "restless" => Ok(Some(FileInfo::new(4).version(self.0.load(Ordering::SeqCst)))),
            _ => Ok(Some(FileInfo::new(4).version(1))),
        }
    }

    async fn read(&self, saltenv: &str, _: &str, range: Range<u64>) -> Result<Vec<u8>, Failure> {
        self.0.fetch_add(1, Ordering::SeqCst);
        Ok(vec![b'x'; if saltenv == "short" { 0 } else { range.count() }])
    }
}

#[tokio::test]
async fn a_source_that_fails_never_makes_a_file_look_missing_or_short() {
    let (source, behind) = (Faulty::default(), MemoryFiles::new());
    behind.insert("down", "a", "an older copy").unwrap();
    let (_master, session) = serve(FileServer::empty().source(source.clone()).source(behind)).await;

    assert_eq!(session.call(FileList::new("base", "")).await.unwrap(), ["a", "z"]);
    assert_eq!(session.call(FileList::new("base", "z")).await.unwrap(), ["z"]);
    futures_util::future::join_all([(); 8].map(|()| hash(&session, "a"))).await;
    assert_eq!(source.0.load(Ordering::SeqCst), 1);

    for saltenv in ["down", "escaping"] {
        assert!(session.call(FileList::new(saltenv, "")).await.is_err(), "{saltenv}");
    }
    for saltenv in ["down", "short", "restless"] {
        assert!(session.files(saltenv).hash("a").await.is_err(), "{saltenv}");
    }
    for (saltenv, offset) in [("down", 0), ("short", 0), ("base", 5)] {
        assert!(session.call(ServeFile::new(saltenv, "a", offset)).await.is_err(), "{saltenv}");
    }
}
