//! Running a role as a system service: its process, its signals, and telling systemd.

mod account;
mod limits;
mod log;
mod metrics;
mod pidfile;
pub(crate) mod roles;
mod settings;

use std::pin::pin;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tokio::runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

pub(crate) use self::account::{Account, Trial};
pub(crate) use self::log::console;
use self::log::{Log, NOTICE};
use self::pidfile::Pidfile;
use self::roles::Role;
pub(crate) use self::settings::Settings;
use crate::cli::{Common, ServiceFlags};
use crate::exit::Exit;

/// How long work under way may take to finish when the service is told to stop.
const GRACE: Duration = Duration::from_secs(5);

pub(crate) fn run<R: Role>(common: &Common, flags: &ServiceFlags) -> Result<(), Exit> {
    // Until the options are known, warnings can only go to standard error.
    let early_log = tracing::subscriber::set_default(console(common.log_level));
    let mut config = R::load(&common.config_dir)?;
    let mut settings = Settings::take_from(config.options_mut(), R::NAME)?;
    settings.console_level = common.log_level.unwrap_or(settings.console_level);
    settings.prometheus = flags.prometheus.or(settings.prometheus);

    // What needs root comes first, and before there is a second thread.
    limits::raise_open_files(settings.max_open_files);
    let account = settings.user.as_deref().map(Account::other_than_ours).transpose()?.flatten();
    if let Some(account) = &account {
        let of_log =
            settings.log_file.as_ref().and_then(|file| Some((file.path.parent()?.into(), 0o755)));
        let mut folders = config.folders().into_iter().chain(of_log);
        folders.try_for_each(|(folder, mode)| account.provide(&folder, mode))?;
    }
    let _pidfile = settings.pidfile.use_with(|path| Pidfile::create(path, R::NAME))?;
    account.map(Account::assume).transpose()?;
    let log = Log::start(&settings)?;
    drop(early_log);

    let runtime = R::runtime().enable_all().build()?;
    let outcome = runtime.block_on(Box::pin(serve(config, &settings, &log)));
    // A thread may hang in the name resolver, or on a disk.
    runtime.shutdown_timeout(GRACE);
    outcome.inspect_err(|error| log.record_failure(error))
}

async fn serve<R: Role>(config: R, settings: &Settings, log: &Log) -> Result<(), Exit> {
    // Until these are in place, each of the signals would end the process.
    let mut stop = pin!(crate::signals::stop_signal()?);
    let (mut hangup, mut user) =
        (signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?);
    settings.prometheus.map(metrics::serve).transpose()?;
    let (name, since) =
        (format!("saltd {} {}", env!("CARGO_PKG_VERSION"), R::NAME), Instant::now());
    let running = tokio::select! {
        running = Box::pin(config.start()) => running?,
        () = &mut stop => return Ok(()),
    };
    info!(target: NOTICE, "{name} is ready");
    notify(NotifyState::Ready);
    loop {
        tokio::select! {
            () = &mut stop => break,
            _ = hangup.recv() => log.reopen(),
            _ = user.recv() => {
                let tasks = runtime::Handle::current().metrics().num_alive_tasks();
                info!(target: NOTICE, "status: {name}, up for {} s, with {tasks} tasks", since.elapsed().as_secs());
                R::status(&running).iter().for_each(|line| info!(target: NOTICE, "status: {line}"));
            }
        }
    }
    notify(NotifyState::Stopping);
    Box::pin(R::shutdown(&running, GRACE)).await;
    info!(target: NOTICE, "{name} has stopped");
    Ok(())
}

/// Does nothing unless systemd has asked to be told.
fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!("cannot notify systemd: {error}");
    }
}
