//! The temporary file that holds events for readers that lag.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

/// A ring of bytes in a file without a name, which the system frees when the last clone is gone.
///
/// Bytes are addressed by their offset in the stream of events.
#[derive(Clone, Debug)]
pub(super) struct SpillFile {
    /// The lock keeps any number of readers to one blocking thread.
    file: Arc<Mutex<File>>,
    /// The offset that is stored at the start of the file.
    base: u64,
    size: u64,
}

impl SpillFile {
    /// Makes a ring of at most `max_size` bytes, for the stream from `base` on.
    ///
    /// It takes at most half of the free space, so that a stuck reader cannot fill the disk that
    /// the job cache needs.
    pub(super) async fn create(folder: PathBuf, base: u64, max_size: u64) -> io::Result<Self> {
        spawn_blocking(move || {
            let file = tempfile::tempfile_in(folder)?;
            file.set_permissions(Permissions::from_mode(0o600))?;
            let disk = rustix::fs::fstatvfs(&file)?;
            match max_size.min(disk.f_bavail.saturating_mul(disk.f_frsize) / 2) {
                0 => Err(ErrorKind::StorageFull.into()),
                size => Ok(Self { file: Arc::new(Mutex::new(file)), base, size }),
            }
        })
        .await?
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    /// Writes `bytes` at `offset`, as far as the end of the ring, and says how many that were.
    pub(super) async fn write(&self, offset: u64, bytes: Bytes) -> io::Result<u64> {
        let (at, len) = self.locate(offset, bytes.len() as u64);
        let file = Arc::clone(&self.file).lock_owned().await;
        spawn_blocking(move || file.write_all_at(&bytes.slice(..len as usize), at)).await??;
        Ok(len)
    }

    /// Reads `len` bytes at `offset`, as far as the end of the ring.
    pub(super) async fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        let (at, len) = self.locate(offset, len);
        let file = Arc::clone(&self.file).lock_owned().await;
        let mut bytes = vec![0; len as usize];
        spawn_blocking(move || file.read_exact_at(&mut bytes, at).map(|()| bytes.into())).await?
    }

    /// Closes the file on a blocking thread, since freeing gigabytes takes the system a while.
    pub(super) fn close(self) {
        spawn_blocking(move || drop(self));
    }

    fn locate(&self, offset: u64, len: u64) -> (u64, u64) {
        let at = (offset - self.base) % self.size;
        (at, len.min(self.size - at))
    }
}
