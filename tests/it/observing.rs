//! Spans and metrics.

use saltstack_sdk::Request;
use saltstack_sdk::commands::PillarRequest;

use crate::minion::rig::*;

#[tokio::test]
async fn log_lines_carry_the_minion_and_the_jid_and_no_secret() {
    const SECRET: &str = "hunter2";
    let log = Log::capture();
    let pillar = async |_: Request<PillarRequest>| Ok(Map::new().with("password", SECRET));
    let master =
        master_builder(master_config(Transport::Tcp)).pillar(pillar).start().await.unwrap();
    let (path, config) = Path::to(&master).await;
    let quote = async |_: Context, text: String| Err::<(), _>(text.into());
    let mut web = Subject::start_with(config, |b| b.function("quote", quote)).await;
    web.connected().await;
    assert_has(failure(&master, job("quote").arg(SECRET)).await, SECRET);
    web.returned().await;
    path.requests.cut_after(Up, 1);
    let echoed = run(&master, job("echo").arg(SECRET)).await;
    assert_eq!(echoed.value, SECRET.into());

    let (text, jid) = (log.text(), echoed.jid);
    for parts in [
        ["sign_in{minion=web1}", "", "sign-in"],
        ["link{minion=web1", &format!("job{{jid={jid}}}"), "running"],
        ["outbox{minion=web1", &format!("return{{jid={jid}}}"), "will try again"],
        ["request{minion=web1", &format!("jid={jid}}}"), "took a return"],
    ] {
        assert!(text.lines().any(|line| parts.iter().all(|part| line.contains(part))), "{parts:?}");
    }
    assert!(!text.contains(SECRET) && !text.contains("PRIVATE KEY"));
}

#[cfg(feature = "metrics")]
mod measured {
    use std::collections::{BTreeMap, BTreeSet};
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering};

    use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, SharedString, Unit};
    use saltstack_sdk::master::ServerLimits;

    use super::*;
    use crate::master::peer::{Peer, command};

    /// Each series by `name label`. A histogram only counts its samples.
    #[derive(Default)]
    struct Series(parking_lot::Mutex<BTreeMap<String, Arc<AtomicU64>>>);

    struct Samples(Arc<AtomicU64>);

    impl metrics::HistogramFn for Samples {
        fn record(&self, _: f64) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    impl Series {
        fn cell(&self, key: &Key) -> Arc<AtomicU64> {
            let words: Vec<_> =
                [key.name()].into_iter().chain(key.labels().map(|l| l.value())).collect();
            self.0.lock().entry(words.join(" ")).or_default().clone()
        }

        fn count(&self, series: &str) -> u64 {
            self.0.lock().get(series).map_or(0, |cell| cell.load(Ordering::Relaxed))
        }

        async fn reaches(&self, gauge: &str, level: f64) {
            eventually(gauge, async || f64::from_bits(self.count(gauge)) == level).await;
        }
    }

    impl metrics::Recorder for Series {
        fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
        fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

        fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
            Counter::from_arc(self.cell(key))
        }

        fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
            Gauge::from_arc(self.cell(key))
        }

        fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
            Histogram::from_arc(Arc::new(Samples(self.cell(key))))
        }
    }

    #[tokio::test]
    async fn sign_ins_requests_refusals_queues_and_drops_are_measured() {
        let series = Series::default();
        let _recording = metrics::set_default_local_recorder(&series);
        let mut limits = ServerLimits::default();
        limits.max_connections = 20;
        let master = master_builder(master_config(Transport::Tcp)).limits(limits);
        let master = master.start().await.unwrap();
        let (path, mut config) = Path::to(&master).await;
        config.outbox_max_messages = 2;
        let mut web = Subject::join(config).await;
        assert_answers(&master).await;
        web.returned().await;
        series.reaches("salt_links publishes", 1.0).await;
        series.reaches("salt_minion_links", 1.0).await;

        let peer = Peer::join(&master, "web2").await;
        peer.call(command("made_up")).await.unwrap_err();
        peer.send("1".into()).await;
        let (twice, _) = peer.seal(command("_return"));
        peer.send(twice.clone()).await;
        peer.send(twice).await;

        path.requests.refuse();
        path.requests.cut();
        for _ in 0..8 {
            master.publish(job("test.ping")).await.unwrap();
        }
        let lost = || series.count("salt_minion_outbox_lost_total abandoned");
        eventually("the surplus pings to be dropped", async || lost() == 6).await;
        series.reaches("salt_minion_outbox_messages", 2.0).await;
        path.requests.restore();
        series.reaches("salt_minion_outbox_bytes", 0.0).await;

        for (name, count) in [
            ("salt_master_sign_ins_total accepted", 2),
            ("salt_master_sign_in_seconds", 2),
            ("salt_minion_sign_ins_total accepted", 1),
            ("salt_master_requests_total _pillar", 1),
            ("salt_master_request_seconds _pillar", 1),
            ("salt_master_requests_total other", 1),
            ("salt_master_refusals_total unknown_command", 1),
            ("salt_master_refusals_total malformed", 1),
            ("salt_master_handler_failures_total", 1),
            ("salt_master_repeats_total", 1),
            ("salt_publishes_total", 9),
        ] {
            assert_eq!(series.count(name), count, "{name}");
        }
        let crowd = [(); 21].map(|()| std::net::TcpStream::connect(master.local_addr()).unwrap());
        let refused = async || series.count("salt_links_refused_total max_connections") > 0;
        eventually("a link to be refused", refused).await;

        drop((crowd, web, peer, master));
        let all: Vec<_> = series.0.lock().keys().cloned().collect();
        for name in all.iter().filter(|name| !name.contains("_total") && !name.contains("_seconds"))
        {
            series.reaches(name, 0.0).await;
        }
    }

    #[test]
    fn the_manual_lists_exactly_the_names_in_the_code() {
        let names = |text: &'static str, quote| {
            text.split(quote).filter(|word: &&str| word.starts_with("salt_") && !word.contains(':'))
        };
        let code = [
            include_str!("../../src/runtime/events.rs"),
            include_str!("../../src/master/metrics.rs"),
            include_str!("../../src/minion/metrics.rs"),
            include_str!("../../src/services/modules/metrics.rs"),
            include_str!("../../src/proxy/broker/requests.rs"),
            include_str!("../../salt-transport/src/acceptor.rs"),
            include_str!("../../salt-transport/src/capacity.rs"),
            include_str!("../../salt-transport/src/local/backlog.rs"),
            include_str!("../../salt-transport/src/publisher/mod.rs"),
        ];
        let in_code: BTreeSet<_> = code.into_iter().flat_map(|text| names(text, '"')).collect();
        assert_eq!(in_code, names(include_str!("../../docs/reference/metrics.md"), '`').collect());
    }
}
