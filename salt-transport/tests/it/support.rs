use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use salt_proto::{MinionId, Transport, Value, msgpack};
use salt_transport::memory::Network;
use salt_transport::{
    Audience, Backoff, Capacity, Endpoint, Error, Incoming, LinkOptions, Listener, Publisher,
    RequestClient, RequestServer, ServerLimits, Subscriber, SubscriberEvent, SubscriberIdentity,
    Topics,
};
use testkit::within;
use tokio::sync::mpsc;

pub(crate) const TRANSPORTS: &[Transport] = &[
    Transport::ZeroMq,
    Transport::Tcp,
    #[cfg(feature = "ws")]
    Transport::WebSocket,
];

/// Longer than any test waits for anything else.
pub(crate) const LONG: Duration = Duration::from_hours(24);

pub(crate) const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) fn packed(text: &str) -> Bytes {
    msgpack::pack(&text.into()).unwrap().into()
}

/// A packed value of exactly `len` bytes, which starts with `tag`.
pub(crate) fn blob(tag: u32, len: usize) -> Bytes {
    let mut bytes = vec![0xff; len];
    bytes[..9].copy_from_slice(
        &[&[0xc6][..], &(len as u32 - 5).to_be_bytes(), &tag.to_be_bytes()].concat(),
    );
    bytes.into()
}

pub(crate) fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

pub(crate) fn listen(transport: Transport) -> (Listener, Endpoint) {
    let listener = Listener::bind(transport, (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let endpoint = loopback(transport, listener.local_addr().port());
    (listener, endpoint)
}

pub(crate) fn loopback(transport: Transport, port: u16) -> Endpoint {
    Endpoint::new(transport, "127.0.0.1", port)
}

/// A port on the host `master`, as the host `minion` reaches it.
pub(crate) fn listen_in(network: &Network, transport: Transport) -> (Listener, Endpoint) {
    let listener = network.host("master").listen(transport, 0).unwrap();
    let endpoint = Endpoint::new(transport, "master", listener.local_addr().port());
    (listener, endpoint.via(network.host("minion")))
}

pub(crate) fn options(change: impl FnOnce(&mut LinkOptions)) -> LinkOptions {
    let mut options = LinkOptions::default();
    change(&mut options);
    options
}

pub(crate) fn capacity(change: impl FnOnce(&mut ServerLimits)) -> Capacity {
    let mut limits = ServerLimits::default();
    change(&mut limits);
    Capacity::new(limits)
}

pub(crate) fn echo(listener: Listener, options: LinkOptions, capacity: Capacity) -> RequestServer {
    RequestServer::start(listener, options, capacity, |Incoming { envelope, responder, .. }| {
        responder.send(envelope.unwrap_or_else(|error| packed(&error.to_string())));
    })
}

pub(crate) fn plain_echo(listener: Listener) -> RequestServer {
    echo(listener, LinkOptions::default(), Capacity::default())
}

/// A server whose requests the test answers.
pub(crate) fn manual(
    listener: Listener,
    capacity: Capacity,
) -> (RequestServer, mpsc::UnboundedReceiver<Incoming>) {
    let (sender, requests) = mpsc::unbounded_channel();
    let forward = move |incoming| drop(sender.send(incoming));
    (RequestServer::start(listener, LinkOptions::default(), capacity, forward), requests)
}

pub(crate) fn answer(incoming: Incoming) {
    incoming.responder.send(incoming.envelope.unwrap());
}

pub(crate) fn client(endpoint: &Endpoint) -> RequestClient {
    RequestClient::new(endpoint.clone(), LinkOptions::default())
}

pub(crate) async fn assert_echoes(client: &RequestClient) {
    let reply = within("an echo", client.request(packed("hello"), LONG)).await;
    assert_eq!(reply.unwrap(), packed("hello"));
}

/// Takes a hello for the packed name of its minion.
pub(crate) fn identify(hello: Bytes, _: SocketAddr) -> Option<SubscriberIdentity> {
    let name: Value = msgpack::unpack(&hello).ok()?;
    Some(SubscriberIdentity::new(name.as_str()?.parse().ok()?, ()))
}

pub(crate) fn publisher(listener: Listener, capacity: Capacity) -> Publisher {
    Publisher::start(listener, LinkOptions::default(), capacity, false, identify)
}

pub(crate) async fn publish(publisher: &Publisher, envelope: Bytes) {
    publisher.reserve(envelope).await.unwrap().send(Audience::Everyone);
}

pub(crate) fn subscriber(endpoint: &Endpoint, topics: Topics) -> Subscriber {
    let backoff = Backoff::new(Duration::ZERO, Duration::from_millis(20));
    Subscriber::start(endpoint.clone(), LinkOptions::default(), topics, backoff)
}

pub(crate) async fn subscribe(endpoint: &Endpoint, name: &str) -> Subscriber {
    let mut subscriber = subscriber(endpoint, Topics::all());
    connected(&mut subscriber, name).await;
    subscriber
}

/// Waits through failed attempts, and says hello.
pub(crate) async fn connected(subscriber: &mut Subscriber, name: &str) {
    within("a connection", async {
        loop {
            match subscriber.next().await {
                SubscriberEvent::Connected(greeter) => return greeter.greet(packed(name)).unwrap(),
                SubscriberEvent::Disconnected(_) => {}
                other => panic!("expected a connection, not {other:?}"),
            }
        }
    })
    .await;
}

pub(crate) async fn received(subscriber: &mut Subscriber) -> Bytes {
    match within("a publish", subscriber.next()).await {
        SubscriberEvent::Publish(envelope) => envelope,
        other => panic!("expected a publish, not {other:?}"),
    }
}

pub(crate) async fn disconnected(subscriber: &mut Subscriber) -> Error {
    match within("the link to end", subscriber.next()).await {
        SubscriberEvent::Disconnected(error) => error,
        other => panic!("expected the link to end, not {other:?}"),
    }
}

/// With time paused, returns once every task has done all that it can.
pub(crate) async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
