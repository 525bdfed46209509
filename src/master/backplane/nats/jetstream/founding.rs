//! Finding the cluster in NATS, or founding it.
//!
//! A founder stores the identity, then its minions' keys, then the secrets. Of several founders,
//! the first to store an identity wins. Nobody serves before the secrets are there, and no key is
//! imported after, so a founder that was interrupted can resume.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::{FingerprintForm, PrivateKey};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, warn};

use super::channel::Channel;
use super::checkpoint::Checkpoint;
use super::cluster::Cluster;
use super::connection::Connection;
use super::error::{Error, retry};
use super::records::{self, Identity, Secrets};
use super::seal::{self, Sealer};
use super::state::{IDENTITY, State, Table};
use super::stream::{Expect, Kind, Stream};
use super::{connect, key_store};
use crate::config::{ClusterConfig, MasterConfig};
use crate::keys::{DirectoryKeyStore, KeyStore, MasterPki};

pub(crate) enum Role {
    /// A master, with the key pair that the application gave it.
    Member(Option<PrivateKey>),
    /// A tool that only manages keys. It never founds a cluster.
    Tool,
}

struct Bootstrap<'a> {
    master: &'a MasterConfig,
    config: &'a ClusterConfig,
    connection: Connection,
    pki: MasterPki,
    checkpoint: Option<Checkpoint>,
}

/// Connects to the cluster, founding it if need be. Also gives the checkpoint to store.
pub(crate) async fn open(
    master: &MasterConfig,
    config: &ClusterConfig,
    role: Role,
) -> Result<(Cluster, Checkpoint), Error> {
    let checkpoint = match &master.pki_dir {
        Some(pki_dir) => Checkpoint::read(pki_dir).await?,
        None => None,
    };
    let connection = Connection::new(Box::pin(connect::connect(config)).await?);
    let bootstrap =
        Bootstrap { master, config, connection, pki: MasterPki::new(master), checkpoint };
    Box::pin(bootstrap.run(role)).await
}

