//! Proofs in a cluster, where a minion's link may end at another member.

use super::*;
use crate::master::peer::Peer;

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_proof_on_one_member_keeps_jobs_from_anonymous_subscribers_of_another() {
    let nats = Nats::start("").await;
    let start = async || {
        let mut config = config(nats.port());
        config.transport = Transport::ZeroMq;
        member(config).await
    };
    let (a, b) = (start().await, start().await);
    let web1 = Peer::join(&a, "web1").await;
    let mut proven = web1.subscribe_proven(&a).await;
    eventually("b to hear of it", async || b.presence(&id("web1")) == Presence::Connected).await;
    let at_b = Peer::join(&b, "web1").await;
    let mut anonymous = at_b.subscribe(&b).await;
    let send = async || a.publish(echo("web1", 1)).await.unwrap().jid().clone();

    let mut at_b_events = b.events();
    let secret = send().await;
    assert_eq!(web1.open(&proven.next().await).unwrap().jid, secret);
    next(&mut at_b_events, |event| matches!(event, MasterEvent::Published(_)).then_some(())).await;

    // A stock minion takes the id over. It subscribes at one member, and reports to the other.
    web1.pillar(Map::new()).await;
    let jid = send().await;
    assert_eq!(at_b.open(&anonymous.next().await).unwrap().jid, jid);

    web1.answer(&jid, 1).await;
    next(&mut at_b_events, |it| matches!(it, MasterEvent::Returned(_)).then_some(())).await;
    let jid = b.publish(echo("web1", 1)).await.unwrap().jid().clone();
    // Roll calls may come first, now that the namesake is known.
    while at_b.open(&anonymous.next().await).unwrap().jid != jid {}
}
