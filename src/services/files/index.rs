//! Answers requests from the sources, of which the first that has a file serves it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use salt_proto::Excerpt;
use salt_proto::commands::{Chunk, FileDigest, FileStat, FoundFile, HashReply, ServeFile};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::folders::Folders;
use super::hiding::{Hiding, is_ignored};
use super::slots::Slots;
use super::source::{DynFileSource, FileInfo, Kind};
use crate::runtime::digest::HashType;
use crate::services::roots::{self, MAX_PATH_BYTES};
use crate::{Failure, Pool};

const MAX_GZIP_LEVEL: u32 = 9;
/// More files than a fleet's states use. A full cache takes about 15 MiB.
const MAX_HASHES: usize = 50_000;
/// How often to hash a file that changes meanwhile, before giving up.
const HASH_ATTEMPTS: usize = 3;
const HASH_READ_BYTES: u64 = 1 << 20;
/// A call of a source that takes longer is given up, so that it cannot keep a hash locked for good.
const SOURCE_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(super) struct Source {
    pub(super) files: Arc<dyn DynFileSource>,
    /// The same, if it is a set of roots.
    pub(super) folders: Option<Folders>,
}

impl Source {
    /// Roots apply the filters by themselves.
    fn needs_filters(&self) -> bool {
        self.folders.is_none() && self.files.takes_filters()
    }
}

pub(super) struct Index {
    sources: Vec<Source>,
    hiding: Hiding,
    buffer_size: usize,
    hash_type: HashType,
    pool: Pool,
    /// By a digest of where the file is, and of its version.
    hashes: Slots<[u8; 32], String>,
}

/// A file in the source that serves it.
struct Found {
    source: Arc<dyn DynFileSource>,
    position: usize,
    saltenv: String,
    path: String,
    info: FileInfo,
    /// The range that it was located with, if its source reads that in the same step.
    fetched: Option<Vec<u8>>,
}

impl Index {
    pub(super) fn new(
        sources: Vec<Source>,
        hiding: Hiding,
        buffer_size: usize,
        hash_type: HashType,
        pool: Pool,
    ) -> Self {
        Self { sources, hiding, buffer_size, hash_type, pool, hashes: Slots::new(MAX_HASHES) }
    }

    pub(super) async fn environments(&self) -> Result<Vec<String>, Failure> {
        let mut names = BTreeSet::new();
        for source in &self.sources {
            names.extend(ask(source.files.names()).await?);
        }
        Ok(names.into_iter().collect())
    }

    pub(super) async fn paths(
        &self,
        kind: Kind,
        saltenv: &str,
        prefix: &str,
    ) -> Result<Vec<String>, Failure> {
        let (prefix, mut all) = (prefix.trim_matches('/'), Vec::new());
        for source in &self.sources {
            for path in ask(source.files.paths(kind, saltenv, prefix)).await? {
                all.extend(self.shows(source, prefix, &path)?.then_some(path));
            }
        }
        all.sort_unstable();
        all.dedup();
        Ok(all)
    }

    pub(super) async fn links(
        &self,
        saltenv: &str,
        prefix: &str,
    ) -> Result<BTreeMap<String, String>, Failure> {
        let (prefix, mut all) = (prefix.trim_matches('/'), BTreeMap::new());
        let is_wanted = |source: &&Source| !(source.needs_filters() && self.hiding.ignore_symlinks);
        for source in self.sources.iter().filter(is_wanted).collect::<Vec<_>>() {
            for (path, target) in ask(source.files.link_targets(saltenv, prefix)).await? {
                if self.shows(source, prefix, &path)? {
                    all.entry(path).or_insert(target);
                }
            }
        }
        Ok(all)
    }

    /// Whether a path that a source has listed belongs in the reply.
    fn shows(&self, source: &Source, prefix: &str, path: &str) -> Result<bool, Failure> {
        if source.folders.is_some() {
            return Ok(true);
        }
        if !path.starts_with(prefix) {
            return Ok(false);
        }
        // Minions write to these paths, below a folder of their own.
        if roots::relative(path).as_deref() != Some(path) {
            let (name, path) = (source.files.back_end(), Excerpt::of(path));
            return Err(format!(
                "the source {name} lists {path}, which is not a plain relative path"
            )
            .into());
        }
        Ok(!(source.needs_filters() && self.hiding.ignores(path)?))
    }

    pub(super) async fn find(&self, saltenv: &str, path: &str) -> Result<FoundFile, Failure> {
        let mut reply = FoundFile::default();
        if let Some(Found { source, path, info, .. }) = self.locate(saltenv, path, 0..0).await? {
            reply.path =
                info.location.as_ref().map_or(path.clone(), |it| it.to_string_lossy().into());
            (reply.rel, reply.stat, reply.back) =
                (path, Some(info.stat()), Some(source.back_end().into()));
        }
        Ok(reply)
    }

