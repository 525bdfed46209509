//! The `salt-call` of one minion, and the private folder that the two share.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, MinionId, Value};
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::Mutex;

use crate::config::read_grains;
use crate::runtime::process::ProcessGroup;
use crate::runtime::{accounts, disk};
use crate::{Failure, Pool};

/// The name of both modules.
pub(super) const MODULE: &str = "saltstack_sdk";
const SOURCES: [(&str, &str); 2] = [
    ("executors", include_str!("python/executor.py")),
    ("grains", include_str!("python/grains.py")),
];
/// Starts the name of a file that lasts for one call.
const TRANSIENT: &str = "call-";
/// The end of a traceback is enough to tell why Salt failed.
const MAX_ERROR_BYTES: u64 = 8 << 10;

pub(super) struct Installation {
    pub(super) program: PathBuf,
    pub(super) config_dir: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) id: MinionId,
    /// The configured ones, which the command line would otherwise replace.
    pub(super) module_dirs: Vec<String>,
    pub(super) pool: Pool,
    /// What was last written for the grains module.
    pub(super) shared_grains: Mutex<Option<Map>>,
}

impl Installation {
    /// Blocks.
    pub(super) fn prepare(&self) -> io::Result<()> {
        for (kind, source) in SOURCES {
            let folder = self.folder.join(kind);
            disk::create_folder(&folder, disk::PRIVATE_FOLDER)?;
            disk::replace_unsynced(
                &folder.join(format!("{MODULE}.py")),
                source.as_bytes(),
                disk::OWNER_FILE,
            )?;
        }
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(TRANSIENT) {
                disk::if_found(fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    /// A command without a function, and the file that takes its errors.
    pub(super) async fn command(&self) -> io::Result<(Command, File)> {
        let folder = self.folder.clone();
        let errors = self.pool.io(move || tempfile::tempfile_in(folder)).await?;
        let mut command = Command::new(&self.program);
        command.envs(self.pool.io(accounts::corrected_environment).await);
        command.arg("--config-dir").arg(&self.config_dir).arg(format!("--id={}", self.id));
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
        let ((mut command, errors), output) =
            (self.command().await?, self.transient_file(None).await?);
        command
            .args(["--local", "--grains", "--refresh-grains-cache", "--out=yaml", "--out-file"])
            .arg(&output);
        let mut process = self.spawn(command).await?;
        let code = process.wait().await?;
        process.release();
        let printed = self.pool.io(move || read_grains(&output)).await;
        match printed?.remove("local").and_then(Value::into_map) {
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
        let mut shared = self.shared_grains.lock().await;
        let grains = grains();
        if shared.as_ref() != Some(&grains) {
            let (path, packed) = (self.folder.join("grains.msgpack"), pack(&grains)?);
            *shared = None;
            self.pool.io(move || disk::replace_unsynced(&path, &packed, disk::OWNER_FILE)).await?;
            *shared = Some(grains);
        }
        Ok(())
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

/// Keeps text and bytes apart.
fn pack(map: &Map) -> Result<Vec<u8>, msgpack::Error> {
    let mut packed = Vec::new();
    msgpack::pack_map_into(&mut packed, map, Style::Bin).map(|()| packed)
}
