use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Tools, Transport, Version, free_port};

/// A folder that is removed on drop. Its path is short, as those of Unix sockets must be.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("salt-").tempdir_in("/tmp").expect("a scratch folder")
}

/// A scratch folder for `-c DIR`, which also holds the daemon's keys, cache and sockets.
///
/// Clones share the folder, which is removed when the last is dropped.
#[derive(Clone, Debug)]
pub struct ConfigDir {
    root: Arc<TempDir>,
    file: &'static str,
}

impl ConfigDir {
    fn new(file: &'static str, transport: Transport) -> Self {
        let dir = Self { root: Arc::new(scratch()), file };
        dir.write(file, "");
        dir.set(json!({
            "transport": transport.name(),
            "root_dir": dir.path(),
            "pki_dir": dir.path().join("pki"),
            "cachedir": dir.path().join("cache"),
            "sock_dir": dir.path().join("sock"),
            "pidfile": dir.path().join("pid"),
            "log_file": dir.path().join("log"),
            "key_logfile": dir.path().join("key.log"),
            "interface": "127.0.0.1",
            "master": "127.0.0.1",
            "enable_fqdns_grains": false,
            "enable_gpu_grains": false,
            "metadata_server_grains": false,
            // These probe disks, devices and cloud services.
            "disable_grains": [
                "chronos", "cimc", "disks", "esxi", "fibre_channel", "fx2", "iscsi", "junos", "lvm",
                "marathon", "mdadm", "mdata", "metadata", "metadata_azure", "metadata_gce", "napalm",
                "nvme", "nxos", "panos", "philips_hue", "rest_sample", "smartos", "ssh_sample", "zfs",
            ],
        }));
        dir
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// The `pki_dir` option.
    pub fn pki_dir(&self) -> PathBuf {
        self.folder("pki_dir")
    }

    /// The `cachedir` option.
    pub fn cachedir(&self) -> PathBuf {
        self.folder("cachedir")
    }

    /// The `sock_dir` option.
    pub fn sock_dir(&self) -> PathBuf {
        self.folder("sock_dir")
    }

    /// An option as it stands in the file, or null.
    pub fn get(&self, option: &str) -> Value {
        self.options().remove(option).unwrap_or_default()
    }

    /// Sets each option in a JSON object. A running daemon does not notice.
    pub fn set(&self, options: Value) {
        let Value::Object(options) = options else { panic!("options must be a JSON object") };
        let mut all = self.options();
        all.extend(options);
        // JSON values are YAML too.
        let lines: String = all.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        self.write(self.file, lines);
    }

    /// Writes a file inside the folder, making its parents, and gives its path.
    pub fn write(&self, relative: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(relative);
        let parents = path.parent().map_or(Ok(()), fs::create_dir_all);
        parents.and_then(|()| fs::write(&path, contents)).expect("writing a scratch file");
        path
    }

    /// Stock Salt's commands, pointed at this folder.
    pub fn tools(&self, version: Version) -> Tools {
        Tools::new(version, self.clone())
    }

    fn options(&self) -> serde_json::Map<String, Value> {
        let text = fs::read_to_string(self.path().join(self.file)).expect("reading the options");
        let option = |line: &str| {
            let (name, value) = line.split_once(": ")?;
            Some((name.to_owned(), serde_json::from_str(value).ok()?))
        };
        text.lines().map(option).collect::<Option<_>>().expect("options as `set` writes them")
    }

    fn folder(&self, option: &str) -> PathBuf {
        self.get(option).as_str().expect("a path").into()
    }
}

/// A master's folder, with ports of its own.
///
/// It has `auto_accept` on. Its `base` environment is `files/` and `pillar/` inside the folder.
#[derive(Clone, Debug)]
pub struct MasterDir(ConfigDir);

impl MasterDir {
    /// Makes the folder and its `master` file.
    pub fn new(transport: Transport) -> Self {
        let dir = ConfigDir::new("master", transport);
        let [files, pillar] = ["files", "pillar"].map(|name| dir.path().join(name));
        for root in [&files, &pillar] {
            fs::create_dir(root).expect("making a scratch folder");
        }
        Self(dir).with(json!({
            "ret_port": free_port(),
            "publish_port": free_port(),
            "auto_accept": true,
            "file_roots": {"base": [files]},
            "pillar_roots": {"base": [pillar]},
            "worker_threads": 1,
            // Our master would otherwise follow whichever Salt this host has.
            "salt_release": 3008,
            // Each worker and command would otherwise gather the master's own grains again.
            "grains_cache": true,
        }))
    }

    /// [`set`](ConfigDir::set), for chaining.
    #[must_use]
    pub fn with(self, options: Value) -> Self {
        self.set(options);
        self
    }

    /// The port for requests.
    pub fn ret_port(&self) -> u16 {
        self.port("ret_port")
    }

    /// The port for publishes.
    pub fn publish_port(&self) -> u16 {
        self.port("publish_port")
    }

    /// A new folder for a minion of this master.
    pub fn minion(&self, id: &str) -> MinionDir {
        MinionDir::new(id, Transport::ZeroMq, self.ret_port())
            .with(json!({"transport": self.get("transport")}))
    }

    fn port(&self, option: &str) -> u16 {
        serde_json::from_value(self.get(option)).expect("a port number")
    }
}

/// A minion's folder, set to retry and reconnect quickly.
#[derive(Clone, Debug)]
pub struct MinionDir(ConfigDir);

impl MinionDir {
    /// Makes the folder and its `minion` file, for a master that takes requests on this loopback port.
    pub fn new(id: &str, transport: Transport, master_port: u16) -> Self {
        Self(ConfigDir::new("minion", transport)).with(json!({
            "id": id,
            "master_port": master_port,
            "acceptance_wait_time": 1,
            "random_reauth_delay": 1,
            "recon_default": 100,
            "recon_max": 500,
            "recon_randomize": false,
            "mine_enabled": false,
        }))
    }

    /// [`set`](ConfigDir::set), for chaining.
    #[must_use]
    pub fn with(self, options: Value) -> Self {
        self.set(options);
        self
    }
}

impl Deref for MasterDir {
    type Target = ConfigDir;

    fn deref(&self) -> &ConfigDir {
        &self.0
    }
}

impl Deref for MinionDir {
    type Target = ConfigDir;

    fn deref(&self) -> &ConfigDir {
        &self.0
    }
}
