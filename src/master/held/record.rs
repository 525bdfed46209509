//! One held job.

use std::time::{Duration, SystemTime};

use salt_proto::msgpack::{self, Style};
use salt_proto::{Jid, MinionId, Publication, Value};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Failure;
use crate::jobs::narrow;
use crate::runtime::tasks::{FOREVER, after};
use crate::runtime::timestamp::{Timestamp, as_text};

/// A job that the master [holds](crate::Job::hold_for) until its offline minions reconnect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HeldJob {
    /// The job.
    pub job: Publication,
    /// The minions that have yet to be sent it, sorted.
    pub minions: Vec<MinionId>,
    /// When it is given up.
    #[serde(with = "as_text")]
    pub expires: SystemTime,
}

/// A held job as it is stored, in a file or in a cluster.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::master) struct Held {
    pub(in crate::master) jid: Jid,
    expires: Timestamp,
    /// The packed load of the publish.
    load: Value,
    /// The same limit by the clock that cannot be set back, in the process that took the job.
    #[serde(skip)]
    deadline: Option<Instant>,
}

impl Held {
    pub(in crate::master) fn new(
        job: &Publication,
        time: Duration,
    ) -> Result<Self, msgpack::Error> {
        let (mut job, mut load) = (job.clone(), Vec::new());
        narrow::drop_long_list(&mut job.target);
        msgpack::pack_map_into(&mut load, &job.to_load(), Style::Bin)?;
        let expires = (SystemTime::now() + time.min(FOREVER)).into();
        Ok(Self { jid: job.jid.clone(), expires, load: load.into(), deadline: Some(after(time)) })
    }

    /// The job, for these minions.
    pub(in crate::master) fn job(&self, minions: &[MinionId]) -> Result<Publication, Failure> {
        let load = msgpack::unpack(self.load.as_bytes().unwrap_or_default())?;
        let mut job = Publication::from_load(load.decode()?)?;
        job.target = narrow::or_list_of(&job.target, minions);
        Ok(job)
    }

    pub(in crate::master) fn describe(&self, minions: Vec<MinionId>) -> Result<HeldJob, Failure> {
        Ok(HeldJob { job: self.job(&minions)?, minions, expires: self.expires.time() })
    }

    pub(in crate::master) fn has_expired(&self) -> bool {
        self.expires.time() <= SystemTime::now()
            || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    pub(in crate::master) fn size(&self) -> usize {
        self.load.as_bytes().map_or(0, <[u8]>::len)
    }
}
