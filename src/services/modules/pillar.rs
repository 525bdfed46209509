//! Deciding who compiles each pillar, and `master_tops`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use salt_proto::commands::{MasterTops, PillarRequest};
use salt_proto::{Excerpt, Map, MinionId, Value};
use salt_transport::lock::Mutex;
use tokio_util::sync::CancellationToken;

use super::files::is_environment;
use super::helpers::{Helpers, Task};
use super::metrics;
use crate::config::is_set;
use crate::services::{PillarError, PillarErrorKind as Kind, PillarFiles};
use crate::{Failure, Request};

/// More constructs than a real tree has. Further ones are not logged.
const MAX_LOGGED: usize = 1000;

/// Counts how many pillars were compiled in Rust, and how many by Salt's Python. Clones share the
/// counters.
#[derive(Clone, Debug, Default)]
pub struct PillarCounts {
    native: Arc<AtomicU64>,
    python: Arc<AtomicU64>,
}

impl PillarCounts {
    /// Those that [`PillarFiles`] has answered, with or without errors.
    pub fn native(&self) -> u64 {
        self.native.load(Ordering::Relaxed)
    }

    /// Those that went to Salt's Python.
    pub fn python(&self) -> u64 {
        self.python.load(Ordering::Relaxed)
    }

    fn add(&self, is_python: bool) {
        let (count, path) =
            if is_python { (&self.python, "python") } else { (&self.native, "native") };
        count.fetch_add(1, Ordering::Relaxed);
        metrics::pillar_compiled(path);
    }
}

pub(super) struct Pillar {
    pub(super) files: PillarFiles,
    /// `None` on a host without Salt.
    pub(super) helpers: Option<Arc<Helpers>>,
    /// The option for which every pillar goes to Salt.
    pub(super) always_for: Option<&'static str>,
    pub(super) on_demand: Vec<String>,
    pub(super) fetched: CancellationToken,
    pub(super) counts: PillarCounts,
    pub(super) logged: Mutex<HashSet<String>>,
}

impl Pillar {
    pub(super) async fn serve(
        self: Arc<Self>,
        request: Request<PillarRequest>,
    ) -> Result<Map, Failure> {
        let (minion, master) = (request.minion().clone(), request.master().clone());
        let mut request = request.into_body();
        request.ext = request.ext.take().filter(|ext| self.allows(&minion, ext));
        let request = Arc::new(request);
        // Even if Salt has to compile it, this applies the checks that Salt lacks.
        let native =
            self.files.compile_quietly(master.pool(), minion.clone(), Arc::clone(&request)).await;
        let Some(helpers) = self.helpers.as_ref().filter(|_| self.is_for_salt(&native.errors))
        else {
            self.counts.add(false);
            return Ok(native.logged(&minion).into_pillar());
        };
        self.counts.add(true);
        self.fetched.cancelled().await;
        let request = Arc::unwrap_or_clone(request);
        Ok(ask_salt(helpers, &minion, request, &native.errors).await.unwrap_or_else(|error| {
            tracing::warn!(%minion, "pillar error: {error}");
            Map::new().with(
                PillarRequest::ERRORS,
                vec![format!("Salt could not compile this pillar: {error}")],
            )
        }))
    }

    /// As in Salt, an external pillar that may not be asked for is left out.
    fn allows(&self, minion: &MinionId, ext: &Value) -> bool {
        let is_listed = |name: &Value| self.on_demand.iter().any(|it| name.as_str() == Some(it));
        let is_allowed =
            ext.as_map().is_some_and(|ext| ext.iter().all(|(name, _)| is_listed(name)));
        if is_set(ext) && !is_allowed {
            tracing::warn!(%minion, "left out an external pillar: `on_demand_ext_pillar` does not allow it");
        }
        is_set(ext) && is_allowed
    }

    fn is_for_salt(&self, errors: &[PillarError]) -> bool {
        let reasons = reasons_for_salt(self.always_for, errors);
        let is_for_salt = !reasons.is_empty();
        reasons.into_iter().for_each(|reason| self.log_once(reason));
        is_for_salt
    }

    fn log_once(&self, cause: String) {
        let mut logged = self.logged.lock();
        if logged.len() < MAX_LOGGED && !logged.contains(&cause) {
            tracing::info!("pillar goes to Salt's Python: {cause}");
            logged.insert(cause);
        }
    }
}

/// Why a pillar with these errors goes to Salt. Empty if it does not.
pub(super) fn reasons_for_salt(always_for: Option<&str>, errors: &[PillarError]) -> Vec<String> {
    // Salt would follow the grain, the link or the loop that the engine has refused.
    if errors.iter().any(|error| !matches!(error.kind(), Kind::Unsupported | Kind::Invalid)) {
        return Vec::new();
    }
    match always_for {
        Some(option) => vec![format!("The option `{option}` is set")],
        None => errors
            .iter()
            .filter(|it| it.kind() == Kind::Unsupported)
            .map(ToString::to_string)
            .collect(),
    }
}

/// `errors` are those of [`PillarFiles`] for the same request.
pub(super) async fn ask_salt(
    helpers: &Helpers,
    minion: &MinionId,
    request: PillarRequest,
    errors: &[PillarError],
) -> Result<Map, Failure> {
    // With an odd value, a minion can stop the engine before it has checked the file's grains.
    let strict = errors.iter().any(|it| it.kind() == Kind::Unsupported && !it.is_named);
    let mut environments = [&request.saltenv, &request.pillarenv].into_iter().flatten();
    if let Some(name) = environments.find(|name| !name.is_empty() && !is_environment(name)) {
        return Err(format!("{} cannot be the name of an environment", Excerpt::of(name)).into());
    }
    let task = Task::new("compile_pillar", "pillar").caused_by(Some(minion)).with("strict", strict);
    let pillar =
        helpers.call(task.with("minion", minion).with("request", Value::encode(&request)?));
    Ok(pillar.await?.into_map().ok_or("it is not a dictionary")?)
}

/// Salt's master believes the id in the options, and so tells any minion the states of any other.
pub(super) async fn master_tops(
    helpers: Arc<Helpers>,
    request: Request<MasterTops>,
) -> Result<BTreeMap<String, Vec<String>>, Failure> {
    let minion = request.minion().clone();
    let mut opts = request.into_body().opts;
    let grains = opts.remove("grains").and_then(Value::into_map).unwrap_or_default();
    let opts = opts.with("id", &minion).with("grains", grains.with("id", &minion));
    let task = Task::new("master_tops", "master_tops").caused_by(Some(&minion));
    Ok(helpers.call(task.with("opts", opts)).await?.decode()?)
}
