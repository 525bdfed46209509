//! Reading a stream in order, through whatever happens to NATS.
//!
//! The reader's position is kept here, not in NATS. After any error its consumer is left to expire,
//! and a new one starts from that position. The client's own ordered consumer takes tens of seconds
//! to notice a dead server, and does not say when it has caught up.
//!
//! A consumer may be on a replica that lags, so only the leader can say where the stream ends.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{debug, warn};

use super::consumer::{Consumer, Delivery};
use super::error::Error;
use super::stream::{Kind, Stream};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Reader {
    stream: Stream,
    /// Every message up to this one has been returned, or has left the stream.
    sequence: u64,
    /// The leader's last sequence number, when it was last asked. A gap makes it unknown again,
    /// because the missing message may have been replaced by one beyond it.
    head: Option<u64>,
    consumer: Option<Consumer>,
}

impl Reader {
    pub(super) fn new(stream: Stream, after: u64) -> Self {
        Self { stream, sequence: after, head: None, consumer: None }
    }

    pub(super) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Whether it has reached the leader's last sequence number, and knows of nothing further. The
    /// leader is asked when a new consumer has caught up, after a gap, and each idle second.
    pub(super) fn is_at_end(&self) -> bool {
        self.consumer.as_ref().is_some_and(|consumer| consumer.is_drained)
            && self.head.is_some_and(|head| head <= self.sequence)
    }

    /// The next message, or `None` if there is none just now. It waits out any outage. Dropping the
    /// future loses nothing.
    pub(super) async fn next(&mut self) -> Option<Delivery> {
        loop {
            match self.attempt().await {
                Ok(delivery) => return delivery,
                Err(error) => debug!(%error, "reading {} anew", self.stream.name),
            }
            self.consumer = None;
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn attempt(&mut self) -> Result<Option<Delivery>, Error> {
        loop {
            let Some(consumer) = &mut self.consumer else {
                self.head = None;
                self.consumer = Some(Consumer::create(&self.stream, self.sequence).await?);
                continue;
            };
            if !consumer.is_drained || self.head.is_some() {
                match consumer.next(&self.stream).await? {
                    Some(delivery) if delivery.sequence > self.sequence => {
                        self.skip_to(delivery.sequence - 1);
                        self.sequence = delivery.sequence;
                        return Ok(Some(delivery));
                    }
                    _ if self.head.is_some_and(|head| head > self.sequence) => {
                        return Err(self.stream.failed("read", "its replica is behind the leader"));
                    }
                    // The replica ended before this reader's position, and repeats what is known.
                    Some(_) => continue,
                    None => {}
                }
            }
            match self.stream.remainder(self.sequence).await {
                Ok((head, has_more)) => {
                    if !has_more {
                        self.skip_to(head);
                    }
                    self.head = Some(head);
                    return Ok(None);
                }
                // A new consumer would not help. The leader is asked again when this one is idle.
                Err(error) => debug!(%error, "cannot find the end of {}", self.stream.name),
            }
            if let Some(consumer) = &mut self.consumer {
                consumer.is_drained = false;
            }
        }
    }

    /// Skips messages that have left the stream, up to and including `last`.
    fn skip_to(&mut self, last: u64) {
        if last > self.sequence {
            if self.stream.kind == Kind::Log && self.sequence > 0 {
                warn!("this member's job cache lacks jobs or returns that have left the log");
            }
            (self.sequence, self.head) = (last, None);
        }
    }
}
