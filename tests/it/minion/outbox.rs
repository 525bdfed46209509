use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use saltstack_sdk::Request;
use saltstack_sdk::commands::{Ack, FireEvents, JobReturn};
use saltstack_sdk::master::MasterEvent;

use super::rig::*;

async fn next_return(events: &mut Events<MasterEvent>) -> JobReturn {
    next_on_master(events, pick!(MasterEvent::Returned(r) => r.result.unpack())).await
}

#[tokio::test]
async fn a_return_outlasts_a_restart_of_its_master() {
    for transport in TRANSPORTS {
        let master = master_builder(restartable(transport)).start().await.unwrap();
        let mut web = Subject::join(config(&master)).await;
        let jid = master.publish(job("wait")).await.unwrap().jid().clone();
        web.has_run(1).await;
        master.shutdown(SOON).await;
        web.release(1);
        web.failed_sign_in(SignInErrorKind::Unreachable).await;

        let builder = master_builder(same_ports(&master));
        let mut events = builder.events();
        let _master = builder.start().await.unwrap();
        assert_eq!(next_return(&mut events).await.jid, jid);
        assert_eq!(web.returned().await, jid);
    }
}

#[tokio::test]
async fn a_return_whose_acknowledgement_is_lost_is_stored_once() {
    let stored = Arc::new(AtomicUsize::new(0));
    let counter = stored.clone();
    let store = async move |_: Request<JobReturn>| {
        counter.fetch_add(1, Ordering::SeqCst);
        Ok(Ack)
    };
    let master = master_builder(master_config(Transport::Tcp)).route(store).start().await.unwrap();
    let (path, config) = Path::to(&master).await;
    let mut web = Subject::join(config).await;
    path.requests.cut_after(Down, 1);
    let links = path.requests.accepted();
    master.publish(job("count")).await.unwrap();
    web.returned().await;
    assert_eq!((stored.load(Ordering::SeqCst), path.requests.accepted()), (1, links + 1));
}

#[tokio::test]
async fn a_return_that_the_master_cannot_store_yet_is_still_found_and_holds_up_no_other() {
    let (is_broken, broken) = tokio::sync::watch::channel(true);
    let layer = async move |request: Request<saltstack_sdk::master::Raw>,
                            next: saltstack_sdk::master::Next| {
        if *broken.borrow() && request.fields().get("fun") == Some(&"count".into()) {
            return Err("the disk is full".into());
        }
        next.run(request).await
    };
    let master = master_builder(master_config(Transport::ZeroMq)).layer(layer);
    let (log, master) = (Log::capture(), master.start().await.unwrap());
    let _web = Subject::join(config(&master)).await;
    let mut stuck = Vec::new();
    for _ in 0..8 {
        stuck.push(master.publish(job("count")).await.unwrap());
    }
    log.wait_for("the outbox will try again").await;
    let found = run(&master, job("saltutil.find_job").arg(stuck[0].jid())).await;
    assert_eq!(found.value.get("fun"), Some(&"count".into()));
    is_broken.send_replace(false);
    for outcomes in &mut stuck {
        assert!(answer(outcomes).await.is_success());
    }
}

#[tokio::test]
async fn a_large_return_gets_through_a_link_that_is_too_slow_for_its_first_attempt() {
    let master = master(Transport::Tcp).await;
    let (path, mut config) = Path::to(&master).await;
    config.request_channel_timeout = Duration::from_millis(300);
    let mut web = Subject::join(config).await;
    path.requests.delay(Down, Duration::from_millis(400));
    let outcomes = master.publish(job("echo").arg("x".repeat(300_000))).await.unwrap();
    assert_eq!(web.returned().await, *outcomes.jid());
}

#[tokio::test]
async fn a_full_outbox_makes_senders_and_jobs_wait_and_drops_nothing() {
    let master = master(Transport::ZeroMq).await;
    let mut heard = master.events();
    let (path, mut config) = Path::to(&master).await;
    config.outbox_max_messages = 3;
    let mut web = Subject::join(config).await;
    let (minion, session) = (web.minion.clone(), web.minion.session().unwrap());
    path.requests.refuse();
    let send = |number| minion.send(&session, FireEvents::one("kept", number));
    for number in 0..3 {
        send(number).await.unwrap();
    }
    let mut fourth = Box::pin(send(3));
    assert!((&mut fourth).now_or_never().is_none());
    let mut waiting = master.publish(job("count")).await.unwrap();

    path.requests.restore();
    within("capacity", fourth).await.unwrap();
    for number in 0..4 {
        let kept = pick!(MasterEvent::Fired(event) if event.tag == "kept" => event.data.clone());
        assert_eq!(next_on_master(&mut heard, kept).await, number.into());
    }
    assert!(answer(&mut waiting).await.is_success());
    assert!(!web.unread().iter().any(|event| matches!(event, MinionEvent::Lost { .. })));

    path.requests.refuse();
    web.minion.send(&session, FireEvents::one("last", ())).await.unwrap();
    within("the shutdown", web.minion.shutdown(NEVER)).await;
    assert_has(web.next(pick!(MinionEvent::Lost { error, .. } => error)).await, "has stopped");
    web.minion.send(&session, FireEvents::one("late", ())).await.unwrap_err();
}

#[tokio::test]
async fn an_outbox_on_disk_survives_the_minion() {
    let (master, cache) = (master(Transport::ZeroMq).await, scratch());
    let (path, mut config) = Path::to(&master).await;
    config.cachedir = Some(cache.path().into());
    let files = || stored_messages(cache.path());
    let mut web = Subject::join(config.clone()).await;
    path.requests.refuse();
    let binary = Value::Bytes(vec![0xff, 0, 0xc1]);
    let mut outcomes = master.publish(job("echo").arg(binary.clone())).await.unwrap();
    eventually("the return to be stored", async || files() == 1).await;
    web.minion.shutdown(NEVER).await;
    assert!(!web.unread().iter().any(|event| matches!(event, MinionEvent::Lost { .. })));

    path.requests.restore();
    let mut web = Subject::start(config).await;
    assert_eq!(answer(&mut outcomes).await.value, binary);
    web.returned().await;
    assert_eq!(files(), 0);
}

