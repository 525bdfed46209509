//! What a master promises whether it stands alone or is a member of a cluster.
//!
//! Each test runs on both backplanes. On the local one, the near and the far master are the same.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use salt_crypto::publish;
use salt_crypto::request::ReplyError;
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::master::{MasterEvent, PublishError, Readiness, Service, Setup};
use saltstack_sdk::{Events, Failure, Jid, Job, Map, Master, Target, Transport};
use testkit::eventually;

use crate::master::peer::{Peer, builder, config, drain, event, next};
use crate::stored::Stored;

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn local() {
                super::$test(&super::start([super::config(super::Transport::Tcp)]).await).await;
            }

            #[cfg(feature = "nats")]
            #[tokio::test]
            #[ignore = "needs nats-server"]
            async fn nats() {
                let nats = testkit::Nats::start("").await;
                super::$test(&super::start([nats.port(); 2].map(crate::cluster::config)).await).await;
            }
        }
    )+};
}

on_both!(
    jobs_are_stored_once_and_go_out_in_order,
    a_job_that_is_refused_or_not_stored_does_not_go_out,
    a_return_is_stored_and_announced_once_however_often_it_comes,
    a_failing_store_delays_the_acknowledgement_and_not_the_listeners,
    a_deleted_key_is_refused_and_cannot_read_the_next_job,
    a_job_under_a_replaced_key_goes_again_only_to_those_that_never_had_that_key,
    grains_are_known_to_every_master,
    a_master_that_has_stopped_is_unavailable,
);

struct Member {
    master: Master,
    stored: Stored,
}

struct Masters(Vec<Member>);

impl Masters {
    fn near(&self) -> &Master {
        &self.0[0].master
    }

    fn far(&self) -> &Master {
        &self.0.last().unwrap().master
    }

    fn events(&self) -> Vec<Events<MasterEvent>> {
        self.0.iter().map(|member| member.master.subscribe()).collect()
    }

    async fn all_store(&self, kind: &str, jids: &[Jid]) {
        for Member { stored, .. } in &self.0 {
            eventually("the records", async || stored.of_kind(kind).len() >= jids.len()).await;
            assert_eq!(stored.of_kind(kind), jids);
        }
    }

    async fn publish(&self, function: &str) -> Result<Jid, PublishError> {
        Ok(self.near().publish(Job::new(Target::glob("*"), function)).await?.jid().clone())
    }
}

/// Refuses the function `forbidden`.
struct Policy;

impl Service for Policy {
    async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
        setup.before_publish(async |it| match it.job.calls.fun() == "forbidden".into() {
            true => Err("not that one".into()),
            false => Ok(()),
        });
        Ok(())
    }
}

async fn start(configs: impl IntoIterator<Item = MasterConfig>) -> Masters {
    let start = async |config| {
        let stored = Stored::default();
        let builder = builder(config).service(Policy).service(stored.clone());
        Member { master: builder.start().await.unwrap(), stored }
    };
    Masters(join_all(configs.into_iter().map(start)).await)
}

async fn next_return(events: &mut Events<MasterEvent>) -> Jid {
    next(events, |event| match event {
        MasterEvent::Returned(returned) => Some(returned.result.jid.clone()),
        _ => None,
    })
    .await
}

async fn jobs_are_stored_once_and_go_out_in_order(masters: &Masters) {
    let web1 = Peer::join(masters.far(), "web1").await;
    let (mut jobs, mut jids) = (web1.subscribe(masters.far()).await, Vec::new());
    for _ in 0..20 {
        jids.push(masters.publish("test.ping").await.unwrap());
    }
    for jid in &jids {
        assert_eq!(web1.open(&jobs.next().await).unwrap().jid, *jid);
    }
    masters.all_store("job", &jids).await;
}

async fn a_job_that_is_refused_or_not_stored_does_not_go_out(masters: &Masters) {
    let web1 = Peer::join(masters.far(), "web1").await;
    let mut jobs = web1.subscribe(masters.far()).await;
    assert!(matches!(masters.publish("forbidden").await, Err(PublishError::Refused(_))));
    masters.0[0].stored.set_full(true);
    assert!(matches!(masters.publish("test.ping").await, Err(PublishError::NotStored(_))));
    masters.0[0].stored.set_full(false);

    let jid = masters.publish("test.ping").await.unwrap();
    assert_eq!(web1.open(&jobs.next().await).unwrap().jid, jid);
    masters.all_store("job", &[jid]).await;
}

