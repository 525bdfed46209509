//! The events that some reader has yet to be sent, kept once for all readers.
//!
//! The events form one stream of bytes, in which each reader has an offset. The newest bytes are in
//! memory, and older ones in a [`SpillFile`]. Nothing is dropped that a connected reader needs.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::spill::SpillFile;
use crate::meter::count;

/// How far the slowest reader may lag before events go to disk: a dozen highstate returns.
const MAX_IN_MEMORY: u64 = 4 << 20;
/// When memory and disk are full, a reader that has taken nothing for this long is disconnected.
/// It is the longest that a stock minion waits for one attempt at a return.
const MAX_STALL: Duration = Duration::from_secs(10);
/// Small events are joined up to this size, and the file is read in pieces of it.
const CHUNK: usize = 256 << 10;

/// Clones are the same backlog.
#[derive(Clone, Debug, Default)]
pub(super) struct Backlog(watch::Sender<State>);

#[derive(Debug, Default)]
struct State {
    /// By offset and id, so the slowest comes first.
    readers: BTreeMap<(u64, u64), Reader>,
    next_id: u64,
    /// The offset of the slowest reader. From here to `in_memory_from`, bytes are in `file`.
    oldest: u64,
    in_memory_from: u64,
    end: u64,
    /// Each frame with its offset. The first may begin before `in_memory_from`.
    frames: VecDeque<(u64, Bytes)>,
    file: Option<SpillFile>,
}

#[derive(Debug)]
struct Reader {
    /// Where this reader's stream ends, once that is decided.
    end: Option<u64>,
    /// When it last took any bytes, or last had none to take.
    progress: Instant,
    disconnect: CancellationToken,
}

/// One reader's position. The backlog keeps everything after it, until this is dropped.
#[derive(Debug)]
pub(super) struct Cursor {
    backlog: Backlog,
    id: u64,
    offset: u64,
}

impl Backlog {
    /// Adds a reader of the frames from now on. `disconnect` is cancelled if it stalls, and its
    /// owner must then drop the cursor.
    pub(super) fn add_reader(&self, disconnect: CancellationToken) -> Cursor {
        let (mut id, mut offset) = (0, 0);
        self.0.send_modify(|state| {
            (id, offset) = (state.next_id, state.end);
            state.next_id += 1;
            let reader = Reader { end: None, progress: Instant::now(), disconnect };
            state.readers.insert((offset, id), reader);
        });
        Cursor { backlog: self.clone(), id, offset }
    }

    pub(super) fn readers(&self) -> usize {
        self.0.borrow().readers.len()
    }

    /// Waits for capacity, and adds a frame. Dropping the future adds nothing.
    pub(super) async fn push(&self, frame: Bytes) {
        self.wait_for(|state| !state.is_memory_full()).await;
        self.0.send_modify(|state| {
            for (_, reader) in state.readers.range_mut((state.end, 0)..) {
                reader.progress = Instant::now();
            }
            let len = frame.len() as u64;
            state.frames.push_back((state.end, frame));
            state.end += len;
            state.trim();
        });
    }

    /// Ends each reader's stream after the frames so far, and says how many streams that ended.
    pub(super) fn end_streams(&self) -> usize {
        let mut ended = 0;
        self.0.send_modify(|state| {
            for reader in state.readers.values_mut().filter(|reader| reader.end.is_none()) {
                reader.end = Some(state.end);
                ended += 1;
            }
        });
        ended
    }

    /// Waits until every reader whose stream was ended has gone.
    pub(super) async fn drained(&self) {
        self.wait_for(|state| state.readers.values().all(|reader| reader.end.is_none())).await;
    }

    /// Keeps memory within its limit, with a file of at most `max_size` bytes in `folder`.
    pub(super) async fn spill(self, folder: PathBuf, max_size: u64) {
        let (mut changes, mut has_warned) = (self.0.subscribe(), false);
        loop {
            self.wait_for(|state| state.is_memory_full() || state.is_file_unused()).await;
            self.0.send_if_modified(|state| {
                if state.is_file_unused()
                    && let Some(file) = state.file.take()
                {
                    file.close();
                }
                false
            });
            if !changes.borrow_and_update().is_memory_full() {
                continue;
            }
            match self.spill_oldest(&folder, max_size).await {
                Ok(0) => {}
                Ok(_) => {
                    has_warned = false;
                    continue;
                }
                Err(_) if has_warned => {}
                Err(error) => {
                    has_warned = true;
                    let folder = folder.display();
                    warn!(%error, %folder, "cannot keep events on disk, so they wait for readers");
                }
            }
            let _ = timeout_at(self.disconnect_if_stalled(), changes.changed()).await;
        }
    }

