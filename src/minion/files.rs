//! The client of a master's file server.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use salt_proto::Excerpt;
use salt_proto::commands::{
    Chunk, DirList, FileDigest, FileHash, FileList, FileRecv, ServeFile, SymlinkList,
};
use tempfile::NamedTempFile;

use super::{CallError, Session};
use crate::runtime::digest::{HashType, Hasher};
use crate::runtime::disk;

/// How often to fetch a file that changes meanwhile, before giving up.
const ATTEMPTS: usize = 3;
/// What stock minions upload at a time.
const UPLOAD_CHUNK_BYTES: u64 = 256 << 10;

/// The files of one environment on a master, from [`Session::files`].
///
/// Paths may start with `salt://`, and are otherwise literal. Dropping any future here is safe,
/// except as [`upload`](Self::upload) says.
///
/// ```no_run
/// # async fn run(session: saltstack_sdk::Session) -> Result<(), Box<dyn std::error::Error>> {
/// if session.files("base").download("salt://nginx/nginx.conf", "/etc/nginx/nginx.conf").await? {
///     println!("changed");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Files {
    session: Session,
    saltenv: String,
    gzip: Option<u32>,
}

/// Why a file was not transferred.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The master has no such file. A stock master says the same of one that it cannot read.
    #[error("the master has no file {}", Excerpt::of(path))]
    #[non_exhaustive]
    NotFound {
        /// The file's path on the master.
        path: String,
    },
    /// What arrived does not have the hash that the master announced, as when the file changes.
    #[error("{} does not match its hash: it may be changing on the master", Excerpt::of(path))]
    #[non_exhaustive]
    Mismatch {
        /// The file's path on the master.
        path: String,
    },
    /// The master's `hash_type` is not one that can be checked here.
    #[error("the master hashes files with {}, which is not supported", Excerpt::of(name))]
    #[non_exhaustive]
    UnknownHashType {
        /// As the master gave it.
        name: String,
    },
    /// The file, or one chunk once it is unpacked, is too large.
    #[error("the master sent more than {limit} bytes of {}", Excerpt::of(path))]
    #[non_exhaustive]
    TooLarge {
        /// The file's path on the master.
        path: String,
        /// The limit in bytes.
        limit: usize,
    },
    /// A compressed chunk cannot be unpacked.
    #[error("the master sent a damaged chunk of {}", Excerpt::of(path))]
    #[non_exhaustive]
    Damaged {
        /// The file's path on the master.
        path: String,
        /// What is wrong with it.
        source: io::Error,
    },
    /// The master did not take an upload.
    #[error(
        "the master refused the upload {}: see its log, `file_recv` and `file_recv_max_size`",
        Excerpt::of(path)
    )]
    #[non_exhaustive]
    Refused {
        /// The file's path on the master.
        path: String,
    },
    /// A request failed.
    #[error(transparent)]
    Call(#[from] CallError),
    /// A file on this machine cannot be used.
    #[error("cannot use {}", path.display())]
    #[non_exhaustive]
    Local {
        /// The file.
        path: PathBuf,
        /// What the system answered.
        source: io::Error,
    },
}

impl Session {
    /// The master's files in an environment, such as `base`.
    pub fn files(&self, saltenv: impl Into<String>) -> Files {
        Files { session: self.clone(), saltenv: saltenv.into(), gzip: None }
    }
}

impl Files {
    /// Asks the master to compress what it sends, at a level from 1 to 9.
    #[cfg(feature = "gzip")]
    #[must_use]
    pub fn with_gzip(self, level: u32) -> Self {
        Self { gzip: Some(level.clamp(1, 9)), ..self }
    }

    /// The paths of the files that start with `prefix`, sorted.
    pub async fn list(&self, prefix: &str) -> Result<Vec<String>, FileError> {
        Ok(self.session.call(FileList::new(&self.saltenv, bare(prefix))).await?)
    }

    /// The paths of the folders that start with `prefix`, sorted.
    pub async fn folders(&self, prefix: &str) -> Result<Vec<String>, FileError> {
        Ok(self.session.call(DirList::new(&self.saltenv, bare(prefix))).await?)
    }

