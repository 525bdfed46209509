use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use salt_proto::{Arguments, Jid, MinionId, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::access::RunnerKind;
use crate::runtime::hook::{self, Hook, hook};
use crate::{Failure, Master};

/// Runner and wheel functions that are looked up as they are called, such as those of another
/// process. For functions that are known in advance, use [`Runners`].
///
/// The caller has been authenticated and authorised by then.
pub trait RunnerSource: Send + Sync + 'static {
    /// The result of the function that the context names, or `None` if there is no such function.
    fn call(
        &self,
        context: RunnerContext,
        arguments: Arguments,
    ) -> impl Future<Output = Result<Option<Value>, Failure>> + Send;
}

/// What a runner or wheel function knows of its call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunnerContext {
    /// Which kind of function was called.
    pub kind: RunnerKind,
    /// Its name, such as `jobs.lookup_jid`.
    pub function: String,
    /// The id of this call.
    pub jid: Jid,
    /// Who called. For a minion it is `peer:` and its id.
    pub user: String,
    /// The minion, if one called under `peer_run`.
    pub minion: Option<MinionId>,
    /// The master. This handle and its clones do not keep it running.
    pub master: Master,
    has_failed: Arc<AtomicBool>,
}

impl RunnerContext {
    /// A user's call, with a new jid. With it you can call a function yourself, as in a test.
    pub fn new(master: &Master, kind: RunnerKind, function: &str, user: &str) -> Self {
        let (function, user, master) = (function.into(), user.into(), master.clone());
        Self {
            kind,
            function,
            jid: master.new_jid(),
            user,
            minion: None,
            master,
            has_failed: Arc::default(),
        }
    }

    /// Has the call count as failed although it gives a result, as an orchestration with a failed
    /// state does.
    pub fn report_failure(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    /// Whether [`report_failure`](Self::report_failure) was called, on this or on a clone.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }
}

type Function<T> = Arc<Hook<(RunnerContext, Arguments), T>>;

/// Typed runner and wheel functions, for [`SaltTools`](crate::services::SaltTools) and
/// [`Peers`](crate::services::Peers).
///
/// A function runs with the master's own rights. Whoever may call it may do all that it does.
///
/// ```
/// use saltstack_sdk::services::{RunnerContext, Runners};
/// use saltstack_sdk::Target;
///
/// let runners = Runners::new().runner("fleet.count", async |call: RunnerContext, glob: String| {
///     Ok(call.master.select(&Target::glob(glob)).await?.matched.len())
/// });
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Runners {
    named: BTreeMap<(RunnerKind, String), Function<Value>>,
    sources: Vec<Function<Option<Value>>>,
}

impl Runners {
    /// No functions yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Offers a runner, in place of any of that name.
    ///
    /// [`Arguments`] says how the caller's arguments become `A`. An error or a panic is reported to
    /// the caller. The closure and its captures are cloned for each call.
    pub fn runner<A, R, F, Fut>(self, name: &str, function: F) -> Self
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize,
        F: FnOnce(RunnerContext, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.with(RunnerKind::Runner, name, function)
    }

    /// Offers a wheel function, as [`runner`](Self::runner) offers a runner.
    pub fn wheel<A, R, F, Fut>(self, name: &str, function: F) -> Self
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize,
        F: FnOnce(RunnerContext, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.with(RunnerKind::Wheel, name, function)
    }

    /// Asks this source for the functions that are not offered by name, nor by an earlier source.
    pub fn source(mut self, source: impl RunnerSource) -> Self {
        let source = Arc::new(source);
        let call = hook(async move |(context, arguments)| source.call(context, arguments).await);
        self.sources.push(Arc::new(call));
        self
    }

    fn with<A, R, F, Fut>(mut self, kind: RunnerKind, name: &str, function: F) -> Self
    where
        A: DeserializeOwned + Send + 'static,
        R: Serialize,
        F: FnOnce(RunnerContext, A) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let call = hook(async move |(context, arguments): (_, Arguments)| {
            let arguments =
                arguments.decode().map_err(|error| format!("invalid arguments: {error}"))?;
            Ok(Value::encode(&function(context, arguments).await?)?)
        });
        self.named.insert((kind, name.to_owned()), Arc::new(call));
        self
    }
}

#[cfg(all(unix, feature = "python"))]
impl Runners {
    pub(in crate::services) fn is_empty(&self) -> bool {
        self.named.is_empty() && self.sources.is_empty()
    }
}

impl RunnerSource for Runners {
    async fn call(
        &self,
        context: RunnerContext,
        arguments: Arguments,
    ) -> Result<Option<Value>, Failure> {
        if let Some(function) = self.named.get(&(context.kind, context.function.clone())) {
            return hook::call(function, (context, arguments)).await.map(Some);
        }
        for source in &self.sources {
            if let Some(result) = hook::call(source, (context.clone(), arguments.clone())).await? {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }
}

impl fmt::Debug for Runners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runners").field("named", &self.named.keys()).finish_non_exhaustive()
    }
}
