//! A minion that is driven step by step, so that a test can make it misbehave.

use std::net::Ipv4Addr;
use std::sync::OnceLock;
use std::time::SystemTime;

use bytes::Bytes;
use salt_crypto::request::{self, Pending, ReplyError};
use salt_crypto::sign_in::{Accepted, Attempt, Outcome, Refusal, Trust};
use salt_crypto::{Credentials, Nonce, PrivateKey, hello, pillar, proof, publish};
use salt_proto::frame::notice::Proof;
use salt_proto::{Envelope, Load, Publication, msgpack};
use salt_transport::{Backoff, Endpoint, Greeter, LinkOptions, RequestClient};
use salt_transport::{Subscriber, SubscriberEvent, Topics};
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::master::{MasterBuilder, MasterEvent, Ports, Presence};
use saltstack_sdk::{Events, Jid, Map, Master, Transport, Value};
use testkit::{DEADLINE, eventually, within};

pub(crate) const TRANSPORTS: [Transport; 2] = [Transport::ZeroMq, Transport::Tcp];

/// Making a key takes long, so tests share a few. The master has the first.
pub(crate) fn key(index: usize) -> PrivateKey {
    static KEYS: [OnceLock<PrivateKey>; 4] = [const { OnceLock::new() }; 4];
    KEYS[index].get_or_init(|| PrivateKey::generate(2048).unwrap()).clone()
}

pub(crate) fn config(transport: Transport) -> MasterConfig {
    let mut config = MasterConfig::new();
    config.interface = Ipv4Addr::LOCALHOST.into();
    (config.ret_port, config.publish_port, config.transport) = (0, 0, transport);
    config.auto_accept = true;
    config
}

pub(crate) fn builder(config: MasterConfig) -> MasterBuilder {
    Master::builder(config).key_pair(key(0))
}

pub(crate) async fn master(transport: Transport) -> Master {
    builder(config(transport)).start().await.unwrap()
}

pub(crate) fn client(ports: &Ports) -> RequestClient {
    let endpoint = Endpoint::new(ports.transport, "127.0.0.1", ports.requests.port());
    RequestClient::new(endpoint, LinkOptions::default())
}

pub(crate) fn command(name: &str) -> Map {
    Map::new().with("cmd", name)
}

pub(crate) fn event(tag: &str) -> Map {
    command("_minion_event").with("tag", tag).with("data", Map::new())
}

/// The next event that `pick` wants.
pub(crate) async fn next<T>(
    events: &mut Events<MasterEvent>,
    mut pick: impl FnMut(MasterEvent) -> Option<T>,
) -> T {
    loop {
        if let Some(picked) = pick(within("an event", events.next()).await.unwrap()) {
            return picked;
        }
    }
}

/// The events that have happened and were not read yet.
pub(crate) fn drain(events: &mut Events<MasterEvent>) -> Vec<MasterEvent> {
    use futures_util::FutureExt;
    std::iter::from_fn(|| tokio::task::coop::unconstrained(events.next()).now_or_never()?).collect()
}

#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) client: RequestClient,
    pub(crate) accepted: Accepted,
    ports: Ports,
}

impl Peer {
    pub(crate) async fn join(master: &Master, id: &str) -> Self {
        Self::apply(master, id, key(1)).await.unwrap()
    }

    pub(crate) async fn apply(master: &Master, id: &str, key: PrivateKey) -> Result<Self, Refusal> {
        Self::sign_in(master.ports()[0], &Credentials::new(id.parse().unwrap(), key).unwrap()).await
    }

    pub(crate) async fn sign_in(ports: Ports, credentials: &Credentials) -> Result<Self, Refusal> {
        let client = client(&ports);
        let (packed, attempt) = Attempt::start(credentials, &Trust::new()).unwrap();
        match attempt.finish(&client.request(packed, DEADLINE).await.unwrap()).unwrap() {
            Outcome::Accepted(accepted) => Ok(Self { client, accepted, ports }),
            Outcome::Refused { refusal, .. } => Err(refusal),
        }
    }

    pub(crate) async fn sign_in_again(&mut self) {
        *self = Self::sign_in(self.ports, self.accepted.credentials()).await.unwrap();
    }

    pub(crate) fn seal(&self, load: Map) -> (Bytes, Pending) {
        request::seal(&self.accepted, load, SystemTime::now()).unwrap()
    }

