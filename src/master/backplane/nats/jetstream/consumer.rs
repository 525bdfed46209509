//! A short-lived pull consumer, which NATS places on any one replica of a stream.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::{Message, StatusCode, Subscriber, jetstream};
use bytes::Bytes;
use futures_util::StreamExt;

use super::error::Error;
use super::stream::Stream;

/// One pull is answered while the next is on its way. Together they are all that a reader holds in
/// memory, and all that it puts ahead of other answers on the link.
const OPEN_PULLS: u64 = 2;
const PULL_MESSAGES: usize = 512;
const PULL_BYTES: usize = 1 << 20;
/// More than NATS takes in one message. No member writes one over [`PULL_BYTES`], but others can.
const OVERSIZED_BYTES: usize = 65 << 20;
/// The server ends each pull after this long, so silence means that the consumer is gone.
const PULL_LIFE: Duration = Duration::from_secs(1);
/// How long the server keeps a consumer that gets no pull.
const CONSUMER_LIFE: Duration = Duration::from_secs(30);

pub(super) struct Delivery {
    pub(super) sequence: u64,
    /// When NATS stored it, in seconds since 1970.
    pub(super) time: i64,
    pub(super) subject: String,
    pub(super) payload: Bytes,
}

pub(super) struct Consumer {
    name: String,
    inbox: String,
    replies: Subscriber,
    delivered: u64,
    /// Pulls are numbered from 1. These are the last that was sent, and the last that has ended.
    sent: u64,
    ended: u64,
    /// The last pull that had been sent when `next` returned.
    sent_before_call: u64,
    is_next_oversized: bool,
    /// Whether its replica last reported that no messages are pending.
    pub(super) is_drained: bool,
}

impl Consumer {
    /// On a replica that ends before `after`, a 2.10 server starts it at that end instead.
    pub(super) async fn create(stream: &Stream, after: u64) -> Result<Self, Error> {
        let client = stream.connection.context()?.client();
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
        let handle = stream.handle().await?;
        let created = stream.connection.answer(handle.create_consumer(config)).await?;
        let created = created.map_err(|error| stream.failed("read", error))?;
        let info = created.cached_info();
        Ok(Self {
            name: info.name.clone(),
            inbox,
            replies,
            delivered: 0,
            sent: 0,
            ended: 0,
            sent_before_call: 0,
            is_next_oversized: false,
            is_drained: info.num_pending == 0,
        })
    }

    /// The next message, or `None` once a pull that this call sent has expired without one. After an
    /// error the consumer is of no more use. Dropping the future loses nothing.
    pub(super) async fn next(&mut self, stream: &Stream) -> Result<Option<Delivery>, Error> {
        loop {
            while self.sent < self.ended + OPEN_PULLS {
                self.pull(stream).await?;
            }
            let message = tokio::select! {
                biased;
                message = self.replies.next() => message,
                error = stream.connection.silence(|| None) => return Err(error),
            };
            let message = message.ok_or_else(|| Error::unavailable("the client is closed"))?;
            let Some(status) = message.status else {
                self.sent_before_call = self.sent;
                return self.accept(stream, message).map(Some);
            };
            let pull = message.subject.rsplit('.').next().and_then(|last| last.parse().ok());
            let pull = pull.unwrap_or(0).min(self.sent);
            self.ended = self.ended.max(pull);
            // Only the regular end of a pull says how many more messages it could have brought.
            let unused = message.headers.as_ref().and_then(|it| it.get("Nats-Pending-Messages"));
            match (status, unused.and_then(|count| count.as_str().parse().ok())) {
                (StatusCode::TIMEOUT, _) if pull > self.sent_before_call => {
                    (self.sent_before_call, self.is_drained) = (self.sent, true);
                    return Ok(None);
                }
                (StatusCode::REQUEST_TERMINATED, Some(PULL_MESSAGES)) => {
                    self.is_next_oversized = true
                }
                (StatusCode::REQUEST_TERMINATED, Some(_)) | (StatusCode::TIMEOUT, _) => {}
                _ => return Err(Error::unavailable(format!("the consumer ended: {status}"))),
            }
        }
    }

    fn accept(&mut self, stream: &Stream, message: Message) -> Result<Delivery, Error> {
        let message = jetstream::Message { message, context: stream.connection.context()?.clone() };
        let info = message.info().map_err(Error::unavailable)?;
        (self.delivered, self.is_drained) = (self.delivered + 1, info.pending == 0);
        if info.consumer_sequence != self.delivered {
            return Err(Error::unavailable("a message was lost on the way"));
        }
        Ok(Delivery {
            sequence: info.stream_sequence,
            time: info.published.unix_timestamp(),
            subject: message.subject.to_string(),
            payload: message.payload.clone(),
        })
    }

    async fn pull(&mut self, stream: &Stream) -> Result<(), Error> {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", stream.name, self.name);
        let (batch, bytes) =
            if self.is_next_oversized { (1, OVERSIZED_BYTES) } else { (PULL_MESSAGES, PULL_BYTES) };
        let life = PULL_LIFE.as_nanos();
        let request = format!(r#"{{"batch":{batch},"max_bytes":{bytes},"expires":{life}}}"#);
        let (client, number) = (stream.connection.context()?.client(), self.sent + 1);
        let reply = format!("{}.{number}", self.inbox);
        client
            .publish_with_reply(subject, reply, request.into())
            .await
            .map_err(Error::unavailable)?;
        (self.sent, self.is_next_oversized) = (number, false);
        Ok(())
    }
}
