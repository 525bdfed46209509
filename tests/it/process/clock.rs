//! A wall clock that really steps, beneath a master and a minion.

use std::process::Command;
use std::time::SystemTime;

use futures_util::FutureExt;
use saltstack_sdk::master::{MasterEvent, Outcome, Silence};
use testkit::Process;

use crate::master::peer::drain;
use crate::minion::rig::*;

const HOUR: Duration = Duration::from_hours(1);
const STEP_FILE: &str = "CLOCK_STEP_FILE";

/// Puts the clock this many hours from the true time.
fn set_clock(hours: i64) {
    let before = SystemTime::now();
    std::fs::write(std::env::var_os(STEP_FILE).unwrap(), (hours * 3600).to_string()).unwrap();
    let step = before.elapsed().unwrap_or_else(|back| back.duration());
    assert!(step > HOUR, "the clock did not step");
}

#[tokio::test]
async fn a_step_of_two_hours_moves_no_timer() {
    if !super::is_alone() {
        let folder = scratch();
        let [library, steps] = ["clock.so", "steps"].map(|name| folder.path().join(name));
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(&library);
        let source = include_bytes!("clock.c");
        Process::spawn_with_input(&mut compile, source).output().await.success();
        let preload =
            |test: &mut Command| _ = test.env("LD_PRELOAD", library).env(STEP_FILE, steps);
        return super::run_alone("clock::a_step_of_two_hours_moves_no_timer", preload).await;
    }
    let (log, mut settings) = (Log::capture(), master_config(Transport::Tcp));
    (settings.publish_session, settings.request_server_ttl) = (Some(HOUR), Some(HOUR));
    let master = master_builder(settings).start().await.unwrap();
    let (path, config) = Path::to(&master).await;
    let mut web = Subject::join(config).await;
    let (mut events, session) = (master.events(), web.minion.session().unwrap());
    let mut patient = master.publish(job("wait").deadline(HOUR)).await.unwrap();
    web.has_run(1).await;

    // Forward, with a request on its way. Its first attempt is now too old.
    path.requests.delay(Up, SOON);
    path.requests.hold(Up);
    let session = session.with_timeout(HOUR);
    let mut request = Box::pin(session.fire_event("across/the/step", &1));
    assert!(request.as_mut().now_or_never().is_none());
    set_clock(2);
    path.requests.release(Up);
    within("the request", request).await.unwrap();
    let refusal =
        log.text().lines().find(|line| line.contains("request_server_ttl")).map(String::from);
    assert_has(refusal.unwrap(), " 72");
    assert_answers(&master).await;
    assert!(patient.next().now_or_never().is_none(), "the deadline came early");

    // Back, with a deadline running. It still comes, and jids still grow.
    let mut hasty = master.publish(job("wait").deadline(SOON * 10)).await.unwrap();
    web.has_run(2).await;
    set_clock(0);
    let outcome = within("the deadline", hasty.next()).await.unwrap();
    assert!(matches!(outcome, Outcome::NoAnswer { reason: Silence::Deadline, .. }));
    assert!(master.new_jid() > *hasty.jid());
    web.release(2);
    assert_eq!(answer(&mut patient).await.value, "done".into());
    assert_answers(&master).await;

    assert!(!drain(&mut events).iter().any(|e| matches!(e, MasterEvent::PublishKeyRotated)));
    assert!(!web.unread().iter().any(|e| matches!(e, MinionEvent::Disconnected { .. })));
}
