//! A master's event bus on Unix sockets: what is written to one goes to every reader of the other.

use std::fs::{self, Permissions};
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use salt_proto::frame::{Decoded, event};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;

const READERS_SOCKET: &str = "master_event_pub.ipc";
const WRITERS_SOCKET: &str = "master_event_pull.ipc";

/// What one reader may leave unread before it is disconnected: a fleet's highstate returns.
const MAX_UNREAD_KIB: u32 = 256 << 10;
/// Readers, and again writers. Each running `salt` command is one of both.
const MAX_CONNECTIONS: usize = 4096;
const READ_SIZE: usize = 16 << 10;
/// After running out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The master's end of the bus. Dropping it closes and removes the sockets.
#[derive(Debug)]
pub struct EventServer {
    readers: Arc<Readers>,
    folder: PathBuf,
    _tasks: [AbortOnDropHandle<()>; 2],
}

#[derive(Debug)]
struct Readers {
    socket: UnixListener,
    length_prefix: bool,
    connected: Mutex<Vec<Reader>>,
}

#[derive(Debug)]
struct Reader {
    /// Bounded by `room`.
    frames: mpsc::UnboundedSender<(Bytes, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    task: AbortOnDropHandle<()>,
}

impl EventServer {
    /// Makes the sockets in `folder`, in place of any that are there. The owner can use both, and
    /// its group can read. Only Salt 3006 wants a `length_prefix` on what it reads.
    ///
    /// Must be called within a tokio runtime.
    pub fn bind(folder: &Path, length_prefix: bool, max_message_size: usize) -> io::Result<Self> {
        let socket = listen(&folder.join(READERS_SOCKET), 0o660)?;
        let writers = listen(&folder.join(WRITERS_SOCKET), 0o600)?;
        let readers = Arc::new(Readers { socket, length_prefix, connected: Mutex::default() });
        let tasks = [
            tokio::spawn(Arc::clone(&readers).accept()),
            tokio::spawn(Arc::clone(&readers).forward(writers, max_message_size)),
        ];
        Ok(Self { readers, folder: folder.into(), _tasks: tasks.map(AbortOnDropHandle::new) })
    }

    /// Takes in whoever has connected by now, so that they miss no later event.
    pub fn admit_readers(&self) {
        // The accepting task reports errors.
        let _ = self.readers.admit();
    }

    /// Whether anyone would get an event.
    pub fn has_readers(&self) -> bool {
        self.readers.connected.lock().iter().any(|reader| !reader.frames.is_closed())
    }

    /// Queues the body of an event for each reader.
    pub fn fire(&self, body: &[u8]) {
        self.readers.fire(body);
    }

    /// Waits until each reader has been sent what was fired, and closes its connection.
    /// Dropping the future closes them at once.
    pub async fn flush(&self) {
        let readers = std::mem::take(&mut *self.readers.connected.lock());
        for task in readers.into_iter().map(|reader| reader.task).collect::<Vec<_>>() {
            let _ = task.await;
        }
    }
}

impl Drop for EventServer {
    fn drop(&mut self) {
        for name in [READERS_SOCKET, WRITERS_SOCKET] {
            let _ = fs::remove_file(self.folder.join(name));
        }
    }
}

/// The mode is set before listening, so nobody gets in ahead of it.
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
    /// Accepting happens under the lock, here and in `admit`, so no reader is ever in between.
    async fn accept(self: Arc<Self>) {
        loop {
            let accepted = poll_fn(|cx| {
                let mut connected = self.connected.lock();
                self.socket.poll_accept(cx).map_ok(|(stream, _)| add(&mut connected, stream))
            });
            if let Err(error) = accepted.await {
                pause_after(&error).await;
            }
        }
    }

    /// Asks the system itself, as the runtime may not have noticed yet. Ends with `WouldBlock`.
    fn admit(&self) -> io::Result<()> {
        let mut connected = self.connected.lock();
        loop {
            let (stream, _) = SockRef::from(&self.socket).accept()?;
            stream.set_nonblocking(true)?;
            add(&mut connected, UnixStream::from_std(stream.into())?);
        }
    }