    /// Moves the oldest bytes in memory to the file, and says how many there was capacity for.
    async fn spill_oldest(&self, folder: &Path, max_size: u64) -> io::Result<u64> {
        let (file, offset, used, mut bytes) = {
            let state = self.0.borrow();
            let offset = state.in_memory_from;
            (state.file.clone(), offset, offset - state.oldest, state.memory_at(offset))
        };
        let file = match file {
            Some(file) => file,
            None => SpillFile::create(folder.into(), offset, max_size).await?,
        };
        bytes.truncate(usize::try_from(file.size() - used).unwrap_or(usize::MAX));
        if bytes.is_empty() {
            return Ok(0);
        }
        let written = file.write(offset, bytes).await?;
        self.0.send_modify(|state| {
            state.file = Some(file);
            state.in_memory_from = state.in_memory_from.max(offset + written);
            state.trim();
        });
        Ok(written)
    }

    /// Disconnects the slowest reader if it has stalled, and says when to look again.
    fn disconnect_if_stalled(&self) -> Instant {
        let (state, now) = (self.0.borrow(), Instant::now());
        if let Some(slowest) = state.readers.values().next()
            && !slowest.disconnect.is_cancelled()
            && state.is_memory_full()
        {
            if now < slowest.progress + MAX_STALL {
                return slowest.progress + MAX_STALL;
            }
            warn!("disconnected a reader of the event bus that has read nothing for {MAX_STALL:?}");
            count_disconnect("stalled");
            slowest.disconnect.cancel();
        }
        now + MAX_STALL
    }

    async fn wait_for(&self, condition: impl FnMut(&State) -> bool) {
        // The sender is `self`, so the channel cannot close.
        let _ = self.0.subscribe().wait_for(condition).await;
    }
}

pub(super) fn count_disconnect(reason: &'static str) {
    count("salt_event_readers_disconnected_total", &[("reason", reason)]);
}

impl State {
    fn is_memory_full(&self) -> bool {
        self.end - self.in_memory_from > MAX_IN_MEMORY
    }

    fn is_file_unused(&self) -> bool {
        self.file.is_some() && self.oldest == self.in_memory_from
    }

    /// Frees the frames that are in the file, or that every reader has been sent.
    fn trim(&mut self) {
        self.oldest = self.readers.keys().next().map_or(self.end, |(offset, _)| *offset);
        self.in_memory_from = self.in_memory_from.max(self.oldest);
        let is_unneeded =
            |(at, frame): &mut (u64, Bytes)| *at + frame.len() as u64 <= self.in_memory_from;
        while self.frames.pop_front_if(is_unneeded).is_some() {}
        if self.frames.is_empty() {
            self.frames.shrink_to(64);
        }
    }

    /// The rest of the frame at `offset`, joined with the next ones if they are small.
    fn memory_at(&self, offset: u64) -> Bytes {
        let index = self.frames.partition_point(|(at, frame)| at + frame.len() as u64 <= offset);
        let mut frames = self.frames.range(index..).take_while({
            let limit = offset + CHUNK as u64;
            move |(at, frame)| *at <= offset || at + frame.len() as u64 <= limit
        });
        let Some((at, first)) = frames.next() else { return Bytes::new() };
        let first = first.slice((offset - at) as usize..);
        let Some((_, second)) = frames.next() else { return first };
        let mut joined = BytesMut::from(&*first);
        joined.extend_from_slice(second);
        frames.for_each(|(_, frame)| joined.extend_from_slice(frame));
        joined.freeze()
    }
}

impl Cursor {
    /// Writes this reader's stream, until it ends or cannot go on.
    pub(super) async fn copy_to(mut self, mut output: impl AsyncWrite + Unpin) {
        loop {
            let mut chunk = match self.next_chunk().await {
                Ok(chunk) if chunk.is_empty() => return,
                Ok(chunk) => chunk,
                Err(error) => {
                    warn!(%error, "disconnected a reader of the event bus: cannot read its events");
                    return count_disconnect("io");
                }
            };
            while !chunk.is_empty() {
                let Ok(written @ 1..) = output.write_buf(&mut chunk).await else { return };
                self.advance(written as u64);
            }
        }
    }

    /// Waits for the next bytes. They are empty at the end of the stream.
    async fn next_chunk(&self) -> io::Result<Bytes> {
        let end = |state: &State| state.readers.get(&(self.offset, self.id))?.end;
        self.backlog.wait_for(|state| self.offset < state.end || end(state).is_some()).await;
        let (file, len) = {
            let state = self.backlog.0.borrow();
            let left = end(&state).unwrap_or(state.end) - self.offset;
            match &state.file {
                Some(file) if self.offset < state.in_memory_from => {
                    (file.clone(), left.min(state.in_memory_from - self.offset))
                }
                _ => {
                    let mut bytes = state.memory_at(self.offset);
                    bytes.truncate(usize::try_from(left).unwrap_or(usize::MAX));
                    return Ok(bytes);
                }
            }
        };
        file.read(self.offset, len.min(CHUNK as u64)).await
    }

