//! The `minimal_minion` example, driven by stock commands.

use testkit::{MasterDir, StockMaster, Transport, Version, example, json, spawn_example};

const CONNECTED: &str = ": connected";

async fn serves_a_stock_master_through_restarts(version: Version, transport: Transport) {
    example("minimal_minion");
    let dir = MasterDir::new(transport);
    dir.write("pillar/top.sls", "base: {'*': [site]}");
    dir.write("pillar/site.sls", "rack: 7\nrole: {{ grains.role }}");
    let minion_dir = dir.minion("web1").with(json!({"grains": {"role": "web"}}));
    let minion = spawn_example("minimal_minion", &minion_dir);
    let mut master = StockMaster::start(version, dir).await;
    minion.wait_for_line(CONNECTED).await;

    let several = ["-I", "rack:7", "pillar.raw,grains.items,test.ping", ",,"];
    let (ping, echo, several) = tokio::join!(
        master.salt(&["*", "test.ping"]),
        master.salt(&["-G", "role:web", "text.repeat", "žluť", "times=1"]),
        master.salt(&several),
    );
    assert_eq!(ping, json!({"web1": true}));
    assert_eq!(echo, json!({"web1": "žluť"}));
    assert_eq!(several["web1"]["pillar.raw"], json!({"rack": 7, "role": "web"}));
    assert_eq!(several["web1"]["grains.items"]["id"], "web1");
    // The command gives the master the same time-out, so a shorter one fails on a busy machine.
    let sleep = master.salt(&["--timeout=5", "web1", "test.sleep", "length=9"]).await;
    assert_eq!(sleep, json!({"web1": true}));
    master.process().wait_for_line("Published command saltutil.find_job").await;
    let unknown = master.run("salt", &["web1", "no.such"]).await;
    assert!(!unknown.status.success(), "{unknown}");
    assert!(unknown.stdout.contains("'no.such' is not available."), "{unknown}");

    master.dir().write("pillar/site.sls", "rack: 8");
    master.restart().await;
    minion.wait_for_lines(CONNECTED, 2).await;
    assert_eq!(
        master.salt(&["web1", "pillar.items", "unmask=True"]).await,
        json!({"web1": {"rack": 8}})
    );

    assert!(minion.terminate().await.success());
    let minion = spawn_example("minimal_minion", &minion_dir);
    minion.wait_for_line(CONNECTED).await;
    assert_eq!(master.salt(&["*", "test.ping"]).await, json!({"web1": true}));
    assert_eq!(minion.lines_with("WARN"), [""; 0]);
    assert!(minion.interrupt().await.success());
}

testkit::matrix!(serves_a_stock_master_through_restarts);
