use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use salt_proto::commands::{MineDelete, MineEntry, MineFlush, MineGet, MineUpdate};
use salt_proto::msgpack;
use salt_proto::target::{Regex, Subject};
use salt_proto::{Arguments, Call, Map, MinionId, Target, Value};

use super::access::Acl;
use super::{SaltRelease, packed};
use crate::config::{ConfigError, MasterConfig};
use crate::disk::OWNER_FILE;
use crate::keys::KeyState;
use crate::master::{MasterEvent, Replica, Service, Setup};
use crate::tasks::blocking;
use crate::{Failure, Master, Request};

/// What one minion may keep. Its interfaces, grains and certificates come to some 50 KiB.
const MAX_BYTES_PER_MINION: usize = 4 << 20;
/// What an entry costs besides its name and value.
const ENTRY_COST: usize = 128;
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
    disk: Option<(PathBuf, SaltRelease)>,
    /// `None` lets every minion read every function.
    readable: Option<Acl<Regex>>,
    minions: RwLock<HashMap<MinionId, Entries>>,
    /// Keeps the files in the order of the changes.
    writing: Mutex<()>,
    /// In a cluster, changes go this way.
    replica: OnceLock<Replica>,
}

/// By function name, and packed, which takes a fraction of the memory.
type Entries = BTreeMap<String, Arc<[u8]>>;

