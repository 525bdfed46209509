//! `minimal_master`, as a user runs it.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

async fn it_prints_the_return_of_a_stock_minion(version: Version, transport: Transport) {
    let dir = MasterDir::new(transport);
    let master = testkit::spawn_example("minimal_master", &dir);
    master.wait_for_line("listening").await;
    for port in [dir.ret_port(), dir.publish_port()] {
        let mut stranger = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stranger.write_all(b"GET / HTTP/1.1\r\nHost: salt\r\n\r\n").await.unwrap();
        let _ = within("the link to close", stranger.read_to_end(&mut Vec::new())).await;
    }
    master.wait_for_lines("the peer does not speak", 2).await;

    let _minion = StockMinion::spawn(version, dir.minion("web1"));
    master.wait_for_line("web1: true").await;
    assert!(master.terminate().await.success());
    assert_eq!(master.stdout(), "web1: true\n");
}

async fn the_settings_that_it_prints_work(version: Version) {
    let master = testkit::Process::spawn(&mut std::process::Command::new(testkit::example(
        "minimal_master",
    )));
    let line = master.wait_for_line("salt-minion -c ").await;
    let folder = line.split('`').nth(1).unwrap().strip_prefix("salt-minion -c ").unwrap();
    // Only so that the minion probes no name server, device or cloud service.
    let probes = MasterDir::new(Transport::Tcp).get("disable_grains");
    let quiet = format!("enable_fqdns_grains: false\ndisable_grains: {probes}");
    std::fs::create_dir(format!("{folder}/minion.d")).unwrap();
    std::fs::write(format!("{folder}/minion.d/test.conf"), quiet).unwrap();
    let _minion = testkit::Process::spawn(version.command("salt-minion").args(["-c", folder]));
    master.wait_for_line("web1: true").await;
    assert!(master.interrupt().await.success());
}

testkit::matrix!(it_prints_the_return_of_a_stock_minion);
testkit::stock_test!(the_printed_settings_work, the_settings_that_it_prints_work(Version::V3008));