    /// Others are woken only if this frees something, that is, if this was the slowest reader.
    fn advance(&mut self, bytes: u64) {
        let old = (self.offset, self.id);
        self.offset += bytes;
        self.backlog.0.send_if_modified(|state| {
            if let Some(mut reader) = state.readers.remove(&old) {
                reader.progress = Instant::now();
                state.readers.insert((self.offset, self.id), reader);
            }
            let oldest = state.oldest;
            state.trim();
            state.oldest != oldest
        });
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.backlog.0.send_modify(|state| {
            state.readers.remove(&(self.offset, self.id));
            state.trim();
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, DuplexStream, duplex};
    use tokio::time::sleep;

    use super::*;

    /// A backlog whose file may have `max_size` bytes. With 0 it acts as on a full disk.
    fn start(max_size: u64) -> Backlog {
        let backlog = Backlog::default();
        tokio::spawn(backlog.clone().spill(std::env::temp_dir(), max_size));
        backlog
    }

    fn connect(backlog: &Backlog) -> DuplexStream {
        let ((near, far), disconnect) = (duplex(100_000), CancellationToken::new());
        let cursor = backlog.add_reader(disconnect.clone());
        tokio::spawn(disconnect.run_until_cancelled_owned(cursor.copy_to(far)));
        near
    }

    /// Pushes 20 MiB in frames of many sizes, ends the streams, and gives what it pushed.
    async fn push_all(backlog: &Backlog) -> Vec<u8> {
        let (mut random, mut all) = (fastrand::Rng::with_seed(1), Vec::new());
        while all.len() < 20 << 20 {
            let most = [100, 10_000, 600_000][random.usize(..3)];
            let mut frame = vec![0; random.usize(1..most)];
            random.fill(&mut frame);
            all.extend_from_slice(&frame);
            backlog.push(frame.into()).await;
            let state = backlog.0.borrow();
            let held: usize = state.frames.iter().map(|(_, frame)| frame.len()).sum();
            assert!(held as u64 <= MAX_IN_MEMORY + 2 * 600_000);
        }
        backlog.end_streams();
        all
    }

    async fn read_all(mut reader: DuplexStream, pause: Duration) -> Vec<u8> {
        let mut all = Vec::new();
        while reader.read_buf(&mut all).await.unwrap() > 0 {
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
        all
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_reader_delays_nobody_and_is_later_served_from_a_file_that_is_then_freed() {
        let (backlog, since) = (start(1 << 30), Instant::now());
        let (stuck, quick) = (connect(&backlog), connect(&backlog));
        let (pushed, read) = tokio::join!(push_all(&backlog), read_all(quick, Duration::ZERO));
        assert!(pushed == read && since.elapsed().is_zero());

        sleep(MAX_STALL * 100).await;
        assert!(backlog.0.borrow().file.is_some());
        assert!(pushed == read_all(stuck, Duration::ZERO).await);
        sleep(MAX_STALL).await;
        assert!(backlog.0.borrow().file.is_none() && backlog.0.borrow().frames.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn without_capacity_a_slow_reader_is_waited_for_and_misses_nothing() {
        for max_size in [0, 1_000_003] {
            let backlog = start(max_size);
            let slow = read_all(connect(&backlog), MAX_STALL / 2);
            let (pushed, read) = tokio::join!(push_all(&backlog), slow);
            assert!(pushed == read, "{max_size}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn without_capacity_a_stuck_reader_is_disconnected_and_its_stream_has_no_gap() {
        for max_size in [0, 1_000_003] {
            let backlog = start(max_size);
            let (stuck, quick) = (connect(&backlog), connect(&backlog));
            // Time without events does not count against a reader.
            sleep(MAX_STALL * 2).await;
            let since = Instant::now();
            let (pushed, read) = tokio::join!(push_all(&backlog), read_all(quick, Duration::ZERO));
            assert!(pushed == read, "{max_size}");
            assert_eq!(since.elapsed(), MAX_STALL);
            let partial = read_all(stuck, Duration::ZERO).await;
            assert!(partial.len() < pushed.len() && pushed.starts_with(&partial));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_ended_stream_has_all_earlier_frames_and_no_later_one() {
        let backlog = start(1 << 30);
        let old = connect(&backlog);
        let before = push_all(&backlog).await;
        let new = connect(&backlog);
        backlog.push("after".into()).await;
        assert_eq!(backlog.end_streams(), 1);
        assert!(before == read_all(old, Duration::ZERO).await);
        assert_eq!(read_all(new, Duration::ZERO).await, b"after");
        backlog.drained().await;
    }
}
