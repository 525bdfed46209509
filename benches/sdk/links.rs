//! Both ends on one thread, over loopback.

use criterion::Criterion;
use saltstack_sdk::config::{MasterConfig, MinionConfig};
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::master::Outcome;
use saltstack_sdk::{Job, Master, Minion, Target, Transport};
use tokio::runtime::{Builder, Runtime};

const TRANSPORTS: &[Transport] = &[
    Transport::ZeroMq,
    Transport::Tcp,
    #[cfg(feature = "ws")]
    Transport::WebSocket,
];

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

async fn fleet(transport: Transport, size: usize) -> (Master, Vec<Minion>) {
    let (mut config, key) = (MasterConfig::new(), PrivateKey::generate(2048).unwrap());
    (config.interface, config.transport) = ([127, 0, 0, 1].into(), transport);
    (config.ret_port, config.publish_port, config.auto_accept) = (0, 0, true);
    let (master, mut minions) = (Master::builder(config).start().await.unwrap(), Vec::new());
    for number in 0..size {
        let mut config =
            MinionConfig::new(format!("web{number}").parse().unwrap(), master.local_addr().into());
        config.transport = transport;
        let minion = Minion::builder(config).key_pair(key.clone()).start().await.unwrap();
        minion.connected().await.unwrap();
        minions.push(minion);
    }
    (master, minions)
}

pub(crate) fn round_trip(criterion: &mut Criterion) {
    let (mut group, runtime) = (criterion.benchmark_group("sealed request"), runtime());
    for &transport in TRANSPORTS {
        let (_master, minions) = runtime.block_on(fleet(transport, 1));
        let session = minions[0].session().unwrap();
        group.bench_function(transport.to_string(), |b| {
            b.to_async(&runtime).iter(async || session.fire_event("tick", &1).await.unwrap());
        });
    }
}

pub(crate) fn fan_out(criterion: &mut Criterion) {
    let (mut group, runtime) = (criterion.benchmark_group("ping 100 minions"), runtime());
    for &transport in TRANSPORTS {
        let (master, minions) = runtime.block_on(fleet(transport, 100));
        let ping = async || {
            let mut outcomes =
                master.publish(Job::new(Target::glob("*"), "test.ping")).await.unwrap();
            for _ in &minions {
                assert!(matches!(outcomes.next().await, Some(Outcome::Returned(_))));
            }
        };
        group.bench_function(transport.to_string(), |b| b.to_async(&runtime).iter(ping));
    }
}
