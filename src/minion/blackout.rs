//! `minion_blackout`, which a pillar that failed to render must not lift, even across a restart.

use std::fs;
use std::path::{Path, PathBuf};

use salt_proto::{Map, Value, msgpack};
use tracing::warn;

use super::Session;
use super::history::unpack_version;
use crate::Failure;
use crate::config::{MasterType, is_set};
use crate::runtime::disk;
use crate::runtime::tasks::blocking;

const VERSION: u32 = 1;
const SWITCH: &str = "minion_blackout";
const WHITELIST: &str = "minion_blackout_whitelist";

/// The blackout that a pillar or grains impose.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Blackout {
    whitelist: Option<Value>,
}

impl Blackout {
    pub(super) fn of(settings: &Map) -> Option<Self> {
        let is_on = settings.get(SWITCH).is_some_and(is_set);
        is_on.then(|| Self { whitelist: settings.get(WHITELIST).cloned() })
    }

    pub(super) fn allows(&self, function: &str) -> bool {
        let Some(whitelist) = &self.whitelist else { return false };
        let names = whitelist.as_list().unwrap_or(std::slice::from_ref(whitelist));
        names.iter().any(|name| name.as_str() == Some(function))
    }

    pub(super) fn impose_on(self, pillar: &mut Map) {
        pillar.insert(SWITCH, true);
        pillar.remove(WHITELIST);
        pillar.extend(self.whitelist.map(|whitelist| (WHITELIST, whitelist)));
    }

    /// The blackout that this master's pillar imposed when the minion last ran.
    pub(super) async fn load(session: &Session) -> Option<Self> {
        let path = path(session)?;
        blocking(move || {
            // The file exists only during a blackout, so a damaged one still means one.
            read(&path).unwrap_or_else(|error| {
                warn!("cannot read {}, so the blackout has no whitelist: {error}", path.display());
                Some(Self::default())
            })
        })
        .await
    }

    pub(super) async fn save(blackout: Option<Self>, session: &Session) {
        let Some(path) = path(session) else { return };
        blocking(move || {
            if let Err(error) = write(&path, blackout) {
                warn!("cannot record the state of the blackout in {}: {error}", path.display());
            }
        })
        .await;
    }
}

/// Each master has a pillar of its own, except in failover.
fn path(session: &Session) -> Option<PathBuf> {
    let config = session.config();
    let name = match config.master_type {
        MasterType::Failover => "blackout".to_owned(),
        _ => format!("blackout-{}", session.master()).replace([':', '/', '\\'], "_"),
    };
    Some(config.cachedir.as_ref()?.join("sdk").join(config.id.as_str()).join(name))
}

fn read(path: &Path) -> Result<Option<Blackout>, Failure> {
    let Some(bytes) = disk::if_found(fs::read(path))? else { return Ok(None) };
    Ok(Some(Blackout { whitelist: unpack_version(&bytes, VERSION)?.get("whitelist").cloned() }))
}

fn write(path: &Path, blackout: Option<Blackout>) -> Result<(), Failure> {
    let Some(Blackout { whitelist }) = blackout else { return Ok(disk::remove(path)?) };
    let mut record = Map::new().with("version", VERSION);
    record.extend(whitelist.map(|whitelist| ("whitelist", whitelist)));
    disk::create_folder(disk::parent(path), disk::PRIVATE_FOLDER)?;
    Ok(disk::replace(path, &msgpack::pack(&record.into())?, disk::OWNER_FILE)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_format_1() {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/minion/samples/blackout-1");
        let blackout = read(sample.as_ref()).unwrap().unwrap();
        assert!(blackout.allows("test.ping") && !blackout.allows("cmd.run"));
    }
}
