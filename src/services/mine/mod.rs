mod reader;
mod store;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::future::OptionFuture;
use salt_proto::commands::{MineDelete, MineFlush, MineGet, MineUpdate};
use salt_proto::msgpack::Style;
use salt_proto::{Arguments, Call, MinionId, Packed, PackedMap};
use tokio::sync::Mutex;

use self::reader::Reader;
use self::store::{BANK, Entries, Store, check_size, pack, to_map};
use super::minion_cache::{MinionCache, mine_values};
use super::{SaltRelease, minions};
use crate::access::Acl;
use crate::config::{ConfigError, MasterConfig};
use crate::keys::KeyState::Accepted;
use crate::master::{MasterEvent, Replica, Service, Setup};
use crate::{Failure, Master, Request};

/// The most functions in one request. Each is looked up for every targeted minion.
const MAX_FUNCTIONS: usize = 1024;
/// A check of up to this many minions' files does not wait for a larger one.
const MAX_CHECKED_AT_ONCE: usize = 64;

/// Salt's mine: values that minions leave on the master for one another.
///
/// A minion writes only its own entries. Who may read them is up to the master's `mine_get` rules
/// and each entry's `allow_tgt`.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig, services::Mine};
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let service = Mine::from_config(&config)?;
/// let master = Master::builder(config).service(service).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Default)]
pub struct Mine {
    store: Store,
    /// `None` lets every minion read every function.
    readable: Option<Acl>,
    /// Whether minions' changes are acknowledged and dropped, as Salt's are without a cache.
    is_read_only: bool,
}

impl Mine {
    /// A mine in memory, without `mine_get` rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// A mine that outlives a restart in this folder, laid out as that release of Salt does. With
    /// `preserve`, a minion's file also outlives its key.
    pub fn on_disk(cachedir: impl Into<PathBuf>, release: SaltRelease, preserve: bool) -> Self {
        let mut cache = MinionCache::new(cachedir.into(), release);
        cache.preserve = preserve;
        Self { store: Store::new(Some(cache)), ..Self::default() }
    }

    /// Lets each minion read only the functions that its rules name, as `mine_get` does.
    #[must_use]
    pub fn readers(self, acl: Acl) -> Self {
        Self { readable: Some(acl), ..self }
    }

    /// Reads `mine_get`, `minion_data_cache`, `enforce_mine_cache` and `preserve_minion_cache`, and
    /// keeps the mine in `cachedir`, if any, as `salt_release` does.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        // As in Salt, the option with no rules under it lets nobody read.
        let is_written = config.options.file("mine_get").is_some();
        let readable = Acl::for_minions(&config.options, "mine_get")?;
        let is_enforced = config.options.get("enforce_mine_cache")?.unwrap_or(false);
        Ok(Self {
            store: Store::new(MinionCache::of(config)?),
            readable: readable.or(is_written.then(Acl::default)),
            is_read_only: !config.minion_data_cache && !is_enforced,
        })
    }

    fn read(&self, request: &Request<MineGet>, owners: &[MinionId]) -> Result<PackedMap, Failure> {
        let rules = self.readable.as_ref().map(|acl| acl.rules_of(request.minion().as_str()));
        let mut reader = Reader::new(request.master(), request.minion());
        let mut by_function = Vec::new();
        for function in request.functions().collect::<BTreeSet<_>>() {
            let call = Call::new(function, Arguments::default());
            if rules.as_ref().is_none_or(|rules| rules.allow_anywhere(&call)) {
                let values = self.values(function, owners, &mut reader)?;
                by_function.extend((values.packed_len() > 0).then_some((function, values)));
            }
        }
        if !request.is_by_function() {
            return Ok(by_function.pop().map(|(_, values)| values).unwrap_or_default());
        }
        let nest = |(function, values): (&str, PackedMap)| {
            Ok((function.to_owned(), Packed::new(values.pack(Style::Raw)?.into())?))
        };
        by_function.into_iter().map(nest).collect()
    }

    fn values(
        &self,
        function: &str,
        owners: &[MinionId],
        reader: &mut Reader<'_>,
    ) -> Result<PackedMap, Failure> {
        let mut values = Vec::new();
        for (owner, value, rules) in self.store.values(owners, function) {
            if rules.is_none_or(|rules| reader.is_allowed_by(&rules)) {
                let left = reader.bytes_left.checked_sub(owner.as_str().len() + value.len());
                reader.bytes_left = left.ok_or("the values are over `max_message_size`")?;
                values.push((owner.as_str().to_owned(), value));
            }
        }
        Ok(values.into_iter().collect())
    }
}

/// A mine on a running master.
#[derive(Clone)]
struct Server {
    mine: Arc<Mine>,
    master: Master,
    /// Set in a cluster, where every change goes through it.
    replica: Arc<OnceLock<Replica>>,
    writing: Arc<Mutex<()>>,
    checking: Arc<Mutex<()>>,
}

