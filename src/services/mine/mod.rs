mod reader;
mod store;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use salt_proto::commands::{MineDelete, MineEntry, MineFlush, MineGet, MineUpdate};
use salt_proto::{Arguments, Call, Map, MinionId};

use self::reader::Reader;
use self::store::{Entries, Store, check_size, pack, to_map, unpack};
use super::{SaltRelease, minions, options};
use crate::access::Acl;
use crate::config::{ConfigError, MasterConfig};
use crate::keys::KeyState::Accepted;
use crate::master::{MasterEvent, Replica, Service, Setup};
use crate::runtime::tasks::blocking;
use crate::{Failure, Master, Request};

/// In one request, each of which is looked up on every minion.
const MAX_FUNCTIONS: usize = 1024;
const BANK: &str = "mine";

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
    /// In a cluster, changes go this way.
    replica: OnceLock<Replica>,
}

impl Mine {
    /// A mine in memory, without `mine_get` rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `mine_get`, `minion_data_cache`, `enforce_mine_cache` and `preserve_minion_cache`, and
    /// keeps the mine in `cachedir`, if any, as `salt_release` does.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let release = SaltRelease::of(config)?;
        let disk = config.cachedir.clone().map(|cachedir| (cachedir, release));
        // As in Salt, the option with no rules under it lets nobody read.
        let is_written = config.options.file("mine_get").is_some();
        let readable = Acl::for_minions(&config.options, "mine_get")?;
        let is_enforced = config.options.get("enforce_mine_cache")?.unwrap_or(false);
        Ok(Self {
            store: Store::new(disk, options::preserves_caches(config)?),
            readable: readable.or(is_written.then(Acl::default)),
            is_read_only: !config.minion_data_cache && !is_enforced,
            replica: OnceLock::new(),
        })
    }

    async fn change<C: Send + Sync + 'static>(
        self: &Arc<Self>,
        minion: MinionId,
        command: C,
        change: fn(&C, &mut Entries),
    ) -> Result<(), Failure> {
        let Some(replica) = self.replica.get() else {
            let this = Arc::clone(self);
            return blocking(move || this.store.change(&minion, |all| change(&command, all))).await;
        };
        let next = || {
            let mut entries = self.store.entries(&minion);
            change(&command, &mut entries);
            check_size(&entries).map(|()| to_map(&entries).into())
        };
        replica.update(&minion, next).await
    }

    /// Drops what an operator has cleared from the files of these minions.
    async fn drop_cleared(self: &Arc<Self>, minions: Vec<MinionId>) -> Result<(), Failure> {
        let this = Arc::clone(self);
        let cleared = blocking(move || {
            let all = minions.into_iter().map(|minion| (this.store.cleared(&minion), minion));
            all.filter(|(functions, _)| !functions.is_empty()).collect::<Vec<_>>()
        });
        for (functions, minion) in cleared.await {
            let remove = |functions: &Vec<String>, entries: &mut Entries| {
                functions.iter().for_each(|function| _ = entries.remove(function));
            };
            self.change(minion, functions, remove).await?;
        }
        Ok(())
    }

    async fn change_own<C: Send + Sync + 'static>(
        self: Arc<Self>,
        minion: MinionId,
        command: C,
        change: fn(&C, &mut Entries),
    ) -> Result<bool, Failure> {
        if !self.is_read_only {
            self.drop_cleared(vec![minion.clone()]).await?;
            self.change(minion, command, change).await?;
        }
        Ok(true)
    }

    /// Blocks.
    fn follow(&self, master: &Master, event: &MasterEvent) {
        // A cluster may know better than the files.
        let reloads = self.store.preserves() && self.replica.get().is_none();
        match event {
            MasterEvent::KeyChanged { minion, old, new } => {
                if *old == Some(Accepted) {
                    self.store.forget(minion);
                }
                if *new == Some(Accepted) && reloads {
                    self.store.load(minion);
                }
            }
            MasterEvent::Missed(_) => {
                self.store.remove_orphans(master);
                if reloads {
                    minions::accepted(master).iter().for_each(|minion| self.store.load(minion));
                }
            }
            _ => {}
        }
    }

    async fn update(self: Arc<Self>, request: Request<MineUpdate>) -> Result<bool, Failure> {
        let (minion, MineUpdate { data, clear, .. }) =
            (request.minion().clone(), request.into_body());
        let new = blocking(move || pack(data)).await?;
        let change = |(new, clear): &(Entries, bool), entries: &mut Entries| {
            entries.retain(|_, _| !clear);
            entries.extend(new.clone());
        };
        self.change_own(minion, (new, clear), change).await
    }

    async fn get(self: Arc<Self>, request: Request<MineGet>) -> Result<Map, Failure> {
        if request.functions().nth(MAX_FUNCTIONS).is_some() {
            return Err(format!("it asks for over {MAX_FUNCTIONS} functions").into());
        }
        // With patterns, a minion could guess another's pillar a character at a time.
        let owners = request.master().select(&request.target()?.with_exact_pillar()).await?.matched;
        self.drop_cleared(owners.clone()).await?;
        blocking(move || {
            let rules = self.readable.as_ref().map(|acl| acl.rules_of(request.minion().as_str()));
            let mut reader = Reader::new(request.master(), request.minion());
            let mut by_function = Vec::new();
            for function in request.functions().collect::<BTreeSet<_>>() {
                let call = Call::new(function, Arguments::default());
                if rules.as_ref().is_none_or(|rules| rules.allow_anywhere(&call)) {
                    let values = self.values(function, &owners, &mut reader)?;
                    by_function.extend((!values.is_empty()).then_some((function, values)));
                }
            }
            Ok(match request.is_by_function() {
                true => by_function.into_iter().collect(),
                false => by_function.pop().map(|(_, values)| values).unwrap_or_default(),
            })
        })
        .await
    }

    fn values(
        &self,
        function: &str,
        owners: &[MinionId],
        reader: &mut Reader<'_>,
    ) -> Result<Map, Failure> {
        let mut values = Vec::new();
        for owner in owners {
            let Some(packed) = self.store.entry(owner, function) else { continue };
            // An entry whose readers cannot be told is read by nobody.
            let Ok(entry) = MineEntry::from_wire(unpack(&packed)) else { continue };
            if entry.readers.is_none_or(|readers| reader.is_among(&readers)) {
                reader.room = reader
                    .room
                    .checked_sub(packed.len())
                    .ok_or("the values are over `max_message_size`")?;
                values.push((owner, entry.value));
            }
        }
        Ok(values.into_iter().collect())
    }
}

