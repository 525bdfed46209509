//! One JetStream stream. Its leader answers every request here.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_nats::header::{
    NATS_EXPECTED_LAST_SEQUENCE, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID,
};
use async_nats::jetstream::context::{GetStreamErrorKind, PublishError};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{Config, RawMessageError, RawMessageErrorKind, State};
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{HeaderMap, HeaderName};
use bytes::Bytes;
use salt_proto::{Map, Value};
use salt_transport::lock::Mutex;
use tokio::time::Instant;

use super::connect::check_version;
use super::connection::Connection;
use super::error::{Error, retry};

/// How long a member can be away, and still get every return.
const LOG_MAX_AGE: Duration = Duration::from_hours(1);
const LOG_MAX_BYTES: i64 = 1 << 30;
/// How long the log remembers a message's id after its last possible resend.
const DUPLICATE_MARGIN: Duration = Duration::from_mins(1);
/// How many resends, about eight seconds' worth, may find their id reserved before it is replaced.
const RESERVED_ID_ATTEMPTS: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    State,
    Log,
    Data,
}

/// The sequence number that the last message must have for a write to succeed, or 0 for no message.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    Anything,
    InStream(u64),
    OnSubject(u64),
}

#[derive(Clone)]
pub(super) struct Stream {
    pub(super) connection: Connection,
    pub(super) kind: Kind,
    pub(super) name: String,
    prefix: String,
    last_acknowledgement: Arc<Mutex<Acknowledgement>>,
}

/// When a message was sent, and when its acknowledgement came.
#[derive(Clone, Copy)]
struct Acknowledgement {
    sent: Instant,
    received: Instant,
}

impl Stream {
    pub(super) fn new(connection: Connection, cluster: &str, kind: Kind) -> Self {
        let part = match kind {
            Kind::State => "state",
            Kind::Log => "log",
            Kind::Data => "data",
        };
        let (name, prefix) = (format!("salt_{cluster}_{part}"), format!("salt.{cluster}.{part}"));
        let now = Instant::now();
        let last_acknowledgement = Arc::new(Acknowledgement { sent: now, received: now }.into());
        Self { connection, kind, name, prefix, last_acknowledgement }
    }

