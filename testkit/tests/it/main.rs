//! The kit's own tests.

#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::collections::HashSet;
use std::net::TcpListener;
use std::process::Command;

use testkit::{MasterDir, Process, StockMaster, StockMinion, Transport, Version, free_port, json};

fn shell(script: &str) -> Process {
    Process::spawn(Command::new("sh").args(["-c", script]))
}

/// An orphan can stay a zombie for good where nothing reaps it.
#[cfg(target_os = "linux")]
fn is_running(id: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn ports_are_free_and_never_repeat() {
    let ports: HashSet<u16> = (0..20).map(|_| free_port()).collect();
    assert_eq!(ports.len(), 20);
    for port in ports {
        TcpListener::bind(("127.0.0.1", port)).unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn dropping_a_process_kills_its_children() {
    let parent = shell("sleep 600 & echo $!; wait");
    let child = parent.wait_for_line("").await;
    assert!(is_running(&child));
    drop(parent);
    testkit::eventually("the child to die", async || !is_running(&child)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_killed_test_leaves_no_process_behind() {
    const ROLE: &str = "TESTKIT_DOOMED";
    if std::env::var_os(ROLE).is_some() {
        let sleeper = shell("exec sleep 600");
        eprintln!("sleeper {}", sleeper.id());
        sleeper.wait().await;
        return;
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--nocapture", "a_killed_test_leaves_no_process_behind"]).env(ROLE, "1");
    let test = Process::spawn(&mut again);
    let sleeper = test.wait_for_line("sleeper ").await.replace("sleeper ", "");
    assert!(is_running(&sleeper));
    test.kill().await;
    testkit::eventually("the sleeper to die", async || !is_running(&sleeper)).await;
}

#[tokio::test]
#[should_panic(expected = "while awaited")]
async fn waiting_on_a_process_that_ended_fails_at_once() {
    shell("echo something else").wait_for_line("ready").await;
}

#[tokio::test]
async fn signals_reach_the_program() {
    // A background job inherits an ignored SIGINT, which a shell then cannot trap. Children of a
    // process that handles it get the default.
    let _handled =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()).unwrap();
    let script = "trap 'exit 3' TERM; trap 'exit 4' INT; echo ready; sleep 600 & wait";
    let (first, second) = (shell(script), shell(script));
    first.wait_for_line("ready").await;
    second.wait_for_line("ready").await;
    assert_eq!(first.terminate().await.code(), Some(3));
    assert_eq!(second.interrupt().await.code(), Some(4));
}

async fn stock_pair(version: Version, transport: Transport) {
    let mut master = StockMaster::start(version, MasterDir::new(transport)).await;
    master.dir().write("pillar/top.sls", "base: {'*': [site]}");
    master.dir().write("pillar/site.sls", "rack: 7");
    let dir = master.dir().minion("web1").with(json!({"grains": {"role": "web"}}));
    let minion = StockMinion::start(version, dir).await;

    assert_eq!(
        master.salt(&["-G", "role:web", "test.echo", "žluť"]).await,
        json!({"web1": "žluť"})
    );
    assert_eq!(master.salt_key(&["--list-all"]).await["minions"], json!(["web1"]));
    assert_eq!(master.salt_run(&["test.arg", "1"]).await["args"], json!([1]));
    assert_eq!(minion.salt_call(&["match.pillar", "rack:7"]).await, json!(true));

    master.restart().await;
    master.wait_for_minion("web1").await;
    minion.stop().await;
    master.salt_key(&["--delete", "web1"]).await;
    assert_eq!(master.salt_key(&["--list-all"]).await["minions"], json!([]));
}

testkit::stock_test!(
    a_stock_master_runs_jobs_on_a_stock_minion,
    stock_pair(Version::V3008, Transport::ZeroMq)
);
