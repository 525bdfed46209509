use futures_util::future::join_all;
use saltstack_sdk::config::MinionConfig;
use saltstack_sdk::keys::PrivateKey;
use saltstack_sdk::{Arguments, Map, Session, Target, Value};
use testkit::{DEADLINE, MasterDir, StockMinion, Transport, Version, json};

async fn storm() {
    let peer = json!({"peer": {".*": ["test.echo"]}});
    let dir = MasterDir::new(Transport::ZeroMq).with(peer);
    let _master = super::full_master(Version::V3008, &dir).await;
    // A process for each job would cost more than the rest of the test.
    let ca = dir.minion("ca").with(json!({"multiprocessing": false}));
    let _ca = StockMinion::start(Version::V3008, ca).await;
    dir.tools(Version::V3008).wait_for_minion("ca").await;

    let key = PrivateKey::generate(2048).unwrap();
    let master = std::net::SocketAddr::from(([127, 0, 0, 1], dir.ret_port()));
    let sessions = join_all((0..75).map(|number| {
        let config = MinionConfig::new(format!("web{number}").parse().unwrap(), master.into());
        Session::connect_with_key(config, key.clone())
    }));
    let ask = async |session: Result<Session, _>| {
        let (session, ca) = (session.unwrap(), Target::glob("ca"));
        let arguments = Arguments { positional: vec![session.id().into()], keywords: Map::new() };
        let returns = session.peer_call(&ca, "test.echo", &arguments, DEADLINE).await.unwrap();
        assert_eq!(returns["ca"].as_ref().unwrap().value, Value::from(session.id()));
    };
    join_all(sessions.await.into_iter().map(ask)).await;
}

testkit::stock_test!(seventy_five_peers_each_get_their_answer_from_a_stock_minion, storm());