    pub(super) fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.prefix)
    }

    pub(super) async fn create(&self, replicas: usize) -> Result<(), Error> {
        if self.head().await?.is_some() {
            return Ok(());
        }
        let mut config = Config {
            name: self.name.clone(),
            subjects: vec![self.subject(">")],
            num_replicas: replicas,
            deny_delete: true,
            deny_purge: self.kind != Kind::Data,
            ..Config::default()
        };
        if self.kind == Kind::Log {
            (config.max_age, config.max_bytes) = (LOG_MAX_AGE, LOG_MAX_BYTES);
        } else {
            config.max_messages_per_subject = 1;
        }
        let created = self.connection.answer(self.connection.context()?.create_stream(config));
        created.await?.map(drop).map_err(|error| self.failed("create", error))
    }

    /// Makes the stream remember ids for messages that are resent for up to `limit`.
    ///
    /// The settings travel as a map, because the client's own type would drop those it does not know.
    pub(super) async fn widen_duplicate_window(&self, limit: Duration) -> Result<(), Error> {
        let info = self.request("INFO", &Map::new()).await?;
        let config = info.get("config").and_then(Value::as_map).cloned().unwrap_or_default();
        let nanos = |name| config.get(name).and_then(Value::as_u64).map(Duration::from_nanos);
        let max_age = nanos("max_age").filter(|age| !age.is_zero()).unwrap_or(LOG_MAX_AGE);
        let wanted = limit.saturating_add(DUPLICATE_MARGIN).min(max_age);
        if nanos("duplicate_window") < Some(wanted) {
            let config = config.with("duplicate_window", wanted.as_nanos() as u64);
            self.request("UPDATE", &config).await?;
        }
        Ok(())
    }

    async fn request(&self, action: &str, body: &Map) -> Result<Map, Error> {
        let subject = format!("STREAM.{action}.{}", self.name);
        match self.connection.answer(self.connection.context()?.request(subject, body)).await? {
            Ok(Response::Ok(answer)) => Ok(answer),
            Ok(Response::Err { error }) => Err(self.failed("configure", error)),
            Err(error) => Err(self.failed("configure", error)),
        }
    }

    /// The sequence number of the last message ever stored. `None` if there is no such stream.
    pub(super) async fn head(&self) -> Result<Option<u64>, Error> {
        Ok(self.state().await?.map(|state| state.last_sequence))
    }

    /// The [`head`](Self::head), and whether the stream still holds any message after `sequence`.
    pub(super) async fn remainder(&self, sequence: u64) -> Result<(u64, bool), Error> {
        let state = self.state().await?.ok_or(Error::Replaced)?;
        let mut has_more = state.last_sequence > sequence && state.messages > 0;
        // Only the data is purged, so only there can the last message be gone and older ones remain.
        if has_more && self.kind == Kind::Data {
            let stream = self.handle().await?;
            let next = stream.get_first_raw_message_by_subject(self.subject(">"), sequence + 1);
            has_more = self.message(next).await?.is_some();
        }
        Ok((state.last_sequence, has_more))
    }

    async fn state(&self) -> Result<Option<State>, Error> {
        // The client may have reconnected to another server.
        check_version(&self.connection.client())?;
        match self.connection.answer(self.connection.context()?.get_stream(&self.name)).await? {
            Ok(stream) => {
                let info = stream.cached_info();
                // Without a leader any replica answers, with what it happens to have.
                if info.cluster.as_ref().is_some_and(|cluster| cluster.leader.is_none()) {
                    return Err(self.failed("find", "it has no leader"));
                }
                Ok(Some(info.state.clone()))
            }
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(e) if e.kind() == ErrorCode::STREAM_NOT_FOUND => {
                    Ok(None)
                }
                _ => Err(self.failed("find", error)),
            },
        }
    }

    /// The sequence number and content of a subject's last message.
    pub(super) async fn last(&self, subject: &str) -> Result<Option<(u64, Bytes)>, Error> {
        self.message(self.handle().await?.get_last_raw_message_by_subject(subject)).await
    }

    async fn message(
        &self,
        request: impl Future<Output = Result<StreamMessage, RawMessageError>>,
    ) -> Result<Option<(u64, Bytes)>, Error> {
        match self.connection.answer(request).await? {
            Ok(message) => Ok(Some((message.sequence, message.payload))),
            Err(error) => match error.kind() {
                RawMessageErrorKind::NoMessageFound => Ok(None),
                RawMessageErrorKind::JetStream(e) if e.kind() == ErrorCode::STREAM_NOT_FOUND => {
                    Ok(None)
                }
                _ => Err(self.failed("read", error)),
            },
        }
    }

    /// Makes one attempt to store a message, and gives its sequence number. After an error the
    /// message may be stored all the same.
    ///
    /// The message has no id. Its condition already refuses a second copy, and a replicated stream
    /// would keep the id reserved after the message had lost its race.
    pub(super) async fn append(
        &self,
        subject: &str,
        payload: Bytes,
        expect: Expect,
    ) -> Result<u64, Error> {
        let header = match expect {
            Expect::Anything => None,
            Expect::InStream(last) => Some((NATS_EXPECTED_LAST_SEQUENCE, last.to_string())),
            Expect::OnSubject(last) => {
                Some((NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, last.to_string()))
            }
        };
        let sequence = self.publish(subject, payload, header).await?;
        sequence.ok_or_else(|| self.failed("write to", "it gave no sequence number"))
    }

    /// Stores a message, and resends it after a failure for as long as `time_left` then allows. NATS
    /// drops the copies by their `id`.
    pub(super) async fn append_with_resends(
        &self,
        subject: &str,
        payload: Bytes,
        id: &str,
        time_left: impl Fn() -> Duration,
    ) -> Result<u64, Error> {
        let times_reserved = AtomicU32::new(0);
        let attempt = || async {
            // A leader that lost the first copy in an election keeps its id reserved for the whole
            // duplicate window. A new id at worst stores a repeat, which readers recognise.
            let round = times_reserved.load(Ordering::Relaxed) / RESERVED_ID_ATTEMPTS;
            let header = (NATS_MESSAGE_ID, format!("{id}.{round}"));
            self.publish(subject, payload.clone(), Some(header)).await?.ok_or_else(|| {
                times_reserved.fetch_add(1, Ordering::Relaxed);
                self.failed("write to", "it has yet to store an earlier copy")
            })
        };
        match attempt().await {
            Err(Error::Unavailable(_)) if !time_left().is_zero() => {
                retry(time_left(), attempt).await
            }
            outcome => outcome,
        }
    }

    /// Gives `None` if the message's id is reserved by a copy that is not known to be stored.
    ///
    /// A replicated stream reserves an id when it proposes the message, and adds the sequence number
    /// once it has stored it. In between, 2.10 acknowledges a duplicate with sequence number 0, and
    /// later servers report a conflict.
    async fn publish(
        &self,
        subject: &str,
        payload: Bytes,
        header: Option<(HeaderName, String)>,
    ) -> Result<Option<u64>, Error> {
        let mut headers = HeaderMap::new();
        if let Some((name, value)) = header {
            headers.insert(name, value);
        }
        let (context, sent) = (self.connection.context()?, Instant::now());
        let request = async {
            context.publish_with_headers(subject.to_owned(), headers, payload).await?.await
        };
        let earlier_acknowledged = || {
            let last = *self.last_acknowledgement.lock();
            (last.sent < sent).then_some(last.received)
        };
        match self.connection.answer_behind(Box::pin(request), earlier_acknowledged).await? {
            Ok(acknowledgement) if acknowledgement.sequence == 0 => Ok(None),
            Ok(acknowledgement) => {
                *self.last_acknowledgement.lock() =
                    Acknowledgement { sent, received: Instant::now() };
                Ok(Some(acknowledgement.sequence))
            }
            Err(error) if is_id_conflict(&error) => Ok(None),
            Err(error) => Err(self.failed("write to", error)),
        }
    }

    /// When the stream last acknowledged a message of this member.
    pub(super) fn last_acknowledged(&self) -> Instant {
        self.last_acknowledgement.lock().received
    }

    /// Removes the messages of these subjects, up to and including a sequence number.
    pub(super) async fn purge(&self, subjects: String, through: u64) -> Result<(), Error> {
        let request = self.handle().await?.purge().filter(subjects).sequence(through + 1);
        let purged = self.connection.answer(request.into_future()).await?;
        purged.map(drop).map_err(|error| self.failed("purge", error))
    }

    pub(super) async fn handle(&self) -> Result<jetstream::stream::Stream<()>, Error> {
        self.connection.context()?.get_stream_no_info(&self.name).await.map_err(Error::invalid)
    }

    pub(super) fn failed(&self, action: &str, error: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("cannot {action} the NATS stream {}: {error}", self.name))
    }
}

fn is_id_conflict(error: &PublishError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    cause.is_some_and(|cause| cause.kind() == ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT)
}
