//! The master's secrets, as the cluster stores them.

use salt_crypto::{EpochSecret, MasterIdentity, SymmetricKey};
use tokio::time::Instant;

use super::jetstream::Error;
use super::jetstream::records::{self, Timestamp};
use crate::master::secrets::Secrets;

pub(super) fn import(
    identity: MasterIdentity,
    record: &records::Secrets,
) -> Result<Secrets, Error> {
    let key = |text: &String| SymmetricKey::import(text).map_err(Error::invalid);
    let epoch = |text: &String| EpochSecret::import(text).map_err(Error::invalid);
    let now = Instant::now();
    Ok(Secrets {
        identity,
        publish_key: key(&record.publish_key)?,
        earlier_publish_key: record.earlier_publish_key.as_ref().map(key).transpose()?,
        epoch: epoch(&record.epoch)?,
        earlier_epoch: record.earlier_epoch.as_ref().map(epoch).transpose()?,
        epoch_began: now.checked_sub(record.epoch_began.age()).unwrap_or(now),
    })
}

/// The record of this `version` that follows `old`.
pub(super) fn export(new: &Secrets, old: &records::Secrets, version: u64) -> records::Secrets {
    let key = |key: &SymmetricKey| key.export().to_string();
    let secret = |epoch: &EpochSecret| epoch.export().to_string();
    let (publish_key, epoch) = (key(&new.publish_key), secret(&new.epoch));
    records::Secrets {
        publish_key_since: if publish_key == old.publish_key {
            old.publish_key_since
        } else {
            version
        },
        epoch_began: if epoch == old.epoch { old.epoch_began } else { Timestamp::now() },
        publish_key,
        earlier_publish_key: new.earlier_publish_key.as_ref().map(key),
        epoch,
        earlier_epoch: new.earlier_epoch.as_ref().map(secret),
    }
}
