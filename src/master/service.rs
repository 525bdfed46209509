use std::fmt;
use std::sync::Arc;

use salt_proto::commands::PillarRequest;
use salt_proto::{Command, Map, MinionId, Value};
use serde::Serialize;

use super::{
    ClearRequest, JobHistory, JobStore, Master, Next, Published, Raw, Replica, Request, Returned,
};
use crate::Failure;
use crate::config::Options;
use crate::master::hooks::Hooks;
use crate::master::requests::{Route, Router};
use crate::runtime::failure::BoxFuture;
use crate::runtime::hook::hook;

/// A part of a master: a group of request handlers, hooks and background tasks. Add one with
/// [`MasterBuilder::service`](super::MasterBuilder::service).
///
/// ```
/// use saltstack_sdk::Failure;
/// use saltstack_sdk::master::{Service, Setup};
///
/// struct Audit;
///
/// impl Service for Audit {
///     async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
///         setup.before_publish(async |published| match published.job.user() {
///             Some(_) => Ok(()),
///             None => Err("every job must name its user".into()),
///         });
///         Ok(())
///     }
/// }
/// ```
pub trait Service: Send + 'static {
    /// Registers the service's parts. No request is served until every service has started, and
    /// a failure keeps the master from starting.
    fn start(self, setup: &mut Setup) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// The argument of [`Service::start`], with which a service registers its handlers, hooks and
/// tasks.
///
/// Handlers are async closures, whose captures are cloned for each call. A route replaces that of
/// an earlier service, and those given to the builder replace any service's.
pub struct Setup {
    pub(super) master: Master,
    pub(super) router: Router,
    pub(super) hooks: Hooks,
    pub(super) tasks: Vec<BoxFuture<'static, ()>>,
    /// The master's options, with those that services implement.
    pub(super) options: Options,
}

impl Setup {
    pub(super) fn new(master: Master) -> Self {
        let options = master.config().options.clone();
        Self {
            master,
            options,
            router: Router::default(),
            hooks: Hooks::default(),
            tasks: Vec::new(),
        }
    }

    /// The master that is starting. This handle and its clones do not keep it running.
    pub fn master(&self) -> &Master {
        &self.master
    }

    /// Handles a command, as [`MasterBuilder::route`](super::MasterBuilder::route) does.
    pub fn route<C: Command, F, Fut>(&mut self, handler: F) -> &mut Self
    where
        F: FnOnce(Request<C>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<C::Reply, Failure>> + Send + 'static,
    {
        self.router.add(Route::typed(handler));
        self
    }

    /// As [`route`](Self::route), for a command whose reply is a map of values that are at hand
    /// packed. They are copied into the reply as they are, unless a layer needs them unpacked.
    pub fn route_packed<C: Command, F, Fut>(&mut self, handler: F) -> &mut Self
    where
        F: FnOnce(Request<C>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<salt_proto::PackedMap, Failure>> + Send + 'static,
    {
        self.router.add(Route::packed(handler));
        self
    }

    /// Wraps every handler, as [`MasterBuilder::layer`](super::MasterBuilder::layer) does, and
    /// inside the builder's layers.
    pub fn layer<F, Fut>(&mut self, layer: F) -> &mut Self
    where
        F: FnOnce(Request<Raw>, Next) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        self.router.layers.push(hook(move |(request, next)| layer(request, next)));
        self
    }

    /// Supplies pillar, as [`MasterBuilder::pillar`](super::MasterBuilder::pillar) does.
    pub fn pillar<P: Serialize, F, Fut>(&mut self, source: F) -> &mut Self
    where
        F: FnOnce(Request<PillarRequest>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<P, Failure>> + Send + 'static,
    {
        self.router.add(Route::pillar(source));
        self
    }

    /// Handles one of the requests of Salt's command-line tools, which [`ClearRequest::NAMES`]
    /// lists, in place of an earlier service's handler. With any other name the master does not start.
    ///
    /// Anyone who can reach the port can send one, so the handler must authenticate it. The reply
    /// is not encrypted.
    pub fn clear_route<F, Fut>(&mut self, name: &str, handler: F) -> &mut Self
    where
        F: FnOnce(ClearRequest) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        self.router.clear.insert(name.to_owned(), hook(handler));
        self
    }

    /// Sees each job before it goes out. A failure stops the job. In a cluster, only the member
    /// that the job was given to asks.
    ///
    /// A batched or held job is seen as a whole first, and then each part as it goes out. The
    /// `test.ping` before the batches and each `saltutil.find_job` about a slow job are seen too, in
    /// the same user's name. [`Published::kind`] tells all these apart. Allow the
    /// [probes](super::JobKind::Probe): a minion that may not be asked is given up. Judge every other
    /// kind, since a client can send a batch without the whole job before it.
    ///
    /// A hook that judges by the selection must [confine](Published::confine) the job to it.
    pub fn before_publish<F, Fut>(&mut self, handler: F) -> &mut Self
    where
        F: FnOnce(Arc<Published>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.hooks.before_publish.push(hook(handler));
        self
    }

    /// Stores each job that is about to go out. A failure stops the job.
    ///
    /// The other members of a cluster call it when they learn of the job, and again after a failure
    /// or a restart, so storing a job twice must do no harm.
    pub fn store_jobs<F, Fut>(&mut self, handler: F) -> &mut Self
    where
        F: FnOnce(Arc<Published>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.hooks.store_jobs.push(hook(handler));
        self
    }

    /// Keeps jobs and their returns in this store. If there are several, [`Master::jobs`] reads the
    /// first.
    pub fn job_store(&mut self, store: impl JobStore) -> &mut Self {
        let history = JobHistory::new(store);
        let [jobs, returns] = [history.clone(), history.clone()];
        self.hooks.history.get_or_insert(history);
        self.store_jobs(async move |published| jobs.store_job(published.to_stored()).await)
            .store_returns(async move |returned| returns.store_return(returned).await)
    }

    /// Answers [`Master::mine`], with a minion's values by function.
    pub fn read_mine<F, Fut>(&mut self, read: F) -> &mut Self
    where
        F: FnOnce(MinionId) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Map, Failure>> + Send + 'static,
    {
        self.hooks.read_mine = Some(hook(read));
        self
    }

    /// In a cluster, keeps one value for each accepted minion on every member, under a name that no
    /// other service uses. `None` on a single master, which never calls `apply`.
    ///
    /// `apply` gets each minion's value before the first request is served, and then each change,
    /// this member's own included. It is not told when a key is deleted.
    pub fn replicate<F, Fut>(&mut self, name: &str, apply: F) -> Option<Replica>
    where
        F: FnOnce(MinionId, Value) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let backplane = Some(&self.master.core.backplane).filter(|it| it.keeps_service_data());
        let (name, backplane) = (format!("service {name}"), Arc::clone(backplane?));
        self.hooks.replicas.insert(name.clone(), hook(move |(minion, value)| apply(minion, value)));
        Some(Replica { name, backplane })
    }

