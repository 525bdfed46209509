//! The master's part in Salt 3008's batches.
//!
//! `salt --async -b` sends the first batch, writes the job's state to the cache, fires
//! `salt/batch/<jid>/new` and exits. The master sends the rest. Without `--async`, the command sends
//! every batch, and the master only records its progress for `salt-run batch.*`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hashlink::LruCache;
use salt_proto::{BusEvent, Jid};
use salt_transport::lock::Mutex;
use tokio::time::timeout;
use tracing::{Instrument, warn, warn_span};

use super::batch_state::{Files, State};
use super::callers::Callers;
use crate::access::User;
use crate::master::{Arrival, Halt, JobKind, Outcome, Published, Silence};
use crate::runtime::tasks::Tasks;
use crate::{Failure, Master};

/// The jobs whose senders are remembered. A command's event follows its first batch within moments.
const MAX_STARTERS: usize = 4096;
/// After a restart, how long a job waits for its minions to reconnect.
const RECONNECT_TIME: Duration = Duration::from_secs(90);

/// Who sent the jobs that came with a jid of their own. The state that `salt` writes names only the
/// local user, whose rules may be wider than those of the password or token that it used.
pub(super) struct Starters(Mutex<LruCache<Jid, User>>);

impl Starters {
    pub(super) fn new() -> Self {
        Self(LruCache::new(MAX_STARTERS).into())
    }

    pub(super) fn note(&self, jid: Jid, user: User) {
        self.0.lock().entry(jid).or_insert(user);
    }
}

pub(super) struct Batches {
    master: Master,
    callers: Arc<Callers>,
    pub(super) starters: Starters,
    files: Arc<Files>,
    /// The jobs whose batches this master is sending.
    driven: Mutex<HashMap<Jid, Arc<tokio::sync::Mutex<State>>>>,
    pub(super) tasks: Tasks,
}

impl Batches {
    pub(super) fn new(master: Master, callers: Arc<Callers>, files: Files) -> Self {
        let (driven, tasks) = Default::default();
        Self { master, callers, starters: Starters::new(), files: files.into(), driven, tasks }
    }

    /// Goes on with the jobs that were under way when the master last stopped.
    pub(super) async fn recover(self: &Arc<Self>) {
        for jid in self.io(Files::listed).await {
            match self.read(&jid).await {
                Some(state) => self.adopt(jid, state, true),
                None => drop(self.io(move |files| files.list(&jid, false)).await),
            }
        }
    }

    /// Acts on an event that one of Salt's commands has written.
    #[expect(clippy::indexing_slicing, reason = "a missing entry is `Nil`")]
    pub(super) async fn notice(self: &Arc<Self>, event: &BusEvent) -> Result<(), Failure> {
        let Some((jid, action)) =
            event.tag.strip_prefix("salt/batch/").and_then(|it| it.split_once('/'))
        else {
            return Ok(());
        };
        let jid = Jid::new(jid)?;
        match (action, event.data.get("state")) {
            ("stop", _) => self.stop(jid, event.data["reason"].as_str().unwrap_or("stop")).await,
            ("new" | "recover", None) => {
                let state = self.read(&jid).await.ok_or("its `.batch.p` cannot be read")?;
                self.adopt(jid, state, false);
                Ok(())
            }
            (_, Some(state)) if state["driver"].as_str() == Some("cli") => {
                self.write(&jid, &state.clone().decode()?).await
            }
            _ => Ok(()),
        }
    }

    /// Records a batch before it goes out, so that after a restart none of it is sent again.
    pub(super) async fn before_batch(&self, published: &Published) -> Result<(), Failure> {
        let (jid, selection) = (&published.job.jid, &published.selection);
        let driven = self.driven.lock().get(jid).cloned();
        let Some(state) = driven.filter(|_| published.kind == JobKind::Batch) else {
            return Ok(());
        };
        let mut state = state.lock().await;
        let below_syndics = selection.missing.iter().filter_map(|name| name.parse().ok());
        state.begin(&selection.expected().cloned().chain(below_syndics).collect());
        self.write(jid, &state).await
    }

