use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use salt_proto::{Map, MinionId};
use tokio::sync::{RwLock, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::Failure;
use crate::config::MasterConfig;
use crate::keys::*;

pub(super) fn id(text: &str) -> MinionId {
    text.parse().unwrap()
}

pub(super) fn private(index: usize) -> &'static PrivateKey {
    static KEYS: [OnceLock<PrivateKey>; 3] = [const { OnceLock::new() }; 3];
    KEYS[index].get_or_init(|| PrivateKey::generate(2048).unwrap())
}

pub(super) fn key(index: usize) -> PublicKey {
    private(index).public_key().clone()
}

pub(super) fn record(name: &str, state: KeyState, index: usize) -> KeyRecord {
    KeyRecord::new(id(name), state, key(index))
}

/// One text as editors and scripts save it.
pub(super) fn as_people_save(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}\r\n", text.trim_end().replace('\n', "\r\n"));
    vec![
        text.trim_end().into(),
        format!("\n{}  \n\n", text.trim_end().replace('\n', " \t\n")).into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into(),
    ]
}

/// The key side of a master.
pub(super) struct Fixture {
    pub(super) keys: Keys,
    pub(super) gate: Gate,
    pub(super) changes: mpsc::UnboundedReceiver<KeyChange>,
    _follow: AbortOnDropHandle<()>,
}

impl Fixture {
    pub(super) async fn new(store: impl KeyStore, config: &MasterConfig) -> Self {
        let keys = Keys::open(store).await.unwrap();
        let (sender, changes) = mpsc::unbounded_channel();
        keys.on_change(move |change| drop(sender.send(change.clone())));
        let _follow = AbortOnDropHandle::new(tokio::spawn(keys.follow()));
        Self {
            gate: Gate::new(keys.clone(), config, None, crate::Pool::new()),
            keys,
            changes,
            _follow,
        }
    }

    pub(super) async fn in_memory(config: &MasterConfig) -> Self {
        Self::new(MemoryKeyStore::new(), config).await
    }

    pub(super) async fn on_disk(config: &MasterConfig) -> Self {
        let store = DirectoryKeyStore::open(config.pki_dir.as_ref().unwrap()).await.unwrap();
        Self::new(store, config).await
    }

    pub(super) async fn admit(&self, name: &str, index: usize) -> String {
        self.admit_with(name, index, &Map::new()).await
    }

    pub(super) async fn admit_with(&self, name: &str, index: usize, grains: &Map) -> String {
        match self.gate.admit(&id(name), &key(index), grains).await {
            Admission::Accepted => "accepted".into(),
            Admission::Pending => "pending".into(),
            Admission::Rejected => "rejected".into(),
            Admission::Denied(_) => "denied".into(),
            Admission::Full(setting) => setting.into(),
            failed @ Admission::Failed(_) => format!("failed: {failed}"),
        }
    }

    pub(super) fn state(&self, name: &str) -> Option<KeyState> {
        self.keys.get(name).map(|record| record.state())
    }

    /// The changes so far, as `web1 pending>accepted`, with `!` after a revocation.
    pub(super) fn heard(&mut self) -> Vec<String> {
        let name = |state: Option<KeyState>| state.map_or("", KeyState::as_str);
        let describe = |KeyChange { id, old, new, revoked }| {
            format!("{id} {}>{}{}", name(old), name(new), if revoked { "!" } else { "" })
        };
        std::iter::from_fn(|| self.changes.try_recv().ok()).map(describe).collect()
    }
}

/// A store with only the required methods, which can be made to stall or fail.
#[derive(Clone, Default)]
pub(super) struct Table(pub(super) Arc<TableState>);

#[derive(Default)]
pub(super) struct TableState {
    pub(super) rows: MemoryKeyStore,
    pub(super) calls: AtomicUsize,
    /// Each `put` waits for this after it has taken effect.
    pub(super) replies: RwLock<()>,
    pub(super) lose_replies: AtomicBool,
    pub(super) down: AtomicBool,
}

impl Table {
    fn enter(&self) -> Result<&MemoryKeyStore, Failure> {
        self.0.calls.fetch_add(1, Ordering::SeqCst);
        if self.0.down.load(Ordering::SeqCst) {
            Err("no database".into())
        } else {
            Ok(&self.0.rows)
        }
    }
}

impl KeyStore for Table {
    async fn list(&self) -> Result<Vec<KeyRecord>, Failure> {
        tokio::task::yield_now().await;
        self.enter()?.list().await
    }

    async fn put(&self, record: &KeyRecord) -> Result<(), Failure> {
        tokio::task::yield_now().await;
        self.enter()?.put(record).await?;
        drop(self.0.replies.read().await);
        if self.0.lose_replies.load(Ordering::SeqCst) { Err("link lost".into()) } else { Ok(()) }
    }

    async fn remove(&self, record: &KeyRecord) -> Result<(), Failure> {
        self.enter()?.remove(record).await
    }
}

pub(super) use crate::test_support::Log;

#[cfg(unix)]
pub(super) use disk::*;

#[cfg(unix)]
mod disk {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    use std::path::Path;

    use super::MasterConfig;

    pub(in crate::keys) fn config_in(pki_dir: &Path) -> MasterConfig {
        let mut config = MasterConfig::new();
        config.pki_dir = Some(pki_dir.to_owned());
        config
    }

    pub(in crate::keys) fn write(path: &Path, contents: impl AsRef<[u8]>, mode: u32) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let file = tempfile::Builder::new().tempfile_in(path.parent().unwrap()).unwrap();
        fs::write(&file, contents).unwrap();
        chmod(file.path(), mode);
        file.persist(path).unwrap();
    }

    pub(in crate::keys) fn chmod(path: &Path, mode: u32) {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }

    pub(in crate::keys) fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    pub(in crate::keys) fn names(folder: &Path) -> Vec<String> {
        let names = fs::read_dir(folder).unwrap().map(|item| item.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    }
}
