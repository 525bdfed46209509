//! A bounded pool of helpers, for one kind of task.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use salt_proto::{Excerpt, Map, MinionId, Value};
use salt_transport::lock::Mutex;
use salt_transport::meter::Held;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::channel::{Message, frame};
use super::launcher::{Helper, Python};
use super::{log, metrics};
use crate::Failure;

/// A task that takes longer is taken to be waiting, and another may start beside it.
const QUICK: Duration = Duration::from_secs(2);
/// A stock minion repeats a slow request each minute, and must not come to hold a whole pool.
const MAX_FOR_ONE_MINION: usize = 4;
/// How much of an exception's text is passed on. The log has the traceback.
const MAX_ERROR_CHARS: usize = 1000;

/// A call of one of the functions in `helper/worker.py`.
pub(super) struct Task {
    function: &'static str,
    /// What an error names, until the helper is more precise.
    plug_in: String,
    arguments: Map,
    minion: Option<MinionId>,
}

impl Task {
    pub(super) fn new(function: &'static str, plug_in: impl Into<String>) -> Self {
        Self { function, plug_in: plug_in.into(), arguments: Map::new(), minion: None }
    }

    pub(super) fn with(self, name: &str, value: impl Into<Value>) -> Self {
        Self { arguments: self.arguments.with(name, value), ..self }
    }

    /// Counts the task against the minion that has caused it.
    pub(super) fn caused_by(self, minion: Option<&MinionId>) -> Self {
        Self { minion: minion.cloned(), ..self }
    }

    pub(super) fn into_message(self) -> Value {
        vec![self.function.into(), self.plug_in.into(), Value::from(self.arguments)].into()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// How many [`QUICK`] tasks run at once. More would only share the same cores.
    pub(super) quick: usize,
    pub(super) helpers: usize,
    /// How long a task may wait for a helper, and then how long it may run.
    pub(super) time: Duration,
}

pub(super) struct Helpers {
    name: &'static str,
    python: Arc<Python>,
    time: Duration,
    quick: Semaphore,
    slots: Semaphore,
    by_minion: Mutex<HashMap<MinionId, Weak<Semaphore>>>,
    /// The most recently used is last, and is taken first, so that the others grow old.
    idle: Mutex<Vec<(Instant, Member)>>,
}

struct Member {
    helper: Helper,
    _counted: Held,
}

/// How far a helper has got with its task.
struct Progress {
    plug_in: String,
    has_begun: bool,
    has_leaked: bool,
}

impl Helpers {
    pub(super) fn new(name: &'static str, python: Arc<Python>, limits: Limits) -> Self {
        let Limits { quick, helpers, time } = limits;
        let (quick, slots) = (Semaphore::new(quick), Semaphore::new(helpers.max(quick)));
        Self {
            name,
            python,
            time,
            quick,
            slots,
            by_minion: Mutex::default(),
            idle: Mutex::default(),
        }
    }

    /// The task's result. If the future is dropped, a helper that has begun is ended.
    pub(super) async fn call(&self, task: Task) -> Result<Value, Failure> {
        let mut progress =
            Progress { plug_in: task.plug_in.clone(), has_begun: false, has_leaked: false };
        let outcome = self.admit_and_run(task, &mut progress).await;
        outcome.map_err(|cause| format!("{}: {cause}", Excerpt::of(&progress.plug_in)).into())
    }

    /// Ends the helpers that have been idle for this long.
    pub(super) fn trim(&self, idle_time: Duration) {
        self.idle.lock().retain(|(since, _)| since.elapsed() < idle_time);
        self.by_minion.lock().retain(|_, share| share.strong_count() > 0);
    }

    /// Refuses further tasks, and ends each helper once it is idle.
    pub(super) fn close(&self) {
        self.slots.close();
        self.trim(Duration::ZERO);
    }

    async fn admit_and_run(&self, task: Task, progress: &mut Progress) -> Result<Value, Failure> {
        let share = task.minion.as_ref().map(|minion| self.share_of(minion));
        let admit = async {
            let own = if let Some(share) = &share { Some(share.acquire().await?) } else { None };
            Ok((own, self.slots.acquire().await?, self.quick.acquire().await?))
        };
        let admitted: Result<_, tokio::sync::AcquireError> = timeout(self.time, admit)
            .await
            .map_err(|_| format!("no helper became free within {:?}", self.time))?;
        let (_own, _slot, quick) = admitted.map_err(|_| "the master is stopping")?;

        let mut run = pin!(timeout(self.time, self.run(task, progress)));
        let outcome = match timeout(QUICK, run.as_mut()).await {
            Ok(outcome) => outcome,
            Err(_) => {
                drop(quick);
                run.await
            }
        };
        outcome.unwrap_or_else(|_| {
            metrics::helper_lost(self.name, "timeout");
            Err(format!("it took over {:?}, so its helper was ended", self.time).into())
        })
    }

    fn share_of(&self, minion: &MinionId) -> Arc<Semaphore> {
        let mut by_minion = self.by_minion.lock();
        let known = by_minion.entry(minion.clone()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let share = Arc::new(Semaphore::new(MAX_FOR_ONE_MINION));
            *known = Arc::downgrade(&share);
            share
        })
    }

    async fn run(&self, task: Task, progress: &mut Progress) -> Result<Value, Failure> {
        let request = frame(&self.python.pool, task.into_message()).await?;
        loop {
            let idle = self.idle.lock().pop().map(|(_, member)| member);
            let (was_idle, mut member) = match idle {
                Some(member) => (true, member),
                None => (false, self.new_member().await?),
            };
            let error = match exchange(&mut member.helper, &request, progress).await {
                Ok(result) => {
                    self.put_back(member, progress);
                    let shorten =
                        |text: String| String::from_iter(text.chars().take(MAX_ERROR_CHARS));
                    return result.map_err(|text| log::escaped(&shorten(text)).into());
                }
                Err(error) => error,
            };
            metrics::helper_lost(self.name, "ended");
            match error.kind() {
                // It had ended before it was given the task, which another can therefore do.
                _ if was_idle && !progress.has_begun => {}
                ErrorKind::InvalidData => {
                    return Err(format!("its answer cannot be read: {error}").into());
                }
                _ => return Err("its helper ended without an answer".into()),
            }
        }
    }

    async fn new_member(&self) -> Result<Member, Failure> {
        let helper = self.python.helper(self.name).await?;
        Ok(Member { helper, _counted: metrics::helper_running(self.name) })
    }

    fn put_back(&self, member: Member, progress: &Progress) {
        if progress.has_leaked {
            metrics::helper_lost(self.name, "leaked");
            let last = Excerpt::of(&progress.plug_in);
            return tracing::warn!(%last, "replacing a helper in which plug-ins have leaked");
        }
        let mut idle = self.idle.lock();
        if !self.slots.is_closed() {
            idle.push((Instant::now(), member));
        }
    }
}

async fn exchange(
    helper: &mut Helper,
    request: &[u8],
    progress: &mut Progress,
) -> io::Result<Result<Value, String>> {
    helper.channel.socket.write_all(request).await?;
    loop {
        match helper.channel.receive().await? {
            Message::At(plug_in) => (progress.plug_in, progress.has_begun) = (plug_in, true),
            Message::Retire => progress.has_leaked = true,
            Message::Done(result) => return Ok(result),
        }
    }
}