    /// The paths of the symbolic links that start with `prefix`, each with its target.
    pub async fn symlinks(&self, prefix: &str) -> Result<BTreeMap<String, String>, FileError> {
        Ok(self.session.call(SymlinkList::new(&self.saltenv, bare(prefix))).await?)
    }

    /// A file's hash, or `None` if there is no such file.
    pub async fn hash(&self, path: &str) -> Result<Option<FileDigest>, FileError> {
        Ok(self.session.call(FileHash::new(&self.saltenv, literal(path))).await?.0)
    }

    /// Starts to fetch a file, one chunk at a time.
    pub async fn open(&self, path: &str) -> Result<Download, FileError> {
        let digest =
            self.hash(path).await?.ok_or_else(|| FileError::NotFound { path: path.into() })?;
        let kind = HashType::named(&digest.hash_type)
            .ok_or_else(|| FileError::UnknownHashType { name: digest.hash_type.clone() })?;
        let mut request = ServeFile::new(&self.saltenv, literal(path), 0);
        request.gzip = self.gzip;
        Ok(Download { session: self.session.clone(), request, digest, kind, hasher: kind.hasher() })
    }

    /// A whole file, checked against its hash, unless it is over `max_bytes`.
    pub async fn read(&self, path: &str, max_bytes: usize) -> Result<Vec<u8>, FileError> {
        retry_on_mismatch(|| async {
            let (mut download, mut content) = (self.open(path).await?, Vec::new());
            while let Some(chunk) = download.next().await? {
                if content.len() + chunk.len() > max_bytes {
                    return Err(FileError::TooLarge { path: path.into(), limit: max_bytes });
                }
                content.extend_from_slice(&chunk);
            }
            Ok(content)
        })
        .await
    }

    /// Makes `destination` a copy of the master's file, and says whether that changed it.
    ///
    /// It is replaced in one step, once the whole file has matched its hash, and keeps its owner
    /// and permissions. Its folder must exist. A symbolic link is replaced, not followed.
    pub async fn download(
        &self,
        path: &str,
        destination: impl AsRef<Path>,
    ) -> Result<bool, FileError> {
        let destination = destination.as_ref();
        retry_on_mismatch(|| async {
            let mut download = self.open(path).await?;
            let (kind, wanted) = (download.kind, download.digest.hsum.clone());
            let staged = self.local(destination, move |path| stage(path, kind, &wanted)).await?;
            let Some(mut staged) = staged else { return Ok(false) };
            while let Some(chunk) = download.next().await? {
                staged = self
                    .local(destination, move |_| staged.write_all(&chunk).map(|()| staged))
                    .await?;
            }
            self.local(destination, move |path| {
                staged.as_file().sync_all()?;
                staged.persist(path)?;
                disk::sync_folder(disk::parent(path)).map(|()| true)
            })
            .await
        })
        .await
    }

    /// Sends a file to the master, which keeps it as `name` among this minion's uploads.
    ///
    /// If the future is dropped or fails, the master may be left with a part of the file. Only the
    /// first chunk is retried: after an error, call this again.
    pub async fn upload(&self, source: impl AsRef<Path>, name: &str) -> Result<(), FileError> {
        let source = source.as_ref();
        let steps: Vec<_> =
            name.split('/').filter(|step| !step.is_empty()).map(str::to_owned).collect();
        let open =
            |path: &Path| File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)));
        let ((size, mut file), mut loc) = (self.local(source, open).await?, 0);
        loop {
            let read = move |_: &Path| {
                let mut data = Vec::new();
                (&file).take(UPLOAD_CHUNK_BYTES).read_to_end(&mut data).map(|_| (file, data))
            };
            let data;
            (file, data) = self.local(source, read).await?;
            let length = data.len() as u64;
            // A stock master appends every chunk but the first, even one that it has had before.
            let session = if loc == 0 { self.session.clone() } else { self.session.with_tries(1) };
            if !session.call(FileRecv::new(steps.clone(), loc, size, data)).await? {
                return Err(FileError::Refused { path: name.into() });
            }
            if length < UPLOAD_CHUNK_BYTES {
                return Ok(());
            }
            loc += length;
        }
    }

    async fn local<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, FileError> {
        let path = path.to_owned();
        let work = move || work(&path).map_err(|source| FileError::Local { path, source });
        self.session.profile().pool().io(work).await
    }
}

