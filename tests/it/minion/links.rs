use std::collections::HashSet;
use std::net::Ipv6Addr;

use saltstack_sdk::master::MasterEvent;
use tokio::time::Instant;

use super::rig::*;

#[tokio::test]
async fn a_minion_waits_for_its_master_and_follows_it_through_a_restart() {
    for transport in TRANSPORTS {
        let master = master_builder(restartable(transport)).start().await.unwrap();
        master.shutdown(SOON).await;
        let mut web = Subject::start(config(&master)).await;
        web.failed_sign_in(SignInErrorKind::Unreachable).await;
        for _ in 0..2 {
            let mut settings = same_ports(&master);
            settings.publish_port = 0;
            let builder = master_builder(settings);
            let mut events = builder.events();
            let master = builder.start().await.unwrap();
            next_on_master(&mut events, pick!(MasterEvent::MinionStarted(_) => ())).await;
            web.connected().await;
            assert!(master.minion_data(web.minion.id()).is_some());
            assert_answers(&master).await;
            master.shutdown(SOON).await;
            web.disconnected().await;
        }
    }
}

#[tokio::test]
async fn after_a_reconnect_the_sign_in_waits_until_a_job_needs_it() {
    let master = master(Transport::ZeroMq).await;
    let (path, mut config) = Path::to(&master).await;
    config.random_reauth_delay = NEVER * 1000;
    let mut web = Subject::join(config).await;
    path.publishes.cut();
    web.disconnected().await;
    eventually("a job to get through", async || {
        master.publish(job("count")).await.unwrap();
        web.runs() > 0
    })
    .await;
    assert_eq!(web.sign_ins(), 0);

    master.rotate_session_keys().await.unwrap();
    assert_answers(&master).await;
    assert_eq!(web.sign_ins(), 1);
}

#[tokio::test]
async fn a_silent_link_is_noticed_and_replaced() {
    for transport in TRANSPORTS {
        let master = master(transport).await;
        let (path, mut config) = Path::to(&master).await;
        config.master_alive_interval = Some(SOON);
        config.auth_timeout = Duration::from_secs(1);
        let mut web = Subject::join(config).await;
        path.both(Relay::black_hole);
        web.disconnected().await;
        path.both(Relay::restore);
        path.both(Relay::cut);
        web.connected().await;
        assert_answers(&master).await;
    }
}

#[tokio::test(start_paused = true)]
async fn after_hours_without_a_master_it_still_retries_with_capped_jittered_pauses() {
    let config = MinionConfig::new("web1".parse().unwrap(), loopback(testkit::free_port()));
    // The paused clock can leap over a whole attempt.
    let longest = config.recon_max + config.auth_timeout + SOON;
    let mut web = Subject::start(config.clone()).await;
    let (began, mut gaps) = (Instant::now(), Vec::new());
    for _ in 0..1000 {
        let before = Instant::now();
        web.failed_sign_in(SignInErrorKind::Unreachable).await;
        gaps.push(before.elapsed());
        assert!(alive_tasks() <= 3);
    }
    assert!(began.elapsed() > Duration::from_secs(3600));
    assert!(gaps[10..].iter().all(|gap| (config.recon_max / 2..=longest).contains(gap)));
    assert!(gaps.iter().collect::<HashSet<_>>().len() > 100);
}

#[tokio::test]
async fn a_publish_cut_at_any_point_does_not_spoil_the_next() {
    for transport in TRANSPORTS {
        let master = master(transport).await;
        let (path, config) = Path::to(&master).await;
        let mut web = Subject::join(config).await;
        for bytes in [1, 2, 5, 9, 10, 17, 100, 400] {
            path.publishes.cut_after(Down, bytes);
            master.publish(job("count")).await.unwrap();
            web.connected().await;
            assert_answers(&master).await;
        }
        assert_eq!(web.runs(), 0);
    }
}

