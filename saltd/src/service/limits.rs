//! `max_open_files`.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::{info, warn};

use super::settings::Wish;

/// Raises the limit on descriptors as far toward the wish as the system allows. It never lowers it.
pub(super) fn raise_open_files(wish: Option<Wish<u64>>) {
    let (Some(Wish { value, is_written }), Ok((soft, hard))) =
        (wish, getrlimit(Resource::RLIMIT_NOFILE))
    else {
        return;
    };
    // Only root can raise the hard limit.
    let set =
        |limit: u64| setrlimit(Resource::RLIMIT_NOFILE, limit, hard.max(limit)).map(|()| limit);
    if soft >= value || set(value).is_ok() {
        return;
    }
    let limit = set(hard.min(value)).unwrap_or(soft);
    // Each minion has two connections.
    let text = format!(
        "the system allows only {limit} open files, which is enough for {} minions",
        limit / 2
    );
    if is_written || limit <= 4096 { warn!("{text}") } else { info!("{text}") }
}
