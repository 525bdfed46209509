//! The service that puts Salt's plug-ins behind the standard services.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::auth::Accounts;
use super::background::{Background, Fetched, Plan};
use super::files::BackEnd;
use super::helpers::Task;
use super::jobs::Returner;
use super::launcher::Python;
use super::pillar::PillarCounts;
use super::pillar::{self, Pillar};
use super::pools::Pools;
use super::runners::SaltRunners;
use super::settings::{self, Settings};
use crate::config::{ConfigError, MasterConfig};
use crate::master::{JobStore, MasterBuilder, Ports, Service, Setup};
use crate::services::standard::both;
use crate::services::{Runners, SaltRelease, StandardServices, release};
use crate::{Failure, Master, Pool};

/// A service that adds the Python plug-ins of the installed Salt to the
/// [standard services](StandardServices).
///
/// The plug-ins are external pillar, every renderer, gitfs, `master_tops`, reactors, engines, the
/// schedule, returners, runners, wheel functions and the back ends of `external_auth`.
///
/// The plug-ins run in helper processes, which start only when something needs them. Keys,
/// cryptography and access rules stay in the master. It needs the feature `python`, and Unix.
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig};
/// # use saltstack_sdk::services::{MemoryFiles, SaltModules};
/// # async fn run() -> anyhow::Result<()> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let mut modules = SaltModules::from_config(&config)?;
/// modules.standard.files = modules.standard.files.source(MemoryFiles::new());
/// let master = Master::builder(config).service(modules).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use]
pub struct SaltModules {
    /// Started together with this service. Authenticators and runners that you give them come before
    /// Salt's. Salt's own code sees only the configuration.
    pub standard: StandardServices,
    pub(super) settings: Settings,
    python: Option<PathBuf>,
    release: SaltRelease,
    counts: PillarCounts,
}

