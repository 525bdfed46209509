//! The outbox on disk: a file for each message, named by a sequence number.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::UNIX_EPOCH;
use std::{fs, io};

use bytes::Bytes;
use salt_proto::{Jid, Layout, Value};
use serde::{Deserialize, Serialize, Serializer};
use tracing::warn;

use super::message::{Message, Purpose};
use crate::Failure;
use crate::config::MasterAddress;
use crate::minion::StartError;
use crate::minion::storage::{self, Storage};
use crate::runtime::disk::{self, cannot};

const VERSION: u32 = 1;

/// One folder, which a minion's outboxes for all of its masters share.
pub(in crate::minion) struct Spool {
    folder: PathBuf,
    next_number: AtomicU64,
    storage: Storage,
}

/// The content of a file.
#[derive(Serialize, Deserialize)]
struct Record<'a> {
    version: u32,
    master: Cow<'a, str>,
    cmd: &'a str,
    /// Only a job's return has a `jid` and a `fun`.
    jid: Option<Jid>,
    #[serde(default)]
    fun: Value,
    /// The layout of any other request's reply: `nested` or `flat`.
    reply: Option<&'a str>,
    /// The request's load, still packed.
    #[serde(serialize_with = "as_bytes")]
    load: &'a [u8],
}

fn as_bytes<S: Serializer>(load: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(load)
}

impl Spool {
    /// Also gives the messages that earlier runs left, oldest first, each with its master and
    /// without its load. What cannot be read is named in the log and left where it is.
    pub(in crate::minion) async fn open(
        folder: PathBuf,
        storage: Storage,
    ) -> Result<(Arc<Self>, Vec<(MasterAddress, Message)>), StartError> {
        let pool = storage.pool.clone();
        let open = move || {
            let (first, files) = match disk::if_found(list(&folder)) {
                Ok(files) => (0, files.unwrap_or_default()),
                Err(source) if folder.is_dir() => {
                    Err(StartError::Outbox { path: folder.clone(), source })?
                }
                Err(error) => {
                    warn!("{}", cannot("reach the outbox in", &folder, &error));
                    // Should the folder turn up later, no file in it has a number this high.
                    (UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64, Vec::new())
                }
            };
            let next_number = files.last().map_or(first, |(last, _)| last.saturating_add(1)).into();
            let messages = files.into_iter().filter_map(|(_, file)| {
                let ignore = |error: &Failure| warn!("ignoring {}: {error}", file.display());
                read_header(&file).inspect_err(ignore).ok()
            });
            Ok((Arc::new(Self { folder, next_number, storage }), messages.collect()))
        };
        pool.io(open).await
    }

    pub(super) fn next_file(&self) -> PathBuf {
        self.folder.join(format!("{:020}", self.next_number.fetch_add(1, Ordering::Relaxed)))
    }

    /// Writes a message's file. That outlives the process, and after a [`sync`](Self::sync) also a
    /// power cut.
    pub(super) async fn write(&self, master: &MasterAddress, message: Message) -> io::Result<()> {
        let Message { cmd, purpose, load: Some(load), file: Some(file), .. } = message else {
            return Ok(());
        };
        let master = master.to_string().into();
        let write = move || {
            let (jid, fun, reply) = match purpose {
                Purpose::Return { jid, fun } => (Some(jid), fun, None),
                Purpose::Call(Layout::Nested) => (None, Value::Nil, Some("nested")),
                Purpose::Call(_) => (None, Value::Nil, Some("flat")),
            };
            let record =
                Record { version: VERSION, master, cmd: &cmd, jid, fun, reply, load: &load };
            let content = rmp_serde::to_vec_named(&record).map_err(io::Error::other)?;
            let folder = disk::parent(&file);
            disk::create_folder(disk::parent(folder), disk::PRIVATE_FOLDER)?;
            disk::create_folder(folder, disk::PRIVATE_FOLDER)?;
            disk::replace_unsynced(&file, &content, disk::OWNER_FILE).map(drop)
        };
        self.storage.pool.io(write).await.map_err(|error| cannot("write to", &self.folder, &error))
    }

    pub(super) async fn sync(&self, files: Vec<PathBuf>) -> io::Result<()> {
        // The folders of all minions with this `cachedir` are below the root.
        let root = disk::parent(disk::parent(&self.folder)).to_owned();
        let storage = self.storage.clone();
        self.storage.pool.io(move || storage.sync_group(&root)).await?.sync(files).await
    }

    pub(super) async fn read_load(&self, file: PathBuf) -> io::Result<Bytes> {
        let read = move || {
            let content = fs::read(&file).map_err(|error| cannot("read", &file, &error))?;
            let content = Bytes::from(content);
            let record = storage::decode::<Record<'_>>(&content, VERSION).map_err(|error| {
                let reason = format!("{} is damaged: {error}", file.display());
                io::Error::new(io::ErrorKind::InvalidData, reason)
            })?;
            Ok(content.slice_ref(record.load))
        };
        self.storage.pool.io(read).await
    }

    /// The removal is not synced: a message that comes back after a power cut is only delivered twice.
    pub(super) async fn remove(&self, file: PathBuf) {
        let remove = move || {
            if let Err(error) = disk::if_found(fs::remove_file(&file)) {
                warn!("{}", cannot("remove", &file, &error));
            }
        };
        self.storage.pool.io(remove).await;
    }
}

/// Lists the messages' files in order, and removes those that a crash left empty or half written.
fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_empty = || entry.metadata().is_ok_and(|file| file.len() == 0);
        match name.parse() {
            Ok(number) if !is_empty() => files.push((number, entry.path())),
            Err(_) if !name.starts_with(".tmp") => {}
            _ => _ = fs::remove_file(entry.path()),
        }
    }
    files.sort();
    Ok(files)
}

fn read_header(file: &Path) -> Result<(MasterAddress, Message), Failure> {
    let content = fs::read(file)?;
    let record: Record<'_> = storage::decode(&content, VERSION)?;
    let purpose = match (record.jid, record.reply) {
        (Some(jid), _) => Purpose::Return { jid, fun: record.fun },
        (None, Some("nested")) => Purpose::Call(Layout::Nested),
        (None, _) => Purpose::Call(Layout::Flat),
    };
    let mut message = Message::new(record.cmd, purpose, Bytes::new());
    (message.load, message.size, message.file) = (None, record.load.len(), Some(file.into()));
    Ok((record.master.parse()?, message))
}
