//! Running a command with bounded time and output.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::timeout_at;

use crate::runtime::process::ProcessGroup;
use crate::runtime::tasks::{FOREVER, after};

pub(super) struct Streams {
    pub(super) stdin: Option<String>,
    pub(super) merges_stderr: bool,
    /// How much to keep of each of stdout and stderr.
    pub(super) max_bytes: u64,
    pub(super) timeout: Option<Duration>,
}

pub(super) enum Ending {
    Exited { code: i64, stdout: Captured, stderr: Captured },
    TimedOut,
}

pub(super) struct Captured {
    pub(super) kept: Vec<u8>,
    pub(super) dropped: u64,
}

/// Gives the process's id and its ending. As in Salt, the command has ended once it has exited and
/// nothing holds its output open. Until then, a time-out or a drop of the future kills its group.
pub(super) async fn run(mut command: Command, streams: Streams) -> io::Result<(i32, Ending)> {
    let ((stdout, out), (stderr, mut err), (input, stdin)) =
        (io::pipe()?, io::pipe()?, io::pipe()?);
    if streams.merges_stderr {
        err = out.try_clone()?;
    }
    command.stdin(input).stdout(out).stderr(err);
    let mut group = ProcessGroup::spawn(command).await?;
    let (pid, deadline) = (group.id(), after(streams.timeout.unwrap_or(FOREVER)));
    let feed = async {
        let text = streams.stdin.unwrap_or_default();
        // The command need not read its input.
        let _ = pipe::Sender::from_owned_fd(stdin.into())?.write_all(text.as_bytes()).await;
        std::future::pending().await
    };
    let [stdout, stderr] = [stdout, stderr].map(|pipe| read(pipe.into(), streams.max_bytes));
    let finish = async {
        tokio::select! {
            failed = feed => failed,
            ended = async { tokio::try_join!(group.wait(), stdout, stderr) } => ended,
        }
    };
    let Ok(ended) = timeout_at(deadline, finish).await else { return Ok((pid, Ending::TimedOut)) };
    let (code, stdout, stderr) = ended?;
    group.release();
    Ok((pid, Ending::Exited { code, stdout, stderr }))
}

/// What is over the limit is read too, so that the command can finish its work.
async fn read(pipe: OwnedFd, max_bytes: u64) -> io::Result<Captured> {
    let (mut pipe, mut kept) = (pipe::Receiver::from_owned_fd(pipe)?, Vec::new());
    (&mut pipe).take(max_bytes).read_to_end(&mut kept).await?;
    let dropped = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok(Captured { kept, dropped })
}

/// Starts a command that outlives its job, and gives its id.
pub(super) async fn detach(mut command: Command) -> io::Result<i32> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let group = ProcessGroup::spawn(command).await?;
    let pid = group.id();
    group.release();
    Ok(pid)
}
