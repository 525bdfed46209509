//! Minions and syndics as processes with default settings, restarted while their master is away.

use saltstack_sdk::Jid;
use saltstack_sdk::master::{MasterBuilder, MasterEvent};
use saltstack_sdk::services::Syndics;
use testkit::{MasterDir, Process, example, json, spawn_example};

use super::rig::*;

fn builder(dir: &MasterDir) -> MasterBuilder {
    let mut config = MasterConfig::load(dir.path()).unwrap();
    config.order_masters = true;
    Master::builder(config).service(Syndics::new().allow("site".parse().unwrap(), "web*"))
}

async fn stop(process: Process, signal: &str) {
    match signal {
        "SIGTERM" => assert!(process.terminate().await.success()),
        _ => assert!(!process.kill().await.success()),
    }
}

/// Starts the master again, and gives the first return that it gets.
async fn first_return(dir: &MasterDir) -> (Jid, Value) {
    let builder = builder(dir);
    let mut events = builder.events();
    let _master = builder.start().await.unwrap();
    let returned = next_on_master(&mut events, pick!(MasterEvent::Returned(it) => it)).await;
    (returned.result.jid.clone(), returned.result.value.clone())
}

#[tokio::test]
async fn a_minion_that_is_stopped_or_killed_while_its_master_is_away_delivers_its_return() {
    example("minimal_minion");
    for signal in ["SIGTERM", "SIGKILL"] {
        let top = MasterDir::new(testkit::Transport::Tcp);
        let master = builder(&top).start().await.unwrap();
        let requests = Relay::start(top.ret_port()).await;
        let dir = top.minion("web1").with(json!({"master_port": requests.port()}));
        let minion = spawn_example("minimal_minion", &dir);
        minion.wait_for_line("connected").await;
        requests.refuse();
        let jid = master.publish(job("test.echo").arg("kept")).await.unwrap().jid().clone();
        minion
            .wait_until("the return to be stored", || stored_messages(&dir.cachedir()) == 1)
            .await;
        master.shutdown(SOON).await;
        stop(minion, signal).await;

        requests.restore();
        let _minion = spawn_example("minimal_minion", &dir);
        assert_eq!(first_return(&top).await, (jid, "kept".into()), "{signal}");
    }
}

#[tokio::test]
async fn a_syndic_that_is_stopped_or_killed_while_its_master_is_away_delivers_what_it_acknowledged()
{
    example("syndic");
    for signal in ["SIGTERM", "SIGKILL"] {
        let top = MasterDir::new(testkit::Transport::Tcp);
        let master = builder(&top).start().await.unwrap();
        let above = json!({"syndic_master": "127.0.0.1", "syndic_master_port": top.ret_port()});
        let dir = MasterDir::new(testkit::Transport::Tcp).with(above).with(json!({"id": "site"}));
        let syndic = spawn_example("syndic", &dir);
        syndic.wait_for_line("connected").await;
        let mut web = Subject::join(MinionConfig::load(dir.minion("web1").path()).unwrap()).await;
        let jid = master.publish(job("wait")).await.unwrap().jid().clone();
        web.has_run(1).await;
        master.shutdown(SOON).await;
        web.release(1);
        web.returned().await;
        stop(syndic, signal).await;

        drop(web);
        let _syndic = spawn_example("syndic", &dir);
        assert_eq!(first_return(&top).await, (jid, "done".into()), "{signal}");
    }
}