impl Service for Mine {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let (mut events, master) = (setup.master().events(), setup.master().clone());
        let this = blocking(move || {
            self.store.remove_orphans(&master);
            // A cluster may know better than the files.
            if master.config().nats_cluster.is_none() {
                minions::accepted(&master).iter().for_each(|minion| self.store.load(minion));
            }
            Arc::new(self)
        })
        .await;
        let [updated, read, deleted, flushed] = [(); 4].map(|()| Arc::clone(&this));
        setup.route(move |request| updated.update(request));
        setup.route(move |request| read.get(request));
        setup.route(move |request: Request<MineDelete>| {
            let (minion, function) = (request.minion().clone(), request.into_body().function);
            deleted.change_own(minion, function, |function, entries| _ = entries.remove(function))
        });
        setup.route(move |request: Request<MineFlush>| {
            flushed.change_own(request.minion().clone(), (), |(), entries| entries.clear())
        });
        let mine = Arc::clone(&this);
        let replica = setup.replicate(BANK, move |minion, value| {
            blocking(move || mine.store.adopt(&minion, pack(value.decode()?)?))
        });
        let master = setup.master().clone();
        if let Some(replica) = replica {
            let mine = Arc::clone(&this);
            setup.seed_replica(&replica, move |minion| {
                blocking(move || {
                    Ok(mine.store.read(&minion).map(|entries| to_map(&entries).into()))
                })
            });
            let _ = this.replica.set(replica);
            let (mine, master) = (Arc::clone(&this), master.clone());
            setup.spawn(async move {
                let (starting, member) = (Arc::clone(&mine), master.clone());
                blocking(move || starting.store.remove_outdated_files(&member)).await;
                while minions::is_check_due(&master).await {
                    if let Err(error) = mine.drop_cleared(mine.store.owners()).await {
                        tracing::debug!(%error, "cannot tell the cluster of a cleared mine yet");
                    }
                }
            });
        }
        setup.spawn(async move {
            while let Some(event) = events.next().await {
                if matches!(
                    event,
                    MasterEvent::KeyChanged { old: Some(Accepted), .. }
                        | MasterEvent::KeyChanged { new: Some(Accepted), .. }
                        | MasterEvent::Missed(_)
                ) {
                    let (mine, master) = (Arc::clone(&this), master.clone());
                    blocking(move || mine.follow(&master, &event)).await;
                }
            }
        });
        Ok(())
    }
}
