use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use salt_proto::{Arguments, Jid, Map, Publication, Value};
use salt_transport::lock::Mutex;
use serde::Serialize;
use tracing::debug;

use super::job::{Job, Origin};
use crate::Failure;
use crate::config::is_set;
use crate::minion::Session;
use crate::minion::profile::Profile;
use crate::minion::uplink::Uplink;
use crate::runtime::failure::BoxFuture;

/// How deep calls by name may nest. A job can name the function that `mine.send` calls.
const MAX_CALL_DEPTH: u8 = 16;
/// A master that is away must not hold up the job for long.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(5);

/// A minion's functions, as one of them sees the others.
pub(super) trait Dispatch: Send + Sync {
    fn dispatch(
        &self,
        context: Context,
        arguments: Arguments,
    ) -> BoxFuture<'_, Result<Value, Failure>>;

    /// False if a job is sure not to find this function.
    fn may_have(&self, name: &str) -> bool;

    fn has_salt(&self) -> bool;
}

/// The first argument of a minion's function. It gives access to the job, the minion's grains and
/// pillar, and the master that sent the job. Clones are cheap.
///
/// ```
/// # use saltstack_sdk::{Failure, minion::Context};
/// async fn deploy(job: Context, release: String) -> Result<bool, Failure> {
///     let is_frozen = job.pillar().get("freeze").is_some();
///     if is_frozen {
///         job.set_retcode(2);
///     } else {
///         job.session().fire_event("myco/deploy/begun", &release).await?;
///     }
///     Ok(!is_frozen)
/// }
/// ```
#[derive(Clone)]
pub struct Context(Arc<Invocation>);

struct Invocation {
    job: Arc<Job>,
    functions: Arc<dyn Dispatch>,
    function: String,
    origin: Origin,
    depth: u8,
    /// The keyword argument `test`, of this call or else of its caller.
    test: Option<bool>,
    retcode: Arc<AtomicI64>,
    outputter: Mutex<Option<String>>,
}

fn test_of(arguments: &Arguments) -> Option<bool> {
    arguments.keywords.get("test").filter(|test| !test.is_nil()).map(is_set)
}

impl Context {
    pub(super) fn new(
        job: &Arc<Job>,
        functions: Arc<dyn Dispatch>,
        origin: Origin,
        call: &salt_proto::Call,
    ) -> Self {
        Self(Arc::new(Invocation {
            job: Arc::clone(job),
            functions,
            function: call.function.clone(),
            origin,
            depth: 0,
            test: test_of(&call.arguments),
            retcode: Arc::default(),
            outputter: Mutex::default(),
        }))
    }

    /// The job's id. It is `req` for a call that no master or schedule made.
    pub fn jid(&self) -> &Jid {
        &self.0.job.publication.jid
    }

    /// The name by which the function was called.
    pub fn function(&self) -> &str {
        &self.0.function
    }

    /// Who asked for the job, according to the master.
    pub fn user(&self) -> Option<&str> {
        self.0.job.publication.user()
    }

    /// The whole job, as the master published it.
    pub fn publication(&self) -> &Publication {
        &self.0.job.publication
    }

    /// The session with the master that sent the job.
    pub fn session(&self) -> &Session {
        &self.0.job.uplink.session
    }

    /// The minion's present grains.
    pub fn grains(&self) -> Arc<Map> {
        self.profile().grains()
    }

    /// See [`Minion::set_grains`](crate::Minion::set_grains).
    pub fn set_grains(&self, grains: Map) {
        self.profile().grains.set(grains);
    }

    /// The pillar that the job's master last sent. [`Session::pillar`] fetches it afresh.
    pub fn pillar(&self) -> Arc<Map> {
        self.0.job.uplink.pillar().unwrap_or_default()
    }

    /// Sets the return code. Any but zero marks the return as failed.
    pub fn set_retcode(&self, retcode: i64) {
        self.0.retcode.store(retcode, Ordering::Relaxed);
    }

    /// The return code that has been set, or zero.
    pub fn retcode(&self) -> i64 {
        self.0.retcode.load(Ordering::Relaxed)
    }

    /// Names the outputter with which Salt's tools show the result, such as `highstate` or `txt`.
    pub fn set_outputter(&self, name: impl Into<String>) {
        *self.0.outputter.lock() = Some(name.into());
    }

