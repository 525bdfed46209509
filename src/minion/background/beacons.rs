//! Beacons: streams of the application's, whose items become events on the master.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::{BoxStream, Stream, StreamExt};
use salt_proto::commands::{FireEvents, TaggedData};
use salt_proto::{Excerpt, Map, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::Failure;
use crate::config::{is_set, one_or_more};
use crate::minion::core::Core;
use crate::minion::outbox::Message;
use crate::runtime::failure::BoxFuture;
use crate::runtime::tasks::catch_panic;

type Items = BoxStream<'static, Result<Value, Failure>>;
type Start = Arc<dyn Fn(Map) -> Result<Items, Failure> + Send + Sync>;

#[derive(Default)]
pub(in crate::minion) struct Beacons(BTreeMap<String, Start>);

impl Beacons {
    pub(in crate::minion) fn insert<C, E, S>(
        &mut self,
        name: String,
        start: impl Fn(C) -> S + Send + Sync + 'static,
    ) where
        C: DeserializeOwned,
        E: Serialize,
        S: Stream<Item = Result<E, Failure>> + Send + 'static,
    {
        let erased = move |settings: Map| -> Result<Items, Failure> {
            let settings =
                Value::from(settings).decode().map_err(|it| format!("invalid settings: {it}"))?;
            Ok(start(settings).map(|event| Ok(Value::encode(&event?)?)).boxed())
        };
        self.0.insert(name, Arc::new(erased));
    }

    /// The entries that are switched on, each as one map. Salt writes one as a list of maps.
    pub(in crate::minion) fn enabled(mut section: Map) -> Map {
        let is_on = |settings: &mut Map| settings.remove("enabled").is_none_or(|it| is_set(&it));
        let are_on = is_on(&mut section);
        let enabled = section.into_iter().filter_map(|(name, entry)| {
            let maps = one_or_more(&entry).iter().filter_map(Value::as_map);
            let mut settings = maps.flat_map(Map::clone).collect();
            (are_on && is_on(&mut settings)).then_some((name, settings))
        });
        enabled.collect()
    }

    pub(in crate::minion) fn find(&self, name: &str, entry: &Value) -> Result<&Start, Failure> {
        let start = self.0.get(entry.get("beacon_module").and_then(Value::as_str).unwrap_or(name));
        Ok(start.ok_or("the minion has no such beacon, and runs none of Salt's")?)
    }

    pub(super) fn start(
        &self,
        core: &Arc<Core>,
        name: &str,
        entry: &Value,
    ) -> Result<BoxFuture<'static, ()>, Failure> {
        let mut settings = entry.as_map().cloned().unwrap_or_default();
        let start = Arc::clone(self.find(name, entry)?);
        settings.remove("beacon_module");
        let mut flag = |name| settings.remove(name).is_some_and(|it| is_set(&it));
        let (runs_once, pauses_for_states) = (flag("run_once"), flag("disable_during_state_run"));
        let beacon = Beacon { core: Arc::clone(core), name: name.to_owned(), pauses_for_states };
        Ok(Box::pin(async move {
            let run = async { beacon.forward(start(settings)?, runs_once).await };
            if let Err(error) = catch_panic(run).await {
                warn!(beacon = %Excerpt::of(&beacon.name), "the beacon has stopped: {error}");
            }
        }))
    }
}

struct Beacon {
    core: Arc<Core>,
    name: String,
    pauses_for_states: bool,
}

impl Beacon {
    async fn forward(&self, items: Items, runs_once: bool) -> Result<(), Failure> {
        let mut items = items.take(if runs_once { 1 } else { usize::MAX });
        while let Some(item) = items.next().await {
            if let Err(error) = async { self.send(item?).await }.await {
                warn!(beacon = %Excerpt::of(&self.name), "{error}");
            }
            // A stream that is always ready must not hold the thread.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Waits while an outbox is full, which holds the stream back.
    async fn send(&self, event: Value) -> Result<(), Failure> {
        let Self { core, name, pauses_for_states } = self;
        let is_state_run = |job: &salt_proto::Publication| {
            job.calls.iter().any(|it| it.function.starts_with("state."))
        };
        if *pauses_for_states && core.jobs.count(is_state_run) > 0 {
            return Ok(());
        }
        let (mut data, id) =
            (event.into_map().ok_or("an event must be a map")?, &core.profile.config.id);
        let suffix = data.remove("tag").filter(|tag| !tag.is_nil()).unwrap_or("".into());
        if data.get("id").is_none() {
            data.insert("id", id);
        }
        let mut batch = FireEvents::default();
        batch.events = Some(vec![TaggedData::new(
            format!("salt/beacon/{id}/{name}/{}", suffix.to_python_text()),
            data,
        )]);
        let mut uplinks: Vec<_> =
            core.uplinks.iter().filter(|uplink| uplink.is_connected()).collect();
        if uplinks.is_empty() {
            uplinks.extend(core.main_uplink());
        }
        for uplink in uplinks {
            uplink.outbox.enqueue(Message::call(&uplink.session, batch.clone())?).await?;
        }
        Ok(())
    }
}
