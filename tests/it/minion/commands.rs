//! `cmd.*`, beyond what is compared with a stock minion.

use testkit::{eventually_some, is_running};

use super::rig::*;

async fn start(options: &str, pillar: &str) -> (Master, Subject) {
    standard(options, pillar, MinionBuilder::commands).await
}

/// A command whose grandchild writes its id to a file and waits.
fn lingering(folder: &std::path::Path) -> Job {
    job("cmd.run_all").arg("sh -c 'echo $$ > pid; exec sleep 600' & wait").kwarg("cwd", folder)
}

async fn pid_in(folder: &std::path::Path) -> i32 {
    let read = async || std::fs::read_to_string(folder.join("pid")).ok()?.trim().parse().ok();
    eventually_some("the command to begin", read).await
}

#[tokio::test]
async fn a_killed_job_and_a_stopped_minion_end_the_whole_process_group() {
    let (master, subject) = start("{}", "{}").await;
    for is_killed in [true, false] {
        let folder = scratch();
        let mut outcomes = master.publish(lingering(folder.path())).await.unwrap();
        let pid = pid_in(folder.path()).await;
        match is_killed {
            true => drop(run(&master, job("saltutil.kill_job").arg(outcomes.jid())).await),
            false => subject.minion.shutdown(Duration::ZERO).await,
        }
        eventually("the grandchild to end", async || !is_running(pid)).await;
        if is_killed {
            assert_has(answer(&mut outcomes).await.value, "killed");
        }
    }
}

#[tokio::test]
async fn a_time_out_fails_the_job_and_ends_the_command() {
    let (master, _subject) = start("{}", "{}").await;
    let returned = run(&master, job("cmd.run_all").arg("sleep 600").kwarg("timeout", 0.05)).await;
    assert_eq!(
        returned.value.get("stdout"),
        Some(&"sleep 600 : Timed out after 0.05 seconds".into())
    );
    assert_eq!((returned.retcode(), returned.value.get("retcode")), (1, Some(&1.into())));
    let pid = returned.value.get("pid").unwrap().as_i64().unwrap() as i32;
    eventually("the command to end", async || !is_running(pid)).await;
}

#[tokio::test]
async fn a_daemon_that_a_command_starts_outlives_the_job() {
    let ((master, _subject), folder) = (start("{}", "{}").await, scratch());
    let daemon = "(until [ -e go ]; do sleep 0.02; done; echo 1 > pid) > /dev/null 2>&1 &";
    assert!(
        run(&master, job("cmd.run").arg(daemon).kwarg("cwd", folder.path())).await.is_success()
    );
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert_eq!(pid_in(folder.path()).await, 1);
}

#[tokio::test]
async fn output_over_the_limit_is_dropped_and_the_command_still_finishes() {
    let (master, _subject) = start("cmd_max_output: 1000", "{}").await;
    let chatty = "yes | head -c 3000000; echo done >&2";
    let returned = run(&master, job("cmd.run_all").arg(chatty)).await;
    let stdout = returned.value.get("stdout").unwrap().as_str().unwrap();
    assert!(stdout.len() < 1100 && stdout.contains("2999000 more bytes were dropped"), "{stdout}");
    assert_eq!((returned.retcode(), returned.value.get("stderr")), (1, Some(&"done".into())));
    assert!(run(&master, job("cmd.retcode").arg(chatty)).await.is_success());
}

#[tokio::test]
async fn large_input_and_output_do_not_block_each_other() {
    let ((master, _subject), text) = (start("{}", "{}").await, "x".repeat(1 << 20));
    assert_eq!(
        run(&master, job("cmd.run").arg("cat").kwarg("stdin", &text)).await.value,
        text.as_str().into()
    );
    assert!(run(&master, job("cmd.run").arg("exit").kwarg("stdin", &text)).await.is_success());
}

#[tokio::test]
async fn the_lists_of_commands_hold_for_whatever_a_job_asks() {
    let (master, subject) =
        start("cmd_whitelist_glob: ['echo *']", "cmd_blacklist_glob: ['*secret*']").await;
    assert_eq!(run(&master, job("cmd.run").arg("echo hi")).await.value, "hi".into());
    let folder = scratch();
    let touch = format!("touch {}/made", folder.path().display());
    for line in ["echo secret", &touch] {
        let refusal = format!("ERROR: The shell command \"{line}\" is not permitted");
        assert_eq!(failure(&master, job("cmd.retcode").arg(line)).await, refusal);
    }
    run(&master, job("mine.send").arg("cmd.run").arg(&touch)).await;
    assert!(!folder.path().join("made").exists());
    // The application's own call is not restricted, and gets no shell unless it asks.
    assert_eq!(
        subject.minion.call("cmd.run", words(&["echo secret; $HOME"])).await.value,
        "secret; $HOME".into()
    );
}

#[tokio::test]
async fn runas_gives_the_user_and_its_environment_or_fails() {
    let (master, _subject) = start("{}", "{}").await;
    let line = "id -un; echo $USER $A; env | grep -c SALT_FOR; umask";
    let job = job("cmd.run").arg(line).kwarg("runas", "nobody").kwarg("shell", "/bin/sh");
    let returned = run(&master, job.kwarg("umask", "027").kwarg("env", yaml("A: 'b  \"$c'"))).await;
    match rustix::process::geteuid().is_root() {
        true => assert_eq!(returned.value, "nobody\nnobody b \"$c\n0\n0027".into()),
        false => assert!(
            !returned.is_success() && !returned.value.to_string().contains("0027"),
            "{returned:?}"
        ),
    }
}
