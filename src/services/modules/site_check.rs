//! Finding out whether a master with `SaltModules` can take over a site.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use salt_proto::commands::PillarRequest;
use salt_proto::{MinionId, Value};

use super::SaltModules;
use super::helpers::Helpers;
use super::pillar::{ask_salt, reasons_for_salt};
use super::pools::Pools;
use crate::config::{ConfigError, MasterConfig, Part, one_or_more, run_by_python};
use crate::keys::MasterPki;
use crate::services::MinionCache;
use crate::{Failure, Pool};

/// Checks whether a master with [`SaltModules`] could run on a configuration folder, without
/// starting one.
///
/// It opens no port and writes no file, so a stock master can be running. The options that the
/// master would ignore are logged as warnings.
///
/// ```no_run
/// # use saltstack_sdk::services::SiteCheck;
/// # async fn run() -> Result<(), saltstack_sdk::Failure> {
/// let check = SiteCheck::load("/etc/salt")?;
/// println!("{:?}", check.obstacles().await);
/// for minion in check.minions() {
///     println!("{minion}: {:?}", check.pillar(&minion).await);
/// }
/// # Ok(()) }
/// ```
pub struct SiteCheck {
    config: MasterConfig,
    modules: SaltModules,
    cache: Option<MinionCache>,
    pool: Pool,
    /// `Ok(None)` if there is no Salt, and no option needs it.
    salt: Result<Option<(Pools, Arc<Helpers>)>, String>,
    runs_python: bool,
}

/// How a master would compile one minion's pillar.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PillarVerdict {
    /// It compiles without Python.
    Native,
    /// It goes to Salt's Python, for these reasons.
    Python(Vec<String>),
    /// It has these errors.
    Failed(Vec<String>),
}

impl SiteCheck {
    /// Reads the master's files in `dir`. It fails for the faults that keep its services from being
    /// made. Blocks.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let mut config = MasterConfig::load(dir).map_err(ConfigError::with_modules)?;
        let modules = SaltModules::from_config(&config);
        config.options.implement(run_by_python());
        let later = |error| config.options.with_later_refusals(error, Part::Master).with_modules();
        let (modules, pool) = (modules.map_err(later)?, Pool::new());
        let with_helpers = |mut pools: Pools| {
            let helpers = pools.for_requests("pillar");
            (pools, helpers)
        };
        let salt = modules.pools(&config, &[], &pool).map(|pools| pools.map(with_helpers));
        let (cache, salt) = (MinionCache::of(&config)?, salt.map_err(|error| error.to_string()));
        Ok(Self { config, modules, cache, pool, salt, runs_python: false })
    }

    /// Has [`pillar`](Self::pillar) also compile what goes to Python. That runs the site's own code,
    /// which may change things just as when a minion refreshes its pillar.
    #[must_use]
    pub fn run_python(self) -> Self {
        Self { runs_python: true, ..self }
    }

    /// The configuration. Declare the options that the application
    /// [implements](crate::config::Options::implement) here.
    pub fn config_mut(&mut self) -> &mut MasterConfig {
        &mut self.config
    }

    /// See [`SaltModules::needed_by`].
    pub fn needed_by(&self) -> Vec<&'static str> {
        self.modules.needed_by()
    }

    /// What would keep the master from starting: refused options, an unusable key, or a Salt that
    /// is needed and cannot be run. Dropping the future changes nothing.
    pub async fn obstacles(&self) -> Vec<String> {
        let parts = [Part::Master, Part::MasterKeys, Part::Modules].into_iter();
        let refused =
            parts.filter_map(|part| self.config.options.check(part).err()).reduce(ConfigError::and);
        let mut obstacles: Vec<_> =
            refused.map(|it| it.with_modules().faults().collect()).unwrap_or_default();
        let key = MasterPki::new(&self.config).read().await;
        obstacles.extend(key.err().map(|error| Failure::from(error).to_string()));
        match &self.salt {
            Ok(Some((pools, _))) if !self.needed_by().is_empty() => {
                obstacles.extend(
                    pools.python.helper("check").await.err().map(|error| error.to_string()),
                );
            }
            Ok(_) => {}
            Err(error) => obstacles.push(error.clone()),
        }
        obstacles
    }

    /// What would keep minions from listing `file_roots`, and so from running states, such as a
    /// link that leads out of its root. Blocks.
    pub fn file_faults(&self) -> Vec<String> {
        if !self.modules.settings.back_ends.iter().any(|name| name == "roots") {
            return Vec::new();
        }
        let faults = self.modules.standard.files.listing_faults().into_iter();
        faults.map(|(saltenv, error)| format!("environment {saltenv:?}: {error}")).collect()
    }

    /// The minions whose grains are cached, but for those whose keys are not accepted. Blocks.
    pub fn minions(&self) -> Vec<MinionId> {
        let layouts = self.cache.iter().flat_map(|cache| [cache.clone(), cache.other()]);
        let mut minions: BTreeSet<_> =
            layouts.flat_map(|layout| layout.minions("grains")).collect();
        let accepted = self.config.pki_dir.as_ref().map(|pki_dir| pki_dir.join("minions"));
        if let Some(folder) =
            accepted.filter(|it| self.config.nats_cluster.is_none() && it.read_dir().is_ok())
        {
            minions.retain(|minion| folder.join(minion.as_str()).exists());
        }
        minions.into_iter().collect()
    }

    /// Compiles a minion's pillar with its cached grains. `None` if there are none.
    ///
    /// If the future is dropped, work that has begun runs to its end.
    pub async fn pillar(&self, minion: &MinionId) -> Option<PillarVerdict> {
        let failed =
            |error: &dyn fmt::Display| Some(PillarVerdict::Failed(vec![error.to_string()]));
        let (cache, id, mut request) =
            (self.cache.clone()?, minion.clone(), PillarRequest::default());
        request.grains = match self.pool.io(move || cache.grains(&id)).await {
            Ok(grains) => grains?,
            Err(error) => return failed(&error),
        };
        let files = &self.modules.standard.pillar;
        let errors =
            files.compile_quietly(&self.pool, minion.clone(), request.clone().into()).await.errors;
        let reasons = reasons_for_salt(self.modules.settings.all_pillar, &errors);
        let helpers = self.salt.iter().flatten().next().filter(|_| !reasons.is_empty());
        Some(match helpers {
            None if errors.is_empty() && reasons.is_empty() => PillarVerdict::Native,
            None if errors.is_empty() => return failed(&"it needs Salt, which was not found"),
            None => PillarVerdict::Failed(errors.iter().map(ToString::to_string).collect()),
            Some(_) if !self.runs_python => PillarVerdict::Python(reasons),
            Some((_, helpers)) => match ask_salt(helpers, minion, request, &errors).await {
                Ok(mut pillar) => match pillar.remove(PillarRequest::ERRORS) {
                    Some(errors) => {
                        let text = |error: &Value| error.to_python_text().into_owned();
                        PillarVerdict::Failed(one_or_more(&errors).iter().map(text).collect())
                    }
                    None => PillarVerdict::Python(reasons),
                },
                Err(error) => return failed(&error),
            },
        })
    }
}

impl fmt::Debug for SiteCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SiteCheck").field("config", &self.config).finish_non_exhaustive()
    }
}
