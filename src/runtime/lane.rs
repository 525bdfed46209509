//! A queue of blocking work that takes a bounded share of the machine's cores.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::runtime::tasks::traced;

/// After this long a thread offers its core. One of the runtime's that wants it would otherwise
/// wait out the system's time slice, which is ten requests' latency.
const TURN: Duration = Duration::from_micros(400);

/// A thread goes from one piece of work straight to the next, so a burst costs few switches.
/// Callers bound the queue, since each waits for its own work.
pub(crate) struct Lane(Arc<Mutex<Queue>>);

struct Queue {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    spare_threads: usize,
}

impl Lane {
    /// Half of the cores, so that the runtime is never starved.
    pub(crate) fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let queue = Queue { waiting: VecDeque::new(), spare_threads: cores.div_ceil(2) };
        Self(Arc::new(Mutex::new(queue)))
    }

    /// If the future is dropped, work that has not begun never does.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        #[cfg(test)]
        if crate::simulation::is_running() {
            return crate::simulation::block(work).await;
        }
        let ((done, outcome), work) = (oneshot::channel(), traced(work));
        self.push(Box::new(move || {
            if !done.is_closed() {
                let _ = done.send(catch_unwind(AssertUnwindSafe(work)));
            }
        }));
        match outcome.await {
            Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            // The runtime is shutting down, and will drop this task too.
            Err(_) => std::future::pending().await,
        }
    }

    fn push(&self, work: Box<dyn FnOnce() + Send>) {
        let mut queue = self.0.lock();
        queue.waiting.push_back(work);
        let Some(spare) = queue.spare_threads.checked_sub(1) else { return };
        queue.spare_threads = spare;
        drop(queue);
        let queue = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || {
            let next = || queue.lock().next();
            let mut since = Instant::now();
            for work in std::iter::from_fn(next) {
                work();
                if since.elapsed() >= TURN {
                    std::thread::yield_now();
                    since = Instant::now();
                }
            }
        });
    }
}

impl Queue {
    /// `None` frees the thread that asks.
    fn next(&mut self) -> Option<Box<dyn FnOnce() + Send>> {
        let work = self.waiting.pop_front();
        if work.is_none() {
            self.spare_threads += 1;
            self.waiting.shrink_to(64);
        }
        work
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lane").field("waiting", &self.0.lock().waiting.len()).finish()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_that_is_given_up_or_panics_costs_the_rest_nothing() {
        let lane = Lane::new();
        lane.0.lock().spare_threads = 1;
        let ((release, held), (ran, runs)) =
            (std::sync::mpsc::channel(), std::sync::mpsc::channel());
        let mut first = Box::pin(lane.run(move || held.recv().unwrap()));
        assert_eq!((&mut first).now_or_never(), None);
        assert_eq!(lane.run(move || ran.send(()).unwrap()).now_or_never(), None);
        release.send(1).unwrap();

        assert!(AssertUnwindSafe(lane.run(|| panic!("bad work"))).catch_unwind().await.is_err());
        assert_eq!((first.await, lane.run(|| 2).await), (1, 2));
        assert!(runs.try_recv().is_err());
    }
}
