//! The outbox on disk: a file for each message, named for its place in the order.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use bytes::Bytes;
use salt_proto::{Jid, Layout, Map, Value, msgpack};
use serde::Deserialize;
use tracing::warn;

use super::Purpose;
use crate::Failure;
use crate::config::MasterAddress;
use crate::minion::StartError;
use crate::minion::history::unpack_version;
use crate::minion::session::Exchange;
use crate::runtime::disk;
use crate::runtime::tasks::blocking;

const VERSION: u32 = 1;

pub(in crate::minion) struct Spool {
    folder: PathBuf,
    next_number: AtomicU64,
}

/// A message that an earlier run left.
pub(in crate::minion) struct Stored {
    pub(in crate::minion) master: MasterAddress,
    pub(super) file: PathBuf,
    pub(super) exchange: Exchange,
    pub(super) purpose: Purpose,
}

/// A file, as MessagePack.
#[derive(Deserialize)]
struct Record {
    master: String,
    cmd: String,
    /// The request's load, packed once more.
    load: Value,
    /// A return has these two.
    jid: Option<Jid>,
    #[serde(default)]
    fun: Value,
    /// Any other request has this: `nested` or `flat`.
    reply: Option<String>,
}

impl Spool {
    /// Also gives the messages in the folder, oldest first. An unreadable file is left where it is.
    pub(in crate::minion) async fn open(
        folder: PathBuf,
    ) -> Result<(Arc<Self>, Vec<Stored>), StartError> {
        blocking(move || {
            let files = list(&folder);
            let files =
                files.map_err(|source| StartError::Outbox { path: folder.clone(), source })?;
            let next_number = files.last().map_or(0, |(number, _)| number.saturating_add(1)).into();
            let stored = files.into_iter().filter_map(|(_, file)| {
                read(&file).inspect_err(|error| warn!("ignoring {}: {error}", file.display())).ok()
            });
            Ok((Arc::new(Self { folder, next_number }), stored.collect()))
        })
        .await
    }

    /// `None` if it cannot be written, which leaves the message in memory only.
    pub(super) async fn store(
        &self,
        master: &MasterAddress,
        exchange: &Exchange,
        purpose: &Purpose,
    ) -> Option<PathBuf> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let file = self.folder.join(format!("{number:020}"));
        let record = Map::new()
            .with("version", VERSION)
            .with("master", master.to_string())
            .with("cmd", &**exchange.cmd());
        let record = match purpose {
            Purpose::Return { jid, fun } => record.with("jid", jid).with("fun", fun.clone()),
            Purpose::Call(Layout::Nested) => record.with("reply", "nested"),
            Purpose::Call(_) => record.with("reply", "flat"),
        };
        let load = exchange.load().clone();
        blocking(move || {
            let written = write(&file, record.with("load", &*load));
            written.inspect_err(|error| warn!("cannot write {}: {error}", file.display())).ok()?;
            Some(file)
        })
        .await
    }
}

/// Not durably: a message that comes back after a power cut is only delivered twice.
pub(super) async fn remove(file: PathBuf) {
    blocking(move || {
        if let Err(error) = disk::if_found(fs::remove_file(&file)) {
            warn!("cannot remove {}: {error}", file.display());
        }
    })
    .await;
}

fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    disk::create_folder(disk::parent(folder), disk::PRIVATE_FOLDER)?;
    disk::create_folder(folder, disk::PRIVATE_FOLDER)?;
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let number = entry.file_name().to_str().and_then(|name| name.parse().ok());
        files.extend(number.map(|number| (number, entry.path())));
    }
    files.sort();
    Ok(files)
}

fn write(file: &Path, record: Map) -> Result<(), Failure> {
    Ok(disk::replace(file, &msgpack::pack(&record.into())?, disk::OWNER_FILE)?)
}

fn read(file: &Path) -> Result<Stored, Failure> {
    let record: Record = unpack_version(&fs::read(file)?, VERSION)?.decode()?;
    let load = Bytes::copy_from_slice(record.load.as_bytes().ok_or("it has no load")?);
    let purpose = match (record.jid, record.reply.as_deref()) {
        (Some(jid), _) => Purpose::Return { jid, fun: record.fun },
        (None, Some("nested")) => Purpose::Call(Layout::Nested),
        (None, _) => Purpose::Call(Layout::Flat),
    };
    let exchange = Exchange::resume(&record.cmd, load);
    Ok(Stored { master: record.master.parse()?, file: file.into(), exchange, purpose })
}
