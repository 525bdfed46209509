//! The stream of outcomes that publishing a job returns.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_core::Stream;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use salt_proto::Jid;

use super::batches::Batches;
use super::tracker::Tracker;
use super::{Job, Outcome, PublishError, Selection, Sender};

/// The outcomes of a job, as they come: one for each minion expected, and one for any other that
/// returns meanwhile. It ends by itself.
///
/// While this is being read, minions that are silent for the job's time-out are asked whether the
/// job is still running, and waited for as long as it is. Dropping it does not stop the job.
pub struct Outcomes {
    jid: Jid,
    selection: Selection,
    stream: parking_lot::Mutex<stream::Fuse<BoxStream<'static, Outcome>>>,
}

impl Outcomes {
    pub(crate) async fn of<S: Sender>(sender: &Arc<S>, job: Job) -> Result<Self, PublishError> {
        let mut tracker = Tracker::new(sender, &job);
        let jid = tracker.jid().clone();
        let (selection, stream) = match job.batch {
            None => {
                let next = async |mut tracker: Tracker<S>| Some((tracker.next().await?, tracker));
                (tracker.send(job).await?, stream::unfold(tracker, next).boxed())
            }
            Some(size) => {
                let ping = Job::auxiliary(job.fields.get("user"), job.target.clone(), "test.ping");
                let ping = Job { timeout: job.timeout, deadline: job.deadline, ..ping };
                let mut ping_tracker = Tracker::new(sender, &ping);
                let selection = ping_tracker.send(ping).await?;
                let next = async |mut batches: Batches<S>| Some((batches.next().await?, batches));
                let batches = Batches::new(ping_tracker, tracker, job, size);
                (selection, stream::unfold(batches, next).boxed())
            }
        };
        Ok(Self { jid, selection, stream: stream.fuse().into() })
    }

    /// The job's id.
    pub fn jid(&self) -> &Jid {
        &self.jid
    }

    /// Who is expected to answer.
    pub fn selection(&self) -> &Selection {
        &self.selection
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
