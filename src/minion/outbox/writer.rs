//! Puts an outbox's messages on disk. This runs beside their delivery, which never waits for it.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use salt_transport::Backoff;
use tracing::{info, warn};

use super::Outbox;
use super::queue::Writer;
use super::spool::Spool;

/// The pauses before a disk that has failed is tried again.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Outbox {
    /// Each pass writes every message that has come since the last, and syncs them together.
    pub(super) async fn write_to_disk(&self) {
        let Some(spool) = &self.spool else { return };
        let mut failing: Option<Backoff> = None;
        loop {
            self.wait_until(|queue| !queue.unsynced.is_empty()).await;
            let numbers = self.update(|queue| {
                queue.writer = Writer::Busy;
                queue.unsynced.clone()
            });
            let outcome = Box::pin(self.store(spool, numbers)).await;
            let state = if outcome.is_ok() { Writer::Idle } else { Writer::Failing };
            self.update(|queue| queue.writer = state);
            match outcome {
                Ok(has_stored) if has_stored && failing.take().is_some() => {
                    info!("the outbox is on disk again");
                }
                Ok(_) => {}
                Err(error) => {
                    let backoff = failing.get_or_insert_with(|| {
                        warn!("{error}; returns are still delivered, but a restart loses those that wait");
                        Backoff::new(FIRST_PAUSE, LONGEST_PAUSE)
                    });
                    tokio::time::sleep(backoff.next_delay()).await;
                }
            }
        }
    }

    /// Stops at the first write that fails, but still syncs the files before it. It gives false if
    /// every message was delivered before it could be stored.
    async fn store(&self, spool: &Spool, numbers: BTreeSet<u64>) -> io::Result<bool> {
        let (mut written, mut outcome) = (Vec::new(), Ok(()));
        for number in numbers {
            let message = self.queue.lock().get(number).map(|entry| entry.message.clone());
            let Some(message) = message else { continue };
            let Some(file) = message.file.clone() else { continue };
            outcome = spool.write(self.session.master(), message).await;
            if outcome.is_err() {
                break;
            }
            match self.update(|queue| queue.get_mut(number).map(|entry| entry.is_written = true)) {
                Some(()) => written.push((number, file)),
                // It was delivered while it was being written.
                None => spool.remove(file).await,
            }
        }
        let (numbers, files): (Vec<_>, Vec<_>) = written.into_iter().unzip();
        if !files.is_empty() {
            spool.sync(files).await?;
            self.update(|queue| numbers.iter().for_each(|number| queue.mark_synced(*number)));
        }
        outcome.map(|()| !numbers.is_empty())
    }
}
