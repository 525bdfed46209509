//! Asking a master to send a job.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use salt_proto::{
    Envelope, Excerpt, Jid, Load, Map, MinionId, Publication, Target, Value, msgpack,
};
use salt_transport::RequestClient;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::ConnectError;
use super::bus::{self, BusListener};
use crate::config::MasterConfig;
use crate::jobs::{
    BATCH_OF, Followers, JidSource, JobKind, ONLY, PING_FOR, Pinged, Presence, PublishError,
};
use crate::jobs::{Rollouts, Selection, Sender, narrow};
use crate::runtime::accounts;
use crate::{Failure, Job};

/// Salt's `publish_timeout`. A job is never sent twice.
const TIMEOUT: Duration = Duration::from_secs(30);
/// The fields of a job that a master takes from the request itself. The rest go under `kwargs`.
const OWN_FIELDS: [&str; 8] = ["tgt", "tgt_type", "fun", "arg", "jid", "ret", "to", "user"];

pub(super) struct Client {
    pub(super) requests: RequestClient,
    pub(super) listener: Arc<BusListener>,
    jids: JidSource,
    rollouts: Rollouts,
    _reader: AbortOnDropHandle<()>,
}

impl Client {
    pub(super) async fn connect(config: MasterConfig) -> Result<Self, ConnectError> {
        let host = match config.interface {
            IpAddr::V4(any) if any.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(any) if any.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            address => address,
        };
        let endpoint = config.dialer().await?.endpoint(&host.to_string(), config.ret_port);
        let requests = RequestClient::new(endpoint, config.link_options());
        let reader = bus::connect(&config).await?;
        let listener = Arc::new(BusListener::new(config));
        let _reader = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&listener).read(reader)));
        Ok(Self {
            requests,
            listener,
            jids: JidSource::default(),
            rollouts: Rollouts::default(),
            _reader,
        })
    }

    /// The key is read again for each job, since a master may make a new key when it starts.
    async fn credentials(&self) -> Result<(String, String), Failure> {
        let MasterConfig { cachedir, options, .. } = &self.listener.config;
        let cachedir = cachedir.clone().ok_or_else(|| options.invalid("cachedir", "a folder"))?;
        let master_user = options.get::<String>("user")?.unwrap_or_else(|| "root".into());
        let read = move || {
            let user = accounts::running_user().unwrap_or_else(|| master_user.clone());
            let is_masters = user == "root" || user == master_user;
            let path = accounts::key_file(&cachedir, if is_masters { &master_user } else { &user });
            let key = std::fs::read_to_string(&path).map_err(|error| {
                let remedy = "run as the master's user, or as one in its `publisher_acl`";
                io::Error::new(
                    error.kind(),
                    format!("cannot read {}: {error}; {remedy}", path.display()),
                )
            })?;
            let sudo = std::env::var("SUDO_USER").ok().filter(|_| is_masters);
            Ok((sudo.map_or(user, |name| format!("sudo_{name}")), key))
        };
        self.listener.pool.io(read).await
    }

    /// The request for a job, without credentials.
    fn request(&self, jid: Jid, mut job: Job) -> Result<Map, PublishError> {
        job.check_arguments()?;
        if job.hold_for.is_some() {
            return Err(PublishError::unsendable(
                "only a `Master` can hold a job, and not an `Operator`",
            ));
        }
        let mut target = job.target.expand(&self.config().nodegroups)?;
        match job.scope {
            Some(scope) if job.kind == JobKind::Batch => {
                job.fields
                    .insert(BATCH_OF, Value::encode(&target).map_err(PublishError::unsendable)?);
                target = Target::list(&*scope.minions);
            }
            Some(scope) => {
                let only = Value::encode(&(&target, &*scope.minions));
                job.fields.insert(ONLY, only.map_err(PublishError::unsendable)?);
                target = narrow::to_ids(&target, &scope.minions)?;
            }
            None => {}
        }
        let mut publication = Publication::new(jid, target, job.calls);
        publication.fields = job.fields;
        let is_own = |(name, _): &(Value, Value)| {
            name.as_str().is_some_and(|name| OWN_FIELDS.contains(&name))
        };
        let (own, options): (Map, Map) = publication.to_load().into_iter().partition(is_own);
        Ok(own.with("kwargs", options))
    }

    async fn ask(&self, load: Map) -> Result<Value, PublishError> {
        let mut envelope = Envelope::new(Load::Clear(load));
        envelope.version = Some(3);
        let packed = envelope.pack().map_err(PublishError::unsendable)?;
        let reply = self.requests.request(packed, TIMEOUT).await;
        let reply = reply.map_err(|error| match error.cause() {
            _ if error.may_have_arrived() => PublishError::InDoubt(error.into()),
            salt_transport::Error::TooLarge { .. } => PublishError::unsendable(error),
            _ => PublishError::Unavailable(error.into()),
        })?;
        msgpack::unpack(&reply).map_err(|error| PublishError::InDoubt(error.into()))
    }
}

