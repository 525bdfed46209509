//! The return of a large highstate.

use saltstack_sdk::commands::JobReturn;
use saltstack_sdk::{Jid, Map};

/// These pack to 280 KB.
const STATES: usize = 900;

pub(crate) fn highstate(jid: Jid) -> JobReturn {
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
