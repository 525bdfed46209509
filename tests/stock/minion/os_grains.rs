use testkit::{Process, Version};

/// A unit test holds our minion to the same record.
async fn the_recorded_grains_are_stock_salts() {
    let mut python = Version::V3008.command("python");
    python.current_dir(env!("CARGO_MANIFEST_DIR"));
    python.args(["tests/stock/minion/os_grains.py", "src/minion/grains/os/systems.txt"]);
    let derived = Process::spawn(&mut python).output().await.success().stdout;
    let recorded = include_str!("../../../src/minion/grains/os/systems.jsonl");
    assert_eq!(derived.lines().collect::<Vec<_>>(), recorded.lines().collect::<Vec<_>>());
}

testkit::stock_test!(stock_salt_derives_the_recorded_grains, the_recorded_grains_are_stock_salts());