impl Sender for Client {
    fn config(&self) -> &MasterConfig {
        &self.listener.config
    }

    fn followers(&self) -> &Followers {
        &self.listener.followers
    }

    fn rollouts(&self) -> &Rollouts {
        &self.rollouts
    }

    fn new_jid(&self) -> Jid {
        self.jids.next()
    }

    fn lost(&self) -> CancellationToken {
        self.listener.connection.lock().clone()
    }

    fn presence(&self, _: &MinionId) -> Option<Presence> {
        Some(Presence::Unknown)
    }

    async fn send_job(self: &Arc<Self>, jid: Jid, job: Job) -> Result<Selection, PublishError> {
        if self.lost().is_cancelled() {
            let cause = "the master's event bus is down, so no return would arrive";
            return Err(PublishError::Unavailable(cause.into()));
        }
        let (user, key) =
            self.credentials().await.map_err(|cause| PublishError::Refused(cause.into_inner()))?;
        let load =
            self.request(jid, job)?.with("cmd", "publish").with("key", key).with("user", user);
        selection(&self.ask(load).await?)
    }

    async fn send_ping(
        self: &Arc<Self>,
        ping_jid: Jid,
        jid: Jid,
        job: &Job,
    ) -> Result<Pinged, PublishError> {
        let ping = job.ping().field(PING_FOR, self.request(jid, job.clone())?);
        Ok(Pinged { selection: self.send_job(ping_jid, ping).await?, scope: job.scope.clone() })
    }
}

fn selection(reply: &Value) -> Result<Selection, PublishError> {
    // Our master gives a `reason` for each failure, also where Salt's tools are told "no match".
    let reason = reply.get("reason");
    let load = reply.get("load").filter(|load| load.get("minions").is_some() && reason.is_none());
    let Some(load) = load else {
        let error = reason.or(reply.get("error")).unwrap_or(reply);
        let message = error.get("message").unwrap_or(error);
        let message = message
            .as_str()
            .map_or_else(|| message.to_string(), |text| Excerpt::of(text).to_string());
        return Err(match (reply.get("outcome").and_then(Value::as_str), reply.as_str()) {
            (Some("unavailable"), _) | (_, Some("bad load")) => {
                PublishError::Unavailable(message.into())
            }
            // Bare text is a stock master's answer to an exception, wherever it was raised.
            (Some("in_doubt"), _) | (_, Some(_)) => PublishError::InDoubt(message.into()),
            _ => PublishError::Refused(message.into()),
        });
    };
    if load.get("jid").is_none_or(Value::is_nil) {
        return Err(PublishError::NoMatch);
    }
    let names = |field| {
        let names = load.get(field).and_then(Value::as_list).unwrap_or_default();
        names.iter().filter_map(Value::as_str).collect::<BTreeSet<_>>().into_iter()
    };
    Ok(Selection {
        matched: names("minions").filter_map(|name| name.parse().ok()).collect(),
        uncertain: Vec::new(),
        missing: names("missing").map(str::to_owned).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_that_cannot_have_gone_out_is_called_refused() {
        let failed = |outcome| Map::new().with("error", "no").with("outcome", outcome).into();
        let named = Map::new().with("error", Map::new().with("message", "no")).into();
        let error = |reply: Value| selection(&reply).unwrap_err();
        for reply in [failed("in_doubt"), "Some exception handling minion payload".into()] {
            assert!(matches!(error(reply), PublishError::InDoubt(_)));
        }
        for reply in [failed("unavailable"), "bad load".into()] {
            assert!(matches!(error(reply), PublishError::Unavailable(_)));
        }
        for reply in [failed("refused"), named] {
            assert!(matches!(error(reply), PublishError::Refused(_)));
        }
    }
}
