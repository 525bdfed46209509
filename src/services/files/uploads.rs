//! `_file_recv`: files that minions push.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use salt_proto::commands::FileRecv;
use salt_proto::{Excerpt, MinionId};

use crate::services::roots::{about, is_file_name};

/// Deeper than any real path, and bounds the folders that one request can make.
const MAX_COMPONENTS: usize = 64;

#[derive(Clone, Debug)]
pub(super) struct Uploads {
    /// Holds `<minion>/files/`.
    pub(super) folder: PathBuf,
    pub(super) max_bytes: u64,
}

/// Stores a chunk, or logs why not. Storing one twice does no harm. Blocks.
pub(super) fn receive(
    uploads: Option<&Uploads>,
    minion: &MinionId,
    chunk: &FileRecv,
) -> io::Result<bool> {
    let end = chunk.loc.saturating_add(chunk.data.len() as u64);
    let is_plain = (1..=MAX_COMPONENTS).contains(&chunk.path.len())
        && chunk.path.iter().all(|step| is_file_name(step));
    let reason = match uploads {
        None => "`file_recv` is off",
        Some(_) if !is_plain => "its name is not a plain relative path",
        Some(uploads) if end.max(chunk.size) > uploads.max_bytes => {
            "it is over `file_recv_max_size`"
        }
        Some(uploads) => {
            let home = uploads.folder.join(minion.as_str()).join("files");
            let path: PathBuf = chunk.path.iter().collect();
            if store(&home, &path, chunk).map_err(|error| about(&home.join(&path), &error))? {
                return Ok(true);
            }
            "an earlier chunk is missing"
        }
    };
    let path = Excerpt::of(chunk.path.join("/"));
    tracing::warn!(%minion, %path, "upload refused: {reason}");
    Ok(false)
}

/// No link can lead out of `home`, whatever the file server may follow when it reads.
fn store(home: &std::path::Path, path: &std::path::Path, chunk: &FileRecv) -> io::Result<bool> {
    Dir::create_ambient_dir_all(home, ambient_authority())?;
    let home = Dir::open_ambient_dir(home, ambient_authority())?;
    let is_first = chunk.loc == 0;
    if is_first {
        home.create_dir_all(crate::runtime::disk::parent(path))?;
    }
    let opened =
        home.open_with(path, OpenOptions::new().write(true).create(is_first).truncate(is_first));
    let Some(mut file) = crate::runtime::disk::if_found(opened)? else { return Ok(false) };
    if file.metadata()?.len() < chunk.loc {
        return Ok(false);
    }
    file.seek(SeekFrom::Start(chunk.loc))?;
    file.write_all(&chunk.data)?;
    // The minion may delete its copy once the last chunk is acknowledged.
    if file.stream_position()? >= chunk.size {
        file.sync_all()?;
    }
    Ok(true)
}