    pub(super) async fn hash(
        &self,
        saltenv: &str,
        path: &str,
    ) -> Result<(HashReply, Option<FileStat>), Failure> {
        for _ in 0..HASH_ATTEMPTS {
            let Some(file) = self.locate(saltenv, path, 0..0).await? else {
                return Ok((HashReply(None), None));
            };
            let hash = match file.cache_key() {
                Some(key) => {
                    let mut slot = self.hashes.lock(key).await;
                    if slot.is_none() {
                        *slot = self.compute_hash(&file).await?;
                    }
                    slot.clone()
                }
                None => self.compute_hash(&file).await?,
            };
            if let Some(hash) = hash {
                let digest = FileDigest::new(self.hash_type.name(), hash);
                return Ok((HashReply(Some(digest)), Some(file.info.stat())));
            }
        }
        Err(format!("{} keeps changing while it is read", Excerpt::of(path)).into())
    }

    /// `None` if the file has changed meanwhile.
    async fn compute_hash(&self, file: &Found) -> Result<Option<String>, Failure> {
        let read_all = async {
            let mut hasher = self.hash_type.hasher();
            for start in (0..file.info.size()).step_by(HASH_READ_BYTES as usize) {
                let data = file
                    .read(start..file.info.size().min(start.saturating_add(HASH_READ_BYTES)))
                    .await?;
                let update = move |data: Vec<u8>| {
                    hasher.update(&data);
                    hasher
                };
                hasher = self.pool.sized(data.len(), move || update(data)).await;
            }
            Ok(hasher.finish())
        };
        let hash: Result<_, Failure> = read_all.await;
        let now = ask(file.source.info(&file.saltenv, &file.path)).await?;
        now.is_some_and(|now| now.is_unchanged_since(&file.info)).then_some(hash).transpose()
    }

    pub(super) async fn chunk(&self, request: ServeFile) -> Result<Chunk, Failure> {
        // A missing file is an error: the minion would take an empty chunk for the file's end.
        let wanted = request.loc..request.loc.saturating_add(self.buffer_size as u64);
        let found = self.locate(&request.saltenv, &request.path, wanted.clone()).await?;
        let mut file = found.ok_or_else(|| {
            format!("no file {} in {}", Excerpt::of(&request.path), Excerpt::of(&request.saltenv))
        })?;
        let range = wanted.start..wanted.end.min(file.info.size());
        let data = match file.fetched.take() {
            Some(data) => file.whole(&range, data)?,
            None => file.read(range).await?,
        };
        let mut chunk = Chunk::new(&file.path, data);
        let Some(level) = request.gzip.filter(|level| *level > 0 && !chunk.data.is_empty()) else {
            return Ok(chunk);
        };
        let compress = move || {
            let level = level.min(MAX_GZIP_LEVEL);
            let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
            encoder.write_all(&chunk.data)?;
            (chunk.data, chunk.gzip) = (encoder.finish()?, Some(level));
            io::Result::Ok(chunk)
        };
        Ok(self.pool.compute(compress).await?)
    }

    async fn locate(
        &self,
        saltenv: &str,
        path: &str,
        wanted: Range<u64>,
    ) -> Result<Option<Found>, Failure> {
        let Some(Query { saltenv, path, index }) = Query::parse(saltenv, path) else {
            return Ok(None);
        };
        for (position, whole @ Source { files, folders }) in self.sources.iter().enumerate() {
            let narrowed = folders.as_ref().zip(index).map(|(it, index)| it.at(saltenv, index));
            let narrowed = narrowed.transpose()?;
            let found = match narrowed.as_ref().or(folders.as_ref()) {
                Some(folders) => {
                    let found = ask(folders.fetch(saltenv, &path, wanted.clone())).await?;
                    found.map(|(info, data)| (info, Some(data)))
                }
                None => ask(files.info(saltenv, &path)).await?.map(|info| (info, None)),
            };
            let Some((info, fetched)) = found else { continue };
            let source = narrowed.map_or_else(|| Arc::clone(files), |it| Arc::new(it));
            if whole.needs_filters() && self.hiding.ignores(&path)? {
                return Err(is_ignored(&path).into());
            }
            return Ok(Some(Found {
                source,
                position,
                saltenv: saltenv.into(),
                path,
                info,
                fetched,
            }));
        }
        Ok(None)
    }
}

impl Found {
    async fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Failure> {
        if range.is_empty() {
            return self.whole(&range, Vec::new());
        }
        self.whole(&range, ask(self.source.bytes(&self.saltenv, &self.path, range.clone())).await?)
    }

    /// Demands exactly the bytes of a range. A minion would take fewer for the end of the file.
    fn whole(&self, range: &Range<u64>, data: Vec<u8>) -> Result<Vec<u8>, Failure> {
        if range.end.checked_sub(range.start) == Some(data.len() as u64) {
            return Ok(data);
        }
        let path = Excerpt::of(&self.path);
        Err(format!("{path} has changed or become shorter while it was read").into())
    }

    /// `None` if the source cannot say when the file changes. A file on disk is the same under
    /// every name, and minions can make up names for environments.
    fn cache_key(&self) -> Option<[u8; 32]> {
        let name = self.info.location.is_none().then_some((&self.saltenv, &self.path));
        let key = (self.position, name, self.info.version.as_ref()?);
        Some(Sha256::digest(format!("{key:?}")).into())
    }
}

async fn ask<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(SOURCE_TIMEOUT, call)
        .await
        .map_err(|_| format!("a source of files gave no answer within {SOURCE_TIMEOUT:?}"))?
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