    pub(crate) async fn send(&self, packed: Bytes) -> Bytes {
        self.client.request(packed, DEADLINE).await.unwrap()
    }

    pub(crate) async fn call(&self, load: Map) -> Result<Value, ReplyError> {
        let (packed, pending) = self.seal(load);
        pending.open(&self.send(packed).await)
    }

    pub(crate) async fn pillar(&self, grains: Map) -> Map {
        let (packed, pending) = self.seal(command("_pillar").with("grains", grains));
        pillar::open(&pending, &self.send(packed).await).unwrap()
    }

    pub(crate) async fn answer(&self, jid: &Jid, value: impl Into<Value>) {
        let load = command("_return").with("jid", jid).with("return", value);
        assert_eq!(self.call(load).await, Ok(Value::Nil));
    }

    /// Resolves once the master will send it the next job.
    pub(crate) async fn subscribe(&self, master: &Master) -> Jobs {
        self.link(master).await.0
    }

    /// The same, on a link that it has proved to be its own.
    pub(crate) async fn subscribe_proven(&self, master: &Master) -> Jobs {
        let (mut jobs, greeter) = self.link(master).await;
        assert!(jobs.prove(&greeter, self.proof(&greeter)).await);
        greeter.set_anonymous(false);
        // The verdict on another proof shows that the master has read that.
        let mut bad = self.proof(&greeter);
        bad.mac.clear();
        assert!(!jobs.prove(&greeter, bad).await);
        jobs
    }

    pub(crate) fn proof(&self, link: &Greeter) -> Proof {
        proof::make(&self.accepted, link.challenge().unwrap()).unwrap()
    }

    pub(crate) async fn link(&self, master: &Master) -> (Jobs, Greeter) {
        let Ports { transport, publishes, .. } = self.ports;
        assert_eq!(self.accepted.publish_port(), publishes.port());
        let endpoint = Endpoint::new(transport, "127.0.0.1", publishes.port());
        let id = self.accepted.credentials().id();
        let topics = Topics::minion(id, master.config().zmq_filtering);
        let mut subscriber =
            Subscriber::start(endpoint, LinkOptions::default(), topics, Backoff::default());
        let SubscriberEvent::Connected(greeter) = subscriber.next().await else {
            panic!("no link")
        };
        greeter.greet(hello::seal(&self.accepted).unwrap()).unwrap();
        if transport == Transport::Tcp {
            eventually("the hello", async || master.presence(id) == Presence::Connected).await;
        }
        (Jobs(subscriber), greeter)
    }

    pub(crate) fn open(&self, packed: &Bytes) -> Result<Publication, publish::Error> {
        let (key, signer) = (self.accepted.publish_key(), self.accepted.master_key());
        let load = publish::open(packed, key, signer, Default::default(), &mut Default::default())?;
        Ok(Publication::from_load(load).unwrap())
    }
}

/// The load of an honest request, changed and sealed again with the sender's own key.
pub(crate) async fn tampered(
    peer: &Peer,
    load: Map,
    change: impl FnOnce(&mut Map, &mut Envelope),
) -> Value {
    let key = peer.accepted.session_key().unwrap();
    let mut envelope = Envelope::unpack(&peer.seal(load).0).unwrap();
    let Load::Sealed(sealed) = &envelope.load else { unreachable!() };
    let mut load = key.open(sealed, None).unwrap().into_map().unwrap();
    change(&mut load, &mut envelope);
    let nonce = Nonce::parse(load.get("nonce").unwrap().as_str().unwrap());
    envelope.load = Load::Sealed(key.seal(&load.into(), None).unwrap().into());
    let reply = msgpack::unpack(&peer.send(envelope.pack().unwrap()).await).unwrap();
    key.open(reply.as_bytes().unwrap_or_default(), nonce.as_ref()).unwrap_or(reply)
}

pub(crate) struct Jobs(pub(crate) Subscriber);

impl Jobs {
    /// Whether the proof is accepted.
    pub(crate) async fn prove(&mut self, greeter: &Greeter, proof: Proof) -> bool {
        let ticket = greeter.prove(proof).unwrap();
        match within("a verdict", self.0.next()).await {
            SubscriberEvent::Verdict(its, is_accepted) if its == ticket => is_accepted,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn next(&mut self) -> Bytes {
        match within("a publish", self.0.next()).await {
            SubscriberEvent::Publish(packed) => packed,
            other => panic!("{other:?}"),
        }
    }
}
