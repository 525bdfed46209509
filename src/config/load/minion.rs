use std::path::{Path, PathBuf};

use salt_proto::{Map, MinionId, Value};

use super::location::Location;
use super::paths::{self, Root};
use super::{files, identity, read, section};
use crate::config::error::Faults;
use crate::config::{ConfigError, MasterAddress, MinionConfig, Options, Part, spelling};

impl MinionConfig {
    /// Loads `dir/minion`, `dir/minion.d/*.conf`, what they include, and `dir/grains`. Blocks.
    ///
    /// The folder must exist; the files need not. Without an `id` option the id is read from the
    /// `minion_id` file, or else is the host's name, which is then saved to that file. Options
    /// that this library lacks are judged later, by [`Options::check`]. If `dir` is `/etc/salt`,
    /// the variables `SALT_CONFIG_DIR` and `SALT_MINION_CONFIG` move the files, as they do for Salt.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let location = Location::of(dir.as_ref(), "minion");
        Self::from_options(files::load(&location)?, &location)
    }

    /// As [`load`](Self::load), but an id that has to be detected is not saved.
    pub fn load_read_only(dir: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let location = Location { is_read_only: true, ..Location::of(dir.as_ref(), "minion") };
        Self::from_options(files::load(&location)?, &location)
    }

    pub(super) fn from_options(options: Options, location: &Location) -> Result<Self, ConfigError> {
        let loaded = Self::read(&options, location);
        let config = loaded.map_err(|error| options.with_later_refusals(error, Part::Minion))?;
        let options = Options { loaded_grains: config.grains.clone().into(), ..options };
        Ok(Self { options, ..config })
    }

    /// The folder that this was loaded from, if it was.
    pub(crate) fn folder(&self) -> Option<&Path> {
        self.options.folder.as_deref()
    }

    /// The `grains` file, which need not exist, if this was loaded from files.
    pub(crate) fn grains_file(&self) -> Option<PathBuf> {
        Some(self.options.main_file()?.with_file_name("grains"))
    }

    /// The options as the files have them now, below those that were set in code. Blocks.
    pub(crate) fn reload_options(&self) -> Result<Options, ConfigError> {
        let mut options = self.options.clone();
        if let Some((dir, main)) = self.folder().zip(self.options.main_file()) {
            let now = files::load(&Location {
                dir: dir.into(),
                role: "minion",
                main: main.into(),
                is_read_only: true,
            })?;
            options.entries.retain(|_, entry| entry.file.is_none());
            for (name, entry) in now.entries {
                options.entries.entry(name).or_insert(entry);
            }
        }
        Ok(options)
    }

    /// The fixed grains as the `grains` file and these options have them now, below those that
    /// were set in code. Blocks.
    pub(crate) fn reload_grains(&self, options: &Options) -> Result<Map, ConfigError> {
        let Some(file) = self.grains_file() else { return Ok(self.grains.clone()) };
        let mut now = grains(options, &file)?;
        now.extend(self.grains_set_in_code());
        Ok(now)
    }

    pub(crate) fn grains_set_in_code(&self) -> impl Iterator<Item = (Value, Value)> {
        let loaded = |name: &Value| self.options.loaded_grains.get(name.as_str()?);
        let changed = self.grains.iter().filter(move |(name, value)| loaded(name) != Some(value));
        changed.map(|(name, value)| (name.clone(), value.clone()))
    }

    fn read(options: &Options, location: &Location) -> Result<Self, ConfigError> {
        let (root, mut faults) = (Root::of(options)?, Faults::default());
        let id = match faults.note(identity::minion_id(options, &root, location)) {
            Some(id) => id,
            // Never used: it only lets the other options be checked.
            None => MinionId::new("unknown").map_err(|error| options.invalid("id", error))?,
        };
        let mut config = Self::new(id, MasterAddress { host: "salt".into(), port: None });

        // Former names, which the present ones override.
        let shuffle = faults.note(options.read("master_shuffle", read::flag));
        config.random_master = shuffle.flatten().unwrap_or_default();
        let environment = faults.note(options.read("environment", read::optional_text));
        config.saltenv = environment.flatten().flatten();
        config.read_fields(options, &mut faults);
        if options.value("master").is_some() {
            config.master = faults.note(read::masters(options, "master")).unwrap_or_default();
        }
        config.ssl = faults.note(section::ssl(options, "ssl")).flatten();
        config.nodegroups = faults.note(read::nodegroups(options)).unwrap_or_default();
        let grains_file = location.main.with_file_name("grains");
        config.grains = faults.note(grains(options, &grains_file)).unwrap_or_default();

        let per_minion = faults.note(options.read("append_minionid_config_dirs", read::texts));
        let per_minion = per_minion.flatten().unwrap_or_default();
        let mut folder = |name: &str, default: &str| {
            let path =
                faults.note(paths::written(options, name))?.unwrap_or_else(|| default.into());
            Some(match per_minion.iter().any(|listed| listed == name) {
                true => root.resolve(Path::new(&path).join(config.id.as_str())),
                false => root.resolve(path),
            })
        };
        let pki_dir = folder("pki_dir", "/etc/salt/pki/minion");
        let cachedir = folder("cachedir", "/var/cache/salt/minion");
        faults.finish().map(|()| Self { pki_dir, cachedir, ..config })
    }
}

/// The grains in a file, which may be absent. Blocks.
pub(crate) fn read_grains(file: &Path) -> Result<Map, ConfigError> {
    let grains = if files::is_absent(file) { Map::new() } else { files::read_map(file)? };
    Ok(grains.into_iter().map(|(name, value)| (name, spelling::forget(value))).collect())
}

fn grains(options: &Options, file: &Path) -> Result<Map, ConfigError> {
    let mut grains = read_grains(file)?;
    let configured = options.read("grains", |value| value.as_map().cloned().ok_or("a map"))?;
    grains.extend(configured.unwrap_or_default());
    Ok(grains.into_iter().map(|(name, value)| (name, spelling::forget(value))).collect())
}
