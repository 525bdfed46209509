//! Between a master's events and Salt's event sockets.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use salt_proto::frame::event;
use salt_proto::{BusEvent, PackedMap};
use salt_transport::EventServer;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::master::MasterEvent;
use crate::runtime::disk::{self, cannot};
use crate::services::SaltRelease;
use crate::services::events::{Sink, Translator};
use crate::{Events, Failure, Master};

/// `salt` and `salt-api` look for these files to tell whether a master is running, and never open them.
const RUNNING_MARKERS: [&str; 2] = ["publish_pull.ipc", "workers.ipc"];

/// The event sockets and the marker files, which are removed when this is dropped.
#[derive(Debug)]
pub(super) struct Bus {
    pub(super) server: EventServer,
    release: SaltRelease,
    markers: [PathBuf; 2],
}

impl Bus {
    /// Blocks.
    pub(super) fn new(
        server: EventServer,
        release: SaltRelease,
        sock_dir: &Path,
    ) -> Result<Self, Failure> {
        let bus =
            Self { server, release, markers: RUNNING_MARKERS.map(|name| sock_dir.join(name)) };
        for marker in &bus.markers {
            // If this master is killed, a stock one replaces a socket, and fails on any other file.
            let made = disk::remove(marker).and_then(|()| UnixListener::bind(marker));
            made.map_err(|error| cannot("make", marker, &error))?;
        }
        Ok(bus)
    }

    /// Puts the master's events on the sockets, until the last has been read and `may_close`.
    pub(super) async fn follow(
        &self,
        master: &Master,
        mut events: Events<MasterEvent>,
        mut translator: Translator,
        may_close: Option<CancellationToken>,
    ) {
        while let Some(event) = events.next().await {
            match event {
                _ if !self.server.has_readers() => {}
                MasterEvent::Missed(count) => {
                    tracing::error!(
                        count,
                        "the event bus lost events, and disconnects its readers"
                    );
                    self.server.report_gap();
                }
                event => translator.fire(&event, master, &mut &*self).await,
            }
        }
        if let Some(may_close) = may_close {
            may_close.cancelled().await;
        }
        self.server.flush().await;
    }
}

impl Sink for &Bus {
    fn release(&self) -> SaltRelease {
        self.release
    }

    fn wants(&self, _: &str) -> bool {
        true
    }

    async fn take(&mut self, tag: &str, data: PackedMap) {
        match event::pack_load(tag, &data) {
            Ok(body) => self.server.fire(&body).await,
            Err(error) => tracing::warn!(%error, "cannot put an event on the bus"),
        }
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        self.markers.iter().for_each(|marker| drop(fs::remove_file(marker)));
    }
}

/// The next event that a program has written to the sockets.
pub(super) async fn next_written(
    master: &Master,
    written: &mut mpsc::Receiver<Bytes>,
) -> Option<BusEvent> {
    loop {
        let body = written.recv().await?;
        match master.pool().sized(body.len(), move || event::unpack(&body)).await {
            Ok(event) => return Some(event),
            Err(error) => {
                tracing::debug!(%error, "cannot read an event that a program has written")
            }
        }
    }
}
