//! Where a single master keeps held jobs across restarts. Everything here blocks.
//!
//! Each job has a file of MessagePack records: a [`Header`], and then a list of ids for each time
//! that the job was released for some minions. A list is synced before they are sent the job, so a
//! list that a crash has cut short names nobody who has it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use salt_proto::{Jid, MinionId};
use serde::{Deserialize, Serialize};

use super::Held;
use crate::Failure;
use crate::runtime::disk::{self, OWNER_FILE, PRIVATE_FOLDER, cannot};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    job: Held,
    minions: BTreeSet<MinionId>,
    /// Their keys. A minion that has no entry may come back with any.
    #[serde(default)]
    keys: KeyDigests,
}

/// Tells whether a key was replaced while the master was stopped.
pub(in crate::master) type KeyDigests = BTreeMap<MinionId, u64>;

#[derive(Clone)]
pub(in crate::master) struct HeldFiles(PathBuf);

impl HeldFiles {
    pub(in crate::master) fn new(cachedir: &Path) -> Self {
        Self(cachedir.join("sdk-held"))
    }

    /// Each job, with the minions that it is still held for. A file that cannot be read is left as
    /// it is, with a warning.
    pub(in crate::master) fn load(&self) -> Vec<(Held, BTreeSet<MinionId>, KeyDigests)> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let named =
            files.filter(|file| file.file_name().to_str().is_some_and(|it| Jid::new(it).is_ok()));
        let read = |path: PathBuf| {
            let ignore =
                |error| tracing::warn!(%error, "ignoring the held job in {}", path.display());
            read(&path).map_err(ignore).ok()
        };
        named.map(|file| file.path()).filter_map(read).collect()
    }

    pub(in crate::master) fn save(&self, job: Held, keys: KeyDigests) -> io::Result<()> {
        let path = self.0.join(job.jid.as_str());
        let header =
            Header { version: VERSION, job, minions: keys.keys().cloned().collect(), keys };
        let content = rmp_serde::to_vec_named(&header).map_err(io::Error::other)?;
        disk::create_folder(&self.0, PRIVATE_FOLDER)
            .and_then(|()| disk::replace(&path, &content, OWNER_FILE))
            .map_err(|error| cannot("write", &path, &error))
    }

    pub(in crate::master) fn release(&self, jid: &Jid, minions: &[MinionId]) -> io::Result<()> {
        let (path, list) = (self.0.join(jid.as_str()), rmp_serde::to_vec(minions));
        let append = || {
            // Without its file, as after the cache was cleared, the job cannot come back.
            let opened = disk::if_found(OpenOptions::new().append(true).open(&path))?;
            let Some(mut file) = opened else { return Ok(()) };
            let length = file.metadata()?.len();
            let written =
                file.write_all(&list.map_err(io::Error::other)?).and_then(|()| file.sync_data());
            // Half a list would hide those that follow it.
            written.inspect_err(|_| _ = file.set_len(length))
        };
        append().map_err(|error| cannot("write", &path, &error))
    }

    pub(in crate::master) fn remove(&self, jid: &Jid) -> io::Result<()> {
        let path = self.0.join(jid.as_str());
        disk::remove(&path).map_err(|error| cannot("remove", &path, &error))
    }
}

fn read(path: &Path) -> Result<(Held, BTreeSet<MinionId>, KeyDigests), Failure> {
    let content = fs::read(path)?;
    let mut rest = content.as_slice();
    let Header { version, job, mut minions, keys } = rmp_serde::from_read(&mut rest)?;
    if version != VERSION || path.file_name() != Some(job.jid.as_str().as_ref()) {
        return Err(format!("it is not a job of that id in format version {VERSION}").into());
    }
    while !rest.is_empty() {
        let whole = content.len() - rest.len();
        let Ok(released) = rmp_serde::from_read::<_, Vec<MinionId>>(&mut rest) else {
            OpenOptions::new().write(true).open(path)?.set_len(whole as u64)?;
            break;
        };
        released.iter().for_each(|minion| _ = minions.remove(minion));
    }
    Ok((job, minions, keys))
}
