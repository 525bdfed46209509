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
use super::cache::Cache;
use crate::Pool;
use crate::services::roots::{self, Listing, Lookup, MAX_PATH_BYTES, about, leads_out};

const MAX_GZIP_LEVEL: u32 = 9;

pub(super) struct Index {
    pub(super) settings: FileServer,
    pool: Pool,
    cache: Cache,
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
    pub(super) fn new(settings: FileServer, pool: Pool) -> Arc<Self> {
        Arc::new(Self { settings, cache: Cache::new(pool.clone()), pool })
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
        let prefix = prefix.trim_matches('/');
        let listing = self.listing(saltenv, prefix).await?;
        let onwards = kind(&listing).range(prefix.to_owned()..);
        Ok(onwards.take_while(|path| path.starts_with(prefix)).cloned().collect())
    }

    pub(super) async fn links(
        self: Arc<Self>,
        saltenv: &str,
        prefix: &str,
    ) -> io::Result<BTreeMap<String, String>> {
        let prefix = prefix.trim_matches('/');
        let listing = self.listing(saltenv, prefix).await?;
        let links = listing.links.iter().filter(|(path, _)| path.starts_with(prefix));
        Ok(links.map(|(path, target)| (path.clone(), target.clone())).collect())
    }

    pub(super) async fn find(
        self: Arc<Self>,
        saltenv: String,
        path: String,
    ) -> io::Result<FoundFile> {
        let mut found = FoundFile::default();
        if let Some(opened) = self.pool.clone().io(move || self.open(&saltenv, &path)).await? {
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
        let Some(opened) = self.pool.io(move || index.open(&saltenv, &path)).await? else {
            return Ok((HashReply(None), None));
        };
        let kind = self.settings.hash_type;
        let hash = self.cache.hash(opened.file, &opened.status, kind).await;
        let digest = FileDigest::new(kind.name(), hash.map_err(|e| about(&opened.full_path, &e))?);
        Ok((HashReply(Some(digest)), Some(roots::stat(&opened.status))))
    }

    pub(super) async fn chunk(self: Arc<Self>, request: ServeFile) -> io::Result<Chunk> {
        let pool = self.pool.clone();
        pool.io(move || {
            // A missing file is an error: the minion would take an empty chunk for the file's end.
            let opened = self.open(&request.saltenv, &request.path)?.ok_or_else(|| {
                let (path, saltenv) = (Excerpt::of(&request.path), Excerpt::of(&request.saltenv));
                io::Error::new(io::ErrorKind::NotFound, format!("no file {path} in {saltenv}"))
            })?;
            let chunk = read_chunk(&opened, &request, self.settings.buffer_size);
            chunk.map_err(|error| about(&opened.full_path, &error))
        })
        .await
    }

    /// A listing that has every path that starts with `prefix`, or an error. Minions delete
    /// whatever a listing lacks, so it must be complete.
    async fn listing(self: Arc<Self>, saltenv: &str, prefix: &str) -> io::Result<Arc<Listing>> {
        if !self.settings.roots.has_folders(saltenv)? {
            return Ok(Arc::default());
        }
        let (index, name) = (Arc::clone(&self), saltenv.to_owned());
        let list = move |outdated: Option<&Listing>| {
            let server = &index.settings;
            let listing = server.with_filter(|filter| server.roots.list(&name, filter))?;
            listing.warn_of_gaps(&name, outdated);
            Ok(listing)
        };
        let listing = self.cache.listing(saltenv, list).await?;
        listing.check_complete(prefix).map(|()| listing)
    }

    /// The file in the first root that has it. Blocks.
    fn open(&self, saltenv: &str, path: &str) -> io::Result<Option<Opened>> {
        let FileServer { roots, follow_symlinks, .. } = &self.settings;
        let Some(Query { saltenv, path, index }) = Query::parse(saltenv, path) else {
            return Ok(None);
        };
        let only = index.map(|index| nth(roots.paths(saltenv), index)).transpose()?;
        for root in roots.open(saltenv) {
            let root = root?;
            let full_path = root.path().join(&path);
            if only.as_ref().is_some_and(|only| only != root.path())
                || self.settings.ignores(&full_path.to_string_lossy())?
            {
                continue;
            }
            match root.file(&path)? {
                // Salt would serve it, although the pattern was written to hide it.
                Lookup::Found(_) if self.settings.ignores(&path)? => return Err(is_ignored(&path)),
                Lookup::Found((file, status)) => {
                    return Ok(Some(Opened { file, status, full_path, path }));
                }
                Lookup::Outside if *follow_symlinks => return Err(leads_out(&path)),
                Lookup::Outside | Lookup::Absent => {}
            }
        }
        Ok(None)
    }
}

/// What a minion asks for.
struct Query<'a> {
    saltenv: &'a str,
    path: String,
    /// The position of the one root to search.
    index: Option<&'a str>,
}

impl<'a> Query<'a> {
    /// A path may end in `?saltenv=name&index=0`, unless it starts with `|` to say that it is
    /// literal. `None` for a path that Salt does not look up either.
    fn parse(saltenv: &'a str, path: &'a str) -> Option<Self> {
        let (path, options) = match path.strip_prefix('|') {
            Some(literal) => (literal, ""),
            None => path.split_once('?').unwrap_or((path, "")),
        };
        let options = options.split('?').next().unwrap_or_default();
        let option = |name: &str| options.rsplit('&').find_map(|pair| pair.strip_prefix(name));
        let path = Some(path).filter(|path| path.len() <= MAX_PATH_BYTES)?;
        let path = match path.strip_suffix("/..") {
            // Salt accepts `..` only at the end of a path.
            Some(child) => roots::relative(child)?.rsplit_once('/')?.0.to_owned(),
            None => roots::relative(path)?,
        };
        Some(Self { saltenv: option("saltenv=").unwrap_or(saltenv), path, index: option("index=") })
    }
}

fn nth(roots: Vec<PathBuf>, index: &str) -> io::Result<PathBuf> {
    let root = index.parse().ok().and_then(|index| roots.into_iter().nth(index));
    root.ok_or_else(|| io::Error::other(format!("no root has the index {}", Excerpt::of(index))))
}

fn is_ignored(path: &str) -> io::Error {
    let path = Excerpt::of(path);
    io::Error::other(format!("`file_ignore_glob` or `file_ignore_regex` hides {path}"))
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