impl SaltModules {
    /// Makes the standard services, and looks for Salt's Python unless `salt_python` names it. Blocks.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let mut config = config.clone();
        let settings = Settings::take_from(&mut config);
        let (settings, standard) = both(settings, StandardServices::from_config(&config))?;
        let (python, release) = (release::python(&config)?, SaltRelease::of(&config)?);
        Ok(Self { standard, settings, python, release, counts: PillarCounts::default() })
    }

    /// Tells how many pillars have gone to Python, and how many have not.
    pub fn pillar_counts(&self) -> PillarCounts {
        self.counts.clone()
    }

    /// The options that cannot be honoured without Salt's Python. If there are any and Salt cannot be
    /// run, the master does not start. Pillar files may need it too.
    pub fn needed_by(&self) -> Vec<&'static str> {
        let StandardServices { tools, peers, .. } = &self.standard;
        let mut options = self.settings.needs.clone();
        options.extend(tools.external.unserved().next().map(|_| "external_auth"));
        options
            .extend((self.settings.has_peer_runners && !peers.has_runners()).then_some("peer_run"));
        options
    }

    /// Says what needs Python.
    fn cannot_start(&self, cause: impl std::fmt::Display) -> Failure {
        let options = self.needed_by().join("`, `");
        format!("the configuration needs Salt's Python for `{options}`, but {cause}").into()
    }

    /// `None` if there is no Salt to run, and nothing in the options needs it.
    pub(super) fn pools(
        &self,
        config: &MasterConfig,
        ports: &[Ports],
        pool: &Pool,
    ) -> Result<Option<Pools>, Failure> {
        let lack = match (&self.python, config.options.main_file()) {
            (Some(program), Some(main_file)) => {
                let options =
                    settings::options_for_salt(config, ports, main_file, &self.settings.back_ends);
                let python = Python::new(program.clone(), options, self.release, pool.clone());
                return Ok(Some(Pools::new(python, &self.settings)));
            }
            (None, _) => "no Salt was found; install it, or set `salt_python` to its Python",
            (_, None) => "Salt's modules read the master's files; use `MasterConfig::load`",
        };
        if self.needed_by().is_empty() { Ok(None) } else { Err(self.cannot_start(lack)) }
    }

    /// Has Salt check the options, if they need it.
    async fn background(&self, pools: &mut Pools, master: Master) -> Result<Background, Failure> {
        let (chores, keeps_tokens) = (pools.for_chores(), self.settings.keeps_tokens);
        let mut plan = Plan::default();
        if !self.needed_by().is_empty() {
            let checked =
                chores.call(Task::new("check", "start").with("keeps_tokens", keeps_tokens));
            let failed = |error| self.cannot_start(format_args!("that failed at {error}"));
            plan = checked.await.map_err(failed)?.decode()?;
        }
        let python = Arc::clone(&pools.python);
        let (timeout, fetched) = (self.settings.module_timeout, Fetched::default());
        Ok(Background { master, python, chores, plan, keeps_tokens, timeout, fetched })
    }

    /// Puts Salt's plug-ins behind the extension points of the standard services.
    fn extend(mut self, pools: &mut Pools, fetched: &CancellationToken) -> Self {
        let (settings, helpers) = (&self.settings, pools.for_requests("files"));
        let back_ends = settings.back_ends.iter().map(|name| {
            let (name, helpers, fetched) = (name.clone(), Arc::clone(&helpers), fetched.clone());
            (name != "roots").then_some(BackEnd { name, helpers, fetched })
        });
        self.standard.files = self.standard.files.back_ends(back_ends.collect());

        let (mut external, logins) =
            (self.standard.tools.external.clone(), pools.for_requests("logins"));
        for eauth in self.standard.tools.external.unserved() {
            external = external.authenticator(eauth, Accounts(Arc::clone(&logins)));
        }
        if settings.keeps_tokens {
            external = external.token_store(Accounts(pools.for_tokens()));
        }
        let has_returner = settings.master_job_cache.is_some() || settings.ext_job_cache.is_some();
        let mut runners = |name, built_in| SaltRunners {
            helpers: pools.for_runners(name),
            built_in,
            has_returner,
        };
        let for_users = runners("runners", Runners::built_in(self.release));
        self.standard.tools = self.standard.tools.external_auth(external).runners(for_users);
        self.standard.peers = self.standard.peers.runners(runners("peers", Runners::new()));
        self
    }

    /// Starts the standard services, and replaces the routes in which Salt has a part.
    async fn serve(
        self,
        setup: &mut Setup,
        mut pools: Option<&mut Pools>,
        fetched: CancellationToken,
    ) -> Result<(), Failure> {
        let Self { standard, settings, counts, .. } = self;
        let pillar = Arc::new(Pillar {
            files: standard.pillar.clone(),
            helpers: pools.as_mut().map(|pools| pools.for_requests("pillar")),
            always_for: settings.all_pillar,
            on_demand: settings.on_demand,
            fetched,
            counts,
            logged: Default::default(),
        });
        standard.start_with(setup, settings.master_job_cache.is_none()).await?;
        setup.route(move |request| pillar.serve(request));

        let Some(pools) = pools else { return Ok(()) };
        if settings.has_tops {
            let helpers = pools.for_requests("tops");
            setup.route(move |request| pillar::master_tops(helpers, request));
        }
        let (jobs, returns) = (pools.for_requests("jobs"), pools.for_requests("returns"));
        let returner =
            |name| Returner { name, jobs: Arc::clone(&jobs), returns: Arc::clone(&returns) };
        if let Some(store) = settings.master_job_cache.map(returner) {
            setup.job_store(store);
        }
        // Minions send it their returns themselves. As in Salt, its failure stops no job.
        if let Some(store) = settings.ext_job_cache.map(returner) {
            setup.store_jobs(async move |published| {
                if let Err(error) = store.store_job(published.to_stored()).await {
                    tracing::warn!(%error, "`ext_job_cache` has not stored a job");
                }
                Ok(())
            });
        }
        Ok(())
    }
}

impl Service for SaltModules {
    async fn start(mut self, setup: &mut Setup) -> Result<(), Failure> {
        setup.implement(crate::config::run_by_python());
        let master = setup.master();
        let Some(mut pools) = self.pools(master.config(), master.ports(), master.pool())? else {
            return self.serve(setup, None, CancellationToken::new()).await;
        };
        let background = self.background(&mut pools, setup.master().clone()).await?;
        let fetched = background.fetched.clone();
        let may_close = CancellationToken::new();
        self.standard.tools.may_close = Some(may_close.clone());
        self.extend(&mut pools, &fetched.files)
            .serve(setup, Some(&mut pools), fetched.pillar)
            .await?;

        let background = background.start().await?;
        setup.spawn(async move {
            tokio::select! {
                () = background => {}
                () = pools.trim() => {}
            }
            may_close.cancel();
            pools.finish().await;
        });
        Ok(())
    }
}

impl MasterBuilder {
    /// Adds [`SaltModules`], and with it the standard services, made from the builder's configuration.
    /// Their faults are reported by [`start`](Self::start). Blocks.
    pub fn salt_modules(self) -> Self {
        let modules = SaltModules::from_config(self.config());
        self.try_service(modules)
    }
}
