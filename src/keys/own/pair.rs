//! A key pair as `<name>.pem` and `<name>.pub`. Everything here blocks.

use std::fs;
use std::path::{Path, PathBuf};

use salt_crypto::{PrivateKey, PublicKey};
use tracing::{info, warn};

use crate::keys::KeyError;
use crate::keys::files::{self, MAX_KEY_BYTES, PRIVATE_FILE, PRIVATE_FOLDER, PUBLIC_FILE};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pair {
    pub(super) private: PathBuf,
    pub(super) public: PathBuf,
}

impl Pair {
    pub(super) fn new(folder: &Path, name: &str) -> Self {
        Self {
            private: folder.join(format!("{name}.pem")),
            public: folder.join(format!("{name}.pub")),
        }
    }

    pub(super) fn read(&self) -> Result<Option<PrivateKey>, KeyError> {
        let Some(text) = files::read_text(&self.private, MAX_KEY_BYTES)? else { return Ok(None) };
        let key = PrivateKey::from_pem(&text);
        key.map(Some).map_err(|error| KeyError::unusable(&self.private, error))
    }

    /// Makes a key only where there is no trace of an earlier one.
    pub(super) fn load_or_create(&self, bits: u32) -> Result<PrivateKey, KeyError> {
        // The public file is written second, so it is looked for first: another process may be
        // creating both.
        let had_key = self.public.symlink_metadata().is_ok();
        let key = match self.read()? {
            Some(key) => key,
            None if had_key => return Err(self.lost()),
            None => self.create(bits)?,
        };
        files::warn_if_loose(&self.private, 0o027);
        // The private key is all that we use, and the folder may be read-only.
        if let Err(error) = self.repair_public(&key) {
            warn!("{}", error.report());
        }
        Ok(key)
    }

    fn lost(&self) -> KeyError {
        let public = self.public.display();
        let remedy =
            format!("restore it, or remove {public} too to get a new key that peers do not know");
        KeyError::missing(&self.private, remedy)
    }

    fn create(&self, bits: u32) -> Result<PrivateKey, KeyError> {
        let folder = files::parent(&self.private);
        files::create_folder(folder, PRIVATE_FOLDER)?;
        let key = generate(bits)?;
        if files::create(folder, &self.private, &key.to_pem(), PRIVATE_FILE)? {
            info!("made a new key, {}", self.private.display());
            return Ok(key);
        }
        self.read()?.ok_or_else(|| self.lost())
    }

    /// Rewrites a wrong or missing public file, because stock Salt would send it unchecked.
    fn repair_public(&self, key: &PrivateKey) -> Result<(), KeyError> {
        match read_public(&self.public) {
            Ok(Some(stored)) if stored == *key.public_key() => return Ok(()),
            Ok(None) => {}
            Err(error @ KeyError::Io { .. }) => return Err(error),
            _ => warn!(
                "{} is not the public half of {}; writing it again",
                self.public.display(),
                self.private.display()
            ),
        }
        write_public(&self.public, key.public_key())
    }

    /// After a crash between the two writes, the next load repairs the public file.
    pub(super) fn replace(&self, key: &PrivateKey) -> Result<(), KeyError> {
        write_through(&self.private, &key.to_pem(), PRIVATE_FILE)?;
        write_public(&self.public, key.public_key())
    }
}

pub(super) fn generate(bits: u32) -> Result<PrivateKey, KeyError> {
    PrivateKey::generate(bits).map_err(KeyError::generate)
}

pub(super) fn read_public(path: &Path) -> Result<Option<PublicKey>, KeyError> {
    let Some(text) = files::read_text(path, MAX_KEY_BYTES)? else { return Ok(None) };
    PublicKey::from_pem(&text).map(Some).map_err(|error| KeyError::unusable(path, error))
}

/// With the final newline, which Salt's fingerprint of a whole file includes.
pub(super) fn write_public(path: &Path, key: &PublicKey) -> Result<(), KeyError> {
    write_through(path, &(key.to_pem() + "\n"), PUBLIC_FILE)
}

/// Replaces the file that `path` leads to, and keeps any link.
pub(super) fn write_through(path: &Path, text: &str, mode: u32) -> Result<(), KeyError> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    files::replace(files::parent(&target), &target, text, mode)
}
