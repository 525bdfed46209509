//! A master, a syndic or a minion as a process that is stopped, killed or loses its power.

use std::path::PathBuf;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::runtime::simulated;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    Graceful(Duration),
    Kill,
    PowerCut,
}

/// Up, on its way down, or down.
pub(super) struct Process<T> {
    pub(super) up: Option<T>,
    pub(super) cachedir: Option<PathBuf>,
    stopping: Option<JoinHandle<()>>,
}

impl<T: Send + 'static> Process<T> {
    pub(super) fn down(cachedir: Option<PathBuf>) -> Self {
        Self { up: None, cachedir, stopping: None }
    }

    /// `shutdown` gets the grace period, or `None` to crash.
    pub(super) fn stop<F>(&mut self, how: Stop, shutdown: impl FnOnce(T, Option<Duration>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Some(running) = self.up.take() else { return };
        let grace = if let Stop::Graceful(grace) = how { Some(grace) } else { None };
        let (shutdown, cachedir) = (shutdown(running, grace), self.cachedir.clone());
        self.stopping = Some(tokio::spawn(async move {
            shutdown.await;
            // Aborted tasks let go of their ports and files when they are next scheduled.
            sleep(Duration::from_millis(10)).await;
            if let (Stop::PowerCut, Some(cachedir)) = (how, cachedir) {
                simulated::cut_power(&cachedir);
            }
        }));
    }

    /// Whether it is down, once it has got there.
    pub(super) async fn may_start(&mut self) -> bool {
        if let Some(stopping) = self.stopping.take() {
            stopping.await.unwrap();
        }
        self.up.is_none()
    }
}
