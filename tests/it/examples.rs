//! What the examples do without stock Salt.

use std::process::Command;

use saltstack_sdk::Session;
use saltstack_sdk::config::MinionConfig;
use testkit::{Process, eventually_some, example, json};

#[tokio::test]
async fn minimal_master_needs_nothing_else() {
    let master = Process::spawn(&mut Command::new(example("minimal_master")));
    master.wait_for_line("salt-minion -c ").await;
    assert!(master.stdout().starts_with("demo: true\n"));
    assert!(master.lines_with("listening")[0].contains("requests=127.0.0.1:"));
    assert!(master.interrupt().await.success());
}

#[tokio::test]
async fn custom_command_runs_both_ends() {
    let output = Process::spawn(&mut Command::new(example("custom_command"))).output().await;
    assert_eq!(output.success().stdout, "demo has 10.0.0.1\n");
}

#[tokio::test]
async fn each_example_answers_help_and_names_a_missing_folder() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap() {
        let file = entry.unwrap().file_name();
        let name = file.to_str().unwrap().trim_end_matches(".rs");
        if name == "common" {
            continue;
        }
        let run = async |args: &[&str]| {
            Process::spawn(Command::new(example(name)).args(args)).output().await
        };
        assert!(run(&["--help"]).await.success().stdout.contains("--config-dir"), "{name}");

        let operands: &[&str] = if name == "custom_command" { &["serve"] } else { &[] };
        let failed = run(&[&["-c", "/no/such/folder"], operands].concat()).await;
        assert!(!failed.status.success() && failed.stderr.contains("/no/such/folder"), "{failed}");
    }
}

#[tokio::test]
async fn sqlite_master_follows_decisions_and_pillar_written_in_sql() {
    let dir = testkit::MasterDir::new(testkit::Transport::Tcp).with(json!({"auto_accept": false}));
    let master = testkit::spawn_example("sqlite_master", &dir);
    master.wait_for_line("listening").await;
    let config = MinionConfig::load(dir.minion("web1").path()).unwrap();
    let connect = || Session::connect(config.clone());
    assert!(connect().await.unwrap_err().to_string().contains("pending"));

    let database = rusqlite::Connection::open(dir.path().join("master.db")).unwrap();
    let changes =
        "UPDATE keys SET state = 'accepted'; INSERT INTO keys VALUES ('bad/id', 'accepted', '');
        INSERT INTO pillar VALUES ('web1', 'ports', '[80, 443]');";
    database.execute_batch(changes).unwrap();
    let session = eventually_some("the acceptance", async || connect().await.ok()).await;
    assert_eq!(session.pillar::<testkit::Value>().await.unwrap(), json!({"ports": [80, 443]}));
    database.execute_batch("UPDATE keys SET state = 'rejected'").unwrap();
    eventually_some("the rejection", async || session.pillar::<testkit::Value>().await.err()).await;
    assert!(master.terminate().await.success());
}