#[tokio::test]
async fn bad_bytes_from_a_master_cost_only_that_link_and_the_log_names_the_cause() {
    for transport in TRANSPORTS {
        let (log, master) = (Log::capture(), master(transport).await);
        let (path, config) = Path::to(&master).await;
        let mut web = Subject::join(config).await;
        let huge: &[u8] = match transport {
            Transport::Tcp => b"\x82\xa4head\x80\xa4body\xc6\xff\xff\xff\xff",
            _ => b"\x02\0\0\0\x01\0\0\0\0",
        };
        for garbage in
            [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\x16\x03\x01\x02\0\x01".as_slice(), huge]
        {
            path.both(|relay| relay.inject(Down, garbage));
            assert!(log.has(&web.disconnected().await));
            web.connected().await;
            assert_answers(&master).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_small_jobs_mixed_with_a_large_one_all_return() {
    for transport in TRANSPORTS {
        let master = master(transport).await;
        let size = async |_: Context, text: String| Ok(text.len());
        let mut web = Subject::start_with(config(&master), |b| b.function("size", size)).await;
        web.connected().await;
        let mut jobs = Vec::new();
        for number in 0..1001 {
            let size = if number == 500 { 10 << 20 } else { number };
            jobs.push((size, master.publish(job("size").arg("x".repeat(size))).await.unwrap()));
        }
        for (size, mut outcomes) in jobs {
            assert_eq!(answer(&mut outcomes).await.value, size.into());
        }
    }
}

#[tokio::test]
async fn a_return_over_either_sides_limit_becomes_a_failure_that_says_so() {
    const LIMIT: usize = 20_000;
    for (transport, on_master) in [(Transport::ZeroMq, false), (Transport::Tcp, true)] {
        let mut settings = master_config(transport);
        if on_master {
            settings.max_message_size = LIMIT;
        }
        let master = master_builder(settings).start().await.unwrap();
        let mut config = config(&master);
        if !on_master {
            config.max_message_size = LIMIT;
        }
        let fill = async |_: Context, size: usize| Ok("x".repeat(size));
        let mut web = Subject::start_with(config, |b| b.function("fill", fill)).await;
        web.connected().await;
        // Finds the largest that fits. Each size on the way is answered, one way or the other.
        let (mut fits, mut too_large) = (0, 2 * LIMIT);
        while too_large - fits > 1 {
            let size = usize::midpoint(fits, too_large);
            let is_success = run(&master, job("fill").arg(size)).await.is_success();
            *(if is_success { &mut fits } else { &mut too_large }) = size;
        }
        assert!((LIMIT - 1000..LIMIT).contains(&fits), "{fits}");
        assert_has(failure(&master, job("fill").arg(too_large)).await, "max_message_size");
        assert_answers(&master).await;
    }
}

#[tokio::test]
async fn ipv6_addresses_and_names_without_one_both_work() {
    let four = master(Transport::ZeroMq).await;
    let mut by_name = config(&four);
    by_name.master = vec![format!("localhost:{}", four.local_addr().port()).parse().unwrap()];
    by_name.ipv6 = Some(true);
    let _web = Subject::join(by_name).await;
    assert_answers(&four).await;

    let mut settings = master_config(Transport::Tcp);
    settings.interface = Ipv6Addr::LOCALHOST.into();
    let six = master_builder(settings).start().await.unwrap();
    let mut config = config(&six);
    config.master = vec![format!("[::1]:{}", six.local_addr().port()).parse().unwrap()];
    let _web = Subject::join(config).await;
    assert_answers(&six).await;
}

#[tokio::test]
async fn zmq_filtering_delivers_each_job_once() {
    for (on_master, on_minion) in [(true, true), (true, false), (false, false)] {
        let mut settings = master_config(Transport::ZeroMq);
        settings.zmq_filtering = on_master;
        let master = master_builder(settings).start().await.unwrap();
        let mut config = config(&master);
        config.zmq_filtering = on_minion;
        let mut web = Subject::join(config.clone()).await;
        config.id = "web2".parse().unwrap();
        let _other = Subject::join(config).await;
        for target in [Target::glob("web*"), Target::grain("id:web1"), Target::list(["web1"])] {
            master.publish(Job::new(target, "count")).await.unwrap();
        }
        web.has_run(3).await;
        assert!(!web.unread().iter().any(|e| matches!(e, MinionEvent::PublishRefused { .. })));
    }
}
