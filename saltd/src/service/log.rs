//! The log, on standard error and in `log_file`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use saltstack_sdk::Failure;
use tracing::level_filters::LevelFilter;
use tracing::{Subscriber, error, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, Registry, fmt};

use super::settings::Settings;
use crate::cli::Level;

/// The target of the lines that are logged at every level but `quiet`: the start, the stop and the
/// status.
pub(super) const NOTICE: &str = "notice";
/// The target of the failure that ends the service, which `main` prints to standard error itself.
const FAILURE: &str = "failure";

pub(super) struct Log(Option<Arc<LogFile>>);

/// A log on standard error alone.
pub(crate) fn console(
    level: Option<Level>,
) -> impl Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a> {
    let layer = fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .with_ansi(false)
        .log_internal_errors(false);
    let filter = filter(level.unwrap_or(Level::Warning)).with_target(FAILURE, LevelFilter::OFF);
    Registry::default().with(layer.with_filter(filter))
}

fn filter(level: Level) -> Targets {
    let level = LevelFilter::from(level);
    let notices = if level == LevelFilter::OFF { level } else { LevelFilter::INFO };
    // Below `info`, other crates may log what they send.
    Targets::new()
        .with_default(level.min(LevelFilter::INFO))
        .with_target("salt", level)
        .with_target(NOTICE, notices)
}

impl Log {
    pub(super) fn start(settings: &Settings) -> Result<Self, Failure> {
        let file =
            settings.log_file.as_ref().map(|option| option.use_with(LogFile::open)).transpose()?;
        let file = file.flatten().map(Arc::new);
        let layer = file.clone().map(|file| {
            fmt::layer()
                .with_writer(file)
                .with_target(false)
                .with_ansi(false)
                .with_filter(filter(settings.file_level))
        });
        tracing::subscriber::set_global_default(console(Some(settings.console_level)).with(layer))?;
        Ok(Self(file))
    }

    pub(super) fn reopen(&self) {
        if let Some(Err(error)) = self.0.as_ref().map(|file| file.reopen()) {
            warn!("cannot open the log file again, and keep the old one: {error}");
        }
    }

    pub(super) fn record_failure(&self, failure: &impl std::fmt::Display) {
        error!(target: FAILURE, "{failure}");
    }
}

struct LogFile {
    path: PathBuf,
    file: Mutex<File>,
}

impl LogFile {
    fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        Ok(Self { path: path.into(), file: append_to(path)?.into() })
    }

    fn file(&self) -> std::sync::MutexGuard<'_, File> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reopen(&self) -> io::Result<()> {
        append_to(&self.path).map(|file| *self.file() = file)
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o640).open(path)
}

impl Write for &LogFile {
    /// Salt's daemons notice by themselves that their log was rotated, so the rules for logrotate
    /// that come with Salt send no signal.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let inode =
            |metadata: io::Result<fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        let open = inode(self.file().metadata());
        if inode(fs::metadata(&self.path)) != open {
            let _ = self.reopen();
        }
        self.file().write_all(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
