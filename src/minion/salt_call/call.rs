//! One call of a function through `salt-call`.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::maybe_done;
use salt_proto::{Arguments, Map};
use tokio::time::timeout;
use tracing::warn;

use super::installation::{Installation, MODULE};
use super::reports::{self, Done, Report, Stale};
use crate::Failure;
use crate::minion::Context;
use crate::minion::jobs::{Origin, Verbatim, not_available};
use crate::runtime::process::ProcessGroup;

/// How long `salt-call` gets to tidy up after its last report.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// The exit code of `salt-call` for a function that it does not have.
const NO_SUCH_FUNCTION: i64 = 255;

/// Kills the process and what it started when it is dropped, unless the minion is stopping. A stock
/// minion's jobs outlive it too, and must: a state that upgrades packages may restart the minion.
struct Running<'a>(Option<ProcessGroup>, &'a Context);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(process) = self.0.take_if(|_| self.1.is_stopping()) {
            process.release();
        }
    }
}

pub(super) async fn run(
    salt: &Installation,
    job: &Context,
    arguments: Arguments,
) -> Result<Done, Failure> {
    let profile = job.profile();
    // Salt would make the grain `master` of the command line, which has the port too.
    let grains =
        || profile.grains.of_application().with("master", profile.grains().get("master").cloned());
    salt.share_grains(grains).await?;
    let (mut command, errors) = salt.command("job").await?;
    let job_file = salt.transient_file(Some(describe(job, arguments))).await?;
    let (ours, theirs) = UnixStream::pair()?;
    // Whatever reads the process's standard input then finds it empty.
    ours.shutdown(Shutdown::Write)?;
    ours.set_nonblocking(true)?;
    let mut socket = tokio::net::UnixStream::from_std(ours)?;
    command.stdin(OwnedFd::from(theirs.try_clone()?)).env("SALTSTACK_SDK_JOB", &job_file);
    command
        .arg(format!("--master={}", job.session().master()))
        .arg(format!("--module-executors={MODULE}"));
    command.args(["--no-return-event", "--out=raw", "--", job.function()]);

    let mut running = Running(None, job);
    let process = running.0.insert(salt.spawn(command).await?);
    let mut has_begun = false;
    let (done, code) = {
        let mut exit = pin!(maybe_done(async {
            let code = process.wait().await;
            // A process that it forked may still hold the socket.
            theirs.shutdown(Shutdown::Write).and(code)
        }));
        let done = tokio::select! {
            done = follow(&mut socket, job, &mut has_begun) => done?,
            never = async { exit.as_mut().await; std::future::pending().await } => never,
        };
        let _ = timeout(EXIT_TIMEOUT, exit.as_mut()).await;
        (done, exit.take_output())
    };
    if let Some(process) = running.0.take() {
        process.release();
    }
    let Some(done) = done else {
        return Err(match (code.transpose()?.unwrap_or(1), salt.last_words(errors).await) {
            (0, _) if !has_begun => not_available(job.function()),
            (NO_SUCH_FUNCTION, words) if !has_begun && !words.is_empty() => {
                Verbatim(last_line(&words)).into()
            }
            (code, words) => {
                format!("salt-call ended with code {code} and no result: {words}").into()
            }
        });
    };
    refresh(job, &done.refresh).await;
    Ok(done)
}

/// What comes before it is Salt's log.
fn last_line(words: &str) -> String {
    words.lines().next_back().unwrap_or_default().to_owned()
}

/// What the executor needs to know.
fn describe(job: &Context, arguments: Arguments) -> Map {
    let load =
        job.publication().to_load().with("fun", job.function()).with("arg", arguments.to_wire());
    Map::new()
        .with("load", load)
        .with("is_job", job.origin().is_job())
        .with("is_published", job.origin() == Origin::Master)
        .with("is_from_arguments", job.origin() == Origin::Argument)
        .with("is_code", job.origin() == Origin::Code)
        .with("is_test", !job.origin().is_job() && job.is_test())
}

/// Acts on the reports, and gives the last one.
async fn follow(
    socket: &mut tokio::net::UnixStream,
    job: &Context,
    has_begun: &mut bool,
) -> Result<Option<Done>, Failure> {
    loop {
        match reports::next(socket, job).await? {
            Some(Report::Begun(())) => *has_begun = true,
            Some(Report::Progress(item)) => job.progress(&item).await,
            Some(Report::Request { cmd, fields }) => {
                if let Err(error) = job.session().call_raw(&cmd, fields).await {
                    warn!("{error}");
                }
            }
            Some(Report::Done(done)) => return Ok(Some(done)),
            None => return Ok(None),
        }
    }
}

/// The minion refreshes before the job returns, so that the next job finds the change.
async fn refresh(job: &Context, refresh: &[Stale]) {
    let profile = job.profile();
    if refresh.contains(&Stale::Options)
        && let Err(error) = profile.settings.reload(profile.pool()).await
    {
        warn!("the schedule stays as it is: {error}");
    }
    if refresh.contains(&Stale::Grains) {
        profile.grains.refresh_or_warn().await;
    }
    let refreshed = match refresh.contains(&Stale::Pillar) {
        true => job.uplink().refresh_pillar().await,
        false if refresh.contains(&Stale::Grains) => job.uplink().send_changed_grains().await,
        false => Ok(()),
    };
    if let Err(error) = refreshed {
        warn!("{error}");
    }
}
