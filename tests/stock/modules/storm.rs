use futures_util::future::join_all;
use saltstack_sdk::commands::PeerRun;
use testkit::StockMinion;

use super::*;

/// Each runner holds a helper while its minion waits for a pillar, which needs another.
async fn storm() {
    let dir = site(Version::V3008)
        .with(json!({"peer_run": {".*": ["shop.ask"]}, "ext_pillar": [{"lent": "book"}]}));
    let _master = full_master(Version::V3008, &dir).await;
    // A process for each job would cost more than the rest of the test.
    let ca =
        dir.minion("ca").with(json!({"multiprocessing": false, "request_channel_timeout": 300}));
    let _ca = StockMinion::start(Version::V3008, ca).await;

    let key = PrivateKey::generate(2048).unwrap();
    let sessions = join_all((0..75).map(|number| {
        let mut config = minion_config(&dir, &format!("peer{number}"));
        config.request_channel_timeout = 3 * DEADLINE;
        Session::connect_with_key(config, key.clone())
    }));
    let ask = async |session: Result<Session, _>| {
        let call = json!({"fun": "shop.ask", "arg": ["ca", "pillar.items", "unmask=True"]});
        let call: PeerRun = saltstack_sdk::Value::from(call).decode().unwrap();
        assert_eq!(json!(session.unwrap().call(call).await.unwrap()), json!({"lent": "book"}));
    };
    join_all(sessions.await.into_iter().map(ask)).await;
}

testkit::stock_test!(seventy_five_runners_each_wait_for_a_minion_that_waits_for_pillar, storm());
