//! Which files hold the master's key pair. Everything here blocks.

use std::fs;
use std::path::Path;

use salt_crypto::PrivateKey;

use super::pair::Pair;
use crate::keys::{KeyError, files};

/// Salt 3006 and 3007 read `master.pem`. 3008 moves it to `<id>.pem`, prefers that from then on, and
/// leaves an absolute link, which goes stale when the folder is copied or moved.
pub(super) struct MasterFiles {
    pub(super) main: Pair,
    /// A further pair that some version of Salt would read.
    copy: Option<Pair>,
    /// `master.pem` and `master.pub`, if they are 3008's links to `main`.
    links: Option<Pair>,
}

impl MasterFiles {
    pub(super) fn find(folder: &Path, id: &str) -> Self {
        let plain = Pair::new(folder, "master");
        let beside = |name: &str| {
            let pair = Pair::new(folder, name);
            pair.private.symlink_metadata().is_ok_and(|file| file.is_file()).then_some(pair)
        };
        let target = fs::read_link(&plain.private).ok();
        let linked =
            target.and_then(|path| beside(path.file_name()?.to_str()?.strip_suffix(".pem")?));
        let named = beside(id.strip_suffix("_master").unwrap_or(id));
        let (main, links) = match (linked, &named) {
            (Some(linked), _) => (linked, Some(plain)),
            (None, Some(named)) if plain.private.symlink_metadata().is_err() => {
                (named.clone(), None)
            }
            (None, _) => (plain, None),
        };
        let copy = named.filter(|named| *named != main);
        Self { main, copy, links }
    }

    pub(super) fn load_or_create(&self, bits: u32) -> Result<PrivateKey, KeyError> {
        let key = self.main.load_or_create(bits)?;
        if let Some(copy) = &self.copy
            && copy.read()?.is_some_and(|other| other.public_key() != key.public_key())
        {
            let reason = format!(
                "Salt 3008 uses it, but earlier versions use {}, which holds a different key; \
                     remove the one that the minions do not know",
                self.main.private.display()
            );
            return Err(KeyError::unusable(&copy.private, reason));
        }
        Ok(key)
    }

    pub(super) fn replace(&self, key: &PrivateKey) -> Result<(), KeyError> {
        self.main.replace(key)?;
        if let Some(copy) = &self.copy {
            copy.replace(key)?;
        }
        if let Some(links) = &self.links {
            point(&links.private, &self.main.private)?;
            point(&links.public, &self.main.public)?;
        }
        Ok(())
    }
}

fn point(link: &Path, target: &Path) -> Result<(), KeyError> {
    let target = fs::canonicalize(target).map_err(KeyError::io("find", target))?;
    if fs::canonicalize(link).is_ok_and(|present| present == target) {
        return Ok(());
    }
    files::relink(link, &target).map_err(KeyError::io("link", link))
}
