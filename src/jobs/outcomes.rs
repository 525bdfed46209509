//! The stream of outcomes that publishing a job returns.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use salt_proto::{Jid, MinionId};
use tokio::sync::mpsc;

use super::batches::Batches;
use super::tracker::Tracker;
use super::{BatchSize, Job, Outcome, Pinged, PublishError, Rollout, Selection, Sender};

/// A stream of a job's results, with one [`Outcome`] for each minion that is expected to answer.
///
/// It also yields the return of any other minion that answers meanwhile. It ends once every
/// expected minion has returned or the master has stopped waiting for it.
///
/// ```
/// # use saltstack_sdk::config::{MasterConfig, MinionConfig};
/// # use saltstack_sdk::{Job, Master, Minion, Target, master::Outcome};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), saltstack_sdk::Failure> {
/// # let mut config = MasterConfig::new();
/// # config.interface = [127, 0, 0, 1].into();
/// # (config.ret_port, config.publish_port, config.auto_accept) = (0, 0, true);
/// # let master = Master::builder(config).start().await?;
/// # let config = MinionConfig::new("web1".parse()?, master.local_addr().into());
/// # let minion = Minion::builder(config).start().await?;
/// # minion.connected().await;
/// let mut outcomes = master.publish(Job::new(Target::glob("web*"), "test.ping")).await?;
/// let mut answered = Vec::new();
/// while let Some(outcome) = outcomes.next().await {
///     match outcome {
///         Outcome::Returned(returned) => answered.push(returned.minion.to_string()),
///         Outcome::NoAnswer { minion, reason } => eprintln!("{minion}: {reason}"),
///     }
/// }
/// assert_eq!(answered, ["web1"]);
/// # Ok(()) }
/// ```
///
/// While this is being read, minions that are silent for the job's time-out are asked whether the
/// job is still running, and waited for as long as it is. Dropping it does not stop the job, nor
/// its later batches.
pub struct Outcomes {
    jid: Jid,
    selection: Selection,
    rollout: Rollout,
    stream: salt_transport::lock::Mutex<stream::Fuse<BoxStream<'static, Outcome>>>,
}

impl Outcomes {
    pub(crate) async fn of<S: Sender>(sender: &Arc<S>, mut job: Job) -> Result<Self, PublishError> {
        let mut tracker = Tracker::new(sender, &job);
        let jid = tracker.jid().clone();
        if job.batch.is_none() {
            if job.max_failures.is_some() || !job.batch_wait.is_zero() {
                return Err(PublishError::unsendable(
                    "`max_failures` and `batch_wait` need `batch`",
                ));
            }
            let selection = tracker.send(job).await?;
            let next = async |mut tracker: Tracker<S>| Some((tracker.next().await?, tracker));
            let stream = stream::unfold(tracker, next).boxed().fuse().into();
            return Ok(Self { jid, selection, rollout: Rollout::default(), stream });
        }
        if matches!(job.batch, Some(BatchSize::Percent(share)) if !(0.0..=100.0).contains(&share)) {
            return Err(PublishError::unsendable("a batch's share must be from 0 to 100 percent"));
        }
        let mut ping = Tracker::new(sender, &job.ping());
        let Pinged { selection, scope } =
            sender.send_ping(ping.jid().clone(), jid.clone(), &job).await?;
        job.scope = scope;
        ping.expect(&selection, job.names_its_minions());
        // Bounded by the minions, each of which has one outcome.
        let (outcomes, receiver) = mpsc::unbounded_channel();
        let rollout = Batches::new(sender, tracker, job, outcomes).start(ping, &selection);
        Ok(Self::of_batches(jid, selection, rollout, receiver))
    }

    /// Goes on with a batched job that somebody else began, without a ping. No batch goes out until
    /// `catch_up` has delivered the returns that came earlier, since their failures count.
    pub(crate) fn resume<S: Sender>(
        sender: &Arc<S>,
        job: Job,
        running: Vec<MinionId>,
        queued: Vec<MinionId>,
        catch_up: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let mut matched = [&running[..], &queued].concat();
        matched.sort_unstable();
        let tracker = Tracker::new(sender, &job);
        // Bounded by the minions, each of which has one outcome.
        let (outcomes, receiver) = mpsc::unbounded_channel();
        let jid = tracker.jid().clone();
        let rollout =
            Batches::new(sender, tracker, job, outcomes).resume(running, queued, catch_up);
        Self::of_batches(jid, Selection { matched, ..Selection::default() }, rollout, receiver)
    }

    fn of_batches(
        jid: Jid,
        selection: Selection,
        rollout: Rollout,
        mut receiver: mpsc::UnboundedReceiver<Outcome>,
    ) -> Self {
        let stream = stream::poll_fn(move |cx| receiver.poll_recv(cx)).boxed().fuse().into();
        Self { jid, selection, rollout, stream }
    }

    /// The job's id.
    pub fn jid(&self) -> &Jid {
        &self.jid
    }

    /// Who is expected to answer.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Sends no further batch, as [`Rollout::stop`] does.
    pub fn stop(&self) {
        self.rollout.stop();
    }

    /// The handle of the job's batches. Clone it to stop them from another task. For a job without
    /// batches it does nothing.
    pub fn rollout(&self) -> &Rollout {
        &self.rollout
    }

    /// The next outcome, or `None` after the last. Dropping the future loses none.
    pub async fn next(&mut self) -> Option<Outcome> {
        self.stream.get_mut().next().await
    }
}

impl Stream for Outcomes {
    type Item = Outcome;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outcome>> {
        self.stream.get_mut().poll_next_unpin(cx)
    }
}

impl fmt::Debug for Outcomes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcomes").field("jid", self.jid()).finish_non_exhaustive()
    }
}
