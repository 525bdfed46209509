//! One JetStream stream. Each call is one attempt, answered by the stream's leader.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::header::{NATS_EXPECTED_LAST_SEQUENCE, NATS_EXPECTED_LAST_SUBJECT_SEQUENCE};
use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind};
use async_nats::jetstream::{self, Context, ErrorCode};
use async_nats::{Client, HeaderMap};
use bytes::Bytes;

use super::connect::check_version;
use super::error::Error;

/// A request to a leader that has just died is never answered.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a member can be away, and still get every return.
const LOG_MAX_AGE: Duration = Duration::from_hours(1);
const LOG_MAX_BYTES: i64 = 1 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    State,
    Log,
    Data,
}

/// What must be the last message for a write to succeed. 0 is none.
#[derive(Clone, Copy)]
pub(super) enum Expect {
    Anything,
    InStream(u64),
    OnSubject(u64),
}

#[derive(Clone)]
pub(super) struct Stream {
    context: Context,
    kind: Kind,
    pub(super) name: String,
    prefix: String,
}

impl Stream {
    pub(super) fn new(client: &Client, cluster: &str, kind: Kind) -> Self {
        let mut context = jetstream::new(client.clone());
        context.set_timeout(ATTEMPT_TIMEOUT);
        let part = match kind {
            Kind::State => "state",
            Kind::Log => "log",
            Kind::Data => "data",
        };
        let (name, prefix) = (format!("salt_{cluster}_{part}"), format!("salt.{cluster}.{part}"));
        Self { context, kind, name, prefix }
    }

    pub(super) fn subject(&self, rest: &str) -> String {
        format!("{}.{rest}", self.prefix)
    }

    pub(super) fn is_log(&self) -> bool {
        self.kind == Kind::Log
    }

    pub(super) fn max_payload(&self) -> usize {
        self.context.client().max_payload()
    }

    /// The client would otherwise keep a request, and send it long after its caller gave up.
    pub(super) fn connected(&self) -> Result<&Context, Error> {
        match self.context.client().connection_state() {
            State::Connected => Ok(&self.context),
            _ => Err(Error::unavailable("NATS is unreachable")),
        }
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
        match self.kind {
            Kind::Log => (config.max_age, config.max_bytes) = (LOG_MAX_AGE, LOG_MAX_BYTES),
            Kind::State | Kind::Data => config.max_messages_per_subject = 1,
        }
        let created = self.connected()?.create_stream(config).await;
        created.map(drop).map_err(|error| self.failed("create", error))
    }

    /// The sequence number of the last message ever stored. `None` if there is no such stream.
    pub(super) async fn head(&self) -> Result<Option<u64>, Error> {
        // It may have reconnected to another server.
        check_version(&self.context.client())?;
        match self.connected()?.get_stream(&self.name).await {
            Ok(stream) => {
                let info = stream.cached_info();
                // Without a leader any replica answers, with what it happens to have.
                if info.cluster.as_ref().is_some_and(|cluster| cluster.leader.is_none()) {
                    return Err(self.failed("find", "it has no leader"));
                }
                Ok(Some(info.state.last_sequence))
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
        match self.handle().await?.get_last_raw_message_by_subject(subject).await {
            Ok(message) => Ok(Some((message.sequence, message.payload))),
            Err(error) => match error.kind() {
                LastRawMessageErrorKind::NoMessageFound => Ok(None),
                LastRawMessageErrorKind::JetStream(e)
                    if e.kind() == ErrorCode::STREAM_NOT_FOUND =>
                {
                    Ok(None)
                }
                _ => Err(self.failed("read", error)),
            },
        }
    }

    /// Stores a message and gives its sequence number. After an error it may be stored all the same.
    ///
    /// It has no `Nats-Msg-Id`, since a 2.10 server confirms a repeat whose first copy it went on
    /// to refuse. Readers recognise repeats instead.
    pub(super) async fn append(
        &self,
        subject: String,
        payload: Bytes,
        expect: Expect,
    ) -> Result<u64, Error> {
        let mut headers = HeaderMap::new();
        match expect {
            Expect::Anything => {}
            Expect::InStream(last) => headers.insert(NATS_EXPECTED_LAST_SEQUENCE, last.to_string()),
            Expect::OnSubject(last) => {
                headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, last.to_string());
            }
        }
        let context = self.connected()?;
        let stored = async { context.publish_with_headers(subject, headers, payload).await?.await };
        stored.await.map(|ack| ack.sequence).map_err(|error| self.failed("write to", error))
    }

    /// Removes the messages of these subjects, up to and including a sequence number.
    pub(super) async fn purge(&self, subjects: String, through: u64) -> Result<(), Error> {
        let purged = self.handle().await?.purge().filter(subjects).sequence(through + 1).await;
        purged.map(drop).map_err(|error| self.failed("purge", error))
    }

    pub(super) async fn handle(&self) -> Result<jetstream::stream::Stream<()>, Error> {
        self.connected()?.get_stream_no_info(&self.name).await.map_err(Error::invalid)
    }

    pub(super) fn failed(&self, action: &str, error: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("cannot {action} the NATS stream {}: {error}", self.name))
    }
}
