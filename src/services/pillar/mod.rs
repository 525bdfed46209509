//! Pillar from `pillar_roots`.

mod cache;
mod compile;
mod error;
mod include;
mod inputs;
#[cfg(feature = "jinja")]
mod jinja;
mod json;
mod merge;
mod options;
mod page;
mod render;
mod renderer;
mod results;
mod syntax;
mod top;
mod tree;

use std::sync::Arc;

use salt_proto::commands::PillarRequest;
use salt_proto::target::Nodegroups;
use salt_proto::{Map, MinionId};

use super::roots::{Filter, Roots};
use crate::Failure;
use crate::config::{ConfigError, MasterConfig};
use crate::master::{Request, Service, Setup};
use crate::runtime::pool::Pool;
use compile::{Caches, Compiled};
pub use error::{PillarError, PillarErrorKind};
pub use merge::MergeStrategy;
use options::Settings;

/// Compiles pillar from `top.sls` and the SLS files that it names.
///
/// What cannot be compiled is listed under the pillar's `_errors`, so that a stock minion runs no
/// state on it. Templates need the feature `jinja`.
///
/// Add it to a master as a service, or call it from a pillar source of your own:
///
/// ```no_run
/// # use saltstack_sdk::services::{PillarFiles, Roots};
/// # use saltstack_sdk::{Map, Master, Request, commands::PillarRequest, config::MasterConfig};
/// let files = PillarFiles::new(Roots::base("/srv/pillar"));
/// let master = Master::builder(MasterConfig::new()).pillar(async move |r: Request<PillarRequest>| {
///     let pillar = files.compile(r.minion(), &r).await;
///     Ok(files.merge(pillar, Map::new().with("site", "prague")))
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PillarFiles {
    settings: Arc<Settings>,
    caches: Arc<Caches>,
    /// Replaced by the master's pool when this starts as a service.
    pool: Pool,
}

impl PillarFiles {
    /// Compiles from these folders, with Salt's defaults.
    pub fn new(roots: Roots) -> Self {
        Self::with(Settings::new(roots))
    }

    /// Compiles from `pillar_roots` as Salt's options say. Blocks, to expand wildcards in them.
    pub fn from_config(config: &MasterConfig) -> Result<Self, ConfigError> {
        Ok(Self::with(Settings::from_config(config)?))
    }

    fn with(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), caches: Arc::default(), pool: Pool::new() }
    }

    fn settings_mut(&mut self) -> &mut Settings {
        // What has been kept follows from the old settings, which clones may still have.
        self.caches = Arc::default();
        Arc::make_mut(&mut self.settings)
    }

    /// Sets the nodegroups that top files can name. A service without any takes its master's.
    pub fn nodegroups(mut self, nodegroups: Nodegroups) -> Self {
        self.settings_mut().nodegroups = nodegroups;
        self
    }

    /// Sets how later files are merged over earlier ones.
    pub fn merge_strategy(mut self, strategy: MergeStrategy) -> Self {
        self.settings_mut().strategy = strategy;
        self
    }

    /// Has a later list add its new items to an earlier one, rather than replace it.
    pub fn merge_lists(mut self, merge_lists: bool) -> Self {
        self.settings_mut().merge_lists = merge_lists;
        self
    }

    /// Compiles a minion's pillar from the files as they are now. `grains.id` is always `minion`.
    ///
    /// If the future is dropped, work that has begun runs to its end, off the runtime.
    pub async fn compile(&self, minion: &MinionId, request: &PillarRequest) -> Map {
        self.compile_owned(minion.clone(), request.clone()).await.into_pillar()
    }

    /// As [`compile`](Self::compile), but gives the errors instead of a pillar that lists them.
    ///
    /// Their [kinds](PillarErrorKind) tell a file that is wrong from one that only Salt can compile.
    pub async fn try_compile(
        &self,
        minion: &MinionId,
        request: &PillarRequest,
    ) -> Result<Map, Vec<PillarError>> {
        let Compiled { data, errors } = self.compile_owned(minion.clone(), request.clone()).await;
        if errors.is_empty() { Ok(data) } else { Err(errors) }
    }

    /// Merges `over` into `base`, as a later file would be.
    pub fn merge(&self, mut base: Map, over: Map) -> Map {
        self.settings.merge(&mut base, over);
        base
    }

    async fn compile_owned(&self, minion: MinionId, request: PillarRequest) -> Compiled {
        self.compile_quietly(&self.pool, minion.clone(), request.into()).await.logged(&minion)
    }

    /// Logs none of the errors.
    pub(super) async fn compile_quietly(
        &self,
        pool: &Pool,
        minion: MinionId,
        request: Arc<PillarRequest>,
    ) -> Compiled {
        let (settings, caches) = (Arc::clone(&self.settings), Arc::clone(&self.caches));
        pool.compute(move || compile::pillar(&settings, &caches, &minion, &request)).await
    }
}

impl Service for PillarFiles {
    async fn start(mut self, setup: &mut Setup) -> Result<(), Failure> {
        if self.settings.nodegroups == Nodegroups::default() {
            self = self.nodegroups(setup.master().config().nodegroups.clone());
        }
        if self.settings.options.is_none() {
            self.settings_mut().options = Some(setup.master().config().options.clone());
        }
        self.pool = setup.master().pool().clone();
        let roots = self.settings.roots.clone();
        self.pool.io(move || roots.check(Filter::EVERYTHING)).await?;
        setup.route(async move |r: Request<PillarRequest>| {
            Ok(self.compile_owned(r.minion().clone(), r.into_body()).await.into_pillar())
        });
        Ok(())
    }
}