impl Server {
    async fn io<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        let mine = Arc::clone(&self.mine);
        self.master.pool().io(move || work(&mine.store)).await
    }

    /// Runs one change at a time. The others wait here, where they hold no thread of the pool.
    async fn write<T: Send + 'static>(&self, work: impl FnOnce(&Store) -> T + Send + 'static) -> T {
        let guard = Arc::clone(&self.writing).lock_owned().await;
        self.io(move |store| {
            let _guard = guard;
            work(store)
        })
        .await
    }

    async fn change(
        &self,
        minion: MinionId,
        change: impl Fn(&mut Entries) + Send + Sync + 'static,
    ) -> Result<(), Failure> {
        let Some(replica) = self.replica.get() else {
            return self.write(move |store| store.change(&minion, change)).await;
        };
        let next = || {
            let mut entries = self.mine.store.entries(&minion);
            change(&mut entries);
            check_size(&entries).map(|()| to_map(&entries).into())
        };
        replica.update(&minion, next).await
    }

    /// Drops what an operator has cleared from the files of these minions.
    async fn drop_cleared(&self, minions: Vec<MinionId>) -> Result<(), Failure> {
        self.drop_cleared_before(minions.into(), self.mine.store.now()).await
    }

    /// The same for what was cleared before the moment `asked`.
    async fn drop_cleared_before(
        &self,
        minions: Arc<[MinionId]>,
        asked: u64,
    ) -> Result<(), Failure> {
        // Large checks run one at a time, so that one serves all the requests that came before it began.
        let guard = (minions.len() > MAX_CHECKED_AT_ONCE).then(|| self.checking.lock());
        let guard = OptionFuture::from(guard).await;
        let changed = self.io(move |store| store.changed(&minions, asked)).await;
        drop(guard);
        for minion in changed {
            // The file may have changed through a write of ours, so look again with none under way.
            let (gone, minion) = self.write(move |store| (store.cleared(&minion), minion)).await;
            if !gone.is_empty() {
                let remove = move |entries: &mut Entries| {
                    gone.iter().for_each(|function| _ = entries.remove(function));
                };
                self.change(minion, remove).await?;
            }
        }
        Ok(())
    }

    /// Applies a minion's change to its own entries, and gives the reply.
    async fn change_own(
        self,
        minion: MinionId,
        change: impl Fn(&mut Entries) + Send + Sync + 'static,
    ) -> Result<bool, Failure> {
        if !self.mine.is_read_only {
            self.drop_cleared(vec![minion.clone()]).await?;
            self.change(minion, change).await?;
        }
        Ok(true)
    }

    async fn update(self, request: Request<MineUpdate>) -> Result<bool, Failure> {
        let minion = request.minion().clone();
        let MineUpdate { data, clear, .. } = request.into_body();
        let new = self.master.pool().compute(move || pack(data)).await?;
        let change = move |entries: &mut Entries| {
            entries.retain(|_, _| !clear);
            entries.extend(new.clone());
        };
        self.change_own(minion, change).await
    }

    async fn get(self, request: Request<MineGet>) -> Result<PackedMap, Failure> {
        let asked = self.mine.store.now();
        if request.functions().nth(MAX_FUNCTIONS).is_some() {
            return Err(format!("it asks for over {MAX_FUNCTIONS} functions").into());
        }
        // With patterns, a minion could guess another's pillar a character at a time.
        let owners = self.master.select(&request.target()?.with_exact_pillar()).await?.matched;
        let owners = Arc::from(owners);
        self.drop_cleared_before(Arc::clone(&owners), asked).await?;
        let mine = self.mine;
        self.master.pool().compute(move || mine.read(&request, &owners)).await
    }

    /// Brings the store in line with the accepted keys: at the start, and after missed events.
    async fn reconcile(&self, loads: bool) {
        let master = self.master.clone();
        self.write(move |store| {
            store.remove_orphans(&master);
            if loads {
                minions::accepted(&master).iter().for_each(|minion| store.load(minion));
            }
        })
        .await;
    }

    async fn follow(&self, event: MasterEvent) {
        // In a cluster, the files may be older than the shared entries.
        let loads = self.mine.store.preserves() && self.replica.get().is_none();
        let MasterEvent::KeyChanged { minion, old, new } = event else {
            return self.reconcile(loads).await;
        };
        self.write(move |store| {
            if old == Some(Accepted) {
                store.forget(&minion);
            }
            if new == Some(Accepted) && loads {
                store.load(&minion);
            }
        })
        .await;
    }

    /// Tells the cluster of the files that an operator clears on this member.
    async fn share_cleared(self) {
        let master = self.master.clone();
        self.write(move |store| store.remove_outdated_files(&master)).await;
        while minions::is_check_due(&self.master).await {
            if let Err(error) = self.drop_cleared(self.mine.store.owners()).await {
                tracing::debug!(%error, "cannot tell the cluster of a cleared mine yet");
            }
        }
    }
}

impl Service for Mine {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let (mut events, master) = (setup.master().events(), setup.master().clone());
        let (replica, writing, checking) = Default::default();
        let server = Server { mine: Arc::new(self), master, replica, writing, checking };
        let [updated, read, deleted, flushed, shared, seeded, asked] =
            [(); 7].map(|()| server.clone());
        setup.route(move |request| updated.update(request));
        setup.route_packed(move |request| read.get(request));
        setup.route(move |request: Request<MineDelete>| {
            let (minion, function) = (request.minion().clone(), request.into_body().function);
            deleted.change_own(minion, move |entries| _ = entries.remove(&function))
        });
        setup.route(move |request: Request<MineFlush>| {
            flushed.change_own(request.minion().clone(), Entries::clear)
        });
        setup.read_mine(async move |minion| {
            asked.drop_cleared(vec![minion.clone()]).await?;
            let pool = asked.master.pool().clone();
            Ok(pool.compute(move || mine_values(to_map(&asked.mine.store.entries(&minion)))).await)
        });
        let replica = setup.replicate(BANK, async move |minion, value| {
            shared.write(move |store| store.adopt(&minion, pack(value.decode()?)?)).await
        });
        server.reconcile(replica.is_none()).await;
        if let Some(replica) = replica {
            setup.seed_replica(&replica, async move |minion| {
                Ok(seeded.io(move |store| Some(to_map(&store.read(&minion)?).into())).await)
            });
            let _ = server.replica.set(replica);
            setup.spawn(server.clone().share_cleared());
        }
        setup.spawn(async move {
            while let Some(event) = events.next().await {
                if minions::changes_accepted(&event) {
                    server.follow(event).await;
                }
            }
        });
        Ok(())
    }
}
