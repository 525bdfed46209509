//! Passes what helpers write to standard error on to the master's log.

use std::io::PipeReader;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

/// A helper's own records are shorter. A longer line is logged in parts.
const MAX_LINE_BYTES: u64 = 8 << 10;

/// Runs until the launcher has `ended`, and gives the last line.
///
/// A program that a plug-in has detached, such as `gpg-agent`, may keep the pipe open for good.
pub(super) async fn pass_on(errors: PipeReader, ended: CancellationToken) -> Option<String> {
    let (mut errors, mut last) =
        (BufReader::new(Receiver::from_owned_fd(errors.into()).ok()?), None);
    loop {
        let (mut line, mut limited) = (Vec::new(), (&mut errors).take(MAX_LINE_BYTES));
        tokio::select! {
            biased;
            _ = limited.read_until(b'\n', &mut line) => {}
            () = ended.cancelled() => {}
        }
        if line.is_empty() {
            ended.cancelled().await;
            return last;
        }
        last = Some(write(String::from_utf8_lossy(&line).trim_end()));
    }
}

/// A record of Salt's log starts with Python's number for its level. It may quote a minion.
fn write(line: &str) -> String {
    let record = line.split_once('\t').and_then(|(level, text)| Some((level.parse().ok()?, text)));
    let (level, text) = record.unwrap_or((30_u32, line));
    let text = escaped(text);
    match level {
        40.. => error!("Salt: {text}"),
        30.. => warn!("Salt: {text}"),
        20.. => info!("Salt: {text}"),
        _ => debug!("Salt: {text}"),
    }
    text
}

/// Text from a helper, on one line and without control characters.
pub(super) fn escaped(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{1e}' => line.push_str("\\n"),
            '"' | '\'' | '\\' => line.push(c),
            _ => line.extend(c.escape_debug()),
        }
    }
    line
}