    fn fire(&self, body: &[u8]) {
        let Ok(frame) = event::encode(body, self.length_prefix) else { return };
        let size =
            u32::try_from(frame.len().div_ceil(1024)).unwrap_or(u32::MAX).min(MAX_UNREAD_KIB);
        self.connected.lock().retain(|reader| {
            let Ok(share) = Arc::clone(&reader.room).try_acquire_many_owned(size) else {
                tracing::warn!("disconnected a reader of the event bus that fell too far behind");
                return false;
            };
            reader.frames.send((frame.clone(), share)).is_ok()
        });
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
                Ok(body) => self.fire(&body),
                Err(Error::Closed) => return,
                Err(error @ Error::TooLarge { .. }) => tracing::warn!(%error, "dropped an event"),
                Err(error) => {
                    return tracing::warn!(%error, "disconnected a writer of the event bus");
                }
            }
        }
    }
}

fn add(connected: &mut Vec<Reader>, stream: UnixStream) {
    connected.retain(|reader| !reader.frames.is_closed());
    if connected.len() >= MAX_CONNECTIONS {
        return tracing::warn!("refused a reader of the event bus: there are {MAX_CONNECTIONS}");
    }
    let (frames, queue) = mpsc::unbounded_channel();
    let task = tokio::spawn(async { drop(write_frames(stream, queue).await) });
    let room = Semaphore::new(MAX_UNREAD_KIB as usize).into();
    connected.push(Reader { frames, room, task: AbortOnDropHandle::new(task) });
}

async fn pause_after(error: &io::Error) {
    tracing::warn!(%error, "cannot accept a connection to the event bus");
    tokio::time::sleep(ACCEPT_PAUSE).await;
}

async fn write_frames(
    mut stream: UnixStream,
    mut frames: mpsc::UnboundedReceiver<(Bytes, OwnedSemaphorePermit)>,
) -> io::Result<()> {
    let (mut input, output) = stream.split();
    let mut output = BufWriter::new(output);
    loop {
        // Readers send nothing, so whatever comes is the end.
        let next = tokio::select! {
            next = frames.recv() => next,
            _ = input.read_u8() => None,
        };
        let Some((frame, _share)) = next else { return output.flush().await };
        output.write_all(&frame).await?;
        if frames.is_empty() {
            output.flush().await?;
        }
    }
}

/// A reader's end of the bus, for any release's framing.
#[derive(Debug)]
pub struct EventReader {
    stream: UnixStream,
    input: BytesMut,
    decoder: event::Decoder,
    limit: usize,
}

impl EventReader {
    /// Connects to the bus of the master whose `sock_dir` is `folder`.
    ///
    /// Dropping the future gives up connecting.
    pub async fn connect(folder: &Path, max_message_size: usize) -> io::Result<Self> {
        Ok(Self::new(UnixStream::connect(folder.join(READERS_SOCKET)).await?, max_message_size))
    }

    fn new(stream: UnixStream, limit: usize) -> Self {
        Self { stream, input: BytesMut::new(), decoder: event::Decoder::new(limit), limit }
    }

    /// The body of the next event. Only [`Error::TooLarge`] leaves the connection usable.
    ///
    /// Dropping the future loses none.
    pub async fn next(&mut self) -> Result<Bytes, Error> {
        loop {
            match self.decoder.decode(&mut self.input)? {
                Decoded::Message(_, body) => return Ok(body),
                Decoded::Oversized(_, size) => {
                    return Err(Error::TooLarge { size, limit: self.limit });
                }
                _ => {}
            }
            if self.input.is_empty() {
                // Lets go of the room that a large event took.
                self.input = BytesMut::new();
            }
            self.input.reserve(READ_SIZE);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(Error::Closed);
            }
        }
    }
}
