use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use tracing::Dispatch;
use tracing::dispatcher::DefaultGuard;

use super::wait::eventually;

/// What this thread logs, at level `debug` and above. A failing test prints it.
#[derive(Debug)]
pub struct Log {
    text: Sink,
    _guard: DefaultGuard,
    /// With just one dispatcher alive, `tracing` lets another thread switch a log line off for all.
    _second: Dispatch,
}

#[derive(Clone, Debug, Default)]
struct Sink(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// Starts capturing, until this is dropped.
    pub fn capture() -> Self {
        let _second = Dispatch::new(tracing_subscriber::registry());
        let text = Sink::default();
        let sink = text.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || sink.clone());
        let subscriber = subscriber.with_ansi(false).with_max_level(tracing::Level::DEBUG).finish();
        Self { text, _guard: tracing::subscriber::set_default(subscriber), _second }
    }

    /// Everything so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.text.0.lock().unwrap_or_else(PoisonError::into_inner)).into()
    }

    /// Whether any line contains the text.
    pub fn has(&self, text: &str) -> bool {
        self.text().contains(text)
    }

    /// Waits for a line that contains the text. An earlier line counts.
    pub async fn wait_for(&self, text: &str) {
        eventually(&format!("{text:?} in the log"), async || self.has(text)).await;
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.text());
        }
    }
}

impl io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