impl Bootstrap<'_> {
    async fn run(&self, role: Role) -> Result<(Cluster, Checkpoint), Error> {
        let (is_member, mut own) = match role {
            Role::Member(given) => (true, given),
            Role::Tool => (false, None),
        };
        let may_found = is_member && self.config.found && self.checkpoint.is_none();
        let stored = match retry(self.config.timeout, || self.stored_identity()).await? {
            Some(stored) => stored,
            None if self.checkpoint.is_some() => return Err(self.not_ours("NATS is empty")),
            None if may_found => self.found(&mut own).await?,
            None => self.await_founder().await?,
        };
        let identity = self.open_identity(&stored)?;
        if self.checkpoint.as_ref().is_some_and(|saved| saved.founding != identity.founding) {
            return Err(self.not_ours("NATS holds a different cluster"));
        }
        let cluster = self.attach(&identity, stored.1)?;
        let (state, key) = (&cluster.state, cluster.key_pair.public_key());
        let fingerprint = key.fingerprint(FingerprintForm::Body).to_string();
        if is_member && own.is_none() {
            own = self.pki.known_to_minions().await.unwrap_or_else(|error| {
                warn!("this member has no use for its own key pair: {}", Error::from(error));
                None
            });
        }
        let is_own = own.map(|own| own.public_key() == key);
        if is_own == Some(false) {
            warn!(
                "this member's own master key is not the cluster's, {fingerprint}, which it uses instead"
            );
        }

        state.retry(|| state.catch_up()).await?;
        let last_genuine = state.table().last_genuine;
        let is_ahead = |checkpoint: &Checkpoint| {
            checkpoint.state > last_genuine || !state.has_revocation(&checkpoint.revocation)
        };
        if self.checkpoint.as_ref().is_some_and(is_ahead) {
            return Err(self.not_ours("NATS has gone back to an older state"));
        }
        if may_found && is_own == Some(true) && !state.table().is_founded {
            self.import(state).await?;
        } else if may_found && identity.imports_nothing {
            state.update_secrets(first_secrets).await?;
        }
        self.await_secrets(state).await?;
        if is_member && self.pki.signer(false).await? != identity.signer {
            return Err(Error::invalid(
                "minions would refuse this member: its `master_sign_pubkey` and signing key must be the founder's",
            ));
        }
        // The NATS account's limits or permissions may forbid this. Duplicates then cost only space
        // and bandwidth.
        let (log, limit) = (self.stream(Kind::Log), self.config.outage_limit);
        if is_member && let Err(error) = log.widen_duplicate_window(limit).await {
            warn!(%error, "NATS may store a return twice if it is resent after a long outage");
        }
        let revocation = state.table().genuine_revocation.clone();
        let checkpoint = Checkpoint {
            name: self.config.name.clone(),
            founding: identity.founding,
            key: fingerprint,
            state: state.table().last_genuine,
            log: self.checkpoint.as_ref().map_or(0, |saved| saved.log),
            revocation,
        };
        Ok((cluster, checkpoint))
    }

    fn stream(&self, kind: Kind) -> Stream {
        Stream::new(self.connection.clone(), &self.config.name, kind)
    }

    async fn stored_identity(&self) -> Result<Option<(u64, Bytes)>, Error> {
        let stream = self.stream(Kind::State);
        stream.last(&stream.subject(IDENTITY)).await
    }

    /// Stores an identity, and gives the one that was stored first.
    async fn found(&self, own: &mut Option<PrivateKey>) -> Result<(u64, Bytes), Error> {
        let key = match own {
            Some(key) => key,
            None => own.insert(match self.pki.known_to_minions().await? {
                Some(key) => key,
                None => self.pki.load_or_create().await?.key().clone(),
            }),
        };
        let identity = records::encode(&Identity {
            founding: hex::encode(seal::random::<16>()?),
            key_pair: key.to_pem().to_string(),
            signer: self.pki.signer(true).await?,
            imports_nothing: self.keys_to_import().is_none(),
        })?;
        for stream in [Kind::Data, Kind::Log, Kind::State].map(|kind| self.stream(kind)) {
            retry(self.config.timeout, || stream.create(self.config.replicas)).await?;
        }
        let stream = self.stream(Kind::State);
        let subject = stream.subject(IDENTITY);
        let sealed = Sealer::new(self.config).seal(&subject, 1, &identity)?;
        let attempt = || async {
            if let Some(stored) = self.stored_identity().await? {
                return Ok(stored);
            }
            let sequence = stream.append(&subject, sealed.clone(), Expect::InStream(0)).await?;
            info!("founding cluster `{}`", self.config.name);
            Ok((sequence, sealed.clone()))
        };
        retry(self.config.timeout, attempt).await
    }

    /// Waits for the identity, since a member may be started at the same time as the founder.
    async fn await_founder(&self) -> Result<(u64, Bytes), Error> {
        let attempt = || async { self.stored_identity().await?.ok_or(Error::unavailable("")) };
        let stored = retry(self.config.timeout, attempt).await;
        stored.map_err(|_| Error::NotFounded(self.config.name.clone()))
    }

    fn open_identity(&self, (sequence, sealed): &(u64, Bytes)) -> Result<Identity, Error> {
        let subject = self.stream(Kind::State).subject(IDENTITY);
        match (Sealer::new(self.config).open(&subject, *sequence, sealed), sealed.first()) {
            (Some(record), _) => records::decode(&record),
            (None, Some(&format)) if format != seal::FORMAT => Err(Error::Format(format)),
            (None, _) => Err(Error::WrongSecret),
        }
    }

    fn attach(&self, identity: &Identity, stored: Bytes) -> Result<Cluster, Error> {
        let sealer = Arc::new(Sealer::new(self.config).for_founding(&identity.founding));
        let channel = |kind| Channel::new(self.stream(kind), Arc::clone(&sealer));
        let state =
            State::new(self.stream(Kind::State), Arc::clone(&sealer), stored, self.config.timeout);
        let state = Arc::new(state);
        Ok(Cluster {
            key_pair: PrivateKey::from_pem(&identity.key_pair).map_err(Error::invalid)?,
            log: channel(Kind::Log),
            data: channel(Kind::Data),
            client: self.connection.client(),
            following: AbortOnDropHandle::new(tokio::spawn(
                Arc::clone(&state).follow().in_current_span(),
            )),
            state,
        })
    }

    fn keys_to_import(&self) -> Option<&Path> {
        self.config.cluster_pki_dir.as_deref().or(self.master.pki_dir.as_deref())
    }

    async fn import(&self, state: &State) -> Result<(), Error> {
        if let Some(folder) = self.keys_to_import() {
            let mut keys =
                DirectoryKeyStore::open(folder).await?.list().await.map_err(Error::invalid)?;
            keys.retain(|key| key.state().is_decided());
            for key in &keys {
                let decide = |table: &Table| {
                    let is_wanted = !table.is_founded && key_store::held(table, key).is_none();
                    (key_store::change(table, key, Some(key)).filter(|_| is_wanted), ())
                };
                state.update(decide).await?;
            }
            info!("imported {} minion keys from {}", keys.len(), folder.display());
        }
        state.update_secrets(first_secrets).await
    }

    async fn await_secrets(&self, state: &State) -> Result<(), Error> {
        let mut changes = state.changes();
        while !state.table().is_founded {
            // The founder may take any time, as long as it makes progress.
            let progress = tokio::time::timeout(self.config.timeout, changes.changed()).await;
            let _ = progress.map_err(|_| Error::Unfinished)?;
        }
        // If the secrets are missing now, somebody overwrote their record, so new ones are made.
        state.update_secrets(first_secrets).await
    }

    fn not_ours(&self, found: &'static str) -> Error {
        let (name, key) =
            self.checkpoint.clone().map(|saved| (saved.name, saved.key)).unwrap_or_default();
        let checkpoint = self.master.pki_dir.as_deref().map(Checkpoint::path).unwrap_or_default();
        Error::NotOurs { found, name, key, checkpoint }
    }
}

fn first_secrets(table: &Table) -> Option<Secrets> {
    table.secrets.is_none().then(|| Secrets::generate(table.next_version()))
}
