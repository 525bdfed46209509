//! A master's or a minion's event bus on Unix sockets: what is written to one goes to every reader of the other.

mod backlog;
mod reader;
mod spill;

use std::fs::{self, Permissions};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::lock::Mutex;
use bytes::Bytes;
use salt_proto::frame::event;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use reader::EventReader;

use crate::Error;
use backlog::{Backlog, count_disconnect};
use reader::READERS_SOCKET;

const WRITERS_SOCKET: &str = "master_event_pull.ipc";

/// How far readers may lag on disk: the highstate returns of 15,000 minions.
const MAX_ON_DISK: u64 = 4 << 30;
/// The limit on readers, and separately on writers. A running `salt` command is one of each.
const MAX_CONNECTIONS: usize = 4096;
/// The pause after a failed accept, which usually means that descriptors ran out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The daemon's end of the bus. Dropping it closes and removes the sockets.
///
/// A reader gets every event, in order, or is disconnected. What readers have yet to take is kept
/// once for all of them: 4 MiB in memory, and up to 4 GiB more in a temporary file. When both are
/// full, [`fire`](Self::fire) waits, and a reader that has taken nothing for 10 seconds is
/// disconnected.
#[derive(Debug)]
pub struct EventServer {
    readers: Arc<Readers>,
    paths: [PathBuf; 2],
    _tasks: [AbortOnDropHandle<()>; 3],
}

#[derive(Debug)]
struct Readers {
    socket: UnixListener,
    length_prefix: bool,
    backlog: Backlog,
    /// The task that writes to each reader.
    tasks: Mutex<JoinSet<()>>,
    tap: Mutex<Option<mpsc::Sender<Bytes>>>,
}

impl EventServer {
    /// Makes the sockets in `folder`, in place of any that are there. The owner can use both, and
    /// its group can read. Only Salt 3006 wants a `length_prefix` on what it reads.
    ///
    /// The temporary file goes in `spill_folder`, which should be on a disk and not in memory.
    ///
    /// Must be called within a tokio runtime.
    pub fn bind(
        folder: &Path,
        spill_folder: &Path,
        length_prefix: bool,
        max_message_size: usize,
    ) -> io::Result<Self> {
        let paths = [READERS_SOCKET, WRITERS_SOCKET].map(|name| folder.join(name));
        Self::bind_at(paths, spill_folder, length_prefix, max_message_size)
    }

    /// As [`bind`](Self::bind), with the paths of the readers' socket and of the writers'. A
    /// minion's have other names than a master's.
    pub fn bind_at(
        paths: [PathBuf; 2],
        spill_folder: &Path,
        length_prefix: bool,
        max_message_size: usize,
    ) -> io::Result<Self> {
        let (socket, writers) = (listen(&paths[0], 0o660)?, listen(&paths[1], 0o600)?);
        let (backlog, tasks, tap) = Default::default();
        let readers = Arc::new(Readers { socket, length_prefix, backlog, tasks, tap });
        let tasks = [
            tokio::spawn(Arc::clone(&readers).accept()),
            tokio::spawn(Arc::clone(&readers).forward(writers, max_message_size)),
            tokio::spawn(readers.backlog.clone().spill(spill_folder.into(), MAX_ON_DISK)),
        ];
        Ok(Self { readers, paths, _tasks: tasks.map(AbortOnDropHandle::new) })
    }

    /// Accepts every reader that has connected by now, so that they miss no later event.
    pub fn admit_readers(&self) {
        // The accepting task reports errors.
        let _ = self.readers.admit();
    }

    /// The bodies of the events that other programs write from now on, each after the readers have
    /// been given it. Writers wait until the one before has been received. A second call ends the
    /// first one's stream.
    pub fn written(&self) -> mpsc::Receiver<Bytes> {
        let (sender, receiver) = mpsc::channel(1);
        *self.readers.tap.lock() = Some(sender);
        receiver
    }

    /// Whether anyone would get an event.
    pub fn has_readers(&self) -> bool {
        self.readers.backlog.readers() > 0
    }