/// A file on its way from the master, from [`Files::open`].
pub struct Download {
    session: Session,
    request: ServeFile,
    digest: FileDigest,
    kind: HashType,
    hasher: Hasher,
}

impl Download {
    /// The hash that the master announced.
    pub fn digest(&self) -> &FileDigest {
        &self.digest
    }

    /// The next chunk, or `None` once the whole file has matched its hash. Until then, what has
    /// arrived may be a mix of two versions. If the future is dropped, no chunk is lost.
    pub async fn next(&mut self) -> Result<Option<Bytes>, FileError> {
        let chunk = self.session.call(self.request.clone()).await?;
        let (mut hasher, limit) = (self.hasher.clone(), self.session.config().max_message_size);
        if chunk.data.is_empty() {
            return match hasher.finish().eq_ignore_ascii_case(&self.digest.hsum) {
                true => Ok(None),
                false => Err(FileError::Mismatch { path: self.request.path.clone() }),
            };
        }
        let cost = if chunk.gzip.is_some() { limit } else { chunk.data.len() };
        let path = self.request.path.clone();
        let digest = move || {
            unpack(chunk, limit, path)
                .inspect(|data| hasher.update(data))
                .map(|data| (data, hasher))
        };
        let data;
        (data, self.hasher) = self.session.profile().pool().sized(cost, digest).await?;
        self.request.loc += data.len() as u64;
        Ok(Some(data.into()))
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("next", &self.request).finish_non_exhaustive()
    }
}

fn unpack(chunk: Chunk, limit: usize, path: String) -> Result<Vec<u8>, FileError> {
    match chunk.gzip {
        None | Some(0) => Ok(chunk.data),
        Some(_) => gunzip(&chunk.data, limit, path),
    }
}

#[cfg(not(feature = "gzip"))]
fn gunzip(_: &[u8], _: usize, path: String) -> Result<Vec<u8>, FileError> {
    Err(FileError::Damaged {
        path,
        source: io::Error::other("it is compressed, which was not asked for"),
    })
}

#[cfg(feature = "gzip")]
fn gunzip(packed: &[u8], limit: usize, path: String) -> Result<Vec<u8>, FileError> {
    let mut unpacked =
        flate2::bufread::GzDecoder::new(packed).take((limit as u64).saturating_add(1));
    let mut data = Vec::new();
    match unpacked.read_to_end(&mut data) {
        Err(source) => Err(FileError::Damaged { path, source }),
        // An empty chunk would not advance the offset, so it would be requested for ever.
        Ok(0) => Err(FileError::Damaged { path, source: io::ErrorKind::UnexpectedEof.into() }),
        Ok(length) if length > limit => Err(FileError::TooLarge { path, limit }),
        Ok(_) => Ok(data),
    }
}

fn bare(path: &str) -> &str {
    path.strip_prefix("salt://").unwrap_or(path)
}

/// A master takes what follows `?` for options, unless the path starts with `|`.
fn literal(path: &str) -> String {
    let path = bare(path);
    if path.contains('?') || path.starts_with('|') { format!("|{path}") } else { path.to_owned() }
}

async fn retry_on_mismatch<T, Fut>(fetch: impl Fn() -> Fut) -> Result<T, FileError>
where
    Fut: Future<Output = Result<T, FileError>>,
{
    for _ in 1..ATTEMPTS {
        match fetch().await {
            Err(FileError::Mismatch { .. }) => {}
            other => return other,
        }
    }
    fetch().await
}

/// Creates an empty temporary file beside the destination, with the same owner and permissions.
/// Returns `None` if the destination already has the wanted hash.
fn stage(destination: &Path, kind: HashType, wanted: &str) -> io::Result<Option<NamedTempFile>> {
    let old = disk::if_found(fs::symlink_metadata(destination))?.filter(|old| !old.is_symlink());
    match &old {
        Some(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        Some(_) if kind.of(File::open(destination)?)?.eq_ignore_ascii_case(wanted) => {
            return Ok(None);
        }
        _ => {}
    }
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    if old.is_none() {
        // The umask then applies, as to any new file.
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    let staged = builder.tempfile_in(disk::parent(destination))?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(staged.as_file(), Some(old.uid()), Some(old.gid()))?;
        }
        staged.as_file().set_permissions(old.permissions())?;
    }
    Ok(Some(staged))
}
