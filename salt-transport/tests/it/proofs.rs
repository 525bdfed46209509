//! Proofs on a link that several minions share, and the limits on them.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use salt_proto::Transport;
use salt_proto::frame::notice::{Proof, Ticket};
use salt_transport::memory::Network;
use salt_transport::*;

use crate::support::{self, id, identify, listen_in, packed, settle};

/// Keeps each proof for the test to judge.
#[derive(Default)]
struct Manual(Mutex<Vec<PendingProof>>);

impl Verifier for Manual {
    fn challenge(&self) -> Option<Bytes> {
        Some("challenge".into())
    }

    fn verify(&self, _: Proof, pending: PendingProof) {
        self.0.lock().push(pending);
    }
}

impl Manual {
    /// Accepts what has come, and counts it.
    async fn accept_all(&self) -> usize {
        settle().await;
        let all = std::mem::take(&mut *self.0.lock());
        all.into_iter().map(|pending| pending.accept(|| ())).count()
    }
}

async fn start(
    network: &Network,
    transport: Transport,
) -> (Publisher, Arc<Manual>, Subscriber, Greeter) {
    let ((listener, endpoint), verifier) =
        (listen_in(network, transport), Arc::<Manual>::default());
    let (options, capacity) = (LinkOptions::default(), Capacity::default());
    let publisher = Publisher::start_with_proofs(
        listener,
        options,
        capacity,
        false,
        identify,
        verifier.clone(),
    );
    let mut subscriber = support::subscriber(&endpoint, Topics::all());
    let SubscriberEvent::Connected(greeter) = subscriber.next().await else { panic!("no link") };
    (publisher, verifier, subscriber, greeter)
}

fn prove(greeter: &Greeter, name: &str) -> Ticket {
    greeter.prove(Proof::new(id(name), greeter.challenge().unwrap().clone(), Bytes::new())).unwrap()
}

async fn accepted(subscriber: &mut Subscriber, count: usize) -> usize {
    let mut accepted = 0;
    for _ in 0..count {
        let SubscriberEvent::Verdict(_, verdict) = subscriber.next().await else {
            panic!("no verdict")
        };
        accepted += usize::from(verdict);
    }
    accepted
}

#[tokio::test(start_paused = true)]
async fn a_shared_link_gets_one_copy_and_is_told_whom_it_is_for() {
    for &transport in support::TRANSPORTS.iter().filter(|it| **it != Transport::Tcp) {
        let network = Network::new();
        let (publisher, verifier, mut subscriber, greeter) = start(&network, transport).await;
        let ids: Vec<_> = (0..1200).map(|number| id(&format!("lamp{number}"))).collect();
        let all: Vec<_> = ids.iter().map(|id| prove(&greeter, id.as_str())).collect();
        verifier.accept_all().await;
        assert_eq!(accepted(&mut subscriber, 1200).await, 1200);
        greeter.withdraw(all[0]);
        settle().await;

        for (audience, expected) in [
            (Audience::Identified(&ids[..1100]), Some((&all[1..1100], false))),
            (Audience::Identified(&ids), Some((&all[1..], false))),
            (Audience::Minions(&ids[..1]), Some((&all[..0], true))),
            (Audience::Minions(&ids), None),
            (Audience::Everyone, None),
        ] {
            publisher.reserve(packed("job")).await.unwrap().send(audience);
            match subscriber.next().await {
                SubscriberEvent::Addressed { envelope, tickets, anonymous, .. } => {
                    assert_eq!(
                        (envelope, Some((&tickets[..], anonymous))),
                        (packed("job"), expected)
                    );
                }
                SubscriberEvent::Publish(job) => assert_eq!((job, None), (packed("job"), expected)),
                other => panic!("{other:?}"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_proofs_waits_unread_and_one_minion_gets_only_so_many() {
    let network = Network::new();
    let (_publisher, verifier, mut subscriber, greeter) = start(&network, Transport::ZeroMq).await;
    for _ in 0..5000 {
        prove(&greeter, "web1");
    }
    assert_eq!(verifier.accept_all().await, 4097);
    assert_eq!(accepted(&mut subscriber, 4097).await, 64);
    assert_eq!(verifier.accept_all().await, 903);
}
