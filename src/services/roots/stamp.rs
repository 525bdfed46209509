//! Telling from a file's status whether it has changed.

use std::fs::Metadata;
use std::time::{Duration, SystemTime};

use salt_proto::commands::FileStat;

/// The coarsest clock of any file system. Two changes within one tick leave the same times.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// Differs after any change to a file or to a folder's entries, if it [is
/// settled](Self::is_settled).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    identity: (u64, u64),
    size: u64,
    modified: Option<SystemTime>,
    /// Unlike `modified`, this cannot be set back.
    changed: Option<SystemTime>,
}

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let FileStat { dev, ino, size, .. } = stat(metadata);
        let modified = metadata.modified().ok();
        Self { identity: (dev, ino), size, modified, changed: changed(metadata) }
    }

    /// Whether the last change is so long ago that the next must give another stamp.
    pub(crate) fn is_settled(&self) -> bool {
        self.changed.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > CLOCK_TICK)
    }
}

#[cfg(unix)]
fn changed(metadata: &Metadata) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    let (seconds, nanoseconds) = (metadata.ctime().try_into(), metadata.ctime_nsec().try_into());
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds.ok()?, nanoseconds.ok()?))
}

/// With no such time, nothing is ever settled, and so nothing is cached.
#[cfg(not(unix))]
fn changed(_: &Metadata) -> Option<SystemTime> {
    None
}

#[cfg(unix)]
pub(crate) fn stat(file: &Metadata) -> FileStat {
    use std::os::unix::fs::MetadataExt;
    let mut stat = FileStat::default();
    (stat.mode, stat.uid, stat.gid) = (file.mode(), file.uid(), file.gid());
    (stat.ino, stat.dev, stat.nlink, stat.size) =
        (file.ino(), file.dev(), file.nlink(), file.len());
    (stat.atime, stat.mtime, stat.ctime) = (file.atime(), file.mtime(), file.ctime());
    stat
}

#[cfg(not(unix))]
pub(crate) fn stat(file: &Metadata) -> FileStat {
    let mut stat = FileStat::default();
    (stat.mode, stat.nlink, stat.size) = (0o100_644, 1, file.len());
    let modified =
        file.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    stat.mtime = modified.map_or(0, |time| time.as_secs() as i64);
    stat
}
