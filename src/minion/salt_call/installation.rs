//! The `salt-call` of one minion, and the private folder that the two share.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, MinionId, Value};
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::Mutex;

use crate::runtime::process::ProcessGroup;
use crate::runtime::{accounts, disk};
use crate::{Failure, Pool};

/// The name of each of the modules.
pub(super) const MODULE: &str = "saltstack_sdk";
/// Salt looks in one folder for a job, and in the other to list its own grains.
const SOURCES: [(&str, &str); 3] = [
    ("job/executors", include_str!("python/executor.py")),
    ("job/grains", include_str!("python/grains.py")),
    ("listing/output", include_str!("python/outputter.py")),
];
/// Starts the name of a file that lasts for one call.
const TRANSIENT: &str = "call-";
/// The end of a traceback is enough to tell why Salt failed.
const MAX_ERROR_BYTES: u64 = 8 << 10;

pub(in crate::minion) struct Installation {
    pub(super) program: PathBuf,
    pub(super) config_dir: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) id: MinionId,
    pub(super) sockets: [PathBuf; 2],
    /// The configured ones, which the command line would otherwise replace.
    pub(super) module_dirs: Vec<String>,
    pub(super) pool: Pool,
    /// Held while the grains are shared, so that older ones cannot overtake newer.
    pub(super) sharing: Mutex<()>,
}

impl Installation {
    /// Writes the modules, and removes what a crash has left. Blocks.
    pub(super) fn prepare(&self) -> io::Result<()> {
        write_modules(&self.folder)?;
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(TRANSIENT) {
                disk::if_found(fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    /// A command with the modules in this subfolder, and the file that takes its errors.
    pub(super) async fn command(&self, modules: &str) -> io::Result<(Command, File)> {
        let folder = self.folder.clone();
        // People clear caches.
        let errors = self
            .pool
            .io(move || write_modules(&folder).and_then(|()| tempfile::tempfile_in(folder)))
            .await?;
        let mut command = Command::new(&self.program);
        command.envs(self.pool.io(accounts::corrected_environment).await);
        command.arg("--config-dir").arg(&self.config_dir).arg(format!("--id={}", self.id));
        for folder in self.module_dirs.iter().map(PathBuf::from).chain([self.folder.join(modules)])
        {
            command.arg("--module-dirs").arg(folder);
        }
        command.arg("--log-level=error").env_remove("NOTIFY_SOCKET");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.try_clone()?);
        Ok((command, errors))
    }

    pub(super) async fn spawn(&self, command: Command) -> Result<ProcessGroup, Failure> {
        Ok(ProcessGroup::spawn(command)
            .await
            .map_err(|error| disk::cannot("run", &self.program, &error))?)
    }

    /// Salt's own grains, which include the site's custom ones.
    pub(super) async fn grains(&self) -> Result<Map, Failure> {
        let (mut command, errors) = self.command("listing").await?;
        let output = self.transient_file(None).await?;
        command
            .args(["--local", "--grains", "--refresh-grains-cache"])
            .arg(format!("--out={MODULE}"));
        // On a master's host, Salt would otherwise compile that master's pillar files.
        command
            .arg("--pillar-root")
            .arg(self.folder.join("listing"))
            .env("SALTSTACK_SDK_GRAINS", &output);
        let mut process = self.spawn(command).await?;
        let code = process.wait().await?;
        process.release();
        let listed = self
            .pool
            .io(move || fs::read(output).map(|packed| msgpack::unpack(&packed).ok()))
            .await;
        match listed?.and_then(Value::into_map) {
            Some(mut grains) if code == 0 => {
                // It is that of `salt-call`, and would make every collection look like a change.
                grains.remove("pid");
                Ok(grains)
            }
            _ => {
                Err(format!("salt-call ended with code {code}: {}", self.last_words(errors).await)
                    .into())
            }
        }
    }

    /// A file that only this user can read, and that is removed when the path is dropped.
    pub(super) async fn transient_file(&self, content: Option<Map>) -> Result<TempPath, Failure> {
        let folder = self.folder.clone();
        let write = move || {
            let mut file = NamedTempFile::with_prefix_in(TRANSIENT, folder)?;
            if let Some(content) = content {
                file.write_all(&pack(&content)?)?;
            }
            Ok(file.into_temp_path())
        };
        self.pool.io(write).await
    }

    /// Gives the grains module the grains that Salt cannot find by itself.
    pub(super) async fn share_grains(&self, grains: impl FnOnce() -> Map) -> Result<(), Failure> {
        let _guard = self.sharing.lock().await;
        let (path, packed) = (self.folder.join("job/grains.msgpack"), pack(&grains())?);
        Ok(self.pool.io(move || write_if_changed(&path, &packed)).await?)
    }

    /// The end of what a process wrote to its standard error.
    pub(super) async fn last_words(&self, mut errors: File) -> String {
        let read = move || {
            let (start, mut end) =
                (errors.metadata()?.len().saturating_sub(MAX_ERROR_BYTES), Vec::new());
            errors.seek(SeekFrom::Start(start))?;
            errors.take(MAX_ERROR_BYTES).read_to_end(&mut end)?;
            io::Result::Ok(String::from_utf8_lossy(&end).trim().to_owned())
        };
        self.pool.io(read).await.unwrap_or_default()
    }
}

fn write_modules(folder: &Path) -> io::Result<()> {
    SOURCES.iter().try_for_each(|(kind, source)| {
        write_if_changed(&folder.join(format!("{kind}/{MODULE}.py")), source.as_bytes())
    })
}

fn write_if_changed(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        return Ok(());
    }
    disk::create_folder(disk::parent(path), disk::PRIVATE_FOLDER)?;
    disk::replace_unsynced(path, content, disk::OWNER_FILE).map(drop)
}

/// Keeps text and bytes apart.
fn pack(map: &Map) -> Result<Vec<u8>, msgpack::Error> {
    let mut packed = Vec::new();
    msgpack::pack_map_into(&mut packed, map, Style::Bin).map(|()| packed)
}
