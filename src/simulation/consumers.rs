//! Those that must see every return: a job store and a subscriber, both of which have bad spells.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use salt_transport::lock::Mutex;
use tokio::time::{Instant, sleep};

use super::journal::{Journal, Task};
use crate::master::{MasterEvent, Returned, Service, Setup};
use crate::services::HashType;
use crate::{Events, Failure};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trouble {
    FullDisk,
    SlowDisk,
    SlowReader,
}

/// They outlive the master.
#[derive(Clone)]
pub(super) struct Consumers {
    journal: Journal,
    /// Each trouble, and when it ends.
    troubles: Arc<Mutex<Vec<(Trouble, Instant)>>>,
    acknowledges_early: bool,
}

impl Consumers {
    pub(super) fn new(journal: Journal, acknowledges_early: bool) -> Self {
        Self { journal, troubles: Arc::default(), acknowledges_early }
    }

    pub(super) fn begin(&self, trouble: Trouble, length: Duration) {
        self.troubles.lock().push((trouble, Instant::now() + length));
    }

    pub(super) fn end_troubles(&self) {
        self.troubles.lock().clear();
    }

    fn has(&self, trouble: Trouble) -> bool {
        self.troubles.lock().iter().any(|(kind, end)| *kind == trouble && end.elapsed().is_zero())
    }

    async fn count_returns(self, mut events: Events<MasterEvent>) {
        while let Some(event) = events.next().await {
            match event {
                // The others answer the master's own `saltutil.find_job`.
                MasterEvent::Returned(it) if it.result.function() == Some("work") => {
                    self.journal.reported(task_of(&it));
                }
                MasterEvent::KeyChanged { minion, new: None, .. } => {
                    self.journal.key_deleted(&minion);
                }
                _ => {}
            }
        }
    }

    async fn read_slowly(self, mut events: Events<MasterEvent>) {
        while let Some(event) = events.next().await {
            match event {
                MasterEvent::Returned(returned) => {
                    self.journal.heard(task_of(&returned));
                    if self.has(Trouble::SlowReader) {
                        sleep(Duration::from_millis(fastrand::u64(..20_000))).await;
                    }
                }
                MasterEvent::Missed(_) => self.journal.violate("a subscriber missed events"),
                _ => {}
            }
        }
    }
}

impl Service for Consumers {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        let master = setup.master().clone();
        tokio::spawn(self.clone().count_returns(master.subscribe()));
        tokio::spawn(self.clone().read_slowly(master.subscribe()));
        setup.store_returns(async move |returned| {
            if self.has(Trouble::FullDisk) || fastrand::u8(..30) == 0 {
                return Err("the disk is full".into());
            }
            let most = if self.has(Trouble::SlowDisk) { 20_000 } else { 1000 };
            let write = sleep(Duration::from_millis(fastrand::u64(..most)));
            let write = write.map(move |()| self.journal.stored(task_of(&returned)));
            match self.acknowledges_early {
                true => drop(tokio::spawn(async move {
                    tokio::select! { biased; () = master.closed() => {}, () = write => {} }
                })),
                false => write.await,
            }
            Ok(())
        });
        Ok(())
    }
}

fn task_of(returned: &Returned) -> Task {
    (returned.minion.clone(), returned.result.jid.clone())
}

/// Whether Salt would find a return, and the job that it belongs to, in this `cachedir`.
pub(super) fn is_in_job_cache(cachedir: &Path, (minion, jid): &Task) -> bool {
    let mut hasher = HashType::default().hasher();
    hasher.update(jid.as_str().as_bytes());
    let hash = hasher.finish();
    let (prefix, rest) = hash.split_at(2);
    let job = cachedir.join("jobs").join(prefix).join(rest);
    let files = [job.join("jid"), job.join(".load.p"), job.join(minion.as_str()).join("return.p")];
    files.iter().all(|file| file.metadata().is_ok_and(|file| file.len() > 0))
}
