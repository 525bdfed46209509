use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use saltstack_sdk::master::{MasterEvent, Outcome};
use saltstack_sdk::proxy::Syndic;
use saltstack_sdk::services::Syndics;

use super::rig::*;
use crate::master::peer::{Peer, drain};

/// A test holds both ends of two links for each minion.
fn allow_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn among_a_thousand_minions_twenty_deleted_keys_cost_one_rotation_and_one_sign_in_each() {
    allow_descriptors();
    let master = master(Transport::Tcp).await;
    let join = |number| {
        let mut config = config(&master);
        config.id = format!("web{number}").parse().unwrap();
        Subject::join(config)
    };
    let mut fleet: Vec<_> = stream::iter(0..1000).map(join).buffered(16).collect().await;
    let everyone = async |mut outcomes: saltstack_sdk::master::Outcomes| {
        let mut returns = 0;
        while let Some(outcome) = within("a return", outcomes.next()).await {
            assert!(matches!(outcome, Outcome::Returned(_)), "{outcome:?}");
            returns += 1;
        }
        returns
    };
    let leaving = fleet.split_off(980);
    let staying = Target::list(fleet.iter().map(|subject| subject.minion.id()));
    let under_way = master.publish(Job::new(staying, "wait").timeout(NEVER)).await.unwrap();
    for subject in &mut fleet {
        subject.has_run(1).await;
        subject.unread();
    }

    let mut events = master.events();
    for (subject, some) in leaving.into_iter().zip(fleet.chunks(49)) {
        subject.minion.shutdown(Duration::ZERO).await;
        master.keys().delete(subject.minion.id()).await.unwrap();
        some.iter().for_each(|subject| subject.release(1));
    }
    assert_eq!(everyone(under_way).await, 980);
    assert_eq!(everyone(master.publish(job("test.ping")).await.unwrap()).await, 980);

    let is_rotation = |event: &MasterEvent| matches!(event, MasterEvent::PublishKeyRotated);
    assert_eq!(drain(&mut events).into_iter().filter(is_rotation).count(), 1);
    assert!(fleet.iter_mut().all(|subject| subject.sign_ins() == 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_highstates_at_once_below_a_syndic_all_arrive() {
    allow_descriptors();
    let mut settings = master_config(Transport::Tcp);
    settings.order_masters = true;
    let syndics = Syndics::new().allow("site".parse().unwrap(), "web*");
    let top = master_builder(settings).service(syndics).start().await.unwrap();
    let (mut upper, cache) = (config(&top), scratch());
    (upper.id, upper.cachedir) = ("site".parse().unwrap(), Some(cache.path().into()));
    let lower = master_builder(master_config(Transport::Tcp));
    let site = Syndic::start(lower, Minion::builder(upper).key_pair(key(2))).await.unwrap();
    within("the syndic", site.minion().connected()).await;

    // 900 states in 280 KB. Few fields in each keep a debug build quick.
    let state = Map::new().with("result", true).with("comment", "x".repeat(265));
    let states = (0..900).map(|number| (format!("file_|-{number}_|-managed"), state.clone()));
    let highstate = Arc::new(Value::from(states.collect::<Map>()));
    let join = |number| {
        let (mut config, highstate) = (config(site.master()), Arc::clone(&highstate));
        config.id = format!("web{number}").parse().unwrap();
        let apply = async move |_: Context, ()| Ok(Value::clone(&highstate));
        async {
            let mut web = Subject::start_with(config, |it| it.function("state.apply", apply)).await;
            web.connected().await;
            web
        }
    };
    let _fleet: Vec<_> = stream::iter(0..1000).map(join).buffered(16).collect().await;

    let (mut events, mut arrived) = (top.subscribe(), HashSet::new());
    top.publish(job("state.apply")).await.unwrap();
    while arrived.len() < 1000 {
        let returned = next_on_master(&mut events, pick!(MasterEvent::Returned(it) => it)).await;
        assert!(returned.result.is_success() && arrived.insert(returned.minion.clone()));
        assert!(arrived.len() % 100 != 0 || returned.result.value == *highstate);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_close_rotations_cost_none_of_200_minions_a_job() {
    allow_descriptors();
    for transport in TRANSPORTS {
        let master = master(transport).await;
        let (path, slow) = Path::to(&master).await;
        let join = |number| {
            let mut config = if number % 2 == 0 { config(&master) } else { slow.clone() };
            config.id = format!("web{number}").parse().unwrap();
            Subject::join(config)
        };
        let fleet: Vec<_> = stream::iter(0..200).map(join).buffered(16).collect().await;
        let leavers = [Peer::join(&master, "old1").await, Peer::join(&master, "old2").await];
        let mut overheard = Peer::join(&master, "witness").await.subscribe(&master).await;

        // Half of the fleet cannot sign in until both keys have been replaced.
        path.requests.hold(Up);
        let mut jobs = Vec::new();
        for (index, leaver) in leavers.iter().enumerate() {
            master.keys().delete(leaver.accepted.credentials().id()).await.unwrap();
            let count = Job::new(Target::glob("w*"), "count").timeout(NEVER);
            jobs.push(master.publish(count).await.unwrap());
            let sealed = overheard.next().await;
            assert!(leavers[..=index].iter().all(|leaver| leaver.open(&sealed).is_err()));
            fleet[0].has_run(index + 1).await;
        }
        path.requests.release(Up);

        for (mut outcomes, position) in jobs.into_iter().zip(1..) {
            for _ in &fleet {
                assert_eq!(answer(&mut outcomes).await.value, position.into());
            }
        }
        assert!(fleet.iter().all(|subject| subject.runs() == 2));
    }
}
