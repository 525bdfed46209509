//! Answers requests from the roots.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use salt_proto::Excerpt;
use salt_proto::commands::{Chunk, FileDigest, FileStat, FoundFile, HashReply, ServeFile};

use super::FileServer;
use super::cache::{Hashes, Listings};
use crate::services::roots::{self, Listing, Lookup, about};
use crate::tasks::blocking;

/// The longest path that systems take. It also bounds the work of the patterns that hide files.
const MAX_PATH_BYTES: usize = 4096;
const MAX_GZIP_LEVEL: u32 = 9;

pub(super) struct Index {
    pub(super) settings: FileServer,
    hashes: Hashes,
    listings: Listings,
}

struct Opened {
    file: File,
    status: Metadata,
    full_path: PathBuf,
    path: String,
}

/// Picks one kind of path from a listing.
pub(super) type Kind = fn(&Listing) -> &std::collections::BTreeSet<String>;

impl Index {
    pub(super) fn new(settings: FileServer) -> Arc<Self> {
        Arc::new(Self { settings, hashes: Hashes::default(), listings: Listings::default() })
    }

    pub(super) fn environments(&self) -> Vec<String> {
        let mut names: Vec<_> = self.settings.roots.names().map(str::to_owned).collect();
        names.sort();
        names
    }

    pub(super) async fn paths(
        self: Arc<Self>,
        saltenv: &str,
        prefix: &str,
        kind: Kind,
    ) -> io::Result<Vec<String>> {
        let (listing, prefix) = (self.listing(saltenv).await?, prefix.trim_matches('/'));
        let onwards = kind(&listing).range(prefix.to_owned()..);
        Ok(onwards.take_while(|path| path.starts_with(prefix)).cloned().collect())
    }

    pub(super) async fn links(
        self: Arc<Self>,
        saltenv: &str,
        prefix: &str,
    ) -> io::Result<BTreeMap<String, String>> {
        let (listing, prefix) = (self.listing(saltenv).await?, prefix.trim_matches('/'));
        let links = listing.links.iter().filter(|(path, _)| path.starts_with(prefix));
        Ok(links.map(|(path, target)| (path.clone(), target.clone())).collect())
    }

    pub(super) async fn find(
        self: Arc<Self>,
        saltenv: String,
        path: String,
    ) -> io::Result<FoundFile> {
        let mut found = FoundFile::default();
        if let Some(opened) = blocking(move || self.open(&saltenv, &path)).await? {
            found.path = opened.full_path.to_string_lossy().into_owned();
            found.rel = opened.path;
            found.stat = Some(roots::stat(&opened.status));
            found.back = Some("roots".into());
        }
        Ok(found)
    }

    pub(super) async fn hash(
        self: Arc<Self>,
        saltenv: String,
        path: String,
    ) -> io::Result<(HashReply, Option<FileStat>)> {
        let index = Arc::clone(&self);
        let Some(opened) = blocking(move || index.open(&saltenv, &path)).await? else {
            return Ok((HashReply(None), None));
        };
        let kind = self.settings.hash_type;
        let hash = self.hashes.of(opened.file, &opened.status, kind).await;
        let digest = FileDigest::new(kind.name(), hash.map_err(|e| about(&opened.full_path, &e))?);
        Ok((HashReply(Some(digest)), Some(roots::stat(&opened.status))))
    }

    pub(super) async fn chunk(self: Arc<Self>, request: ServeFile) -> io::Result<Chunk> {
        blocking(move || {
            // The minion was just told that the file exists, and would take no data for its end.
            let opened = self.open(&request.saltenv, &request.path)?.ok_or_else(|| {
                let (path, saltenv) = (Excerpt::of(&request.path), Excerpt::of(&request.saltenv));
                io::Error::new(io::ErrorKind::NotFound, format!("no file {path} in {saltenv}"))
            })?;
            let chunk = read_chunk(&opened, &request, self.settings.buffer_size);
            chunk.map_err(|error| about(&opened.full_path, &error))
        })
        .await
    }

    async fn listing(self: Arc<Self>, saltenv: &str) -> io::Result<Arc<Listing>> {
        if self.settings.roots.paths(saltenv).is_empty() {
            return Ok(Arc::default());
        }
        let (index, name) = (Arc::clone(&self), saltenv.to_owned());
        let list = move |outdated: Option<&Listing>| {
            let FileServer { roots, ignored, ignore_symlinks, .. } = &index.settings;
            let hides = |root: &_, path: &_| ignored.hides(root, path);
            let listing = Listing::of(roots, &name, *ignore_symlinks, &hides)?;
            let is_news = |link: &&String| outdated.is_none_or(|old| !old.outside.contains(*link));
            listing.outside.iter().filter(is_news).for_each(|link| warn_of_link(&name, link));
            Ok(listing)
        };
        self.listings.get(saltenv, list).await
    }

    /// The file in the first root that has it. Blocks.
    fn open(&self, saltenv: &str, path: &str) -> io::Result<Option<Opened>> {
        let (saltenv, path) = split_query(saltenv, path);
        let Some(path) = Some(path).filter(|p| p.len() <= MAX_PATH_BYTES).and_then(roots::relative)
        else {
            return Ok(None);
        };
        for root in self.settings.roots.open(saltenv) {
            let root = root?;
            let full_path = root.path().join(&path);
            if self.settings.ignored.hides(root.path(), &path)
                || (self.settings.ignore_symlinks && full_path.is_symlink())
            {
                continue;
            }
            match root.file(&path)? {
                Lookup::Found((file, status)) => {
                    return Ok(Some(Opened { file, status, full_path, path }));
                }
                Lookup::Outside => warn_of_link(saltenv, &path),
                Lookup::Absent => {}
            }
        }
        Ok(None)
    }
}

fn warn_of_link(saltenv: &str, path: &str) {
    let (saltenv, path) = (Excerpt::of(saltenv), Excerpt::of(path));
    tracing::warn!(%saltenv, %path, "not served: a link leads out of the root; see `fileserver_followsymlinks`");
}

/// A path may end in `?saltenv=name`, unless it starts with `|` to say that it is literal.
fn split_query<'a>(saltenv: &'a str, path: &'a str) -> (&'a str, &'a str) {
    match (path.strip_prefix('|'), path.split_once('?')) {
        (Some(literal), _) => (saltenv, literal),
        (None, Some((path, query))) => {
            let named = query.rsplit('&').find_map(|pair| pair.strip_prefix("saltenv="));
            (named.unwrap_or(saltenv), path)
        }
        (None, None) => (saltenv, path),
    }
}

fn read_chunk(opened: &Opened, request: &ServeFile, buffer_size: usize) -> io::Result<Chunk> {
    let shrunk = || io::Error::new(io::ErrorKind::UnexpectedEof, "the file has become shorter");
    let left = opened.status.len().checked_sub(request.loc).ok_or_else(shrunk)?;
    let length = usize::try_from(left).map_or(buffer_size, |left| left.min(buffer_size));
    let mut file = &opened.file;
    file.seek(SeekFrom::Start(request.loc))?;
    // Read into spare capacity, which need not be zeroed first.
    let mut data = Vec::with_capacity(length);
    if file.take(length as u64).read_to_end(&mut data)? < length {
        return Err(shrunk());
    }
    let mut chunk = Chunk::new(&opened.path, data);
    if let Some(level) = request.gzip.filter(|level| *level > 0 && length > 0) {
        let level = level.min(MAX_GZIP_LEVEL);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
        encoder.write_all(&chunk.data)?;
        (chunk.data, chunk.gzip) = (encoder.finish()?, Some(level));
    }
    Ok(chunk)
}
