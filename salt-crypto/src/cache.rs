use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ctutils::CtEq;
use sha2::{Digest, Sha256};

use crate::wire::TOK_MESSAGE;
use crate::{EncryptionAlgorithm, PublicKey, RsaError, SymmetricKey};

/// The RSA results that a master can reuse for one minion: about 1 KiB with a 2048-bit key.
///
/// With it a repeated sign-in costs two private operations and a public one, and a request none.
/// Each entry is tied to everything that it was made from, so a new key, algorithm or epoch
/// replaces it, and a stale or shared cache costs only time. Its lock is never held during RSA.
#[derive(Default)]
pub struct MinionCache {
    tok: Mutex<Option<Tag>>,
    wrapped: [LastResult; 3],
}

#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Publish,
    Session,
    Pillar,
}

type Tag = [u8; 32];

/// The last result of one RSA operation.
#[derive(Default)]
pub(crate) struct LastResult(Mutex<Option<(Tag, Box<[u8]>)>>);

impl MinionCache {
    /// An empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn verify_tok(&self, minion: &PublicKey, tok: &[u8]) -> Result<(), RsaError> {
        let tag = tag(&[minion.der(), tok]);
        if lock(&self.tok).is_some_and(|known| known.ct_eq(&tag).into()) {
            return Ok(());
        }
        minion.verify_x931(TOK_MESSAGE, tok)?;
        *lock(&self.tok) = Some(tag);
        Ok(())
    }

    pub(crate) fn wrap(
        &self,
        slot: Slot,
        minion: &PublicKey,
        algorithm: EncryptionAlgorithm,
        key: &SymmetricKey,
    ) -> Result<Vec<u8>, RsaError> {
        let [publish, session, pillar] = &self.wrapped;
        let last = match slot {
            Slot::Publish => publish,
            Slot::Session => session,
            Slot::Pillar => pillar,
        };
        let key = key.export();
        let inputs = [minion.der(), algorithm.as_str().as_bytes(), key.as_bytes()];
        last.get(&inputs, || minion.encrypt(algorithm, key.as_bytes()))
    }
}

impl LastResult {
    pub(crate) fn get(
        &self,
        inputs: &[&[u8]],
        compute: impl FnOnce() -> Result<Vec<u8>, RsaError>,
    ) -> Result<Vec<u8>, RsaError> {
        let tag = tag(inputs);
        if let Some((known, result)) = &*lock(&self.0)
            && known.ct_eq(&tag).into()
        {
            return Ok(result.to_vec());
        }
        let result = compute()?;
        *lock(&self.0) = Some((tag, result.as_slice().into()));
        Ok(result)
    }
}

fn tag(inputs: &[&[u8]]) -> Tag {
    let mut hash = Sha256::new();
    for input in inputs {
        hash.update(input.len().to_be_bytes());
        hash.update(input);
    }
    hash.finalize().into()
}

/// An entry is replaced whole, so a panic elsewhere cannot leave half of one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for MinionCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MinionCache").finish_non_exhaustive()
    }
}