async fn a_return_is_stored_and_announced_once_however_often_it_comes(masters: &Masters) {
    let (near, far) = (masters.near(), masters.far());
    let links = [Peer::join(near, "web1").await, Peer::join(far, "web1").await];
    let (listeners, jids) = (masters.events(), [near.new_jid(), near.new_jid()]);
    links[0].answer(&jids[0], "first").await;
    assert_eq!(masters.0[0].stored.of_kind("return"), jids[..1]);
    join_all(links.iter().map(|link| link.answer(&jids[0], "again"))).await;
    join_all(links.iter().map(|link| link.answer(&jids[1], "at once"))).await;
    let last = near.new_jid();
    links[0].answer(&last, "last").await;

    let expected = [&jids[..], &[last]].concat();
    for mut events in listeners {
        for jid in &expected {
            assert_eq!(next_return(&mut events).await, *jid);
        }
    }
    masters.all_store("return", &expected).await;
}

async fn a_failing_store_delays_the_acknowledgement_and_not_the_listeners(masters: &Masters) {
    let (web1, jid) = (Peer::join(masters.near(), "web1").await, masters.near().new_jid());
    let mut listeners = masters.events();
    masters.0.iter().for_each(|member| member.stored.set_full(true));
    let mut acknowledged = pin!(web1.answer(&jid, true));
    tokio::select! {
        () = &mut acknowledged => panic!("it was acknowledged before it was stored"),
        heard = join_all(listeners.iter_mut().map(next_return)) => {
            assert!(heard.iter().all(|heard| *heard == jid));
        }
    }
    masters.0.iter().for_each(|member| member.stored.set_full(false));
    acknowledged.await;
    masters.all_store("return", std::slice::from_ref(&jid)).await;
    let mut later = listeners.iter_mut().flat_map(drain);
    assert!(!later.any(|event| matches!(event, MasterEvent::Returned(_))));
}

async fn a_deleted_key_is_refused_and_cannot_read_the_next_job(masters: &Masters) {
    let far = masters.far();
    let (mut stays, leaves) = (Peer::join(far, "stays").await, Peer::join(far, "leaves").await);
    let mut jobs = stays.subscribe(far).await;
    let id = "leaves".parse().unwrap();
    eventually("the key", async || masters.near().keys().get(&id).is_some()).await;
    masters.near().keys().delete(&id).await.unwrap();
    let jid = masters.publish("test.ping").await.unwrap();

    let sealed = jobs.next().await;
    assert_eq!(leaves.open(&sealed), Err(publish::Error::WrongKey));
    assert_eq!(leaves.call(event("a")).await, Err(ReplyError::BadLoad));
    stays.sign_in_again().await;
    assert_eq!(stays.open(&sealed).unwrap().jid, jid);
}

async fn a_job_under_a_replaced_key_goes_again_only_to_those_that_never_had_that_key(
    masters: &Masters,
) {
    let (near, far) = (masters.near(), masters.far());
    let (mut quick, mut slow) = (Peer::join(near, "quick").await, Peer::join(far, "slow").await);
    let mut jobs = slow.subscribe(far).await;
    near.rotate_session_keys().await.unwrap();
    let first = masters.publish("test.ping").await.unwrap();
    quick.sign_in_again().await;
    let missed = jobs.next().await;
    assert_eq!(quick.open(&missed).unwrap().jid, first);

    near.rotate_session_keys().await.unwrap();
    let second = masters.publish("test.ping").await.unwrap();
    let sealed = [jobs.next().await, jobs.next().await];
    slow.sign_in_again().await;
    assert_eq!(slow.open(&missed), Err(publish::Error::WrongKey));
    let [again, next] = sealed.map(|sealed| slow.open(&sealed).unwrap());
    assert_eq!((again.jid, again.target, next.jid), (first, Target::list(["slow"]), second));
}

async fn grains_are_known_to_every_master(masters: &Masters) {
    Peer::join(masters.near(), "web1").await.pillar(Map::new().with("role", "web")).await;
    let matched = async || masters.far().select(&Target::grain("role:web")).await.unwrap().matched;
    eventually("its grains", async || matched().await == ["web1"]).await;
}

async fn a_master_that_has_stopped_is_unavailable(masters: &Masters) {
    Peer::join(masters.near(), "web1").await;
    assert_eq!(masters.near().readiness(), Readiness::Ready);
    masters.near().shutdown(Duration::ZERO).await;
    assert_eq!(masters.near().readiness(), Readiness::Unavailable);
    assert!(matches!(masters.publish("test.ping").await, Err(PublishError::MasterStopped)));
}
