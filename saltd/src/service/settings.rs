//! The options that concern the process, which the library leaves to the application.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use saltstack_sdk::config::{ConfigError, Options};
use serde::Deserialize;
use tracing::warn;

use super::roles::{MinionRole, Role, SyndicRole};
use crate::cli::Level;

/// Salt's own default, which is enough for 50,000 minions.
const MASTER_OPEN_FILES: u64 = 100_000;
const PROMETHEUS_PORT: u16 = 9464;

pub(crate) struct Settings {
    pub(crate) user: Option<String>,
    pub(super) max_open_files: Option<Wish<u64>>,
    pub(super) pidfile: FileOption,
    pub(super) log_file: Option<FileOption>,
    pub(super) console_level: Level,
    pub(super) file_level: Level,
    pub(super) prometheus: Option<SocketAddr>,
}

/// A value, and whether the configuration has it or it is only a default.
#[derive(Clone, Copy)]
pub(super) struct Wish<T> {
    pub(super) value: T,
    pub(super) is_written: bool,
}

pub(super) struct FileOption {
    name: &'static str,
    pub(super) path: PathBuf,
    is_written: bool,
}

impl FileOption {
    fn read(options: &Options, name: &'static str, default: &str) -> Result<Self, ConfigError> {
        Ok(Self {
            name,
            path: options.path(name, default)?,
            is_written: options.file(name).is_some(),
        })
    }

    /// Someone who tries saltd without being root cannot write to the default paths, and need not.
    pub(super) fn use_with<T>(
        &self,
        open: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<Option<T>, String> {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        open(&self.path).map(Some).or_else(|error| {
            let text = format!("cannot use the {} {}: {error}", self.name, self.path.display());
            if self.is_written || !matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem) {
                return Err(text);
            }
            warn!("{text}; going on without it");
            Ok(None)
        })
    }
}

impl Settings {
    /// Reads the options, and declares them as implemented.
    pub(crate) fn take_from(options: &mut Options, role: &str) -> Result<Self, ConfigError> {
        let is_syndic = role == SyndicRole::NAME;
        let (pidfile, log_file) =
            if is_syndic { ("syndic_pidfile", "syndic_log_file") } else { ("pidfile", "log_file") };
        let syndic_user = options.get::<String>("syndic_user")?.filter(|_| is_syndic);
        let open_files =
            options.get("max_open_files")?.map(|value| Wish { value, is_written: true });
        let default_open_files = (role != MinionRole::NAME)
            .then_some(Wish { value: MASTER_OPEN_FILES, is_written: false });
        let console_level = level(options, "log_level")?.unwrap_or(Level::Warning);
        let goes_to_syslog =
            options.get::<String>(log_file)?.is_some_and(|text| text.contains("://"));
        if goes_to_syslog {
            warn!(
                "option `{log_file}` is ignored: saltd does not speak syslog; collect its standard error"
            );
        }
        if options.get::<u64>("log_rotate_max_bytes")?.is_some_and(|bytes| bytes > 0) {
            warn!("option `log_rotate_max_bytes` is ignored: rotate the file with logrotate");
        }
        let log_file = FileOption::read(options, log_file, &format!("/var/log/salt/{role}"))?;
        let settings = Self {
            user: syndic_user.or(options.get("user")?).filter(|user| !user.is_empty()),
            max_open_files: open_files.or(default_open_files),
            pidfile: FileOption::read(options, pidfile, &format!("/var/run/salt-{role}.pid"))?,
            log_file: (!goes_to_syslog).then_some(log_file),
            console_level,
            file_level: level(options, "log_level_logfile")?.unwrap_or(console_level),
            prometheus: prometheus(options)?,
        };
        options
            .implement(["user", "syndic_user"])
            .implement(settings.prometheus.map(|_| "metrics"));
        Ok(settings)
    }
}

fn level(options: &Options, name: &str) -> Result<Option<Level>, ConfigError> {
    let parse = |text: String| Level::from_str(&text, true);
    let level = options.get::<String>(name)?.map(parse).transpose();
    level.map_err(|_| options.invalid(name, "quiet, error, warning, info, debug or trace"))
}

/// The address in Salt's option `metrics`, if that asks for Prometheus.
fn prometheus(options: &Options) -> Result<Option<SocketAddr>, ConfigError> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Metrics {
        enabled: bool,
        exporter: String,
        prometheus: Option<Listener>,
    }
    #[derive(Default, Deserialize)]
    struct Listener {
        host: Option<String>,
        port: Option<u16>,
    }
    let metrics: Metrics = options.get("metrics")?.unwrap_or_default();
    if !metrics.enabled || metrics.exporter != "prometheus" {
        return Ok(None);
    }
    let Listener { host, port } = metrics.prometheus.unwrap_or_default();
    let addresses =
        (host.as_deref().unwrap_or("127.0.0.1"), port.unwrap_or(PROMETHEUS_PORT)).to_socket_addrs();
    let address = addresses.ok().and_then(|mut addresses| addresses.next());
    address
        .map(Some)
        .ok_or_else(|| options.invalid("metrics", "an address of this host in `prometheus`"))
}
