//! The bounded pool on which a master or a minion does its blocking work.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_transport::lock::Mutex;
use tokio::sync::oneshot;

use super::tasks::{MAX_INLINE_BYTES, traced};

/// Enough to keep a disk busy, and to get on with other files while one is slow.
const IO_THREADS: usize = 8;
/// After this long a thread yields its core. A runtime thread that wants the core would otherwise
/// wait out the system's time slice, which is ten requests' latency.
const TIME_SLICE: Duration = Duration::from_micros(400);

/// A bounded share of the runtime's blocking threads. Clones are the same pool.
///
/// Computing takes at most one thread for each core, and waiting for files at most eight more.
/// Each kind of work has its own queue and the queues are served in rotation, so a storm of one
/// kind does not starve another. `Master::pool` returns a master's pool.
///
/// Work must not wait for other work in the pool, nor for a minion. If a call's future is dropped,
/// work that has begun completes, and work that has not begun never does.
#[derive(Clone)]
pub struct Pool(Arc<Mutex<Queues>>);

/// A kind of work, with a queue of its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    /// RSA that anyone can ask for. It gets half of the cores at most.
    SignIn,
    /// Matching targets and sealing publishes.
    Jobs,
    /// Opening, scanning and sealing large messages, which must not queue behind templates.
    Messages,
    /// All other computing, most of it for minions' requests.
    Compute,
    Io,
    /// Writing returns without syncing them. That keeps a core busy, and a job's returns contend
    /// for one folder, so it gets no more of the threads for files than half the cores.
    Returns,
}

const CLASSES: [Class; 6] =
    [Class::SignIn, Class::Jobs, Class::Messages, Class::Compute, Class::Io, Class::Returns];

type Work = Box<dyn FnOnce() + Send>;

/// Callers bound the queues, since each waits for its own work.
#[derive(Default)]
struct Queues {
    cores: usize,
    waiting: [VecDeque<Work>; CLASSES.len()],
    /// The class of the work that each busy thread has.
    running: Vec<Class>,
    /// The index of the class that is asked first next time.
    cursor: usize,
}

impl Pool {
    /// A pool for this machine's cores. It holds no thread while it is idle.
    pub fn new() -> Self {
        Self::for_cores(std::thread::available_parallelism().map_or(1, usize::from))
    }

    /// Even on one core there are two threads, so that one slow template cannot hold up a job.
    fn for_cores(cores: usize) -> Self {
        Self(Arc::new(Mutex::new(Queues { cores: cores.max(2), ..Queues::default() })))
    }

    /// Runs work that keeps a core busy, such as rendering or unpacking.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run(Class::Compute, work).await
    }

    /// Runs work that mostly waits for files.
    pub async fn io<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run(Class::Io, work).await
    }

    /// Runs one pass over a message of this many `bytes`: in place if it is small, and otherwise in
    /// the pool, where it does not queue behind [`compute`](Self::compute).
    pub async fn sized<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if bytes <= MAX_INLINE_BYTES { work() } else { self.run(Class::Messages, work).await }
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        class: Class,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        #[cfg(test)]
        if super::simulated::is_running() {
            return super::simulated::block(work).await;
        }
        let ((done, outcome), work) = (oneshot::channel(), traced(work));
        let work = move || {
            if !done.is_closed() {
                let _ = done.send(catch_unwind(AssertUnwindSafe(work)));
            }
        };
        self.push(class, Box::new(work));
        match outcome.await {
            Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            // The runtime is shutting down, and will drop this task too.
            Err(_) => std::future::pending().await,
        }
    }

    /// A thread goes from one piece of work straight to the next, so a burst costs few switches.
    fn push(&self, class: Class, work: Work) {
        let mut queues = self.0.lock();
        if let Some(waiting) = queues.waiting.get_mut(class as usize) {
            waiting.push_back(work);
        }
        let Some(first) = queues.start_next() else { return };
        drop(queues);
        let queues = Arc::clone(&self.0);
        tokio::task::spawn_blocking(move || {
            let (mut next, mut since) = (Some(first), Instant::now());
            while let Some((class, work)) = next {
                work();
                if since.elapsed() >= TIME_SLICE {
                    std::thread::yield_now();
                    since = Instant::now();
                }
                next = queues.lock().finish(class);
            }
        });
    }
}

