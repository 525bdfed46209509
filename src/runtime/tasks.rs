//! Owning tasks, and keeping users' code and heavy work from harming the rest.

use std::any::Any;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Span;
use tracing::dispatcher::{get_default, set_default};
use tracing::subscriber::NoSubscriber;

use super::failure::Failure;

/// Encrypting or unpacking more than this would hold up the runtime's thread noticeably.
pub(crate) const MAX_INLINE_BYTES: usize = 256 << 10;

/// Stands for "never", without overflowing the clock.
pub(crate) const FOREVER: Duration = Duration::from_hours(10 * 365 * 24);

pub(crate) fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(FOREVER)
}

/// A set of tasks that can be waited for, and stopped at their next await.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task to its end even if the future is dropped. `None` if the set was stopped first.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task)).await.ok()?
    }

    /// Lets the tasks run until the deadline, then drops those that are left.
    pub(crate) async fn stop_by(&self, deadline: Instant) {
        let _ = timeout_at(deadline, self.finished()).await;
        self.stop();
        self.finished().await;
    }

    /// Resolves when no task is left.
    pub(crate) async fn finished(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }

    /// Cancelled when the tasks are stopped.
    pub(crate) fn stop_token(&self) -> CancellationToken {
        self.stop.child_token()
    }

    /// Stops the tasks when the guard is dropped.
    #[cfg(unix)]
    pub(crate) fn stop_on_drop(&self) -> tokio_util::sync::DropGuard {
        self.stop.clone().drop_guard()
    }

    /// Drops every task, and any that is spawned later.
    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }
}

/// Runs a user's future, and turns its panic into a failure.
pub(crate) async fn catch_panic<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let result = AssertUnwindSafe(work).catch_unwind().await;
    result.unwrap_or_else(|panic| Err(format!("panicked: {}", panic_message(&*panic)).into()))
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Runs blocking work on a thread of its own. Once begun it completes, even if the future is dropped.
///
/// It is for start-up, and for work of which one piece runs at a time. Anything that peers can
/// cause many of at once belongs in the [`Pool`](super::pool::Pool).
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(test)]
    if super::simulated::is_running() {
        return super::simulated::block(work).await;
    }
    match tokio::task::spawn_blocking(traced(work)).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Has work on another thread log as its caller does, whose subscriber may be its thread's own.
pub(crate) fn traced<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let (dispatch, span) = (get_default(Clone::clone), Span::current());
    move || {
        // Setting even an empty one would end `tracing`'s fallback to `log` for the whole process.
        let _default = (!dispatch.is::<NoSubscriber>()).then(|| set_default(&dispatch));
        span.in_scope(work)
    }
}
