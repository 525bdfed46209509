//! The device_proxy example under a stock master.

use std::ops::Range;

use testkit::{MasterDir, StockMaster, Transport, Value, Version};
use testkit::{eventually, json, spawn_example, stock_test};

fn lamps(numbers: Range<usize>, value: impl Fn(usize) -> Value) -> Value {
    Value::Object(numbers.map(|number| (format!("lamp{number}"), value(number))).collect())
}

fn list_in_pillar(dir: &MasterDir, numbers: Range<usize>) {
    let devices = lamps(numbers, |number| json!({"floor": number % 10}));
    dir.write("pillar/top.sls", "base: {host: [devices]}");
    dir.write("pillar/devices.sls", json!({"devices": devices}).to_string());
}

async fn a_stock_master_commands_devices(version: Version, transport: Transport, count: usize) {
    testkit::example("device_proxy");
    let master = StockMaster::start(version, MasterDir::new(transport)).await;
    let dir = master.dir().minion("host");
    let refresh = async |numbers| {
        list_in_pillar(master.dir(), numbers);
        master.salt(&["-t60", "host", "saltutil.refresh_pillar"]).await;
    };
    list_in_pillar(master.dir(), 0..1);
    let host = spawn_example("device_proxy", &dir);
    host.wait_for_lines(": connected", 2).await;

    // Making them all would take most of the test's time.
    let key = std::fs::read(dir.pki_dir().join("devices/lamp0/minion.pem")).unwrap();
    for number in 3..count {
        dir.write(format!("pki/devices/lamp{number}/minion.pem"), &key);
    }
    refresh(0..count).await;
    host.wait_for_line(&format!("hosting {count}")).await;
    for connected in (count / 4..=count + 1).step_by(count / 4).chain([count + 1]) {
        host.wait_for_lines(": connected", connected).await;
    }
    let listed = master.salt_key(&["--list=accepted"]).await;
    assert_eq!(listed["minions"].as_array().unwrap().len(), count + 1);
    let dimmed = lamps(0..count, |number| json!(if number % 10 == 3 { 40 } else { 0 }));
    master.salt(&["-t60", "-G", "floor:3", "lamp.set", "40"]).await;
    assert_eq!(master.salt(&["-t60", "lamp*", "lamp.get"]).await, dimmed);

    refresh(0..3).await;
    host.wait_for_line("hosting 3 devices").await;
    host.kill().await;
    let host = spawn_example("device_proxy", &dir);
    eventually("the devices to be back", async || {
        let output = master.run("salt", &["-t2", "lamp[0-2]", "test.ping"]).await;
        output.status.success() && output.json() == lamps(0..3, |_| json!(true))
    })
    .await;
    assert!(host.interrupt().await.success());
}

stock_test!(
    two_hundred_on_zeromq,
    a_stock_master_commands_devices(Version::V3008, Transport::ZeroMq, 200)
);
stock_test!(a_dozen_on_tcp, a_stock_master_commands_devices(Version::V3007, Transport::Tcp, 12));