impl Queues {
    fn has_capacity(&self, class: Class) -> bool {
        let count = |class| self.running.iter().filter(|running| **running == class).count();
        let on_files = count(Class::Io) + count(Class::Returns);
        let computing = self.running.len() - on_files;
        match class {
            Class::SignIn | Class::Returns if count(class) >= self.cores.div_ceil(2) => false,
            Class::Io | Class::Returns => on_files < IO_THREADS,
            _ => computing < self.cores,
        }
    }

    fn start_next(&mut self) -> Option<(Class, Work)> {
        for class in CLASSES.into_iter().cycle().skip(self.cursor).take(CLASSES.len()) {
            let has_capacity = self.has_capacity(class);
            let waiting = self.waiting.get_mut(class as usize)?;
            if waiting.is_empty() {
                waiting.shrink_to(64);
            } else if has_capacity {
                self.cursor = class as usize + 1;
                self.running.push(class);
                return Some((class, waiting.pop_front()?));
            }
        }
        None
    }

    /// Gives the thread that has finished its next work. `None` frees it.
    fn finish(&mut self, class: Class) -> Option<(Class, Work)> {
        let thread = self.running.iter().position(|running| *running == class)?;
        self.running.swap_remove(thread);
        self.start_next()
    }
}

impl Default for Pool {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queues = self.0.lock();
        let waiting: usize = queues.waiting.iter().map(VecDeque::len).sum();
        let running = queues.running.len();
        f.debug_struct("Pool").field("running", &running).field("waiting", &waiting).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    /// Work that has been queued, and that ends when its sender is dropped.
    fn hold(pool: &Pool, class: Class) -> (mpsc::Sender<()>, Pin<Box<impl Future<Output = ()>>>) {
        let (release, held) = mpsc::channel();
        let mut work = Box::pin(pool.run(class, move || _ = held.recv()));
        assert_eq!((&mut work).now_or_never(), None);
        (release, work)
    }

    #[tokio::test]
    async fn work_that_is_given_up_or_panics_costs_the_rest_nothing() {
        let (pool, (ran, runs)) = (Pool::for_cores(2), mpsc::channel());
        let (release, first) = hold(&pool, Class::SignIn);
        assert_eq!(pool.run(Class::SignIn, move || ran.send(()).unwrap()).now_or_never(), None);
        drop(release);

        let panics = pool.run(Class::SignIn, || panic!("bad work"));
        assert!(AssertUnwindSafe(panics).catch_unwind().await.is_err());
        assert_eq!((first.await, pool.run(Class::SignIn, || 2).await), ((), 2));
        assert!(runs.try_recv().is_err());
    }

    #[tokio::test]
    async fn threads_are_bounded_and_neither_sign_ins_nor_files_starve_the_rest() {
        let pool = Pool::for_cores(4);
        let classes = [Class::SignIn, Class::Io].repeat(500);
        let _held: Vec<_> = classes.into_iter().map(|class| hold(&pool, class)).collect();
        assert_eq!(pool.0.lock().running.len(), 2 + IO_THREADS);
        assert_eq!((pool.compute(|| 1).await, pool.run(Class::Jobs, || 2).await), (1, 2));
    }

    #[tokio::test]
    async fn a_burst_of_returns_leaves_threads_for_other_files_and_for_computing() {
        let pool = Pool::for_cores(4);
        let _held: Vec<_> = (0..500).map(|_| hold(&pool, Class::Returns)).collect();
        assert_eq!(pool.0.lock().running.len(), 2);
        assert_eq!((pool.io(|| 1).await, pool.compute(|| 2).await), (1, 2));
    }

    #[tokio::test]
    async fn jobs_and_large_returns_do_not_wait_behind_a_queue_of_templates() {
        let pool = Pool::for_cores(2);
        let mut held: VecDeque<_> = (0..100).map(|_| hold(&pool, Class::Compute)).collect();
        let (job, message) = (pool.run(Class::Jobs, || 1), pool.sized(usize::MAX, || 2));
        let mut both = Box::pin(futures_util::future::join(job, message));
        assert_eq!((&mut both).now_or_never(), None);
        held.pop_front();
        assert_eq!(both.await, (1, 2));
    }
}