    async fn stop(&self, jid: Jid, reason: &str) -> Result<(), Failure> {
        let driven = self.driven.lock().get(&jid).cloned();
        let state = match driven {
            Some(state) => state,
            None => Arc::new(self.read(&jid).await.ok_or("there is no such job")?.into()),
        };
        let mut state = state.lock().await;
        if state.is_over() {
            return Ok(());
        }
        state.halt(reason);
        if let Some(rollout) = self.master.rollout(&jid) {
            rollout.stop();
        }
        self.report(&jid, &state).await
    }

    fn adopt(self: &Arc<Self>, jid: Jid, state: State, is_after_restart: bool) {
        let mut driven = self.driven.lock();
        if !state.is_asynchronous() || state.is_over() || driven.contains_key(&jid) {
            return;
        }
        let (this, state) = (Arc::clone(self), Arc::new(tokio::sync::Mutex::new(state)));
        driven.insert(jid.clone(), Arc::clone(&state));
        let span = warn_span!("batches", %jid);
        let task = async move {
            let driven = tokio::select! {
                biased;
                // The next start goes on from the file. Until then a batch must still be recorded.
                () = this.master.closing() => return,
                driven = this.drive(&jid, &state, is_after_restart) => driven,
            };
            if let Err(error) = driven {
                warn!(%error, "sending no further batch");
                let mut state = state.lock().await;
                state.halt("error");
                let _ = this.report(&jid, &state).await;
            }
            this.driven.lock().remove(&jid);
        };
        self.tasks.spawn(task.instrument(span));
    }

    async fn drive(
        &self,
        jid: &Jid,
        shared: &tokio::sync::Mutex<State>,
        is_after_restart: bool,
    ) -> Result<(), Failure> {
        let state = shared.lock().await.clone();
        let mut job = state.job()?;
        let starter = self.starters.0.lock().remove(jid);
        if let Some(user) = starter {
            job = self.callers.authorize(&user, job, &self.master).await?;
        }
        if is_after_restart {
            let _ = timeout(RECONNECT_TIME, self.reconnected(&state)).await;
        }
        let (running, mut queued) = (state.active.into_keys().collect(), state.pending);
        // Held until the rollout exists, so that a stop finds either that or this state.
        let current = shared.lock().await;
        queued.retain(|_| !current.halted);
        let mut outcomes = self.master.resume(job.jid(jid.clone()), running, queued);
        drop(current);
        while let Some(first) = outcomes.next().await {
            let mut state = shared.lock().await;
            let (was_halted, mut next) = (state.halted, Some(first));
            while let Some(outcome) = next {
                match (&outcome, outcomes.rollout().halted()) {
                    (Outcome::NoAnswer { reason: Silence::NotSent, .. }, Some(halt)) => {
                        state.halt(if matches!(halt, Halt::TooManyFailures) {
                            "failhard"
                        } else {
                            "error"
                        });
                    }
                    _ => state.finish(&outcome),
                }
                next = outcomes.next().now_or_never().flatten();
            }
            let saved = if was_halted {
                self.write(jid, &state).await
            } else {
                self.report(jid, &state).await
            };
            if let Err(error) = saved {
                warn!(%error, "cannot record the job's progress");
            }
        }
        Ok(())
    }

    async fn reconnected(&self, state: &State) {
        let mut away: BTreeSet<_> = state.pending.iter().chain(state.active.keys()).collect();
        let mut arrivals = self.master.arrivals();
        while !away.is_empty()
            && let Some(arrival) = arrivals.next().await
        {
            if let Arrival::Ready(minion) = arrival {
                away.remove(&minion);
            }
        }
    }

    async fn report(&self, jid: &Jid, state: &State) -> Result<(), Failure> {
        let (written, (action, data)) = (self.write(jid, state).await, state.to_event());
        self.master.fire_event(format!("salt/batch/{jid}/{action}"), data).await;
        written
    }

    async fn read(&self, jid: &Jid) -> Option<State> {
        let jid = jid.clone();
        self.io(move |files| files.read(&jid)).await
    }

    async fn write(&self, jid: &Jid, state: &State) -> Result<(), Failure> {
        let (jid, state) = (jid.clone(), state.clone());
        Ok(self.io(move |files| files.write(&jid, &state)).await?)
    }

    async fn io<T: Send + 'static>(&self, work: impl FnOnce(&Files) -> T + Send + 'static) -> T {
        let files = Arc::clone(&self.files);
        self.master.pool().io(move || work(&files)).await
    }
}
