//! `pidfile`, which also keeps a second daemon from starting.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

/// Longer than any process id.
const MAX_BYTES: u64 = 32;

/// The file is locked for as long as this exists.
pub(super) struct Pidfile {
    file: File,
    path: PathBuf,
}

impl Pidfile {
    pub(super) fn create(path: &Path, role: &str) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        // The folder may belong to the service's user, who could point a link at any file.
        let mut options = File::options();
        options
            .read(true)
            .write(true)
            .create(true)
            .mode(0o644)
            .custom_flags(OFlag::O_NOFOLLOW.bits());
        let (file, mut written) = (options.open(path)?, Vec::new());
        (&file).take(MAX_BYTES).read_to_end(&mut written)?;
        let pid = String::from_utf8_lossy(&written).trim().parse().unwrap_or(0);
        let taken = || io::Error::other(format!("another {role} is running, as process {pid}"));
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(taken()),
            Err(TryLockError::Error(error)) => return Err(error),
            Ok(()) if is_stock(pid, role) => return Err(taken()),
            Ok(()) => {}
        }
        file.set_len(0)?;
        file.write_all_at(format!("{}\n", std::process::id()).as_bytes(), 0)?;
        Ok(Self { file, path: path.into() })
    }
}

/// Salt's own daemons do not lock their files. Beside one of them, a minion would run each job a
/// second time.
fn is_stock(pid: u32, role: &str) -> bool {
    let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    pid != std::process::id() && String::from_utf8_lossy(&command).contains(&format!("salt-{role}"))
}

impl Drop for Pidfile {
    fn drop(&mut self) {
        // After a change of user it may be possible only to empty it.
        let _ = (self.file.set_len(0), fs::remove_file(&self.path));
    }
}
