//! Salt's `local_cache`: a folder for each job, and in it a folder for each minion's return.

use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use salt_proto::{Jid, Packed};

use crate::runtime::disk::{self, cannot};
use crate::services::HashType;

/// Returns hold secrets. The group is that of the users in `publisher_acl`.
pub(in crate::services) const FILE_MODE: u32 = 0o640;

pub(super) const JID_FILE: &str = "jid";
pub(super) const END_TIME_FILE: &str = "endtime";
pub(super) const LOAD_FILE: &str = ".load.p";
pub(super) const MINIONS_FILE: &str = ".minions.p";
pub(super) const RETURN_FILE: &str = "return.p";
pub(super) const OUT_FILE: &str = "out.p";

/// Where a cache's files are. Whatever touches one blocks.
#[derive(Clone, Debug)]
pub(in crate::services) struct Layout {
    pub(super) folder: PathBuf,
    pub(in crate::services) hash_type: HashType,
    pub(super) keep_end_time: bool,
}

impl Layout {
    pub(in crate::services) fn new(cachedir: &Path) -> Self {
        Self { folder: cachedir.join("jobs"), hash_type: HashType::default(), keep_end_time: false }
    }

    pub(in crate::services) fn folder_of(&self, jid: &Jid) -> PathBuf {
        let mut hasher = self.hash_type.hasher();
        hasher.update(jid.as_str().as_bytes());
        let hash = hasher.finish();
        let (first, rest) = hash.split_at(2);
        self.folder.join(first).join(rest)
    }

    /// The folder of each job.
    pub(super) fn jobs(&self) -> io::Result<Vec<PathBuf>> {
        let mut jobs = Vec::new();
        for group in subfolders(&self.folder)? {
            jobs.extend(subfolders(&group.path())?.iter().map(DirEntry::path));
        }
        Ok(jobs)
    }

    pub(super) fn expire(&self, keep: Duration) {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        for job in entries(&self.folder).flat_map(|group| entries(&group.path())) {
            let age = created(&job.path()).and_then(|at| at.elapsed().ok());
            if age.is_some_and(|age| age > keep)
                && let Err(error) = disk::if_found(fs::remove_dir_all(job.path()))
            {
                tracing::warn!("{}", cannot("remove", &job.path(), &error));
            }
        }
    }
}

/// When a job's folder was made.
pub(super) fn created(job: &Path) -> Option<SystemTime> {
    fs::metadata(job.join(JID_FILE)).or_else(|_| job.metadata()).and_then(|it| it.modified()).ok()
}

/// A folder that is missing, or has just expired, has none.
pub(super) fn subfolders(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let entries =
        disk::if_found(fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>));
    let mut entries = entries.map_err(|error| cannot("read", folder, &error))?.unwrap_or_default();
    entries.retain(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(entries)
}

/// A file's value, or `None` if the file is missing or a crash has left it empty or damaged.
pub(super) fn read_whole(path: &Path) -> io::Result<Option<Packed>> {
    match fs::read(path) {
        Err(error) if disk::is_exhaustion(&error) => Err(cannot("read", path, &error)),
        content => Ok(content.ok().and_then(|content| Packed::new(content.into()).ok())),
    }
}
