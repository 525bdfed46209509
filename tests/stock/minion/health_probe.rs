//! The `health_probe` example, which uses only the lower crates.

use std::process::Command;

use testkit::{MasterDir, Process, StockMaster, Transport, Version, example, json};

async fn the_probe_reports_a_pending_key_and_then_timings(version: Version, transport: Transport) {
    let program = example("health_probe");
    let dir = MasterDir::new(transport).with(json!({"auto_accept": false}));
    let master = StockMaster::start(version, dir.clone()).await;
    let probe = async |more: &[&str]| {
        let mut command = Command::new(&program);
        command.args([
            "127.0.0.1",
            "--port",
            &dir.ret_port().to_string(),
            "--transport",
            transport.name(),
        ]);
        Process::spawn(command.arg("--key").arg(dir.path().join("probe.pem")).args(more))
            .output()
            .await
    };

    let pending = probe(&[]).await;
    assert!(!pending.status.success() && pending.stderr.contains("pending"), "{pending}");
    master.salt_key(&["--accept", "health-probe"]).await;
    let report = probe(&[]).await.success().stdout;
    let (steps, values): (Vec<_>, Vec<_>) =
        report.lines().map(|line| line.split_once(": ").unwrap()).unzip();
    assert_eq!(steps, ["sign-in", "pillar", "publish port", "master's key"]);
    probe(&["--master-finger", values[3]]).await.success();

    let impostor = probe(&["--master-finger", &["00"; 32].join(":")]).await;
    assert!(!impostor.status.success() && impostor.stderr.contains("master_finger"), "{impostor}");
    master.stop().await;
    assert!(!probe(&[]).await.status.success());
}

testkit::matrix!(the_probe_reports_a_pending_key_and_then_timings);
