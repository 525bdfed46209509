//! The options that a minion reads as it starts, and the settings that pillar can add to.

use std::sync::Arc;
use std::time::Duration;

use salt_proto::{Map, Value};
use tokio::sync::watch;
use tracing::warn;

use crate::config::{ConfigError, MinionConfig, Options, is_set};
use crate::runtime::tasks::FOREVER;

pub(super) const MINE_FUNCTIONS: &str = "mine_functions";
pub(super) const SCHEDULE: &str = "schedule";
pub(super) const BEACONS: &str = "beacons";

const DEFAULT_MINE_INTERVAL: Duration = Duration::from_hours(1);
/// Both outputs together still fit the default `max_message_size`.
const DEFAULT_CMD_MAX_OUTPUT: u64 = 32 << 20;

pub(super) struct Settings {
    config: Arc<MinionConfig>,
    /// The options, if they were read again since the start. It also signals whatever else the
    /// [sections](Self::section) depend on.
    reloaded: watch::Sender<Option<Arc<Options>>>,
    /// Whether a job of several functions returns lists instead of maps by function.
    pub(super) multifunc_ordered: bool,
    /// The longest wait before the first sign-in.
    pub(super) random_startup_delay: Duration,
    pub(super) fires_legacy_start_event: bool,
    pub(super) start_event_grains: Vec<String>,
    pub(super) test: bool,
    /// `None` if the mine is not updated by itself.
    pub(super) mine_interval: Option<Duration>,
    pub(super) grains_refresh_every: Option<Duration>,
    pub(super) grains_refresh_pre_exec: bool,
    /// How many bytes to keep of each of a command's two outputs.
    pub(super) cmd_max_output: u64,
}

impl Settings {
    pub(super) fn of(config: &Arc<MinionConfig>) -> Result<Self, ConfigError> {
        let options = &config.options;
        let flag = |name, default| options.get(name).map(|flag| flag.unwrap_or(default));
        let delay: Option<u32> = options.get("random_startup_delay")?;
        let mine_interval = minutes(options, "mine_interval")?.unwrap_or(DEFAULT_MINE_INTERVAL);
        let has_mine = flag("mine_enabled", true)? && !mine_interval.is_zero();
        check_sections(options)?;
        Ok(Self {
            config: Arc::clone(config),
            reloaded: watch::Sender::default(),
            multifunc_ordered: flag("multifunc_ordered", false)?,
            random_startup_delay: Duration::from_secs(delay.unwrap_or(0).into()),
            fires_legacy_start_event: flag("enable_legacy_startup_events", true)?,
            start_event_grains: options.texts("start_event_grains")?,
            test: flag("test", false)?,
            mine_interval: has_mine.then_some(mine_interval),
            grains_refresh_every: minutes(options, "grains_refresh_every")?
                .filter(|it| !it.is_zero()),
            grains_refresh_pre_exec: flag("grains_refresh_pre_exec", false)?,
            cmd_max_output: options.get("cmd_max_output")?.unwrap_or(DEFAULT_CMD_MAX_OUTPUT),
        })
    }

    /// Gives `read` the options as they were last read.
    pub(super) fn with_options<T>(&self, read: impl FnOnce(&Options) -> T) -> T {
        let reloaded = self.reloaded.borrow().clone();
        read(reloaded.as_deref().unwrap_or(&self.config.options))
    }

    /// The entries of `mine_functions`, `schedule` or `beacons`: the pillar's, and over them the
    /// option's. There are none if the application implements the option itself.
    pub(super) fn section(&self, name: &str, pillar: &Map) -> Map {
        if self.config.options.is_implemented(name) {
            return Map::new();
        }
        let in_pillar = pillar.get(name).filter(|section| is_set(section)).cloned();
        if in_pillar.as_ref().is_some_and(|section| section.as_map().is_none()) {
            warn!("ignored `{name}` in the pillar, since it is not a map");
        }
        let written = self.with_options(|options| options.get(name).ok().flatten());
        [in_pillar, written].into_iter().flatten().filter_map(Value::into_map).flatten().collect()
    }

    /// Reads the files again, after Salt has stored a schedule in them.
    #[cfg(all(unix, feature = "salt-call"))]
    pub(super) async fn reload(&self, pool: &crate::Pool) -> Result<(), ConfigError> {
        let config = Arc::clone(&self.config);
        let options = pool.io(move || config.reload_options()).await?;
        check_sections(&options)?;
        self.reloaded.send_replace(Some(options.into()));
        Ok(())
    }

    /// Says that a pillar has arrived, or that a master has come or gone.
    pub(super) fn notify(&self) {
        self.reloaded.send_modify(|_| {});
    }

    pub(super) fn changes(&self) -> watch::Receiver<Option<Arc<Options>>> {
        self.reloaded.subscribe()
    }
}

fn check_sections(options: &Options) -> Result<(), ConfigError> {
    for name in [MINE_FUNCTIONS, SCHEDULE, BEACONS] {
        if !options.is_implemented(name)
            && options.get::<Value>(name)?.is_some_and(|it| is_set(&it) && it.as_map().is_none())
        {
            return Err(options.invalid(name, "a map by name"));
        }
    }
    Ok(())
}

fn minutes(options: &Options, name: &str) -> Result<Option<Duration>, ConfigError> {
    let Some(minutes) = options.get::<f64>(name)? else { return Ok(None) };
    let duration = Duration::try_from_secs_f64(minutes * 60.0);
    duration
        .map(|it| Some(it.min(FOREVER)))
        .map_err(|_| options.invalid(name, "a number of minutes"))
}
