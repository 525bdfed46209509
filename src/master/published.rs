use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use salt_proto::{Publication, Target};

use crate::jobs::{JobKind, Selection, StoredJob};

/// A job that a master sent, or is about to send.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Published {
    /// The job, with the target that it was asked for with and its nodegroups written out.
    pub job: Publication,
    /// Who the master expects to answer. For a batch, these are the minions of that batch.
    pub selection: Selection,
    /// Whether this is a user's job, a part of one, or a probe of the master's own.
    pub kind: JobKind,
    /// The target that minions see, if it differs.
    pub(super) sent_target: Option<Target>,
    is_confined: Arc<AtomicBool>,
}

impl Published {
    /// For tests of your own hooks.
    pub fn new(job: Publication, selection: Selection) -> Self {
        Self {
            job,
            selection,
            kind: JobKind::Whole,
            sent_target: None,
            is_confined: Arc::default(),
        }
    }

    /// The target that minions see. It is narrower than the job's own for a batch, and for a job
    /// that is kept to some minions.
    pub fn sent_target(&self) -> &Target {
        self.sent_target.as_ref().unwrap_or(&self.job.target)
    }

    /// In [`before_publish`](super::Setup::before_publish), keeps the job from every minion outside
    /// the selection.
    ///
    /// Each minion judges a target for itself. So without this, one that has gained a grain unknown
    /// to the master runs a job that the hook allowed only for others.
    pub fn confine(&self) {
        self.is_confined.store(true, Ordering::Relaxed);
    }

    /// Whether a hook has called [`confine`](Self::confine).
    pub fn is_confined(&self) -> bool {
        self.is_confined.load(Ordering::Relaxed)
    }

    /// The same job, with the target that minions see.
    pub(super) fn as_sent(&self) -> Cow<'_, Self> {
        let Some(target) = &self.sent_target else { return Cow::Borrowed(self) };
        let mut sent = Self { sent_target: None, ..self.clone() };
        sent.job.target = target.clone();
        Cow::Owned(sent)
    }

    /// The job as a [`JobStore`](super::JobStore) keeps it.
    pub fn to_stored(&self) -> StoredJob {
        StoredJob::new(self.job.clone(), self.selection.expected().cloned())
    }
}
