use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use saltstack_sdk::master::{MasterEvent, Outcome};

use super::rig::*;
use crate::master::peer::drain;

#[tokio::test(flavor = "multi_thread")]
async fn among_a_thousand_minions_twenty_deleted_keys_cost_one_rotation_and_one_sign_in_each() {
    // Both ends of two links for each minion.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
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
