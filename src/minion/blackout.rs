//! `minion_blackout`, which a pillar that failed to render must not lift, even across a restart.

use std::fs;
use std::path::{Path, PathBuf};

use salt_proto::{Map, Value};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{Session, storage};
use crate::Failure;
use crate::config::{MasterType, is_set, one_or_more};
use crate::runtime::disk;

const VERSION: u32 = 1;
const SWITCH: &str = "minion_blackout";
const WHITELIST: &str = "minion_blackout_whitelist";

/// The blackout that a pillar or grains impose.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Blackout {
    whitelist: Option<Value>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    whitelist: Option<Value>,
}

impl Blackout {
    pub(super) fn of(settings: &Map) -> Option<Self> {
        let is_on = settings.get(SWITCH).is_some_and(is_set);
        is_on.then(|| Self { whitelist: settings.get(WHITELIST).cloned() })
    }

    pub(super) fn allows(&self, function: &str) -> bool {
        let Some(whitelist) = &self.whitelist else { return false };
        one_or_more(whitelist).iter().any(|name| name.as_str() == Some(function))
    }

    pub(super) fn impose_on(self, pillar: &mut Map) {
        pillar.insert(SWITCH, true);
        pillar.remove(WHITELIST);
        pillar.extend(self.whitelist.map(|whitelist| (WHITELIST, whitelist)));
    }

    /// The blackout that this master's pillar imposed when the minion last ran.
    pub(super) async fn load(session: &Session) -> Option<Self> {
        let path = path(session)?;
        let file = path.clone();
        session.profile().pool().io(move || read(&file)).await.unwrap_or_else(|error| {
            // The file exists only during a blackout, so a damaged one still means one.
            warn!("cannot read {}, so the blackout has no whitelist: {error}", path.display());
            Some(Self::default())
        })
    }

    pub(super) async fn save(blackout: Option<Self>, session: &Session) {
        let Some(path) = path(session) else { return };
        let save = move || {
            if let Err(error) = write(&path, blackout) {
                warn!("cannot record the state of the blackout in {}: {error}", path.display());
            }
        };
        session.profile().pool().io(save).await;
    }
}

/// Each master has a pillar of its own, except in failover.
fn path(session: &Session) -> Option<PathBuf> {
    let config = session.config();
    let name = match config.master_type {
        MasterType::Failover => "blackout".to_owned(),
        _ => format!("blackout-{}", session.master()).replace([':', '/', '\\'], "_"),
    };
    Some(storage::folder(config)?.join(name))
}

fn read(path: &Path) -> Result<Option<Blackout>, Failure> {
    let Some(bytes) = disk::if_found(fs::read(path))? else { return Ok(None) };
    Ok(Some(Blackout { whitelist: storage::decode::<Record>(&bytes, VERSION)?.whitelist }))
}

fn write(path: &Path, blackout: Option<Blackout>) -> Result<(), Failure> {
    let Some(Blackout { whitelist }) = blackout else { return Ok(disk::remove(path)?) };
    storage::save(path, &Record { version: VERSION, whitelist })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_format_1() {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/src/minion/samples/blackout-1");
        let blackout = read(sample.as_ref()).unwrap().unwrap();
        assert!(blackout.allows("test.ping") && !blackout.allows("cmd.run"));
    }
}