    /// Gives the cluster what a service had stored before this master joined it.
    ///
    /// Before the first request is served, `stored` is asked about each accepted minion that has no
    /// value in the cluster and never had another key. A failure keeps the master from starting.
    pub fn seed_replica<F, Fut>(&mut self, replica: &Replica, stored: F) -> &mut Self
    where
        F: FnOnce(MinionId) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Value>, Failure>> + Send + 'static,
    {
        self.hooks.seeds.insert(replica.name.clone(), hook(stored));
        self
    }

    /// Stores each return before it is acknowledged. Many calls can be under way at once.
    ///
    /// After a failure it is called again, with growing pauses, while the minion waits for up to two
    /// minutes. Listeners get the return meanwhile. A minion may also send a return again after a
    /// restart of the master, so storing one twice must do no harm. A call that takes five minutes
    /// is dropped, and counts as a failure.
    ///
    /// Every member of a cluster calls it for every return, on starting also for those that it
    /// missed. There a return that still fails after a day, while others succeed, is given up.
    pub fn store_returns<F, Fut>(&mut self, handler: F) -> &mut Self
    where
        F: FnOnce(Arc<Returned>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.hooks.store_returns.push(hook(handler));
        self
    }

    /// Passes each return on, after it has been announced and before it is acknowledged.
    ///
    /// The return is in every [subscriber](Master::subscribe)'s queue by then, so a handler can
    /// wait until its own subscriber has dealt with it. Failures are treated as those of
    /// [`store_returns`](Self::store_returns) are.
    pub fn forward_returns<F, Fut>(&mut self, handler: F) -> &mut Self
    where
        F: FnOnce(Arc<Returned>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.hooks.forward_returns.push(hook(handler));
        self
    }

    /// Declares that the service keeps grains and pillar across restarts, with
    /// [`Master::restore_minion_data`]. A minion of which the master then knows neither has never
    /// fetched its pillar, and is not expected to match them.
    ///
    /// `check` runs before a target is matched against grains or pillar, so that the service can
    /// [replace](Master::replace_minion_data) what has changed in its store. A failure is logged.
    /// A cluster also runs it every two seconds, so that the other members learn of such changes.
    pub fn keep_minion_data<F, Fut>(&mut self, check: F) -> &mut Self
    where
        F: FnOnce() -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.hooks.check_minion_data.push(hook(move |()| check()));
        self
    }

    /// Names the syndics of a master with `order_masters`, which get every job. Until some are
    /// named, any minion may be one, and so every job goes to every minion.
    pub fn syndics(&mut self, ids: impl IntoIterator<Item = MinionId>) -> &mut Self {
        self.hooks.syndics.get_or_insert_default().extend(ids);
        self
    }

    /// Declares that the service implements these of Salt's options, such as `reactor`, so that the
    /// master does not warn that they are ignored.
    pub fn implement(&mut self, options: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.options.implement(options);
        self
    }

    /// Runs a task from when the master is up until the task ends or the master stops.
    ///
    /// On a graceful shutdown, event streams end first, and tasks get the rest of the grace
    /// period to end by themselves. [`Master::closing`] tells them to.
    pub fn spawn(&mut self, task: impl Future<Output = ()> + Send + 'static) -> &mut Self {
        self.tasks.push(Box::pin(task));
        self
    }
}

impl fmt::Debug for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setup").field("routes", &self.router.routes.keys()).finish_non_exhaustive()
    }
}
