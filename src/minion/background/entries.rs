//! A task for each entry of a setting.

use std::collections::BTreeMap;

use salt_proto::{Excerpt, Map, Value};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{Instrument, info, warn};

use crate::Failure;
use crate::runtime::failure::BoxFuture;
use crate::runtime::tasks::Tasks;

/// Real minions have a few dozen.
const MAX_ENTRIES: usize = 10_000;

#[derive(Default)]
pub(super) struct Entries(BTreeMap<String, (Value, DropGuard)>);

impl Entries {
    /// Starts the entries that are new or changed, and stops those that are gone. The others go
    /// on, so that a refresh of the pillar resets no timer.
    pub(super) fn keep(
        &mut self,
        tasks: &Tasks,
        wanted: Map,
        start: impl Fn(&str, &Value) -> Result<BoxFuture<'static, ()>, Failure>,
    ) {
        if wanted.len() > MAX_ENTRIES {
            warn!("ignored the entries of a schedule or of beacons beyond the first {MAX_ENTRIES}");
        }
        let mut before = std::mem::take(&mut self.0);
        for (name, entry) in wanted.into_iter().take(MAX_ENTRIES) {
            let name = name.to_python_text().into_owned();
            let unchanged = before.remove(&name).filter(|(old, _)| *old == entry);
            let running = unchanged.unwrap_or_else(|| {
                let stop = CancellationToken::new();
                match start(&name, &entry) {
                    Ok(task) => {
                        let task = stop.clone().run_until_cancelled_owned(task);
                        tasks.spawn(async { task.await.unwrap_or_default() }.in_current_span());
                    }
                    Err(error) => warn!(entry = %Excerpt::of(&name), "ignored an entry: {error}"),
                }
                (entry, stop.drop_guard())
            });
            self.0.insert(name, running);
        }
        for name in before.keys() {
            info!(entry = %Excerpt::of(name), "stopped an entry of the schedule, the beacons or the mine");
        }
    }
}