impl Mine {
    /// A mine in memory, without `mine_get` rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads `mine_get`, and keeps the mine in `cachedir`, if any, as `salt_release` does.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let release = SaltRelease::of(config)?;
        let disk = config.cachedir.clone().map(|cachedir| (cachedir, release));
        // As in Salt, the option with no rules under it lets nobody read.
        let is_written = config.options.file("mine_get").is_some();
        let readable = Acl::for_minions(&config.options, "mine_get")?;
        Ok(Self { disk, readable: readable.or(is_written.then(Acl::default)), ..Self::new() })
    }

    fn load(&self, minion: &MinionId) -> Option<Entries> {
        let (cachedir, release) = self.disk.as_ref()?;
        let read = |release: SaltRelease| packed::read(&release.cache_file(cachedir, BANK, minion));
        pack(release.and_other().into_iter().find_map(read)?.into_map()?).ok()
    }

    /// Blocks.
    fn remove_orphans(&self, master: &Master) {
        let _turn = self.writing.lock();
        self.minions.write().retain(|minion, _| super::is_accepted(master, minion));
        if let Some((cachedir, release)) = &self.disk {
            for release in release.and_other() {
                super::remove_orphans(master, cachedir, release, BANK);
            }
        }
    }

    /// Blocks. Removes the files of minions for which the cluster has no entries.
    fn remove_outdated_files(&self, master: &Master) {
        for minion in super::accepted(master) {
            let _turn = self.writing.lock();
            // One that cannot be read was never offered to the cluster.
            if !self.minions.read().contains_key(&minion) && self.load(&minion).is_some() {
                // Removing cannot fail.
                let _ = self.save(&minion, &Entries::new());
            }
        }
    }

    /// Blocks. A change that fails leaves the mine as it was.
    fn change(&self, minion: &MinionId, change: impl FnOnce(&mut Entries)) -> Result<(), Failure> {
        let _turn = self.writing.lock();
        let before = self.minions.read().get(minion).cloned().unwrap_or_default();
        let mut entries = before.clone();
        change(&mut entries);
        if entries == before {
            return Ok(());
        }
        check_size(&entries)?;
        self.save(minion, &entries)?;
        self.keep(minion, entries);
        Ok(())
    }

    /// Blocks. The cluster's entries hold even if they cannot be saved: the next change builds on them.
    fn adopt(&self, minion: &MinionId, entries: Entries) -> Result<(), Failure> {
        let _turn = self.writing.lock();
        let known = self.minions.read().get(minion).cloned();
        let is_saved = known.or_else(|| self.load(minion)).is_some_and(|known| known == entries);
        let saved = if is_saved { Ok(()) } else { self.save(minion, &entries) };
        self.keep(minion, entries);
        saved
    }

    fn save(&self, minion: &MinionId, entries: &Entries) -> Result<(), Failure> {
        let Some((cachedir, release)) = &self.disk else { return Ok(()) };
        let [path, superseded] =
            release.and_other().map(|release| release.cache_file(cachedir, BANK, minion));
        if entries.is_empty() {
            packed::remove(&path);
        } else {
            packed::write(&path, &to_map(entries).into(), OWNER_FILE)?;
        }
        packed::remove(&superseded);
        Ok(())
    }

    fn keep(&self, minion: &MinionId, entries: Entries) {
        let mut minions = self.minions.write();
        if entries.is_empty() {
            minions.remove(minion)
        } else {
            minions.insert(minion.clone(), entries)
        };
    }

    async fn change_own<C: Send + Sync + 'static>(
        self: Arc<Self>,
        minion: MinionId,
        command: C,
        change: fn(&C, &mut Entries),
    ) -> Result<bool, Failure> {
        let Some(replica) = self.replica.get() else {
            blocking(move || self.change(&minion, |entries| change(&command, entries))).await?;
            return Ok(true);
        };
        let next = || {
            let mut entries = self.minions.read().get(&minion).cloned().unwrap_or_default();
            change(&command, &mut entries);
            check_size(&entries).map(|()| to_map(&entries).into())
        };
        replica.update(&minion, next).await.map(|()| true)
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
        blocking(move || {
            let rules = self.readable.as_ref().map(|acl| acl.of_minion(request.minion()));
            let mut reader = Reader::new(request.master(), request.minion());
            let mut by_function = Vec::new();
            for function in request.functions().collect::<BTreeSet<_>>() {
                let call = Call::new(function, Arguments::default());
                if rules
                    .as_ref()
                    .is_none_or(|rules| rules.iter().any(|rule| rule.allows_anywhere(&call)))
                {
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
            let packed =
                self.minions.read().get(owner).and_then(|entries| entries.get(function).cloned());
            let Some(packed) = packed else { continue };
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

fn check_size(entries: &Entries) -> Result<(), Failure> {
    let size: usize =
        entries.iter().map(|(name, value)| name.len() + value.len() + ENTRY_COST).sum();
    if size > MAX_BYTES_PER_MINION {
        return Err(format!("the minion's mine would be over {MAX_BYTES_PER_MINION} bytes").into());
    }
    Ok(())
}

fn to_map(entries: &Entries) -> Map {
    entries.iter().map(|(name, value)| (name.as_str(), unpack(value))).collect()
}

fn pack(data: Map) -> Result<Entries, Failure> {
    data.into_iter()
        .map(|(name, value)| Ok((name.decode()?, msgpack::pack(&value)?.into())))
        .collect()
}

fn unpack(packed: &[u8]) -> Value {
    msgpack::unpack(packed).unwrap_or_default()
}

/// The minion that asks, and what is known so far of the targets that it is among.
struct Reader<'a> {
    master: &'a Master,
    id: &'a MinionId,
    verdicts: HashMap<(&'static str, String), bool>,
    room: usize,
}

impl<'a> Reader<'a> {
    fn new(master: &'a Master, id: &'a MinionId) -> Self {
        Self { master, id, verdicts: HashMap::new(), room: master.config().max_message_size }
    }

    fn is_among(&mut self, readers: &Target) -> bool {
        *self.verdicts.entry((readers.tgt_type(), readers.tgt().to_string())).or_insert_with(|| {
            let Ok(matcher) = readers.compile(&self.master.config().nodegroups) else {
                return false;
            };
            let subject = Subject::new(self.id.as_str());
            if !matcher.needs_grains() && !matcher.needs_pillar() {
                return matcher.matches(&subject);
            }
            let data = self.master.minion_data(self.id);
            data.is_some_and(|data| {
                matcher.matches(&subject.grains(&data.grains()).pillar(&data.pillar()))
            })
        })
    }
}

impl Service for Mine {
    async fn start(mut self, setup: &mut Setup) -> Result<(), Failure> {
        let (mut events, master) = (setup.master().events(), setup.master().clone());
        let this = blocking(move || {
            self.remove_orphans(&master);
            // A cluster may know better than the files.
            if master.config().nats_cluster.is_none() {
                let stored = super::accepted(&master)
                    .into_iter()
                    .filter_map(|minion| Some((minion.clone(), self.load(&minion)?)));
                *self.minions.get_mut() = stored.collect();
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
            blocking(move || mine.adopt(&minion, pack(value.decode()?)?))
        });
        let master = setup.master().clone();
        if let Some(replica) = replica {
            let mine = Arc::clone(&this);
            setup.seed_replica(&replica, move |minion| {
                blocking(move || Ok(mine.load(&minion).map(|entries| to_map(&entries).into())))
            });
            let _ = this.replica.set(replica);
            let (mine, master) = (Arc::clone(&this), master.clone());
            setup.spawn(blocking(move || mine.remove_outdated_files(&master)));
        }
        setup.spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    MasterEvent::KeyChanged { minion, old: Some(KeyState::Accepted), .. } => {
                        let mine = Arc::clone(&this);
                        // Emptying cannot fail.
                        let _ = blocking(move || mine.change(&minion, Entries::clear)).await;
                    }
                    MasterEvent::Missed(_) => {
                        let (mine, master) = (Arc::clone(&this), master.clone());
                        blocking(move || mine.remove_orphans(&master)).await;
                    }
                    _ => {}
                }
            }
        });
        Ok(())
    }
}
