//! Starting and stopping.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use saltstack_sdk::commands::PillarRequest;
use saltstack_sdk::master::{Service, Setup, StartError};
use saltstack_sdk::{Failure, Map, Master, Request, Transport, Value};
use testkit::{DEADLINE, eventually, scratch, within};
use tokio::sync::Notify;

use super::peer::*;
use super::requests::{Lease, lease};

#[tokio::test]
async fn a_graceful_shutdown_answers_the_requests_under_way() {
    for transport in TRANSPORTS {
        let entered = Arc::new(Notify::new());
        let signal = Arc::clone(&entered);
        let slow = async move |request: Request<Lease>| {
            signal.notify_one();
            request.master().closing().await;
            Ok(Ipv4Addr::LOCALHOST)
        };
        let master = builder(config(transport)).route(slow).start().await.unwrap();
        let (web1, mut events) = (Peer::join(&master, "web1").await, master.events());
        let stop = async {
            entered.notified().await;
            within("the shutdown", master.shutdown(DEADLINE * 2)).await;
        };
        let (reply, ()) = tokio::join!(web1.call(lease("dmz")), stop);
        assert_eq!(reply, Ok(Map::new().with("ok", "127.0.0.1").into()));
        while events.next().await.is_some() {}
        master.closed().await;
    }
}

#[tokio::test]
async fn dropping_the_last_handle_ends_every_task_and_frees_what_services_hold() {
    struct Holder(Arc<()>);
    impl Service for Holder {
        async fn start(self, setup: &mut Setup) -> Result<(), Failure> {
            let held = (self.0, setup.master().clone());
            let (in_hook, in_route) = (held.clone(), held.clone());
            setup.before_publish(async move |_| {
                drop(in_hook);
                Ok(())
            });
            setup.pillar(async move |_| {
                drop(in_route);
                Ok(())
            });
            setup.spawn(async move { drop((held, std::future::pending::<()>().await)) });
            Ok(())
        }
    }
    let held = Arc::new(());
    let master =
        builder(config(Transport::Tcp)).service(Holder(Arc::clone(&held))).start().await.unwrap();
    let web1 = Peer::join(&master, "web1").await;
    let jobs = web1.subscribe(&master).await;
    drop(master);
    eventually("the service to be dropped", async || Arc::strong_count(&held) == 1).await;
    drop((web1, jobs));
    let runtime = tokio::runtime::Handle::current().metrics();
    eventually("the tasks to end", async || runtime.num_alive_tasks() == 0).await;
}

#[tokio::test]
async fn it_takes_bound_listeners_and_names_a_port_that_is_taken() {
    let bind = || TcpListener::bind("127.0.0.1:0").unwrap();
    let requests = bind();
    let address = requests.local_addr().unwrap();
    let master = builder(config(Transport::Tcp)).listeners(requests, bind()).start().await.unwrap();
    assert_eq!(master.local_addr(), address);
    assert_eq!(Peer::join(&master, "web1").await.call(event("a")).await, Ok(Value::Nil));

    let mut second = config(Transport::Tcp);
    second.ret_port = address.port();
    let error = builder(second).start().await.unwrap_err();
    assert!(error.to_string().starts_with(&format!("cannot listen on {address}")), "{error}");
}

#[tokio::test]
async fn an_option_that_would_serve_wrong_data_is_an_error_unless_the_part_is_replaced() {
    let mut config = config(Transport::Tcp);
    config.options.set("ext_pillar", vec![Map::new().with("git", "x")]);
    let error = builder(config.clone()).start().await.unwrap_err();
    assert!(matches!(error, StartError::Config(error) if error.option() == Some("ext_pillar")));
    let own = async |_: Request<PillarRequest>| Ok(Map::new());
    builder(config).pillar(own).start().await.unwrap();
}

#[tokio::test]
async fn a_damaged_own_key_is_a_named_error_and_is_left_alone() {
    let (dir, mut config) = (scratch(), config(Transport::Tcp));
    config.pki_dir = Some(dir.path().into());
    let path = dir.path().join("master.pem");
    std::fs::write(&path, "-----BEGIN RSA PRIVATE KEY-----\n").unwrap();
    let error = Master::builder(config).start().await.unwrap_err();
    assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "-----BEGIN RSA PRIVATE KEY-----\n");
}
