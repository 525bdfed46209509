//! What a minion's sessions share: its settings, its key, its grains and whom it trusts.

use std::path::PathBuf;
use std::sync::Arc;

use salt_crypto::{Credentials, PrivateKey};
use salt_proto::{Map, Transport};
use salt_transport::lock::Mutex;
use salt_transport::{Backoff, Endpoint, Subscriber, Topics};

use super::feed::Feed;
use super::grains::{Grains, Sources};
use super::settings::Settings;
use super::sharing::{Requests, SharedLinks};
use super::storage::Storage;
use super::trust::TrustedKeys;
use super::{MinionEvent, StartError};
use crate::config::{MasterAddress, MinionConfig, Part};
use crate::keys::{KeyError, MinionPki};
use crate::net::Dialer;
use crate::runtime::events::Bus;
use crate::runtime::pool::Pool;

/// The length of a 2048-bit public key's PEM, rounded up.
const SMALL_KEY_PEM_LEN: usize = 500;
/// A message up to this size adds little to the cost of an RSA operation.
const SMALL_MESSAGE_BYTES: usize = 64 << 10;

/// What a minion can be given besides its configuration.
#[derive(Default)]
pub(super) struct Extras {
    pub(super) key: Option<PrivateKey>,
    pub(super) key_dir: Option<PathBuf>,
    pub(super) grains: Sources,
    pub(super) shared_links: Option<SharedLinks>,
    pub(super) pool: Option<Pool>,
}

pub(super) struct Profile {
    pub(super) config: Arc<MinionConfig>,
    pub(super) settings: Settings,
    pub(super) trusted_keys: TrustedKeys,
    pub(super) grains: Grains,
    /// The pillar that was fetched last, from any master.
    pub(super) latest_pillar: Mutex<Option<Arc<Map>>>,
    pub(super) events: Arc<Bus<MinionEvent>>,
    pub(super) storage: Storage,
    dialer: Dialer,
    shared_links: Option<SharedLinks>,
    credentials: Credentials,
    /// Whether a private operation takes well under a millisecond.
    rsa_is_quick: bool,
}

impl Profile {
    pub(super) async fn load(
        config: MinionConfig,
        Extras { key, key_dir, grains, shared_links, pool }: Extras,
        events: Arc<Bus<MinionEvent>>,
    ) -> Result<Arc<Self>, StartError> {
        config.options.check(Part::Minion)?;
        if config.master.is_empty() {
            return Err(config.options.invalid("master", "at least one master").into());
        }
        let config = Arc::new(config);
        let settings = Settings::of(&config)?;
        let mut storage = shared_links.as_ref().map_or_else(Storage::default, SharedLinks::storage);
        storage.pool = pool.unwrap_or(storage.pool);
        let dialer = config.dialer().await?;
        let pki = MinionPki::new(&config, storage.pool.clone());
        let key = match (key, key_dir) {
            (Some(key), _) => key,
            (None, None) => pki.load_or_create().await?,
            (None, pki_dir) => {
                let config = MinionConfig { pki_dir, ..MinionConfig::clone(&config) };
                MinionPki::new(&config, storage.pool.clone()).load_or_create().await?
            }
        };
        let trusted_keys = TrustedKeys::load(&config, pki).await?;
        let grains =
            Box::pin(Grains::collect(Arc::clone(&config), grains, storage.pool.clone())).await?;

        let is_small = key.public_key().to_pem().len() <= SMALL_KEY_PEM_LEN;
        let rsa_is_quick = cfg!(feature = "aws-lc") && is_small;
        let id = config.id.clone();
        let credentials = run(&storage.pool, rsa_is_quick, || Credentials::new(id, key))
            .await
            .map_err(|error| KeyError::Generate(error.into()))?
            .algorithms(config.encryption_algorithm, config.signing_algorithm)
            .sign_messages(config.minion_sign_messages);
        Ok(Arc::new(Self {
            config,
            trusted_keys,
            grains,
            latest_pillar: Mutex::default(),
            events,
            settings,
            storage,
            dialer,
            shared_links,
            credentials,
            rsa_is_quick,
        }))
    }

    pub(super) fn grains(&self) -> Arc<Map> {
        self.grains.get()
    }

    /// The credentials for a sign-in, with the present values of the `autosign_grains`.
    pub(super) fn credentials(&self) -> Credentials {
        let (grains, names) = (self.grains(), self.config.autosign_grains.iter());
        let shown: Map =
            names.filter_map(|name| Some((name.as_str(), grains.get(name)?.clone()))).collect();
        let credentials = self.credentials.clone();
        if shown.is_empty() { credentials } else { credentials.autosign_grains(shown) }
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.storage.pool
    }

    /// Runs work that uses the private key on a message of this size. Quick work runs inline, and
    /// the rest on the blocking pool.
    pub(super) async fn with_rsa<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        run(self.pool(), self.rsa_is_quick && size <= SMALL_MESSAGE_BYTES, work).await
    }

    pub(super) fn backoff(&self) -> Backoff {
        let config = &self.config;
        Backoff::new(config.recon_default, config.recon_max).jitter(config.recon_randomize)
    }

    /// This and [`subscriber`](Self::subscriber) make all of a minion's connections.
    pub(super) fn request_client(&self, master: &MasterAddress) -> Requests {
        let endpoint = self.endpoint(master, master.port.unwrap_or(self.config.master_port));
        match &self.shared_links {
            Some(shared) => shared.requests(endpoint, &self.config),
            None => Requests::own(endpoint, &self.config),
        }
    }

    pub(super) fn subscriber(&self, master: &MasterAddress, port: u16, topics: Topics) -> Feed {
        let endpoint = self.endpoint(master, port);
        match &self.shared_links {
            // A TCP master addresses its publishes by the one hello that a link carries.
            Some(shared) if self.config.transport != Transport::Tcp => {
                shared.feed(endpoint, &self.config)
            }
            _ => {
                let options = self.config.link_options();
                Feed::Own(Subscriber::start(endpoint, options, topics, self.backoff()))
            }
        }
    }

    fn endpoint(&self, master: &MasterAddress, port: u16) -> Endpoint {
        self.dialer.endpoint(&master.host, port)
    }
}

async fn run<T: Send + 'static>(
    pool: &Pool,
    inline: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if inline { work() } else { pool.compute(work).await }
}