    /// Whether the function is only to say what it would change.
    ///
    /// The keyword argument `test` decides, or else the option `test` or a true `test` in the
    /// pillar. A function takes that argument only if its type has such a field or takes any
    /// keyword, so one that knows no dry run refuses `test=True`.
    pub fn is_test(&self) -> bool {
        let in_pillar = || self.pillar().get("test") == Some(&Value::Bool(true));
        self.0.test.unwrap_or_else(|| self.profile().settings.test || in_pillar())
    }

    /// Tells the master how far the job has got, in the event `salt/job/<jid>/prog/<id>/<n>`.
    ///
    /// The report is tried once, for up to five seconds, and is dropped if that fails. So is one
    /// from a call that belongs to no job.
    pub async fn progress(&self, report: &(impl Serialize + ?Sized)) {
        #[derive(Serialize)]
        struct Report<'a, T: ?Sized> {
            r#return: &'a T,
        }
        if *self.jid() == Jid::unprompted() {
            return;
        }
        let number = self.0.job.progress_reports.fetch_add(1, Ordering::Relaxed);
        let tag = format!("salt/job/{}/prog/{}/{number}", self.jid(), self.session().id());
        let session = self.session().with_tries(1).with_timeout(PROGRESS_TIMEOUT);
        if let Err(error) = session.fire_event(&tag, &Report { r#return: report }).await {
            debug!("dropped a report of progress: {error}");
        }
    }

    /// Calls another of the minion's functions, as part of this job.
    ///
    /// As in Salt, the two share their return code. The options that restrict what a master may
    /// call do not apply. Dropping the future cancels the call.
    pub async fn call(&self, function: &str, arguments: Arguments) -> Result<Value, Failure> {
        self.nest(Origin::Code, Arc::clone(&self.0.retcode), function, arguments).await
    }

    /// Calls a function that someone else has named, with a return code of its own.
    pub(in crate::minion) async fn call_for(
        &self,
        origin: Origin,
        function: &str,
        arguments: Arguments,
    ) -> Result<Value, Failure> {
        self.nest(origin, Arc::default(), function, arguments).await
    }

    async fn nest(
        &self,
        origin: Origin,
        retcode: Arc<AtomicI64>,
        function: &str,
        arguments: Arguments,
    ) -> Result<Value, Failure> {
        let Invocation { job, functions, depth, test, .. } = &*self.0;
        if *depth == MAX_CALL_DEPTH {
            return Err(
                format!("functions call one another more than {MAX_CALL_DEPTH} deep").into()
            );
        }
        let inner = Invocation {
            job: Arc::clone(job),
            functions: Arc::clone(functions),
            function: function.to_owned(),
            origin,
            depth: depth + 1,
            test: test_of(&arguments).or(*test),
            retcode,
            outputter: Mutex::default(),
        };
        functions.dispatch(Self(Arc::new(inner)), arguments).await
    }

    /// Whether the job was killed, or cut off because the minion stops.
    ///
    /// The function's future is then dropped. This is for the threads and tasks that it started.
    pub fn is_cancelled(&self) -> bool {
        self.0.job.cancel.is_cancelled()
    }

    /// Resolves once [`is_cancelled`](Self::is_cancelled). Dropping the future changes nothing.
    pub async fn cancelled(&self) {
        self.0.job.cancel.cancelled().await;
    }

    pub(in crate::minion) fn is_stopping(&self) -> bool {
        self.0.job.stopping.is_cancelled()
    }

    pub(in crate::minion) fn origin(&self) -> Origin {
        self.0.origin
    }

    pub(in crate::minion) fn uplink(&self) -> &Uplink {
        &self.0.job.uplink
    }

    pub(in crate::minion) fn profile(&self) -> &Profile {
        self.session().profile()
    }

    pub(in crate::minion) fn may_have(&self, function: &str) -> bool {
        self.0.functions.may_have(function)
    }

    pub(in crate::minion) fn has_salt(&self) -> bool {
        self.0.functions.has_salt()
    }

    pub(super) fn take_outputter(&self) -> Option<String> {
        self.0.outputter.lock().take()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("jid", self.jid())
            .field("function", &self.function())
            .finish()
    }
}
