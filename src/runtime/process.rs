//! Child processes that end, with all that they started, when their owner is dropped.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tokio::sync::oneshot;

/// The thread only starts the process and waits for it.
const STACK_BYTES: usize = 256 << 10;

/// A process that leads a group of its own. Dropping this kills the group, unless it was
/// [released](Self::release).
pub(crate) struct ProcessGroup {
    leader: Pid,
    exit: oneshot::Receiver<i64>,
    is_released: bool,
    /// The leader is not reaped while this exists, so no other process can be given its id.
    _reap: mpsc::Sender<()>,
}

impl ProcessGroup {
    pub(crate) async fn spawn(mut command: Command) -> io::Result<Self> {
        let (spawned, group) = oneshot::channel();
        // Tokio's own way of waiting for a child may install a signal handler.
        let thread = std::thread::Builder::new().name("salt-child".into()).stack_size(STACK_BYTES);
        thread.spawn(move || {
            let child = command.process_group(0).spawn();
            // It holds the child's ends of the pipes.
            drop(command);
            let mut child = match child {
                Ok(child) => child,
                Err(error) => return drop(spawned.send(Err(error))),
            };
            let leader = Pid::from_child(&child);
            let ((exited, exit), (_reap, dropped)) = (oneshot::channel(), mpsc::channel());
            drop(spawned.send(Ok(Self { leader, exit, is_released: false, _reap })));
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            if let Ok(Some(status)) = retry_on_intr(|| waitid(WaitId::Pid(leader), options)) {
                let signal = status.terminating_signal().map(|signal| -i64::from(signal));
                let _ = exited.send(status.exit_status().map(i64::from).or(signal).unwrap_or(1));
            }
            let _ = (dropped.recv(), child.wait());
        })?;
        group.await.map_err(io::Error::other)?
    }

    pub(crate) fn id(&self) -> i32 {
        self.leader.as_raw_pid()
    }

    /// The leader's exit code, or minus the signal that ended it, as Python gives them. It resolves
    /// only once.
    pub(crate) async fn wait(&mut self) -> io::Result<i64> {
        (&mut self.exit).await.map_err(|_| io::Error::other("its exit code was lost"))
    }

    /// Leaves alone whatever still runs, such as a daemon that the process started.
    pub(crate) fn release(mut self) {
        self.is_released = true;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if !self.is_released {
            let _ = kill_process_group(self.leader, Signal::KILL);
        }
    }
}