#[tokio::test]
async fn a_backlog_is_read_back_from_disk_and_delivered_in_order_after_a_restart() {
    let (master, cache) = (master(Transport::Tcp).await, scratch());
    let mut heard = master.subscribe();
    let (path, mut config) = Path::to(&master).await;
    config.cachedir = Some(cache.path().into());
    let web = Subject::join(config.clone()).await;
    let session = web.minion.session().unwrap();
    path.requests.refuse();
    let mut receipts = Vec::new();
    for number in 0..200 {
        let event = FireEvents::one(format!("kept/{number}"), "x".repeat(20_000));
        receipts.push(web.minion.enqueue(&session, event).await.unwrap());
    }
    for receipt in receipts {
        within("a receipt", receipt.durable()).await.unwrap();
    }
    drop(web);
    assert_eq!(stored_messages(cache.path()), 200);

    path.requests.restore();
    let _web = Subject::start(config).await;
    for number in 0..200 {
        let kept = pick!(MasterEvent::Fired(it) if it.tag.starts_with("kept") => it.tag.clone());
        assert_eq!(next_on_master(&mut heard, kept).await, format!("kept/{number}"));
    }
    eventually("the files to go", async || stored_messages(cache.path()) == 0).await;
}

#[tokio::test]
async fn a_cachedir_that_cannot_be_written_is_reported_and_costs_no_return() {
    let (log, master, folder) = (Log::capture(), master(Transport::ZeroMq).await, scratch());
    // Not even root can make a folder below a file.
    let cachedir = folder.path().join("cache");
    fs::write(&cachedir, "").unwrap();
    let (path, mut config) = Path::to(&master).await;
    config.cachedir = Some(cachedir.clone());
    let mut web = Subject::join(config).await;
    assert_eq!(run(&master, job("count")).await.value, 1.into());
    web.returned().await;
    log.wait_for("returns are still delivered, but a restart loses those that wait").await;

    path.requests.refuse();
    let session = web.minion.session().unwrap();
    let receipt = web.minion.enqueue(&session, FireEvents::one("kept", ())).await.unwrap();
    assert!(receipt.clone().durable().now_or_never().is_none());
    fs::remove_file(&cachedir).unwrap();
    within("the receipt", receipt.durable()).await.unwrap();
    assert_eq!(stored_messages(&cachedir), 1);
}

#[tokio::test]
async fn files_in_format_1_are_read_and_others_are_named_and_left() {
    let (log, master, cache) = (Log::capture(), master(Transport::ZeroMq).await, scratch());
    let own = cache.path().join("sdk/web1");
    fs::create_dir_all(own.join("outbox")).unwrap();
    fs::write(own.join("history"), include_bytes!("../../../src/minion/samples/history-1"))
        .unwrap();
    fs::write(own.join("outbox/7"), include_bytes!("../../../src/minion/samples/outbox-1"))
        .unwrap();
    fs::write(own.join("outbox/8"), b"\x81\xa7version\x02").unwrap();
    let mut config = config(&master);
    config.cachedir = Some(cache.path().into());
    let mut events = master.events();
    let web = Subject::start(config).await;

    let kept = next_return(&mut events).await;
    assert_eq!((kept.jid.as_str(), kept.value), ("20260101000000000002", "kept".into()));
    assert!(log.has("8: the file is not in format version 1") && own.join("outbox/8").exists());
    within("a master", web.minion.connected()).await;
    master.publish(job("count").jid("20260101000000000001".parse().unwrap())).await.unwrap();
    assert_eq!(run(&master, job("count")).await.value, 1.into());
    assert_eq!(web.runs(), 1);
}

fn filling(builder: MinionBuilder) -> MinionBuilder {
    builder.function("fill", async |_: Context, size: usize| Ok("x".repeat(size)))
}

#[tokio::test]
async fn a_return_too_large_for_the_master_becomes_a_failure_with_the_jobs_master_id() {
    for transport in TRANSPORTS {
        let mut limited = master_config(transport);
        limited.max_message_size = 50_000;
        let master = master_builder(limited).start().await.unwrap();
        let mut config = config(&master);
        config.max_message_size = 500_000;
        let mut web = Subject::start_with(config, filling).await;
        web.connected().await;
        // The master refuses the first and closes the link on the second. The third never leaves.
        for size in [100_000, 400_000, 600_000] {
            let failed = run(&master, job("fill").arg(size).field("master_id", "paris")).await;
            assert_has(&failed.value, "`max_message_size`");
            assert_eq!(
                (failed.retcode(), failed.fields.get("master_id")),
                (1, Some(&"paris".into()))
            );
        }
    }
}

#[cfg(feature = "ws")]
#[tokio::test]
async fn our_websocket_master_gets_5_mb_whole_even_if_the_link_is_cut_on_the_way() {
    let master = master(Transport::WebSocket).await;
    let (path, config) = Path::to(&master).await;
    let mut web = Subject::start_with(config, filling).await;
    web.connected().await;
    path.requests.cut_after(Up, 1 << 20);
    let links = path.requests.accepted();
    let returned = run(&master, job("fill").arg(5_000_000)).await;
    assert_eq!(returned.value.as_str().map(str::len), Some(5_000_000));
    assert!(path.requests.accepted() > links);
}
