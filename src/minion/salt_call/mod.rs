//! Salt on demand: the host's own `salt-call` runs what the minion has no function for.
//!
//! `salt-call` is given the modules in `python/`. An executor reads the job from a file,
//! so that no argument is parsed again or shows in the list of processes, and reports back on a
//! socket. A grains module adds the application's grains to Salt's, and an outputter lists Salt's.

pub(super) mod bus;
mod call;
mod installation;
mod reports;

use std::path::PathBuf;
use std::sync::Arc;

use salt_proto::Value;

use self::installation::Installation;
use super::jobs::Offer;
use super::profile::Extras;
use super::storage;
use crate::config::{ConfigError, MinionConfig};
use crate::runtime::hook::hook;
use crate::runtime::programs;
use crate::runtime::tasks::blocking;

const OPTION: &str = "salt_call";

/// An installed Salt, for [`MinionBuilder::salt_on_demand`](super::MinionBuilder::salt_on_demand).
///
/// `salt-call` reads the minion's own configuration folder, and signs in with its key. Settings
/// that were changed in code do not reach it, except for the id, the master and the grains.
///
/// ```no_run
/// # use saltstack_sdk::{Failure, Minion, config::MinionConfig, minion::SaltCall};
/// # async fn run() -> Result<(), Failure> {
/// let config = MinionConfig::load("/etc/salt")?;
/// let salt = SaltCall::from_config(&config)?.ok_or("Salt is not installed")?;
/// let minion = Minion::builder(config).standard_functions().salt_on_demand(salt).start().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct SaltCall {
    program: PathBuf,
}

impl SaltCall {
    /// Uses this `salt-call`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into() }
    }

    /// The program that the option `salt_call` names, or else the `salt-call` on `PATH` or in Salt's
    /// usual folders. `None` if there is none, or if the option is false. Blocks.
    pub fn from_config(config: &MinionConfig) -> Result<Option<Self>, ConfigError> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        match config.options.get::<Value>(OPTION)? {
            None | Some(Value::Bool(true)) => {
                Ok(programs::find_on("salt-call", &path, &programs::SALT_FOLDERS).map(Self::new))
            }
            Some(Value::Bool(false)) => Ok(None),
            Some(Value::String(program)) if std::path::Path::new(&program).is_file() => {
                Ok(Some(Self::new(program)))
            }
            Some(_) => {
                Err(config.options.invalid(OPTION, "the path of an existing `salt-call`, or false"))
            }
        }
    }

    /// The program.
    pub fn program(&self) -> &std::path::Path {
        &self.program
    }

    /// Writes the Python modules, and makes Salt a source of functions and of grains.
    pub(super) async fn install(
        self,
        config: &MinionConfig,
        extras: &mut Extras,
        offer: &mut Offer,
    ) -> Result<Arc<Installation>, ConfigError> {
        let options = &config.options;
        let has_usual_key =
            config.pki_dir.is_some() && extras.key.is_none() && extras.key_dir.is_none();
        let Some((config_dir, own)) =
            config.folder().zip(storage::folder(config)).filter(|_| has_usual_key)
        else {
            let reason = "Salt on demand needs a configuration that was loaded from files, with the key in its `pki_dir`";
            return Err(options.unsupported(OPTION, reason));
        };
        let salt = Arc::new(Installation {
            program: self.program,
            config_dir: config_dir.into(),
            folder: own.join("salt-call"),
            id: config.id.clone(),
            sockets: bus::socket_paths(config)?,
            module_dirs: options.texts("module_dirs")?,
            pool: extras.pool.get_or_insert_default().clone(),
            sharing: Default::default(),
        });
        let prepared = Arc::clone(&salt);
        let prepared = blocking(move || prepared.prepare()).await;
        prepared.map_err(|error| {
            options.invalid("cachedir", format!("a folder that can be written: {error}"))
        })?;
        if extras.grains.given.is_none() {
            let salt = Arc::clone(&salt);
            extras.grains.salt = Some(hook(async move |_| salt.grains().await));
        }
        let called = Arc::clone(&salt);
        offer.salt = Some(hook(async move |(job, arguments)| {
            call::run(&called, &job, arguments).await?.into_result(&job)
        }));
        Ok(salt)
    }
}
