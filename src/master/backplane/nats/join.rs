//! Reading what a master needs from its cluster before it can start.

use std::sync::Arc;

use salt_crypto::{FingerprintForm, PrivateKey};
use tokio::time::timeout;

use super::jetstream::records::Datum;
use super::jetstream::{self, Checkpoint, Cluster, ClusterKeyStore, Error, RecordReader, Role};
use super::key_files::KeyFiles;
use super::{Membership, secrets};
use crate::config::{ClusterConfig, MasterConfig};
use crate::keys::{AnyKeyStore, KeyError, Keys, MasterPki};
use crate::master::StartError;
use crate::master::secrets::Secrets;

/// A member that has read all that it needs, and has yet to serve.
pub(in crate::master) struct Joined {
    pub(super) membership: Membership,
    /// `None` without a `pki_dir`.
    pub(super) key_files: Option<KeyFiles>,
    pub(super) history: History,
}

/// What happened before this run, and is applied once the services have started.
pub(super) struct History {
    pub(super) checkpoint: Checkpoint,
    pub(super) data: Vec<Datum>,
    /// A reader that is positioned just after `data`.
    pub(super) data_reader: RecordReader,
}

pub(in crate::master) async fn join(
    master: &MasterConfig,
    config: &ClusterConfig,
    key_pair: Option<PrivateKey>,
) -> Result<(Keys, Secrets, Joined), StartError> {
    let (cluster, checkpoint) = jetstream::open(master, config, Role::Member(key_pair)).await?;
    let cluster = Arc::new(cluster);
    let (secrets, state) = {
        let table = cluster.state.table();
        (table.secrets.clone().ok_or(Error::Unfinished)?, table.sequence)
    };
    let mut key_files = None;
    if let Some(pki_dir) = &master.pki_dir {
        key_files = Some(KeyFiles::open(master, pki_dir, &cluster.state, &checkpoint).await?);
    }
    // The state takes one write at a time, so more writers would gain nothing.
    let keys = Keys::open_with(AnyKeyStore::new(ClusterKeyStore(Arc::clone(&cluster))), 1).await?;
    let identity = MasterPki::new(master).adopt(cluster.key_pair.clone()).await?;
    let secrets = secrets::import(identity.clone(), &secrets)?;
    let (data, data_reader) = read_data(&cluster, config).await?;
    let log = cluster.state.retry(|| cluster.log.head()).await?;
    if let Some(pki_dir) = &master.pki_dir {
        checkpoint.write(pki_dir).await?;
    }
    let key = cluster.key_pair.public_key().fingerprint(FingerprintForm::Body);
    tracing::info!(%key, "joined cluster `{}`", config.name);
    let membership = Membership::new(cluster, config.clone(), identity)?;
    membership.applied.state.set(state);
    membership.applied.log.set(log);
    let history = History { checkpoint, data, data_reader };
    Ok((keys, secrets, Joined { membership, key_files, history }))
}

pub(in crate::master) async fn open_as_tool(
    master: &MasterConfig,
    config: &ClusterConfig,
) -> Result<(Keys, PrivateKey), KeyError> {
    let opened = jetstream::open(master, config, Role::Tool).await;
    let (cluster, _) = opened.map_err(|error| KeyError::store(error.into()))?;
    let key_pair = cluster.key_pair.clone();
    Ok((Keys::open(ClusterKeyStore(cluster.into())).await?, key_pair))
}

async fn read_data(
    cluster: &Cluster,
    config: &ClusterConfig,
) -> Result<(Vec<Datum>, RecordReader), Error> {
    cluster.state.retry(|| cluster.data.head()).await?;
    let (mut data, mut reader) = (Vec::new(), cluster.data.reader(0));
    while !reader.is_at_end() {
        let next = timeout(config.timeout, reader.next::<Datum>()).await;
        data.extend(next.map_err(|_| Error::unavailable("cannot read the minions' data"))?);
    }
    Ok((data, reader))
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(_) | Error::NotFounded(_) | Error::Unfinished => {
                Self::ClusterUnavailable(error.into())
            }
            _ => Self::Cluster(error.into()),
        }
    }
}
