//! Salt's `salt/presence/change` and `salt/presence/present`, under `presence_events`.

use std::collections::BTreeSet;
use std::time::Duration;

use salt_proto::{Map, MinionId, Transport, Value};
use tokio::time::{Instant, sleep_until, timeout};

use crate::config::{ConfigError, Options};
use crate::master::{MasterEvent, Presence};
use crate::{Events, Master};

const DEFAULT_LOOP_INTERVAL: Duration = Duration::from_mins(1);
/// The pause after a `present` event, for each minion that it lists. Without a pause, a fleet
/// that reconnects would cause one full list for each minion.
const PAUSE_PER_MINION: Duration = Duration::from_micros(100);

#[derive(Debug)]
pub(super) struct Reporter {
    interval: Duration,
    present: BTreeSet<MinionId>,
}

impl Reporter {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_millis(1)), present: BTreeSet::new() }
    }

    /// `None` without `presence_events`.
    pub(super) fn configured(options: &Options) -> Result<Option<Self>, ConfigError> {
        let interval = match options.get::<f64>("loop_interval")? {
            None => DEFAULT_LOOP_INTERVAL,
            Some(seconds) => Duration::try_from_secs_f64(seconds)
                .ok()
                .filter(|interval| !interval.is_zero())
                .ok_or_else(|| options.invalid("loop_interval", "a time above zero"))?,
        };
        let is_on = options.get("presence_events")?.unwrap_or(false);
        Ok(is_on.then(|| Self::new(interval)))
    }

    /// As in Salt, a master on TCP alone reports each link as it comes and goes, and any other
    /// master checks once in each `loop_interval`.
    pub(super) async fn run(self, master: &Master, events: Events<MasterEvent>) {
        if master.ports().iter().all(|ports| ports.transport == Transport::Tcp) {
            self.follow_links(master, events).await;
        } else {
            drop(events);
            self.poll(master).await;
        }
    }

    async fn poll(mut self, master: &Master) {
        loop {
            self.refresh(master).await;
            self.fire_list(master).await;
            if timeout(self.interval, master.closing()).await.is_ok() {
                return;
            }
        }
    }

    async fn follow_links(mut self, master: &Master, mut events: Events<MasterEvent>) {
        let (mut is_list_due, mut not_before) = (false, Instant::now());
        loop {
            let event = tokio::select! {
                biased;
                () = sleep_until(not_before), if is_list_due => {
                    self.fire_list(master).await;
                    let count = u32::try_from(self.present.len()).unwrap_or(u32::MAX);
                    (is_list_due, not_before) = (false, Instant::now() + PAUSE_PER_MINION * count);
                    continue;
                }
                event = events.next() => event,
            };
            match event {
                Some(MasterEvent::PresenceChanged { minion, presence }) => {
                    let is_linked = presence == Presence::Connected;
                    if is_linked && self.present.insert(minion.clone()) {
                        fire_change([&minion], [], master).await;
                    } else if !is_linked && self.present.remove(&minion) {
                        fire_change([], [&minion], master).await;
                    } else {
                        continue;
                    }
                }
                Some(MasterEvent::Missed(_)) => self.refresh(master).await,
                Some(_) => continue,
                None => return,
            }
            is_list_due = true;
        }
    }

    async fn refresh(&mut self, master: &Master) {
        let present = BTreeSet::from_iter(master.present_minions().await);
        if present != self.present {
            fire_change(
                present.difference(&self.present),
                self.present.difference(&present),
                master,
            )
            .await;
            self.present = present;
        }
    }

    async fn fire_list(&self, master: &Master) {
        let present = Value::from_iter(&self.present);
        master.fire_event("salt/presence/present", Map::new().with("present", present)).await;
    }
}

async fn fire_change<'a>(
    new: impl IntoIterator<Item = &'a MinionId>,
    lost: impl IntoIterator<Item = &'a MinionId>,
    master: &Master,
) {
    let change = Map::new().with("new", Value::from_iter(new)).with("lost", Value::from_iter(lost));
    master.fire_event("salt/presence/change", change).await;
}
