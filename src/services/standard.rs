//! Every service that a stock master has, from one configuration.

#[cfg(unix)]
use super::SaltTools;
use super::{DataCache, FileServer, JobCache, Mine, Peers, PillarFiles, Syndics};
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::master::{MasterBuilder, Service, Setup};

/// The services of a stock master in one value: files, pillar, the mine, the job cache and more.
///
/// [`MasterBuilder::standard_services`] adds them as configured. Build this type yourself to change
/// one of them first:
///
/// ```no_run
/// # use saltstack_sdk::{Master, config::MasterConfig};
/// # use saltstack_sdk::services::{MemoryFiles, StandardServices};
/// # async fn run() -> anyhow::Result<()> {
/// let config = MasterConfig::load("/etc/salt")?;
/// let mut services = StandardServices::from_config(&config)?;
/// services.files = services.files.source(MemoryFiles::new());
/// let master = Master::builder(config).service(services).start().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[non_exhaustive]
pub struct StandardServices {
    /// Serves `file_roots`.
    pub files: FileServer,
    /// Compiles `pillar_roots`.
    pub pillar: PillarFiles,
    /// Keeps grains and pillar across restarts.
    pub data_cache: DataCache,
    /// Keeps the mine.
    pub mine: Mine,
    /// Serves `peer` and `peer_run`.
    pub peers: Peers,
    /// Lets syndics report.
    pub syndics: Syndics,
    /// Keeps jobs and returns.
    pub job_cache: JobCache,
    /// Serves Salt's commands and event sockets.
    #[cfg(unix)]
    pub tools: SaltTools,
}

impl StandardServices {
    /// Makes each from the configuration. The error lists the faults of all of them. Blocks.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        let files = FileServer::from_config(config);
        let pillar = PillarFiles::from_config(config);
        let caches = both(DataCache::from_config(config), Mine::from_config(config));
        let minions = both(Peers::from_config(config), Syndics::from_config(config));
        let rest =
            both(both(both(files, pillar), caches), both(minions, JobCache::from_config(config)));
        #[cfg(unix)]
        let (rest, tools) = both(rest, SaltTools::from_config(config))?;
        #[cfg(not(unix))]
        let rest = rest?;
        let (((files, pillar), (data_cache, mine)), ((peers, syndics), job_cache)) = rest;
        Ok(Self {
            files,
            pillar,
            data_cache,
            mine,
            peers,
            syndics,
            job_cache,
            #[cfg(unix)]
            tools,
        })
    }
}

/// Both values, or the faults of both.
pub(super) fn both<A, B>(
    a: Result<A, ConfigError>,
    b: Result<B, ConfigError>,
) -> Result<(A, B), ConfigError> {
    match (a, b) {
        (Ok(a), Ok(b)) => Ok((a, b)),
        (Err(first), Err(second)) => Err(first.and(second)),
        (Err(only), _) | (_, Err(only)) => Err(only),
    }
}

impl StandardServices {
    pub(super) async fn start_with(
        self,
        setup: &mut Setup,
        has_job_cache: bool,
    ) -> Result<(), Failure> {
        self.files.start(setup).await?;
        self.pillar.start(setup).await?;
        self.data_cache.start(setup).await?;
        self.mine.start(setup).await?;
        self.peers.start(setup).await?;
        self.syndics.start(setup).await?;
        if has_job_cache {
            self.job_cache.start(setup).await?;
        }
        #[cfg(unix)]
        self.tools.start(setup).await?;
        Ok(())
    }
}

impl Service for StandardServices {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        self.start_with(setup, true).await
    }
}

impl MasterBuilder {
    /// Adds the [`StandardServices`], made from the builder's configuration. Their faults are
    /// reported by [`start`](Self::start). Blocks.
    pub fn standard_services(self) -> Self {
        let services = StandardServices::from_config(self.config());
        self.try_service(services)
    }
}
