//! Reading a stream in order, through whatever happens to NATS.
//!
//! The sequence number reached is kept here, not in NATS. On any doubt the consumer is left to expire and a
//! new one starts from that sequence number. The client's own ordered consumer takes tens of seconds to notice
//! a dead server, and does not say when it has caught up.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::{StatusCode, Subscriber, jetstream};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::error::Error;
use super::stream::Stream;

/// The most that is asked for at once, and so the most that waits in memory.
const PULL_MESSAGES: usize = 512;
const PULL_BYTES: usize = 64 << 20;
/// The server ends each request after this long, so silence means that the consumer is gone.
const PULL_LIFE: Duration = Duration::from_secs(1);
const SILENCE_LIMIT: Duration = Duration::from_millis(2500);
const CONSUMER_LIFE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Delivery {
    pub(super) sequence: u64,
    pub(super) subject: String,
    pub(super) payload: Bytes,
}

pub(super) struct Reader {
    stream: Stream,
    sequence: u64,
    is_at_end: bool,
    consumer: Option<Consumer>,
}

struct Consumer {
    name: String,
    inbox: String,
    replies: Subscriber,
    delivered: u64,
    pulls: u64,
    /// How many messages the current request may yet bring.
    awaited: usize,
}

impl Reader {
    pub(super) fn new(stream: Stream, after: u64) -> Self {
        Self { stream, sequence: after, is_at_end: false, consumer: None }
    }

    /// Whether the stream held nothing further when the last call returned.
    pub(super) fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    /// The next message, or `None` on finding that there is none yet. It waits out any outage.
    pub(super) async fn next(&mut self) -> Option<Delivery> {
        loop {
            match self.attempt().await {
                Ok(delivery) => return delivery,
                Err(error) => tracing::debug!(%error, "reading {} anew", self.stream.name),
            }
            self.consumer = None;
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn attempt(&mut self) -> Result<Option<Delivery>, Error> {
        let Some(consumer) = &mut self.consumer else {
            let (consumer, pending) = Consumer::create(&self.stream, self.sequence).await?;
            (self.consumer, self.is_at_end) = (Some(consumer), pending == 0);
            return Ok(None);
        };
        loop {
            if consumer.awaited == 0 {
                consumer.pull(&self.stream).await?;
            }
            let message = timeout(SILENCE_LIMIT, consumer.replies.next()).await.ok().flatten();
            let message = message.ok_or_else(|| Error::unavailable("the consumer is silent"))?;
            if let Some(status) = message.status {
                if message.subject.as_str() != consumer.reply_subject() {
                    continue;
                }
                let brought_nothing = consumer.awaited == PULL_MESSAGES;
                consumer.awaited = 0;
                match status {
                    StatusCode::TIMEOUT if brought_nothing => {
                        self.is_at_end = true;
                        return Ok(None);
                    }
                    StatusCode::TIMEOUT | StatusCode::REQUEST_TERMINATED if !brought_nothing => {
                        continue;
                    }
                    _ => return Err(Error::unavailable(format!("the consumer ended: {status}"))),
                }
            }
            let message = jetstream::Message { message, context: self.stream.connected()?.clone() };
            let info = message.info().map_err(Error::unavailable)?;
            (consumer.delivered, consumer.awaited) = (consumer.delivered + 1, consumer.awaited - 1);
            if info.consumer_sequence != consumer.delivered {
                return Err(Error::unavailable("a message was lost on the way"));
            }
            if info.stream_sequence > self.sequence {
                if self.stream.is_log() && (1..info.stream_sequence - 1).contains(&self.sequence) {
                    tracing::warn!(
                        "this member's job cache lacks jobs or returns that have left the log"
                    );
                }
                (self.sequence, self.is_at_end) = (info.stream_sequence, info.pending == 0);
                let (subject, payload) = (message.subject.to_string(), message.payload.clone());
                return Ok(Some(Delivery { sequence: self.sequence, subject, payload }));
            }
        }
    }
}

impl Consumer {
    /// Also gives the number of messages that await it.
    async fn create(stream: &Stream, after: u64) -> Result<(Self, u64), Error> {
        let client = stream.connected()?.client();
        let inbox = client.new_inbox();
        let replies = client.subscribe(format!("{inbox}.*")).await.map_err(Error::unavailable)?;
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: after.saturating_add(1),
            },
            ack_policy: AckPolicy::None,
            inactive_threshold: CONSUMER_LIFE,
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        };
        let created = stream.handle().await?.create_consumer(config).await;
        let created = created.map_err(|error| stream.failed("read", error))?;
        let (name, pending) =
            (created.cached_info().name.clone(), created.cached_info().num_pending);
        Ok((Self { name, inbox, replies, delivered: 0, pulls: 0, awaited: 0 }, pending))
    }

    /// Each request has its own, so that the end of one is not taken for the end of the next.
    fn reply_subject(&self) -> String {
        format!("{}.{}", self.inbox, self.pulls)
    }

    async fn pull(&mut self, stream: &Stream) -> Result<(), Error> {
        (self.pulls, self.awaited) = (self.pulls + 1, PULL_MESSAGES);
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", stream.name, self.name);
        let life = PULL_LIFE.as_nanos();
        let request =
            format!(r#"{{"batch":{PULL_MESSAGES},"max_bytes":{PULL_BYTES},"expires":{life}}}"#);
        let client = stream.connected()?.client();
        let sent = client.publish_with_reply(subject, self.reply_subject(), request.into()).await;
        sent.map_err(Error::unavailable)
    }
}
