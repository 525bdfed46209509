//! `saltd keys`, `run`, `events` and `completions`.

use std::io::Read;

use testkit::{ConfigDir, Process, Value, eventually, json};

use super::{command, join, master_dir, minion_dir, output, start};

/// What a command shows on a terminal, which is both of its outputs.
async fn on_terminal(dir: &ConfigDir, arguments: &[&str]) -> String {
    let (terminal, mut command) = (nix::pty::openpty(None, None).unwrap(), command(dir, arguments));
    command.env("TERM", "xterm").stdout(terminal.slave.try_clone().unwrap()).stderr(terminal.slave);
    let read = move || {
        let (mut child, mut shown) = (command.spawn().unwrap(), Vec::new());
        drop(command);
        // Linux reports the end of a terminal as an error.
        let _ = std::fs::File::from(terminal.master).read_to_end(&mut shown);
        child.wait().unwrap();
        String::from_utf8(shown).unwrap().replace('\r', "")
    };
    testkit::within("the command", tokio::task::spawn_blocking(read)).await.unwrap()
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn an_operator_accepts_keys_runs_jobs_and_reads_events() {
    let dir = master_dir().with(json!({"auto_accept": false, "gather_job_timeout": 1}));
    assert_eq!(output(&dir, &["run", "*", "test.ping"]).await.status.code(), Some(69));
    let _master = start(&dir, &["master"]).await;
    let watcher =
        Process::spawn(&mut command(&dir, &["events", "-linfo", "--json", "-n1", "my*/done"]));
    watcher.wait_for_line("watching").await;
    let dirs = ["db1", "web1"].map(|id| minion_dir(&dir, id));
    let accept = async {
        let listed = async || lines(&output(&dir, &["keys", "--json"]).await.success().stdout);
        eventually("two keys", async || listed().await.len() == 2).await;
        assert_eq!(
            (&listed().await[0]["state"], &listed().await[1]["id"]),
            (&json!("pending"), &json!("web1"))
        );
        let partly = output(&dir, &["keys", "accept", "absent", "db1"]).await;
        assert!(
            partly.status.code() == Some(1) && partly.stdout.starts_with("accepted db1 "),
            "{partly}"
        );
        assert!(
            output(&dir, &["keys", "accept", "--pending"])
                .await
                .success()
                .stdout
                .starts_with("accepted web1 ")
        );
    };
    let ((), db, _web) = tokio::join!(accept, join(&dirs[0]), join(&dirs[1]));

    let sent = output(&dir, &["run", "--json", "web1", "event.send", "myco/done", "{n: 1}"])
        .await
        .success()
        .json();
    assert_eq!(json!([sent["id"], sent["return"], sent["retcode"]]), json!(["web1", true, 0]));
    assert_eq!(watcher.output().await.success().json()["data"]["data"]["n"], 1);

    let keys = console::strip_ansi_codes(&on_terminal(&dir, &["keys"]).await).into_owned();
    assert!(keys.starts_with("STATE     MINION  FINGERPRINT\naccepted  db1     "), "{keys}");
    let shown = on_terminal(&dir, &["run", "*", "cmd.run", r"printf 'a\n\033]0;title\007'"]).await;
    assert!(shown.contains("of 2 minions") && !shown.contains("\x1b]0"), "{shown:?}");
    assert!(
        console::strip_ansi_codes(&shown).contains("OUTCOME    COUNT  MINIONS\nsucceeded  2"),
        "{shown:?}"
    );

    let code = async |arguments: &[&str]| {
        output(&dir, &[&["run"], arguments].concat()).await.status.code()
    };
    assert_eq!(code(&["-b50%", "*", "cmd.run", "exit 3"]).await, Some(1));
    assert_eq!(code(&["-T", "pcre", "(", "test.ping"]).await, Some(2));
    assert_eq!(code(&["mail*", "test.ping"]).await, Some(4));
    assert!(db.terminate().await.success());
    assert_eq!(code(&["-t1", "db1", "test.ping"]).await, Some(3));
}

#[tokio::test]
async fn each_shell_gets_completions() {
    for shell in ["bash", "fish", "zsh"] {
        let script = output(&master_dir(), &["completions", shell]).await.success().stdout;
        assert!(script.contains("fingerprint") && script.contains("grain_pcre"), "{shell}");
    }
}
