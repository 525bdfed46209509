//! Where `grains.setval` and its relatives keep their grains.

use std::path::{Path, PathBuf};
use std::{fs, io};

use salt_proto::{Map, Value};

use crate::Failure;
use crate::config::{ConfigError, MinionConfig, read_grains};
use crate::runtime::disk;
use crate::runtime::pool::Pool;
use crate::yaml::to_yaml;

pub(super) enum GrainsFile {
    /// The `grains` file, which is read with the rest of the configuration.
    Shared(PathBuf),
    /// A file of one device's.
    Own(PathBuf),
    /// A minion without files keeps them for as long as it runs.
    Memory(Map),
}

impl GrainsFile {
    pub(super) fn new(own: Option<PathBuf>, config: &MinionConfig) -> Self {
        let file = own.map(Self::Own).or_else(|| config.grains_file().map(Self::Shared));
        file.unwrap_or(Self::Memory(Map::new()))
    }

    /// The grains that the configuration does not have.
    pub(super) async fn own_grains(&self, pool: &Pool) -> Result<Map, ConfigError> {
        match self {
            Self::Shared(_) => Ok(Map::new()),
            Self::Own(path) => {
                let path = path.clone();
                pool.io(move || read_grains(&path)).await
            }
            Self::Memory(grains) => Ok(grains.clone()),
        }
    }

    pub(super) async fn store(
        &mut self,
        changes: Vec<(Value, Option<Value>)>,
        pool: &Pool,
    ) -> Result<(), Failure> {
        let path = match self {
            Self::Shared(path) | Self::Own(path) => path.clone(),
            Self::Memory(grains) => {
                apply(changes, grains);
                return Ok(());
            }
        };
        pool.io(move || {
            let mut grains = read_grains(&path)?;
            apply(changes, &mut grains);
            let text = to_yaml(&grains)?;
            // A file that cannot be read back would keep the minion from starting.
            crate::yaml::parse_yaml(&text)?;
            Ok(rewrite(&path, &text).map_err(|error| disk::cannot("write", &path, &error))?)
        })
        .await
    }
}

fn apply(changes: Vec<(Value, Option<Value>)>, grains: &mut Map) {
    for (name, value) in changes {
        match value {
            Some(value) => _ = grains.insert(name, value),
            None => {
                *grains = std::mem::take(grains).into_iter().filter(|it| it.0 != name).collect()
            }
        }
    }
}

/// Keeps the file's mode, and a link that leads to it.
fn rewrite(path: &Path, text: &str) -> io::Result<()> {
    let path = disk::if_found(path.canonicalize())?.unwrap_or_else(|| path.into());
    let mode = disk::if_found(fs::metadata(&path))?.and_then(|metadata| disk::mode(&metadata));
    disk::create_folder(disk::parent(&path), disk::PUBLIC_FOLDER)?;
    disk::replace(&path, text.as_bytes(), mode.unwrap_or(disk::PUBLIC_FILE))
}
