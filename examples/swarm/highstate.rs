//! Bursts in which every minion returns a highstate at the same moment.

use std::time::Instant;

use saltstack_sdk::commands::{JobReturn, PackedReturn};
use saltstack_sdk::{Failure, Jid, Map, Session};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::phase::Phase;

/// These pack to 280 KB.
const STATES: usize = 900;

/// For each job id on standard input, sends every minion's return and reports on them.
pub(crate) async fn send_bursts(sessions: &[Session], as_json: bool) -> Result<(), Failure> {
    // Tokio's own `stdin` would keep the program from ending until another line came.
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lines().try_for_each(|line| sender.blocking_send(line))
    });
    while let Some(line) = lines.recv().await {
        // Packed once, so that the master and not the swarm sets the pace.
        let result = PackedReturn::from(highstate(line?.trim().parse()?));
        let (phase, mut tasks) = (Phase::default(), JoinSet::new());
        for session in sessions {
            let (session, result, phase) = (session.clone(), result.clone(), phase.clone());
            tasks.spawn(async move {
                let began = Instant::now();
                match session.call(result).await {
                    Ok(_) => phase.succeeded(Some(began)),
                    Err(error) => phase.failed(error),
                }
            });
        }
        tasks.join_all().await;
        phase.report("highstate", as_json);
    }
    Ok(())
}

fn highstate(jid: Jid) -> JobReturn {
    let mut result = JobReturn::new(jid, (0..STATES).map(state).collect::<Map>());
    result.fields = Map::new()
        .with("fun", "state.highstate")
        .with("fun_args", Vec::<String>::new())
        .with("retcode", 0)
        .with("success", true)
        .with("out", "highstate");
    result
}

/// The result of one state. Every tenth has changed its file.
fn state(number: usize) -> (String, Map) {
    let (id, name) = (format!("app_config_{number}"), format!("/etc/app/conf.d/{number}.conf"));
    let (comment, changes) = match number % 10 {
        0 => {
            let diff = "--- \n+++ \n@@ -1,3 +1,3 @@\n [server]\n-workers = 4\n+workers = 8\n";
            (format!("File {name} updated"), Map::new().with("diff", diff))
        }
        _ => (format!("File {name} is in the correct state"), Map::new()),
    };
    let result = Map::new()
        .with("changes", changes)
        .with("comment", comment)
        .with("name", &name)
        .with("result", true)
        .with("__sls__", format!("roles.application.configuration.section_{}", number / 20))
        .with("__run_num__", number)
        .with("start_time", format!("12:00:{:02}.{:06}", number / 20, number * 1009))
        .with("duration", 1.5 + number as f64 / 100.0)
        .with("__id__", &id);
    (format!("file_|-{id}_|-{name}_|-managed"), result)
}
