//! The Python process that has imported Salt, and forks helpers. Its source is in `helper/`.
//!
//! The master sends no signals. The launcher ends a helper whose channel is closed, and itself when
//! its own is, so nothing outlives a master that is dropped or killed.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use salt_proto::Value;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::channel::{Channel, Message};
use super::log;
use crate::runtime::accounts::corrected_environment;
use crate::runtime::tasks::blocking;
use crate::services::SaltRelease;
use crate::{Failure, Pool};

const BOOT: &str = include_str!("helper/boot.py");

macro_rules! sources {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("helper/", $name, ".py")))),*] };
}

/// Each comes after those that it imports.
const SOURCES: &[(&str, &str)] = sources!(
    "untyped" "channel" "logs" "site" "guard" "pillar" "files" "chores" "auth" "runners" "jobs"
    "listeners" "daemons" "check" "worker" "launcher"
);

/// Importing Salt takes about a second. The rest is for `sdb://` look-ups, and for a busy host.
const START_TIMEOUT: Duration = Duration::from_mins(2);
/// For this long after a failed start, requests fail without another attempt.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// How long a process that has failed gets to write its last words.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// An installed Salt. Its launcher runs while it has a helper.
pub(super) struct Python {
    program: PathBuf,
    /// The options as written, and those whose final values the master has decided.
    options: Value,
    release: SaltRelease,
    pub(super) pool: Pool,
    state: Mutex<State>,
    /// For each launcher, a task that ends when it does.
    launchers: TaskTracker,
}

#[derive(Default)]
struct State {
    launcher: Weak<Launcher>,
    failed: Option<(Instant, String)>,
}

struct Launcher {
    control: Channel,
    ended: CancellationToken,
}

/// A process that does one task at a time. It is ended when this is dropped.
pub(super) struct Helper {
    pub(super) channel: Channel,
    _launcher: Arc<Launcher>,
}

impl Python {
    pub(super) fn new(program: PathBuf, options: Value, release: SaltRelease, pool: Pool) -> Self {
        Self {
            program,
            options,
            release,
            pool,
            state: Mutex::default(),
            launchers: TaskTracker::new(),
        }
    }

    /// A new helper, whose process shows this `title`.
    pub(super) async fn helper(self: &Arc<Self>, title: &str) -> Result<Helper, Failure> {
        let (mut channel, theirs) = Channel::pair(&self.pool)?;
        let mut launcher = self.running().await?;
        if let Err(error) = launcher.fork(&theirs).await {
            if !matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) {
                return Err(error.into());
            }
            // It has only just died.
            launcher.ended.cancelled().await;
            launcher = self.running().await?;
            launcher.fork(&theirs).await?;
        }
        channel.send(title.into()).await?;
        Ok(Helper { channel, _launcher: launcher })
    }

    /// A start goes on if its first caller gives up, since others are waiting for it.
    async fn running(self: &Arc<Self>) -> Result<Arc<Launcher>, Failure> {
        let this = Arc::clone(self);
        Ok(self.launchers.spawn(async move { this.launcher().await }).await??)
    }

    /// Resolves when no launcher is left, and so no helper.
    pub(super) async fn ended(&self) {
        self.launchers.close();
        self.launchers.wait().await;
    }

    async fn launcher(&self) -> Result<Arc<Launcher>, String> {
        let mut state = self.state.lock().await;
        if let Some(running) = state.launcher.upgrade().filter(|it| !it.ended.is_cancelled()) {
            return Ok(running);
        }
        if let Some((_, error)) = state.failed.as_ref().filter(|(at, _)| at.elapsed() < RETRY_PAUSE)
        {
            return Err(error.clone());
        }
        let started = timeout(START_TIMEOUT, self.start()).await;
        match started.unwrap_or_else(|_| Err(format!("it took over {START_TIMEOUT:?}").into())) {
            Ok(launcher) => {
                let launcher = Arc::new(launcher);
                *state = State { launcher: Arc::downgrade(&launcher), failed: None };
                Ok(launcher)
            }
            Err(cause) => {
                let error = format!("cannot run Salt with {}: {cause}", self.program.display());
                state.failed = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }

    async fn start(&self) -> Result<Launcher, Failure> {
        let ((mut control, theirs), (errors, their_errors)) =
            (Channel::pair(&self.pool)?, io::pipe()?);
        // For `-c`, Python looks for modules in the working folder first.
        let start = "import sys; sys.path = [it for it in sys.path if it]";
        let mut command = Command::new(&self.program);
        command.args(["-c", &format!("{start}; exec(sys.stdin.buffer.read({}))", BOOT.len())]);
        command.env_remove("NOTIFY_SOCKET");
        command.current_dir("/").stdin(theirs).stdout(Stdio::null()).stderr(their_errors);
        let mut child = blocking(move || command.envs(corrected_environment()).spawn()).await?;

        // Tokio's own way of waiting for a child may install a signal handler.
        let ended = CancellationToken::new();
        let guard = ended.clone().drop_guard();
        std::thread::Builder::new().name("salt-launcher".into()).spawn(move || {
            let _ended = (child.wait(), guard);
        })?;
        let last_line = self.launchers.spawn(log::pass_on(errors, ended.clone()));

        match self.greet(&mut control).await {
            Ok(Ok(())) => Ok(Launcher { control, ended }),
            Ok(Err(refusal)) => Err(refusal.into()),
            Err(error) => match timeout(LAST_WORDS, last_line).await {
                Ok(Ok(Some(line))) => Err(line.into()),
                _ => Err(format!("it ended at once: {error}").into()),
            },
        }
    }

    /// Sends the source and the options. The inner error is Python's.
    async fn greet(&self, control: &mut Channel) -> io::Result<Result<(), String>> {
        let sources: Value = SOURCES.iter().map(|&(name, text)| vec![name, text]).collect();
        control.socket.write_all(format!("{BOOT}{}\n", sources.to_json()).as_bytes()).await?;
        if let Message::Done(Ok(Value::String(version))) = control.receive().await? {
            tracing::info!(python = %self.program.display(), version, "running Salt's plug-ins");
            if SaltRelease::of_version(&version) != Some(self.release) {
                tracing::warn!(
                    version,
                    "the master follows another release of Salt; set `salt_release`"
                );
            }
        }
        control.send(self.options.clone()).await?;
        Ok(match control.receive().await? {
            Message::Done(Err(refusal)) => Err(refusal),
            _ => Ok(()),
        })
    }
}

impl Launcher {
    /// Asks for a helper at the other end of this socket.
    async fn fork(&self, socket: &OwnedFd) -> io::Result<()> {
        let control = &self.control.socket;
        control.async_io(Interest::WRITABLE, || send_socket(control, socket)).await
    }
}

fn send_socket(over: impl AsFd, socket: &OwnedFd) -> io::Result<()> {
    let (sockets, mut space) =
        ([socket.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&sockets));
    sendmsg(over, &[IoSlice::new(b"+")], &mut attached, SendFlags::empty())?;
    Ok(())
}
