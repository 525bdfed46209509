//! What the examples share: the `-c DIR` option, logging and signals.

#![allow(dead_code, reason = "each example uses a part")]

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use saltstack_sdk::Failure;
use tracing::level_filters::LevelFilter;

/// How long work under way may take to finish when a daemon is told to stop.
pub(crate) const GRACE: Duration = Duration::from_secs(5);

/// The options of Salt's own programs.
#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder of Salt's configuration files
    #[arg(short, long, value_name = "DIR", default_value = "/etc/salt")]
    pub(crate) config_dir: PathBuf,
    /// What to log to standard error: off, error, warn, info, debug or trace
    #[arg(short, long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Options {
    /// Runs a program with logging on, and prints its failure.
    pub(crate) async fn run(&self, program: impl Future<Output = Result<(), Failure>>) -> ExitCode {
        run(self.log_level, program).await
    }
}

/// As [`Options::run`], for a program with options of its own.
pub(crate) async fn run(
    level: LevelFilter,
    program: impl Future<Output = Result<(), Failure>>,
) -> ExitCode {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.with_ansi(std::io::stderr().is_terminal()).with_max_level(level).init();
    program.await.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Starts listening for Ctrl-C and SIGTERM, and gives a future that resolves at the first.
#[cfg(unix)]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Gives a future that resolves at Ctrl-C.
#[cfg(not(unix))]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