    /// Waits for capacity, and queues the body of an event for each reader.
    ///
    /// If the future is dropped, no reader gets the event.
    pub async fn fire(&self, body: &[u8]) {
        self.readers.fire(body).await;
    }

    /// Closes each reader's connection after the events so far. Call it when events were lost
    /// before they got here, since Salt's protocol has no other way to tell a reader.
    pub fn report_gap(&self) {
        (0..self.readers.backlog.end_streams()).for_each(|_| count_disconnect("gap"));
    }

    /// Waits until each reader has been sent what was fired, and closes its connection.
    ///
    /// If the future is dropped, that goes on until the server is dropped.
    pub async fn flush(&self) {
        self.readers.backlog.end_streams();
        self.readers.backlog.drained().await;
    }
}

impl Drop for EventServer {
    fn drop(&mut self) {
        for path in &self.paths {
            let _ = fs::remove_file(path);
        }
    }
}

/// The mode is set before listening, so nobody can connect without permission.
fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(1024)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket.into())
}

impl Readers {
    /// This and `admit` accept under the lock, so that when `admit` returns, no reader has been
    /// accepted without being added.
    async fn accept(self: Arc<Self>) {
        loop {
            let accepted = poll_fn(|cx| {
                let mut tasks = self.tasks.lock();
                self.socket.poll_accept(cx).map_ok(|(stream, _)| self.add(&mut tasks, stream))
            });
            if let Err(error) = accepted.await {
                pause_after(&error).await;
            }
        }
    }

    /// Asks the system itself, as the runtime may not have noticed yet. Ends with `WouldBlock`.
    fn admit(&self) -> io::Result<()> {
        let mut tasks = self.tasks.lock();
        loop {
            let (stream, _) = SockRef::from(&self.socket).accept()?;
            stream.set_nonblocking(true)?;
            self.add(&mut tasks, UnixStream::from_std(stream.into())?);
        }
    }

    fn add(&self, tasks: &mut JoinSet<()>, mut stream: UnixStream) {
        while tasks.try_join_next().is_some() {}
        if tasks.len() >= MAX_CONNECTIONS {
            tracing::warn!("refused a reader of the event bus: there are {MAX_CONNECTIONS}");
            return;
        }
        let stalled = CancellationToken::new();
        let cursor = self.backlog.add_reader(stalled.clone());
        tasks.spawn(async move {
            let (mut input, output) = stream.split();
            tokio::select! {
                () = cursor.copy_to(output) => {}
                () = stalled.cancelled() => {}
                // Readers send nothing, so whatever comes is the end.
                _ = input.read_u8() => {}
            }
        });
    }

    async fn fire(&self, body: &[u8]) {
        match event::encode(body, self.length_prefix) {
            Ok(frame) => self.backlog.push(frame).await,
            Err(error) => tracing::warn!(%error, "dropped an event"),
        }
    }

    async fn forward(self: Arc<Self>, socket: UnixListener, max_message_size: usize) {
        let mut writers = JoinSet::new();
        loop {
            tokio::select! {
                accepted = socket.accept(), if writers.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => {
                        writers.spawn(Arc::clone(&self).copy(EventReader::new(stream, max_message_size)));
                    }
                    Err(error) => pause_after(&error).await,
                },
                Some(_) = writers.join_next() => {}
            }
        }
    }

    async fn copy(self: Arc<Self>, mut writer: EventReader) {
        loop {
            match writer.next().await {
                Ok(body) => {
                    self.fire(&body).await;
                    let tap = self.tap.lock().clone();
                    if let Some(tap) = tap {
                        let _ = tap.send(body).await;
                    }
                }
                Err(Error::Closed) => return,
                Err(error @ Error::TooLarge { .. }) => tracing::warn!(%error, "dropped an event"),
                Err(error) => {
                    return tracing::warn!(%error, "disconnected a writer of the event bus");
                }
            }
        }
    }
}

async fn pause_after(error: &io::Error) {
    tracing::warn!(%error, "cannot accept a connection to the event bus");
    tokio::time::sleep(ACCEPT_PAUSE).await;
}
